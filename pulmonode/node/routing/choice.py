"""Giving a study's series their turns, the best first, until one gives a result for whole lungs.

Every step is read from the job table and written to it in one transaction, so a crash can come anywhere.
A job that stands by with a result has had its turn, and was found to cut the lungs off.
"""

from collections.abc import Mapping

from sqlalchemy import Select, exists, select
from sqlalchemy.orm import Session, aliased

from pulmonode.config.settings import Settings
from pulmonode.dicom_io.succession import Digest
from pulmonode.node.delivery.planning import plan_deliveries
from pulmonode.node.routing import notices
from pulmonode.node.routing.ranking import advantage, is_better, precedence
from pulmonode.node.routing.standing import digest_of, predecessors, rivals_of, stands, supersede
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.tables import Job, JobState

IN_TURN = (JobState.QUEUED, JobState.ANALYSING, JobState.WAITING)
MORE_LUNG = 1.05
"""Of two scans that cut the lungs off, one shows more from this ratio of volumes on."""


def enter(session: Session, entrants: Mapping[Job, str], settings: Settings) -> None:
    """Take in jobs of one study that have just been routed, each with the words for its route."""
    for job in {(job.identity, job.contest): job for job in entrants}.values():
        rivals = rivals_of(session, job)
        best = max((rival for rival in rivals if rival in entrants), key=_precedence)
        for rival in rivals:
            if rival.state in IN_TURN and rival not in entrants and is_better(best.rank, rival.rank):
                rival.start_over()
                rival.move(JobState.STANDBY, _behind(best, rival))
        _decide(session, rivals, settings, entrants)


def offer(session: Session, job: Job, settings: Settings) -> None:
    """The job has its result. Cut lungs are sent only once no other series can do better."""
    rivals, digest = rivals_of(session, job), _read_digest(job, settings)
    if digest and digest.partial and any(stands(each) or each.state is JobState.STANDBY for each in rivals):
        job.move(JobState.STANDBY, "The lungs are cut off, so the study's other series come first.")
    else:
        _release(session, job, digest, settings)
    _decide(session, rivals, settings, {})


def stalled() -> Select:
    """The jobs that stand by while none of their rivals has its turn."""
    rival = aliased(Job)
    has_turn = exists().where(
        rival.study_uid == Job.study_uid,
        rival.identity == Job.identity,
        rival.contest == Job.contest,
        rival.state.in_((*IN_TURN, JobState.RECEIVING)),
    )
    return select(Job).filter_by(state=JobState.STANDBY).where(~has_turn)


def advance(session: Session, settings: Settings) -> None:
    """Give the next series its turn wherever the one before has ended without a result, in whatever way."""
    for job in {(job.identity, job.contest): job for job in session.scalars(stalled())}.values():
        _decide(session, rivals_of(session, job), settings, {})


def _decide(session: Session, rivals: list[Job], settings: Settings, entrants: Mapping[Job, str]) -> None:
    waiting = [job for job in rivals if job in entrants or job.state is JobState.STANDBY]
    in_turn = [job for job in rivals if job.state in (*IN_TURN, JobState.RECEIVING) and job not in entrants]
    holder = next((job for job in reversed(rivals) if stands(job)), None)
    if holder and not digest_of(holder).partial:
        # Its own series is analysed again, since only the pixels can tell whether anything has changed.
        for job in list(waiting):
            if job.result_uid or not (
                job.series_uid == holder.series_uid or is_better(job.rank, holder.rank)
            ):
                _pass_over(job, holder, "shows the whole of the lungs" if job.result_uid else "")
                waiting.remove(job)
    untried = [job for job in waiting if not job.result_uid]
    if untried and not in_turn:
        best = max(untried, key=_precedence)
        best.move(JobState.QUEUED, entrants.get(best, "It is the best of the study's series that are left."))
        in_turn = [best]
    if in_turn:
        for job in waiting:
            if job in entrants and job not in in_turn:
                job.move(JobState.STANDBY, f"{entrants[job]} {_behind(in_turn[0], job)}")
    elif waiting:
        _settle_for_a_part(session, waiting, holder, settings)


def _settle_for_a_part(session: Session, cut: list[Job], holder: Job | None, settings: Settings) -> None:
    """No series has whole lungs, so the one with the most serves: a chest before an abdomen."""
    digests = {job: _read_digest(job, settings) for job in cut}
    volumes = {job: digest.lung_ml if digest else 0 for job, digest in digests.items()}
    contenders = cut
    if holder:
        contenders = [job for job in cut if volumes[job] > MORE_LUNG * digest_of(holder).lung_ml]
        contenders = contenders or [job for job in cut if job.series_uid == holder.series_uid]
    if contenders:
        most = max(volumes[job] for job in contenders)
        holder = max((job for job in contenders if volumes[job] * MORE_LUNG >= most), key=_precedence)
        _release(session, holder, digests[holder], settings)
    for job in cut:
        if holder and job is not holder:
            _pass_over(job, holder, "shows as much of the lungs or more, though both cut them off")


def _release(session: Session, job: Job, digest: Digest | None, settings: Settings) -> None:
    for old in predecessors(session, job) if digest else ():
        if old.superseded_by:
            old.superseded_by = job.id
        elif digest and old is not job and digest_of(old).content_uid != digest.content_uid:
            supersede(old, job, f"The result of job {job.id} replaces this one's.", job.destinations)
    job.digest = digest.model_dump(mode="json") if digest else None
    for rival in rivals_of(session, job):
        notices.take_back(rival, f"job {job.id} has a result")
    plan_deliveries(session, job, settings, job.destinations)


def _read_digest(job: Job, settings: Settings) -> Digest | None:
    """None if the folder has been damaged or taken away, which its delivery will report."""
    try:
        return Digest.of(DataFolder(settings.data_dir).results / str(job.result_uid))
    except (FileNotFoundError, ValueError, KeyError):
        return None


def _pass_over(job: Job, chosen: Job, why: str) -> None:
    job.start_over()
    why = why or advantage(chosen.rank, job.rank)
    job.move(JobState.SKIPPED, f"The series of job {chosen.id} was chosen for this study: it {why}.")


def _behind(first: Job, job: Job) -> str:
    why = f": its series {advantage(first.rank, job.rank)}" if is_better(first.rank, job.rank) else ""
    return f"Standing by while job {first.id} has its turn{why}."


def _precedence(job: Job) -> tuple:
    return *precedence(job.rank, job.series_uid), -job.id
