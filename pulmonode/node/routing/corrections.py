"""A study has one patient, so a correction of one series holds for all of them, and for those to come."""

from collections.abc import Collection

from sqlalchemy import or_, select
from sqlalchemy.orm import Session, aliased

from pulmonode.node.routing.copies import is_same_scan
from pulmonode.node.routing.ranking import is_better
from pulmonode.node.routing.standing import supersede
from pulmonode.node.routing.triage import Triage
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import Job, JobState


def settle(session: Session, job: Job, triage: Triage, closing: Collection[Job], spool: Spool) -> None:
    """Supersede what the job's images correct, or the job itself if its details have been corrected."""
    if job.superseded_by:
        return
    if wrong := triage.images.corrected or _under_other_series(session, job, spool):
        related = select(Job).where(or_(Job.study_uid == job.study_uid, Job.series_uid == job.series_uid))
        for old in session.scalars(related.where(Job.identity.in_(wrong))).all():
            is_closed = old in closing or old.state is not JobState.RECEIVING
            # What a better result has replaced may still be on its way to other destinations.
            if is_closed and (old.pending or not old.superseded_by):
                _withdraw(old, job)
    elif corrector := _corrector_of(session, job):
        _withdraw(job, corrector)


def _withdraw(old: Job, new: Job) -> None:
    supersede(old, new, f"The patient was corrected by the images of job {new.id}.")


def _under_other_series(session: Session, job: Job, spool: Spool) -> frozenset[str]:
    """The other identities under which the study has held this scan. A PACS may renew every UID in it.

    Only a series that is new can correct, since such a PACS may go on forwarding the old one beside it.
    """
    earlier = select(Job).filter_by(study_uid=job.study_uid).where(Job.id < job.id)
    others = session.scalars(earlier.where(Job.identity != job.identity, Job.contest != "")).all()
    if not (others and job.contest) or session.scalar(
        earlier.filter_by(series_uid=job.series_uid, identity=job.identity).where(Job.superseded_by > 0)
    ):
        return frozenset()
    others = [each for each in others if each.series_uid != job.series_uid and not each.superseded_by]
    own = spool.stored_at(job.series_uid, job.files)
    wrong: set[str] = set()
    for other in others:
        # Compressed images are compared by position alone, which another reconstruction can share.
        is_alike = not (is_better(job.rank, other.rank) or is_better(other.rank, job.rank))
        if is_alike and other.identity not in wrong:
            theirs = spool.stored_at(other.series_uid, other.files)
            # Once its images have expired, all that is known of a scan must agree.
            if is_same_scan(own, theirs) if theirs else (other.images, other.rank) == (job.images, job.rank):
                wrong.add(other.identity)
    return frozenset(wrong)


def _corrector_of(session: Session, job: Job) -> Job | None:
    """The study's last correction, if the job states details that this or an earlier one has put right."""
    old = aliased(Job)
    corrections = session.execute(
        select(Job, old.identity)
        .join(old, old.superseded_by == Job.id)
        .where(Job.study_uid == job.study_uid, old.study_uid == job.study_uid, old.identity != Job.identity)
        .order_by(Job.closed_at, Job.id)
    ).all()
    if any(wrong == job.identity for _, wrong in corrections):
        last: Job = corrections[-1][0]
        return last if last.identity != job.identity else None
    return None
