"""Which results stand, and taking one out of use: for a better one, or because its patient was wrong."""

from collections.abc import Collection

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from pulmonode.dicom_io.succession import Digest
from pulmonode.node.delivery.planning import settle, stop
from pulmonode.node.store.tables import FINAL_STATES, Job, JobState

OPEN_STATES = (JobState.RECEIVING, JobState.STANDBY, JobState.QUEUED, JobState.ANALYSING, JobState.WAITING)
"""Nothing has left the node yet in these states, so more images can still join the job."""


def digest_of(job: Job) -> Digest:
    return Digest.model_validate(job.digest)


def stands(job: Job) -> bool:
    return bool(job.digest and job.result_uid) and job.state not in OPEN_STATES and not job.superseded_by


def of_same_scan(session: Session, job: Job) -> list[Job]:
    """The jobs of this patient's study, the job itself included, the oldest first."""
    query = select(Job).filter_by(study_uid=job.study_uid, identity=job.identity)
    return list(session.scalars(query.order_by(Job.id)))


def rivals_of(session: Session, job: Job) -> list[Job]:
    """The jobs of which one is to give a result, the job itself included."""
    rivals = (other for other in of_same_scan(session, job) if not other.superseded_by)
    return [other for other in rivals if other is job or (job.contest and other.contest == job.contest)]


def predecessors(session: Session, job: Job) -> list[Job]:
    """The jobs whose result this one's would repeat or replace. The last is the one that it would name."""

    def is_related(other: Job) -> bool:
        same_series = (other.series_uid, other.profile) == (job.series_uid, job.profile)
        return bool(other.digest) and (other.contest == job.contest or same_series)

    own = of_same_scan(session, job)
    # A job that is tried again follows its own earlier result.
    found = [other for other in own if is_related(other) and (stands(other) or other is job)]
    if not found:
        corrected = select(Job).where(or_(Job.study_uid == job.study_uid, Job.series_uid == job.series_uid))
        corrected = corrected.where(Job.identity != job.identity, Job.result_uid > "")
        by_us = Job.superseded_by.in_([other.id for other in own])
        found = [other for other in session.scalars(corrected.where(by_us)) if is_related(other)]
    return sorted(found, key=lambda other: (other.contest == job.contest, other.id))


def supersede(old: Job, new: Job, reason: str, destinations: Collection[str] | None = None) -> None:
    """What has not left for `destinations`, or for any, never does. What has left cannot be taken back."""
    old.superseded_by = new.id
    was_final = old.state in FINAL_STATES
    stop_deliveries(old, f"was not sent the rest, since job {new.id} takes its place", destinations)
    if old.state in OPEN_STATES:
        old.start_over()
    if old.pending:
        settle(old)
    else:
        old.move(
            old.state if was_final else JobState.SKIPPED, f"{old.reason} {reason}" if was_final else reason
        )


def stop_deliveries(job: Job, reason: str, destinations: Collection[str] | None = None) -> bool:
    """True if there was one to stop."""
    stopped = [each for each in job.pending if destinations is None or each.destination in destinations]
    for delivery in stopped:
        stop(delivery, reason)
    return bool(stopped)
