"""The "Not analysed" picture: when a job may have one, and taking back one that has not left yet."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node.delivery.planning import plan_deliveries
from pulmonode.node.routing.standing import OPEN_STATES, rivals_of, stands, stop_deliveries
from pulmonode.node.store.tables import Delivery, Job, JobState, SendState

KIND = "not_analysed"


def is_due(session: Session, job: Job, settings: Settings) -> bool:
    """Whether a destination would be told, should this job and its rivals end with no result."""
    for column in (Job.patient_id, Job.patient_key):
        stated = select(column).filter_by(study_uid=job.study_uid, superseded_by=None).where(column != "")
        if len(set(session.scalars(stated))) > 1:
            return False
    # A later job with other images judges anew.
    later = select(Job.files).where(Job.series_uid == job.series_uid, Job.id > job.id)
    if any(files and files != job.files for files in session.scalars(later)):
        return False
    if any(map(stands, rivals_of(session, job))):
        return False
    return any(KIND in settings.options_of(name).objects for name in _untold(session, job))


def send(session: Session, job: Job, settings: Settings) -> None:
    """Once the last of the rivals has ended, send the notice of the best one that has any.

    That job stays refused or failed, whatever becomes of its notice.
    """
    rivals = rivals_of(session, job)
    if any(rival.state in OPEN_STATES for rival in rivals):
        return
    unfit = (rival for rival in rivals if rival.state in (JobState.REFUSED, JobState.FAILED))
    for rival in sorted(unfit, key=lambda rival: (rival.rank, rival.id), reverse=True):
        if rival.notice_uid and not rival.results_expired and is_due(session, rival, settings):
            plan_deliveries(session, rival, settings, _untold(session, rival))
            return


def withdraw(session: Session, series_uid: str) -> None:
    """More images are coming, which may mend the series or name another patient. Their job judges anew."""
    for job in session.scalars(select(Job).filter_by(series_uid=series_uid).where(Job.notice_uid > "")):
        take_back(job, "the series came again")


def take_back(job: Job, cause: str) -> None:
    if job.notice_uid:
        stop_deliveries(job, f"was not sent it, since {cause}")


def _untold(session: Session, job: Job) -> list[str]:
    """The destinations with nothing for this series or a rival, neither a result nor another notice."""
    series = {rival.series_uid for rival in rivals_of(session, job)}
    sent = select(Delivery).join(Delivery.job).where(Job.series_uid.in_(series), Job.superseded_by.is_(None))
    told = {
        delivery.destination
        for delivery in session.scalars(sent)
        if any(transfer.was_stored or transfer.state is SendState.PENDING for transfer in delivery.transfers)
    }
    return [name for name in job.destinations if name not in told]
