"""What is still to be pulled of a study."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.node.retrieval.query import Study, digest
from pulmonode.node.store.tables import Job, JobState, Pull, PullState

WHOLE_STUDY = ""
"""In place of a series' UID, where the source does not list the series."""
ALL_LISTED = "all listed"
"""A key among a pull's series: none was lacking at its end."""


@dataclass(frozen=True)
class Plan:
    lacking: dict[str, int] = field(default_factory=dict)
    """How many instances each has, or 0 if that is unknown, by series."""
    otherwise: PullState = PullState.HERE
    """What the study is if nothing is lacking."""
    is_being_sent: bool = False


def sent_jobs(session: Session, study: Study) -> Sequence[Job]:
    return session.scalars(select(Job).filter_by(study_uid=study.uid, retrieved=False)).all()


def make_plan(study: Study, series: dict[str, int] | None, pull: Pull | None, jobs: Sequence[Job]) -> Plan:
    """`series` are its CT series. Our own results are none of them, so they never cause a second pull."""
    pulled = pull.series if pull else {}
    if series == {} or (series is None and not study.may_have_ct):
        return Plan(otherwise=PullState.NO_CT)
    if digest(WHOLE_STUDY) in pulled or (series is None and ALL_LISTED in pulled):
        return Plan(otherwise=PullState.PULLED)

    def had(uid: str) -> int:
        sent = (job.images for job in jobs if uid in (job.series_uid, WHOLE_STUDY))
        return max([pulled.get(digest(uid), 0), *sent])

    return Plan(
        {uid: size for uid, size in (series or {WHOLE_STUDY: 0}).items() if had(uid) < max(size, 1)},
        PullState.PULLED if pulled else PullState.HERE,
        any(job.state is JobState.RECEIVING for job in jobs),
    )
