"""The workers, for whatever shows them."""

from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import Double, cast, extract, func, select
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node.store.tables import Job, Worker

LONGEST_BEAT_SECONDS = 2
BEATS_PER_LEASE = 5
SILENT_SECONDS = 10
NOW = cast(extract("epoch", func.clock_timestamp()), Double)
"""The database's clock, which is the same from every machine."""


class WorkerState(StrEnum):
    STARTING = "starting"
    IDLE = "idle"
    ANALYSING = "analysing"
    UNFIT = "unfit"
    SILENT = "silent"


@dataclass(frozen=True)
class Member:
    host: str
    state: WorkerState
    job_id: int | None
    obstacle: str


def beat_seconds(settings: Settings) -> float:
    """How often a worker gives a sign of life."""
    return min(settings.analysis.lease_seconds / BEATS_PER_LEASE, LONGEST_BEAT_SECONDS)


def roster(session: Session) -> list[Member]:
    present = select(Worker, Job.id).outerjoin(Job, Job.workflow_id == Worker.workflow_id)
    rows = session.execute(present.where(Worker.seen_at > 0).order_by(Worker.host, Worker.id)).all()
    # SQLite has no workers, and no such clock.
    now = session.scalars(select(NOW)).one() if rows else 0
    return [Member(worker.host, _state(worker, now), job_id, worker.obstacle) for worker, job_id in rows]


def _state(worker: Worker, now: float) -> WorkerState:
    if now - (worker.seen_at or 0) > SILENT_SECONDS:
        return WorkerState.SILENT
    if worker.obstacle:
        return WorkerState.UNFIT
    if worker.workflow_id:
        return WorkerState.ANALYSING
    return WorkerState.IDLE if worker.is_ready else WorkerState.STARTING
