"""The node's results that may bear on a job's own."""

from sqlalchemy import and_, func, or_, select
from sqlalchemy.orm import Session

from pulmonode.dicom_io.errors import unfit_if_damaged
from pulmonode.dicom_io.headers import read_file
from pulmonode.dicom_io.patients import KEY_ATTRIBUTES, key_of
from pulmonode.errors import UnfitInput
from pulmonode.node.routing.expired import is_part
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import Event, Job, JobState

MAX_SERIES = 40
"""How many of a patient's latest series are considered, since each is a file to read."""

# A job that waits or stands by can have a result too, but more images or another series may replace it.
_HAS_RESULT = and_(Job.result_uid.is_not(None), Job.state.not_in((JobState.WAITING, JobState.STANDBY)))


def is_withdrawal(state: JobState, reason: str) -> bool:
    """Whether a job's end casts doubt on the results that its series had before."""
    return state is JobState.REFUSED and not is_part(reason)


def studys_results(session: Session, job: Job) -> list[str]:
    """The UID of the newest result of each other series in the study, as of when these images first had one.

    So images that are sent again see what they saw the first time, and get no second set of results.
    """
    finished = session.execute(
        select(Job.id, Job.series_uid, Job.files, Job.result_uid, Job.superseded_by)
        .join(Job.events)
        .where(Job.study_uid == job.study_uid, _HAS_RESULT)
        .where(Event.state.in_((JobState.DELIVERING, JobState.HELD, JobState.SKIPPED)))
        .group_by(Job.id)
        .order_by(func.min(Event.id))
    )
    newest, seen = {}, set()
    for job_id, series_uid, files, result_uid, superseded_by in finished.all():
        if series_uid == job.series_uid and files == job.files:
            break
        seen.add(job_id)
        if series_uid != job.series_uid:
            newest[series_uid] = str(result_uid), superseded_by
    return [result_uid for result_uid, superseded_by in newest.values() if superseded_by not in seen]


def patients_history(session: Session, job: Job, spool: Spool) -> list[str]:
    """The UIDs of results from the patient's earlier studies, the latest first.

    A series that is sent again is given what it was given the first time, less what has proved to be another
    patient's. Otherwise each late arrival of an old study would give it a second set of results.
    """
    if not (job.patient_key and job.studied_at):
        return []
    same_series = select(Job.history).where(Job.series_uid == job.series_uid, _HAS_RESULT)
    given = session.scalar(same_series.filter_by(patient_key=job.patient_key).order_by(Job.id).limit(1))
    # An issuer that both state decides. Without one, only the sender says whose numbers the IDs are.
    same_source = Job.sender == job.sender
    if job.issuer:
        same_source = or_(Job.issuer == job.issuer, and_(Job.issuer == "", same_source))
    candidates = (
        select(Job.id, Job.series_uid, Job.result_uid)
        .where(Job.patient_key == job.patient_key, Job.study_uid != job.study_uid, _HAS_RESULT)
        .where(same_source, Job.studied_at != "", Job.studied_at < job.studied_at)
        .order_by(Job.studied_at.desc(), Job.id.desc())
    )
    if given is None:
        candidates = candidates.where(Job.superseded_by.is_(None))
    newest: dict[str, str | None] = {}
    for job_id, series_uid, result_uid in session.execute(candidates).all():
        if series_uid not in newest and (given is None or result_uid in given):
            newest[series_uid] = result_uid if _still_stands(session, job_id, spool) else None
            if len(newest) == MAX_SERIES:
                break
    return [uid for uid in newest.values() if uid]


def _still_stands(session: Session, job_id: int, spool: Spool) -> bool:
    """False once the series or its study has come again as another patient's, or the series is refused."""
    job = session.get_one(Job, job_id)
    routed_since = select(Job.patient_key).where(Job.id > job.id, Job.profile.is_not(None))
    if set(session.scalars(routed_since.filter_by(study_uid=job.study_uid))) - {job.patient_key}:
        return False
    later = session.scalars(select(Job).where(Job.series_uid == job.series_uid, Job.id > job.id)).all()
    if any(is_withdrawal(other.state, other.reason) or other.study_uid != job.study_uid for other in later):
        return False
    if not any(other.state is JobState.RECEIVING for other in later):
        return True
    # Nothing has compared the newer images with the old yet.
    known = {name for each in (job, *later) for name in each.files}
    try:
        with unfit_if_damaged("A header"):
            newer = (path for path in spool.files(job.series_uid) if path.name not in known)
            newer = (path for path in newer if path.stat().st_mtime > job.closed_at)
            return all(
                key_of(read_file(path, only=list(KEY_ATTRIBUTES))) == job.patient_key for path in newer
            )
    except (UnfitInput, OSError):
        return False
