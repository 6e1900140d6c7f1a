"""Jobs as plain data, for whatever shows them. Reading works whether or not the node runs."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError
from pulmonode.node.data_folder import DataFolder
from pulmonode.node.database import Database
from pulmonode.node.tables import Delivery, Job, JobState, SendState, Transfer

# A refused job stays refused while its "Not analysed" picture is held.
_HOLDS = Job.id.in_(select(Delivery.job_id).filter_by(state=SendState.PENDING, held=True))


@dataclass(frozen=True)
class History:
    data: DataFolder
    database: Database

    @classmethod
    def of(cls, settings: Settings) -> "History":
        data = DataFolder(settings.data_dir)
        if not data.database.exists():
            raise SettingsError(f"data_dir: no node has run on {data.root} yet, so it holds no jobs.")
        return cls(data, Database(data.database))

    def newest(
        self, limit: int | None, state: JobState | None = None, search: str | None = None
    ) -> list[dict]:
        """`search` is the whole of a patient ID, an accession number or a UID."""
        query = select(Job, _HOLDS).order_by(Job.id.desc()).limit(limit)
        if state:
            query = query.where(is_in(state))
        if search is not None:
            query = query.where(_is_found_by(search.strip()))
        with self.database.reading() as session:
            return [_summary(job, is_held) for job, is_held in session.execute(query)]

    def details(self, job_id: int) -> dict:
        with self.database.reading() as session:
            job = get_job(session, job_id)
            uid = job.result_uid or job.notice_uid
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
                        "state": "held" if delivery.held and transfer.state == "pending" else transfer.state,
                        "sop_instance_uid": transfer.sop_instance_uid,
                        "file": transfer.file,
                        "reason": transfer.reason or ("" if transfer.tries else delivery.reason),
                    }
                    for delivery in job.deliveries
                    for transfer in delivery.transfers
                ],
            }


def get_job(session: Session, job_id: int) -> Job:
    if job := session.get(Job, job_id):
        return job
    raise SettingsError(f"There is no job {job_id}. `pulmonode jobs list` shows their numbers.")


def is_in(state: JobState) -> ColumnElement[bool]:
    return _HOLDS if state is JobState.HELD else Job.state == state


def _is_found_by(text: str) -> ColumnElement[bool]:
    if not text:
        raise SettingsError("Give a patient ID, an accession number or a UID to search for.")
    columns = (Job.patient_id, Job.accession_number, Job.study_uid, Job.series_uid, Job.result_uid)
    sent = select(Delivery.job_id).join(Delivery.transfers).where(Transfer.sop_instance_uid == text)
    return or_(*(column == text for column in columns), Job.id.in_(sent))


def _summary(job: Job, is_held: bool) -> dict:
    fields = ("id", "state", "reason", "sender", "called", "images", "profile", "priority", "description")
    identity = ("patient_id", "issuer", "accession_number", "study_uid", "series_uid", "result_uid")
    return {name: getattr(job, name) for name in (*fields, *identity, "superseded_by")} | {
        "held": is_held,
        "received_at": _when(job.received_at),
        "changed_at": _when(job.changed_at),
    }


def _when(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="milliseconds")
