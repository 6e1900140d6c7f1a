"""Jobs as plain data, for whatever shows them. Reading works whether or not the node runs."""

import re
import sys
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, CompoundSelect, Text, cast, select, union_all
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import (
    AuditEntry,
    Delivery,
    Job,
    JobState,
    SendState,
    Transfer,
    search_key,
)

# A refused job stays refused while its "Not analysed" picture is held.
_HOLDS = Job.id.in_(select(Delivery.job_id).filter_by(state=SendState.PENDING, held=True))

States = JobState | tuple[JobState, ...]


@dataclass(frozen=True)
class History:
    data: DataFolder
    database: Database

    @classmethod
    def of(cls, settings: Settings) -> "History":
        return cls(DataFolder(settings.data_dir), Database.existing(settings))

    def newest(
        self,
        limit: int | None,
        state: States | None = None,
        search: str | None = None,
        before: int | None = None,
    ) -> list[dict]:
        """`before` is a job's number: the last of the page before this one."""
        query = select(Job, _HOLDS).where(*matching(state, search)).order_by(Job.id.desc()).limit(limit)
        if before:
            query = query.where(Job.id < before)
        with self.database.reading() as session:
            return [_summary(job, is_held) for job, is_held in session.execute(query)]

    def details(self, job_id: int) -> dict:
        with self.database.reading() as session:
            job = get_job(session, job_id)
            uid = job.folder_uid
            folder = self.data.results / uid if uid else None
            return _summary(job, bool(session.scalar(select(Job.id).filter_by(id=job_id).where(_HOLDS)))) | {
                "result_folder": str(folder) if folder and folder.exists() else None,
                "results_expired": bool(uid) and job.results_expired,
                "timeline": [{"at": _when(e.at), "state": e.state, "reason": e.reason} for e in job.events],
                "stages": [
                    {
                        "name": stage["name"],
                        "started_at": _when(stage["started_at"]),
                        "seconds": round(stage["ended_at"] - stage["started_at"], 3),
                    }
                    for stage in job.stages
                ],
                "objects": [
                    {
                        "destination": delivery.destination,
                        "kind": transfer.kind,
                        "state": _state_of(transfer, delivery),
                        "sop_instance_uid": transfer.sop_instance_uid,
                        "file": transfer.file,
                        "reason": transfer.reason or ("" if transfer.tries else delivery.reason),
                    }
                    for delivery in job.deliveries
                    for transfer in delivery.transfers
                ],
            }

    def audit_entries(
        self,
        limit: int | None,
        *,
        act: str | None = None,
        who: str | None = None,
        job_id: int | None = None,
        search: str | None = None,
        since: datetime | None = None,
        before: int | None = None,
    ) -> list[dict]:
        """The newest first. `search` finds jobs, and so what was done to a patient's data."""
        query = select(AuditEntry).order_by(AuditEntry.id.desc()).limit(limit)
        wanted = {"act": act, "who": who, "job_id": job_id}
        query = query.filter_by(**{column: value for column, value in wanted.items() if value})
        if search is not None:
            query = query.where(AuditEntry.job_id.in_(_found_by(search)))
        if since:
            query = query.where(AuditEntry.last_at >= since.timestamp())
        if before:
            query = query.where(AuditEntry.id < before)
        with self.database.reading() as session:
            return [
                {"id": entry.id, "at": _when(entry.at), "last_at": _when(entry.last_at)}
                | {
                    name: getattr(entry, name)
                    for name in ("times", "act", "who", "address", "job_id", "detail")
                }
                for entry in session.scalars(query)
            ]


def get_job(session: Session, job_id: int) -> Job:
    if job := session.get(Job, job_id):
        return job
    raise SettingsError(f"There is no job {job_id}. `pulmonode jobs list` shows their numbers.")


def matching(state: States | None, search: str | None = None) -> list[ColumnElement[bool]]:
    """The conditions that a job must meet."""
    found: list[ColumnElement[bool]] = [] if search is None else [Job.id.in_(_found_by(search))]
    if state is JobState.HELD:
        return [*found, _HOLDS]
    if not state:
        return found
    # The cast keeps the database off the index of states, where nearly every job is under one of them.
    column = cast(Job.state, Text) if found else Job.state
    return [*found, column.in_(state if isinstance(state, tuple) else [state])]


def _found_by(text: str) -> CompoundSelect:
    """By the start of a name, by "job 12", or by the whole of a patient ID, an accession number or a UID."""
    if not (text := text.strip()):
        raise SettingsError("Give a name, a patient ID, an accession number or a UID to search for.")
    columns = (Job.patient_id, Job.accession_number, Job.study_uid, Job.series_uid, Job.result_uid)
    ways = [select(Job.id).where(column.in_({text, text.upper()})) for column in columns]
    ways.append(select(Delivery.job_id).join(Delivery.transfers).where(Transfer.sop_instance_uid == text))
    if start := search_key(text):
        ways.append(select(Job.id).where(Job.name_key.between(start, start + chr(sys.maxunicode))))
    if number := re.fullmatch(r"(?:job|#)\s*([0-9]{1,9})", text, re.IGNORECASE):
        ways.append(select(Job.id).filter_by(id=int(number[1])))
    return union_all(*ways)


def _state_of(transfer: Transfer, delivery: Delivery) -> str:
    """One that is "stored" waits for the destination's commitment."""
    if transfer.state is not SendState.PENDING:
        return transfer.state
    return "held" if delivery.held else "stored" if transfer.was_stored else transfer.state


def _summary(job: Job, is_held: bool) -> dict:
    fields = ("id", "state", "reason", "sender", "called", "images", "profile", "priority", "description")
    identity = (
        "patient_name",
        "patient_id",
        "issuer",
        "accession_number",
        "study_uid",
        "series_uid",
        "result_uid",
    )
    return {name: getattr(job, name) for name in (*fields, *identity, "studied_at", "superseded_by")} | {
        "held": is_held,
        "received_at": _when(job.received_at),
        "changed_at": _when(job.changed_at),
    }


def _when(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="milliseconds")
