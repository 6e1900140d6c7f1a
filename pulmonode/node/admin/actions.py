"""What an admin can do to a job. Each function changes rows only, and a running node then sees them.

Each takes a write transaction, a job, and whoever asked, for the job's timeline and the audit trail.
It raises NotPossible, with the reason, before it has changed anything.
"""

import time

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError
from pulmonode.node.delivery import planning
from pulmonode.node.routing.expired import is_part
from pulmonode.node.routing.standing import stop_deliveries
from pulmonode.node.store import audit
from pulmonode.node.store.audit import Act, Actor
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import FINAL_STATES, Delivery, Event, Job, JobState, SendState

RETRYABLE = (JobState.FAILED, JobState.REFUSED, JobState.SKIPPED)
SEND_AGAIN = "Send the series again."


class NotPossible(SettingsError):
    def __init__(self, job: Job, why: str) -> None:
        super().__init__(f"Job {job.id} {why}")


def retry(session: Session, job: Job, settings: Settings, *, by: Actor) -> None:
    """Have the node route and analyse the job again or, if only its delivery failed, send what is missing."""
    if job.state not in RETRYABLE:
        hint = "`resend` sends its result again." if job.state is JobState.DELIVERED else "It has not ended."
        raise NotPossible(job, f"is {job.state}, not failed, refused or skipped. {hint}")
    require_current(session, job)
    data = DataFolder(settings.data_dir)
    if job.state is JobState.FAILED and job.result_uid and data.holds_result(job.result_uid, job.objects):
        _send_what_is_missing(job, settings, by)
        audit.record(session, Act.RETRIED, by, job.id, "the missing objects")
        return
    newer = select(Job.id).where(Job.series_uid == job.series_uid, Job.id > job.id).order_by(Job.id.desc())
    if newest := session.scalar(newer.limit(1)):
        raise NotPossible(job, f"is not the last of its series. Retry job {newest}, which came later.")
    folder = Spool(data).folder(job.series_uid)
    if not job.files or not all((folder / name).exists() for name in job.files):
        raise NotPossible(job, f"has no images here any more (retention.images_days). {SEND_AGAIN}")

    _keep_only_what_was_stored(job)
    _note(job, f"{by.name} had it run again.")
    audit.record(session, Act.RETRIED, by, job.id, "the analysis")
    job.start_over()
    job.objects, job.profile = [], None
    job.move(JobState.QUEUED, "It waits for the node to route it again.")


def _keep_only_what_was_stored(job: Job) -> None:
    """That much must not be sent twice. The rest is planned anew, and must not count against the new run."""
    for each in list(job.deliveries):
        each.transfers = [transfer for transfer in each.transfers if transfer.state is SendState.DELIVERED]
        each.state, each.reason, each.workflow_id = SendState.DELIVERED, "", None
        if not each.transfers:
            job.deliveries.remove(each)


def _send_what_is_missing(job: Job, settings: Settings, by: Actor) -> None:
    """Under today's `objects`: a kind that the destination refused may since have been taken off its list."""
    failed = [each for each in planning.standing(job) if each.state is SendState.FAILED]
    if not any(each.destination in settings.destinations for each in failed):
        names = ", ".join(each.destination for each in failed)
        raise NotPossible(job, f"failed for {names}, which is not in the settings. `resend --to` another.")
    _note(job, f"{by.name} had the missing objects sent again.")
    for each in failed:
        if each.destination in settings.destinations:
            options = settings.options_of(each.destination)
            for transfer in list(each.transfers):
                if transfer.state is SendState.FAILED and options.takes_file(transfer.file):
                    transfer.state, transfer.reason, transfer.refusals = SendState.PENDING, "", 0
                elif transfer.state is SendState.FAILED and len(each.transfers) > 1:
                    each.transfers.remove(transfer)
            each.state, each.reason, each.failures, each.due_at = SendState.PENDING, "", 0, 0
    planning.settle(job)


def resend(session: Session, job: Job, settings: Settings, *, by: Actor, to: str | None = None) -> None:
    """Send the stored objects again, byte for byte: to the job's destinations, or to any one that is set."""
    if to is not None and to not in settings.destinations:
        raise SettingsError(
            f"There is no destination '{to}'. Give one of {', '.join(settings.destinations)}."
        )
    if job.state not in (*FINAL_STATES, JobState.DELIVERING, JobState.HELD):
        raise NotPossible(job, f"is {job.state}, and has nothing to send yet.")
    if not (uid := job.folder_uid):
        raise NotPossible(job, "has no result to send. `retry` runs it again.")
    require_current(session, job)
    same = (Job.result_uid if job.result_uid else Job.notice_uid) == uid
    held = select(Job.id).join(Job.deliveries).where(same, Delivery.held, Delivery.state == SendState.PENDING)
    if holder := session.scalar(held.limit(1)):
        raise NotPossible(job, f"has a result that is held for review. `release {holder}` sends it.")
    if not DataFolder(settings.data_dir).holds_result(uid, job.objects):
        raise NotPossible(job, f"has no objects here any more (retention.results_days). {SEND_AGAIN}")
    names = [to] if to else [name for name in job.destinations if name in settings.destinations]
    names = [name for name in names if _takes_any(job, name, settings)]
    if not names:
        raise NotPossible(job, "has no object that such a destination asks for in the settings.")
    stop_deliveries(job, "is sent it anew", names)
    _note(job, f"{by.name} had it sent again to {', '.join(names)}.")
    audit.record(session, Act.RESENT, by, job.id, f"to {', '.join(names)}")
    for name in names:
        planning.enqueue(job, name, settings, leave_out=set(), held=False)
    planning.settle(job)


def cancel(session: Session, job: Job, *, by: Actor) -> None:
    """End the job's unfinished work. What a destination has stored already stays there."""
    if job.state is JobState.RECEIVING:
        raise NotPossible(job, "is still arriving. Cancel it once its study is quiet.")
    if not is_cancellable(job):
        raise NotPossible(job, f"is {job.state}, and has no unfinished work.")
    audit.record(session, Act.CANCELLED, by, job.id)
    stop_deliveries(job, "was not sent it, since the job was cancelled")
    if job.state in FINAL_STATES:
        _note(job, f'{by.name} cancelled its "Not analysed" picture.')
        return
    sent = _count_sent(job) if job.result_uid else 0
    if not sent:
        _drop_result(session, job)
    job.move(
        JobState.SKIPPED, f"Cancelled by {by.name}" + (f", after {sent} objects were sent." if sent else ".")
    )


def _count_sent(job: Job) -> int:
    transfers = (transfer for each in planning.standing(job) for transfer in each.transfers)
    return sum(transfer.was_stored for transfer in transfers)


def _drop_result(session: Session, job: Job) -> None:
    """A result that never left belongs in no export, is no earlier study, and replaces nothing."""
    sharing = _sharing_result(session, job)
    is_out = any(_count_sent(each) or each.pending for each in sharing)
    dropped = [job] if is_out else [each for each in sharing if each is job or each.state in FINAL_STATES]
    for each in dropped:
        each.start_over()
        each.objects, each.digest = [], None
    # One that was filed under another patient stays withdrawn.
    replaced = select(Job).filter_by(study_uid=job.study_uid, identity=job.identity)
    for old in session.scalars(replaced.where(Job.superseded_by.in_([each.id for each in dropped]))).all():
        old.superseded_by = job.superseded_by
        if old.superseded_by:
            continue
        if any(_count_sent(each) or each.pending for each in _sharing_result(session, old)):
            _note(old, f"Its result stands again, since job {job.id} was cancelled.")
        else:
            _drop_result(session, old)
            _note(old, f"`retry` can run it again, since job {job.id} was cancelled.")


def _sharing_result(session: Session, job: Job) -> list[Job]:
    """The job itself too."""
    return (
        list(session.scalars(select(Job).filter_by(result_uid=job.result_uid))) if job.result_uid else [job]
    )


def is_cancellable(job: Job) -> bool:
    return job.state not in (*FINAL_STATES, JobState.RECEIVING) or bool(job.pending)


def release(session: Session, job: Job, *, by: Actor) -> None:
    """Let go what trial mode holds."""
    if not (held := [each for each in job.pending if each.held]):
        raise NotPossible(job, f"is {job.state}, and holds nothing for review.")
    require_current(session, job)
    _note(job, f"Released by {by.name}.")
    audit.record(session, Act.RELEASED, by, job.id)
    for each in held:
        each.held = False
    planning.settle(job)


def _note(job: Job, what: str) -> None:
    """A line in the timeline. It also starts the job's retention periods again."""
    job.changed_at = time.time()
    job.events.append(Event(at=job.changed_at, state=job.state, reason=what))


def require_current(session: Session, job: Job) -> None:
    if job.superseded_by:
        raise NotPossible(job, f"was replaced by job {job.superseded_by}, and is not sent any more.")
    if job.result_uid:
        # A clean copy that gave the same result has settled what came before it.
        confirmed = select(func.max(Job.id)).filter_by(result_uid=job.result_uid)
        refused = select(Job).filter_by(series_uid=job.series_uid, state=JobState.REFUSED)
        for other in session.scalars(refused.where(Job.id > session.scalar(confirmed))):
            if not is_part(other.reason):
                raise NotPossible(job, f"is in doubt: its series came again, and job {other.id} refused it.")


def _takes_any(job: Job, name: str, settings: Settings) -> bool:
    return any(settings.options_of(name).takes_file(made["file"]) for made in job.objects)
