"""Housekeeping: deleting what has expired, what a crash left behind, and the patients to be purged."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import ColumnElement, or_, select, update
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node.housekeeping.purge import Purger
from pulmonode.node.housekeeping.removal import (
    batches,
    drop_if_unnamed,
    drop_unnamed_results,
    forget,
    named_results,
    removing,
)
from pulmonode.node.store import audit
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import UNFINISHED_STATES, Delivery, Job, SendState

logger = logging.getLogger(__name__)

DAY = 86_400
ROUND_SECONDS = 60
ORPHAN_ROUNDS = 60
"""Orphans among the results are looked for at the start, and then once in so many rounds."""
WORK_SECONDS = 0.5
AFTER_FAILURE_SECONDS = 10

_UNFINISHED = Job.state.in_(UNFINISHED_STATES)
# A refused job is final while its "Not analysed" picture is still pending or held.
_SENDING = Job.id.in_(select(Delivery.job_id).filter_by(state=SendState.PENDING))


def _is_needed(cutoff: float) -> ColumnElement[bool]:
    return or_(_UNFINISHED, _SENDING, Job.changed_at >= cutoff)


class Housekeeping:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._periods, self._database = settings.retention, database
        self._data = DataFolder(settings.data_dir)
        self._spool = Spool(self._data)
        self._purger = Purger(self._data, database, is_listening=True)
        self._round: Iterator[None] = iter(())
        self._rounds = 0
        self._next_round = self._next_purge = 0.0

    def run(self) -> None:
        """To be called every second. A long round is spread over many calls, so that others can write."""
        if time.monotonic() >= self._next_purge:
            try:
                self._purger.run()
            except Exception:
                logger.exception("A purge could not be finished, and is tried again")
                self._next_purge = time.monotonic() + AFTER_FAILURE_SECONDS
        started = time.monotonic()
        for _ in self._round:
            if time.monotonic() - started > WORK_SECONDS:
                return
        if started >= self._next_round:
            shortest = min(self._periods.images_days, self._periods.results_days) * DAY
            self._next_round, self._round = started + min(ROUND_SECONDS, shortest), self.round(time.time())

    def round(self, now: float) -> Iterator[None]:
        """It yields after each transaction. Images go first: on a full disk they alone need no write."""
        periods = self._periods
        parts = [
            self._expire_images(now - periods.images_days * DAY),
            self._expire_results(now - periods.results_days * DAY),
            audit.expire(self._database, now - periods.audit_days * DAY),
        ]
        if periods.history_days:
            parts.append(self._expire_history(now - periods.history_days * DAY))
        if self._rounds % ORPHAN_ROUNDS == 0:
            parts.append(drop_unnamed_results(self._data, self._database))
        self._rounds += 1
        for part in parts:
            try:
                yield from part
            except Exception:
                logger.exception("A part of retention failed, and is tried again in a later round")

    def _expire_images(self, cutoff: float) -> Iterator[None]:
        """A series' jobs share its folder, so it goes whole, when none of them needs it or it has none."""
        present, listed_at = {path.name for path in self._data.spool.iterdir()}, time.time()
        with self._database.reading() as session:
            expired = present - self._needed_folders(session, cutoff)
        for batch in batches(expired):
            with removing(self._data, self._database) as (session, drop):
                # Only the jobs that have changed since can have changed the answer.
                gone = set(batch) - self._needed_folders(session, max(cutoff, listed_at - ROUND_SECONDS))
                for name in gone:
                    drop(self._data.spool / name)
            if gone:
                logger.info("The images of %d series have expired", len(gone))
            yield

    def _needed_folders(self, session: Session, cutoff: float) -> set[str]:
        # A query for each condition, so that each has its index.
        series = {
            uid
            for condition in (_UNFINISHED, _SENDING, Job.changed_at >= cutoff)
            for uid in session.scalars(select(Job.series_uid).where(condition))
        }
        return {self._spool.folder(uid).name for uid in series}

    def _expire_results(self, cutoff: float) -> Iterator[None]:
        """The DICOM objects go. findings.json stays for the export and the change over time."""
        with self._database.reading() as session:
            old = select(Job.id).filter_by(results_expired=False).where(Job.changed_at < cutoff)
            job_ids = session.scalars(old).all()
        for batch in batches(job_ids):
            with self._database.writing() as session:
                over = select(Job.id, Job.result_uid, Job.notice_uid).where(Job.id.in_(batch))
                folders = {
                    job_id: result_uid or notice_uid
                    for job_id, result_uid, notice_uid in session.execute(over.where(~_is_needed(cutoff)))
                }
                uids = [uid for uid in folders.values() if uid]
                shared = named_results(session, uids, _is_needed(cutoff))
                for uid in set(uids) - shared:
                    for path in (self._data.results / uid).glob("*.dcm"):
                        path.unlink()
                    with suppress(OSError):
                        (self._data.results / uid).rmdir()
                done = [job_id for job_id, uid in folders.items() if uid not in shared]
                session.execute(update(Job).where(Job.id.in_(done)).values(results_expired=True))
            yield

    def _expire_history(self, cutoff: float) -> Iterator[None]:
        """A study is forgotten whole: its later jobs rest on what the earlier ones sent."""
        with self._database.reading() as session:
            studies = set(session.scalars(select(Job.study_uid).where(Job.changed_at < cutoff)))
        for batch in batches(studies):
            with self._database.writing() as session:
                needed = select(Job.study_uid).where(Job.study_uid.in_(batch), _is_needed(cutoff))
                over = set(batch).difference(session.scalars(needed))
                jobs = session.execute(
                    select(Job.id, Job.result_uid, Job.notice_uid).where(Job.study_uid.in_(over))
                ).all()
                forget(session, [job.id for job in jobs])
            if jobs:
                logger.info("%d jobs have expired", len(jobs))
                # After the rows, so that no job is ever left without its findings.
                uids = [uid for job in jobs if (uid := job.result_uid or job.notice_uid)]
                drop_if_unnamed(self._data, self._database, uids)
            yield
