"""What becomes of a study's jobs once it has gone quiet."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.dicom_io.identity import is_uid
from pulmonode.errors import NothingToAnalyse, UnfitInput
from pulmonode.node.routing import choice, corrections, notices
from pulmonode.node.routing.expired import why_only_a_part
from pulmonode.node.routing.rules import Route
from pulmonode.node.routing.standing import OPEN_STATES, stop_deliveries
from pulmonode.node.routing.triage import Triage, Triager
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import FINAL_STATES, Job, JobState

CLOCK_TICK_SECONDS = 0.02
"""A file system may round a file's time down."""
RETRIEVED_PRIORITY = -10_000
"""Added to the rule's. The sum is below whatever a rule can give to a series that was sent."""


@dataclass(frozen=True)
class Look:
    triage: Triage
    at: float
    after_expiry: bool = False
    """Retention has taken images that the series had before."""


def look_at(session: Session, job: Job, spool: Spool, triager: Triager) -> Look:
    """The series is what its last job had, and what has come since. What was set aside stays aside."""
    now, stored_at = time.time(), spool.stored_at(job.series_uid)
    query = select(Job).filter_by(series_uid=job.series_uid).where(Job.id != job.id, Job.images > 0)
    others = session.scalars(query.order_by(Job.closed_at, Job.id)).all()
    if not others:
        return Look(triager(stored_at, sender=job.sender, called=job.called), now)
    last = others[-1]
    known, present = {name for other in others for name in other.files}, {path.name for path in stored_at}
    aside = known.difference(last.files)
    fresh = {path for path, at in stored_at.items() if at > last.closed_at - CLOCK_TICK_SECONDS}
    stored_at = {path: at for path, at in stored_at.items() if path in fresh or path.name not in aside}
    was_unfit = last.state in (JobState.REFUSED, JobState.FAILED) and not last.result_uid
    triage = triager(stored_at, sender=job.sender, called=job.called, mending=fresh if was_unfit else ())
    if (
        present.isdisjoint(last.files)
        and last.contest
        and triage.contest
        and triage.identity_key != last.identity
    ):
        # With the first images gone, nothing can be compared, and the later word counts.
        triage = replace(triage, images=replace(triage.images, corrected=frozenset([last.identity])))
    return Look(triage, now, after_expiry=not known <= present)


def close(session: Session, looks: Mapping[Job, Look], settings: Settings) -> None:
    """All the jobs of one study together, so that the order in which its series came decides nothing."""
    entrants: dict[Job, str] = {}
    for job, look in looks.items():
        if _has_moved(job, look.triage):
            job.move(JobState.SKIPPED, "The series has come again in another study, under a job of its own.")
        elif route := _note(session, job, look):
            entrants[job] = f"The study is quiet: {route}."
    for job, look in looks.items():
        if job.closed_at == look.at:
            corrections.settle(session, job, look.triage, looks, Spool(DataFolder(settings.data_dir)))
            _update_others(session, job, look.triage, looks)
    choice.enter(session, {job: why for job, why in entrants.items() if not job.superseded_by}, settings)
    for job in looks:
        if job.state in FINAL_STATES and job.contest:
            notices.send(session, job, settings)


def route_again(session: Session, job: Job, settings: Settings, triager: Triager) -> None:
    """Decide anew on the images that the job has."""
    stored_at = Spool(DataFolder(settings.data_dir)).stored_at(job.series_uid, job.files)
    triage = triager(stored_at, sender=job.sender, called=job.called)
    if route := _note(session, job, Look(triage, job.closed_at)):
        choice.enter(session, {job: f"It is tried again: {route}."}, settings)


def _has_moved(job: Job, triage: Triage) -> bool:
    """Whether what is left of the series, its own images having been set aside, is in another study."""
    study_uid = triage.identity.study_uid if triage.identity else ""
    return isinstance(triage.outcome, Route) and is_uid(study_uid) and study_uid != job.study_uid


def _note(session: Session, job: Job, look: Look) -> Route | None:
    """Write down what triage found. The job ends here unless it has a route."""
    triage, outcome = look.triage, look.triage.outcome
    job.files, job.images = [path.name for path in triage.images.files], len(triage.images.files)
    job.closed_at, job.identity = look.at, triage.identity_key
    for column, value in triage.facts.items():
        setattr(job, column, value)
    if isinstance(outcome, Route) and look.after_expiry and (cause := why_only_a_part(session, job)):
        outcome = UnfitInput(cause)
    if isinstance(outcome, UnfitInput):
        job.move(
            JobState.SKIPPED if isinstance(outcome, NothingToAnalyse) else JobState.REFUSED, str(outcome)
        )
        return None
    job.profile, job.destinations = outcome.profile, list(outcome.destinations)
    job.priority = outcome.priority + (RETRIEVED_PRIORITY if job.retrieved else 0)
    job.contest, job.rank = triage.contest, triage.rank
    return outcome


def _update_others(session: Session, job: Job, triage: Triage, closing: Mapping[Job, Look]) -> None:
    """Another sender's job of this series must not go on with what is now a part of it, or in doubt."""
    query = select(Job).filter_by(series_uid=job.series_uid)
    for other in session.scalars(query.where(Job.state.not_in((*FINAL_STATES, JobState.RECEIVING)))).all():
        if other in closing or other.files == job.files:
            continue
        if other.state not in OPEN_STATES:
            doubt = f"images of job {job.id} name another patient"
            if triage.images.doubted and stop_deliveries(other, f"was not sent the rest, since {doubt}"):
                other.move(JobState.FAILED, f"The delivery was stopped, since {doubt}.")
        elif triage.images.conflict:
            other.start_over()
            other.move(JobState.REFUSED, triage.images.conflict)
        elif other.identity == job.identity:
            other.start_over()
            other.files, other.images = job.files, job.images
            other.move(JobState.STANDBY, f"More images have come with job {job.id}, so it starts again.")
