"""Images that come for a series whose earlier images are no longer here."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.node.store.tables import Job

_PART = "Only a part of the series is here"


def why_only_a_part(session: Session, job: Job) -> str:
    """The reason to refuse a job that lacks images which an earlier result was made from, or "".

    Late slices alone look like a short scan, and their result would take the place of the whole one's.
    """
    earlier = session.execute(
        select(Job.id, Job.files)
        .filter_by(series_uid=job.series_uid, study_uid=job.study_uid, patient_id=job.patient_id)
        .where(Job.id < job.id, Job.result_uid.is_not(None))
        .order_by(Job.id.desc())
        .limit(1)
    ).first()
    if earlier and (missing := _instances(earlier.files) - _instances(job.files)):
        return (
            f"{_PART}: {len(missing)} of the images of job {earlier.id} have expired. Send the whole series "
            "again. If these images are all of it, `pulmonode jobs retry` analyses them."
        )
    return ""


def is_part(reason: str) -> bool:
    """Whether a job was refused for this cause, which says nothing against the earlier result."""
    return reason.startswith(_PART)


def _instances(names: list[str]) -> set[str]:
    """A spool file's name starts with a hash of its SOP Instance UID, which recoding leaves alone."""
    return {name.partition("-")[0] for name in names}
