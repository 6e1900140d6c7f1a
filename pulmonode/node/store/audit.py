"""The audit trail: who did what, from where, to which job.

An entry names a job by its number and holds no patient data, so a purged patient leaves nothing in it.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import AuditEntry

LONGEST_NAME, LONGEST_DETAIL = 64, 200
HOUR = 3600
KINDS_PER_ADDRESS, KINDS_PER_ACT = 5, 50
"""How many different refusals get an entry of their own in an hour."""
REPEAT_SECONDS, REPEAT_ENTRIES = 300, 200
"""A reading that is this recent, and among this many of the newest entries, is not recorded again."""
EXPIRY_BATCH = 2000


class Act(StrEnum):
    RECEIVED = "received"
    SENT = "sent"
    RETRIEVED = "retrieved"
    RETRIED = "retried"
    RESENT = "resent"
    RELEASED = "released"
    CANCELLED = "cancelled"
    PURGED = "purged"
    LISTED = "listed"
    VIEWED = "viewed"
    EXPORTED = "exported"
    READ_AUDIT = "read_audit"
    LOGGED_IN = "logged_in"
    LOGGED_OUT = "logged_out"
    SET_PASSWORD = "set_password"
    REMOVED_USER = "removed_user"
    LOGIN_FAILED = "login_failed"
    REQUEST_REFUSED = "request_refused"
    SENDER_REFUSED = "sender_refused"
    CERTIFICATE_REFUSED = "certificate_refused"


REFUSALS = (Act.LOGIN_FAILED, Act.REQUEST_REFUSED, Act.SENDER_REFUSED, Act.CERTIFICATE_REFUSED)


@dataclass(frozen=True)
class Actor:
    name: str
    """A user, an AE title or a destination."""
    address: str = ""


def record(session: Session, act: Act, by: Actor, job_id: int | None = None, detail: str = "") -> AuditEntry:
    """Add an entry to a write transaction, so that it stands or falls with what it tells of."""
    now = time.time()
    entry = AuditEntry(
        at=now,
        last_at=now,
        act=act,
        who=_as_text(by.name),
        address=_as_text(by.address),
        job_id=job_id,
        detail=_as_text(detail),
    )
    session.add(entry)
    return entry


def record_reading(
    database: Database, act: Act, by: Actor, job_id: int | None = None, detail: str = ""
) -> None:
    """To be called before the data is shown. A reload of a page, or a script that polls, adds nothing."""
    newest = select(AuditEntry).order_by(AuditEntry.id.desc()).limit(REPEAT_ENTRIES).subquery()
    equal = select(newest.c.id).filter_by(
        act=act, who=by.name, address=by.address, job_id=job_id, detail=detail
    )
    with database.reading() as session:
        if session.scalar(equal.where(newest.c.at > time.time() - REPEAT_SECONDS).limit(1)):
            return
    with database.writing() as session:
        record(session, act, by, job_id, detail)


def name_jobs(job_ids: Iterable[int]) -> str:
    """As in "jobs 1-4, 7"."""
    runs: list[list[int]] = []
    for job_id in sorted(job_ids):
        if runs and runs[-1][1] == job_id - 1:
            runs[-1][1] = job_id
        else:
            runs.append([job_id, job_id])
    return "jobs " + ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def _as_text(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text)


class _Kind(NamedTuple):
    act: Act
    by: Actor
    detail: str


class Refusals:
    """Callers that were turned away. They are counted in memory, and equal ones share an entry an hour."""

    def __init__(self) -> None:
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._hour_ends = time.monotonic() + HOUR
        self._entries: dict[_Kind, int | None] = {}
        self._unwritten: Counter[_Kind] = Counter()
        self._total: Counter[Act] = Counter()

    def add(self, act: Act, by: Actor, detail: str = "") -> None:
        """For any thread. It touches no disk."""
        kind = _Kind(act, Actor(by.name[:LONGEST_NAME], by.address[:LONGEST_NAME]), detail[:LONGEST_DETAIL])
        with self._lock:
            if kind not in self._entries:
                kind = self._within_limits(kind)
                self._entries.setdefault(kind, None)
            self._unwritten[kind] += 1
            self._total[act] += 1

    def totals(self) -> Counter[Act]:
        with self._lock:
            return self._total.copy()

    def write(self, database: Database) -> None:
        """What cannot be written, as on a full disk, waits for the next call."""
        with self._writing:
            with self._lock:
                counts, entries = self._unwritten.copy(), dict(self._entries)
            if counts:
                with database.writing() as session:
                    for kind, count in counts.items():
                        entries[kind] = _count(session, kind, entries[kind], count)
            with self._lock:
                self._unwritten -= counts
                self._entries |= entries
                if time.monotonic() >= self._hour_ends:
                    self._hour_ends, self._entries = time.monotonic() + HOUR, dict.fromkeys(self._unwritten)

    def _within_limits(self, kind: _Kind) -> _Kind:
        addresses = [known.by.address for known in self._entries if known.act is kind.act]
        rest_of_address = _Kind(kind.act, Actor("", kind.by.address), "others from this address")
        if rest_of_address in self._entries:
            return rest_of_address
        if len(addresses) >= KINDS_PER_ACT:
            return _Kind(kind.act, Actor(""), "others from any address")
        return rest_of_address if addresses.count(kind.by.address) >= KINDS_PER_ADDRESS else kind


def _count(session: Session, kind: _Kind, entry_id: int | None, count: int) -> int:
    if entry_id:
        more = update(AuditEntry).values(times=AuditEntry.times + count, last_at=time.time())
        session.execute(more.filter_by(id=entry_id))
        return entry_id
    entry = record(session, kind.act, kind.by, detail=kind.detail)
    entry.times = count
    session.flush()
    return entry.id


def expire(database: Database, cutoff: float) -> Iterator[None]:
    """It yields after each transaction."""
    old = select(AuditEntry.id).where(AuditEntry.at < cutoff).limit(EXPIRY_BATCH)
    while True:
        with database.reading() as session:
            numbers = session.scalars(old).all()
        if not numbers:
            return
        with database.writing() as session:
            session.execute(delete(AuditEntry).where(AuditEntry.id.in_(numbers)))
        yield
