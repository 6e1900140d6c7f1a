"""The queue of each destination: what goes into it, in which order, and what the job then says."""

import time
from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from pulmonode.config.destinations import DeliverySettings
from pulmonode.config.settings import Settings
from pulmonode.node.store.tables import Delivery, Job, JobState, SendState, Transfer

MAX_REFUSALS = 5
MAX_DELIVERING_EVENTS = 20
HELD = "Held for review, until `pulmonode jobs release` lets it go."


def plan_deliveries(session: Session, job: Job, settings: Settings, destinations: Iterable[str]) -> None:
    """Queue each object for each destination that asks for it, and neither has it nor is about to get it.

    A PACS that forwards a study whenever it changes would otherwise trade it with us for ever.
    """
    earlier = session.execute(
        select(Delivery.destination, Transfer.sop_instance_uid, Delivery.job_id)
        .join(Delivery.transfers)
        .where(Transfer.sop_instance_uid.in_([made["sop_instance_uid"] for made in job.objects]))
        .where(Transfer.state != SendState.FAILED)
    ).all()
    for name in destinations:
        covered = {uid for destination, uid, _ in earlier if destination == name}
        enqueue(job, name, settings, leave_out=covered, held=settings.trial)
    if standing(job) or job.notice_uid:
        settle(job)
        fail_orphans(session, settings)
    elif earlier:
        first = min(job_id for _, _, job_id in earlier)
        job.move(JobState.SKIPPED, f"The result is the same as that of job {first}, and is not sent twice.")
    else:
        job.move(JobState.SKIPPED, "The result holds none of the `objects` that its destinations take.")


def enqueue(job: Job, name: str, settings: Settings, *, leave_out: set[str], held: bool) -> bool:
    """Queue those of the job's objects that one destination asks for. False if there is none."""
    transfers = [
        Transfer(**made, state=SendState.PENDING)
        for made in job.objects
        if settings.options_of(name).takes_file(made["file"]) and made["sop_instance_uid"] not in leave_out
    ]
    if transfers:
        job.deliveries.append(
            Delivery(destination=name, transfers=transfers, state=SendState.PENDING, reason="", held=held)
        )
    return bool(transfers)


def standing(job: Job) -> list[Delivery]:
    """The latest delivery to each destination of what the job holds now. The others are its past."""
    uids = {made["sop_instance_uid"] for made in job.objects}
    latest = {
        delivery.destination: delivery
        for delivery in job.deliveries
        if any(transfer.sop_instance_uid in uids for transfer in delivery.transfers)
    }
    return list(latest.values())


def next_delivery(session: Session, destination: str) -> Delivery | None:
    """One at a time, so that a destination that is down is tried once per wait, not once per job.

    What the destination has turned away goes last, so that it holds up nothing that would be taken.
    """
    pending = select(Delivery).filter_by(destination=destination, state=SendState.PENDING).limit(1)
    if session.scalar(pending.where(Delivery.workflow_id > "")):
        return None
    due = pending.join(Delivery.job).where(Delivery.due_at <= time.time(), ~Delivery.held)
    # A series that is arriving again may be a correction, and C-STORE retracts nothing.
    again = aliased(Job)
    arriving = select(again.series_uid).where(again.state == JobState.RECEIVING)
    due = due.where(Job.series_uid.not_in(arriving))
    return session.scalar(due.order_by(Delivery.failures, Job.priority.desc(), Delivery.id))


def fail_orphans(session: Session, settings: Settings) -> None:
    """End the deliveries to destinations that have left the settings."""
    pending = select(Delivery).filter_by(state=SendState.PENDING)
    for delivery in session.scalars(pending.where(Delivery.destination.not_in(settings.destinations))).all():
        abandon(delivery, "is no longer in the settings")


def abandon(delivery: Delivery, reason: str) -> None:
    """End a pending delivery, and let the job's state follow."""
    stop(delivery, reason)
    settle(delivery.job)


def stop(delivery: Delivery, reason: str) -> None:
    """End a pending delivery. If it is under way, it stops after the object that is being sent."""
    delivery.state, delivery.reason, delivery.workflow_id = SendState.FAILED, reason, None
    for transfer in delivery.transfers:
        if transfer.state is SendState.PENDING:
            transfer.state = SendState.FAILED


def retry_seconds(failures: int, settings: DeliverySettings) -> float:
    return min(settings.first_retry_seconds * 2 ** min(failures - 1, 40), settings.longest_retry_seconds)


def back_off(delivery: Delivery, settings: DeliverySettings) -> None:
    delivery.failures += 1
    delivery.due_at = time.time() + retry_seconds(delivery.failures, settings)


def unsent(delivery: Delivery) -> list[Transfer]:
    return [each for each in delivery.transfers if each.state is SendState.PENDING and not each.was_stored]


def awaiting(delivery: Delivery) -> list[Transfer]:
    """The objects that the destination has stored, and has yet to commit to."""
    return [each for each in delivery.transfers if each.state is SendState.PENDING and each.was_stored]


def only_awaits(delivery: Delivery) -> bool:
    return bool(awaiting(delivery)) and not unsent(delivery)


def conclude(delivery: Delivery, outage: str = "") -> None:
    """Let the delivery's state and reason follow from its objects', and the job's from that."""
    states = {transfer.state for transfer in delivery.transfers}
    delivery.reason = outage or _causes([each for each in delivery.transfers if not each.was_stored])
    if SendState.PENDING not in states:
        delivery.state = SendState.FAILED if SendState.FAILED in states else SendState.DELIVERED
    settle(delivery.job)


def _causes(transfers: list[Transfer]) -> str:
    kinds: dict[str, list[str]] = {}
    for transfer in transfers:
        if transfer.reason:
            kinds.setdefault(transfer.reason, []).append(transfer.kind)
    return "; ".join(f"{reason} for {', '.join(dict.fromkeys(names))}" for reason, names in kinds.items())


def settle(job: Job) -> None:
    """Derive the job's state and reason from its deliveries. With only a notice, they stay the refusal's."""
    if job.notice_uid:
        return
    deliveries = standing(job)
    pending = [delivery for delivery in deliveries if delivery.state is SendState.PENDING]
    if any(delivery.held for delivery in pending):
        job.move(JobState.HELD, HELD)
        return
    if pending:
        state = JobState.DELIVERING
    elif any(delivery.state is SendState.FAILED for delivery in deliveries):
        state = JobState.FAILED
    else:
        state = JobState.DELIVERED
    before = job.reason
    job.move(state, " ".join(map(_describe, deliveries)))
    # A destination can change its complaint every minute for days. The first lines and the newest stay.
    tail = job.events[-MAX_DELIVERING_EVENTS - 1 :]
    is_long = sum(event.state == JobState.DELIVERING for event in tail) > MAX_DELIVERING_EVENTS
    if is_long and tail[-2].reason == before != job.reason:
        del job.events[-2]


def _describe(delivery: Delivery) -> str:
    sent = sum(transfer.was_stored for transfer in delivery.transfers)
    text = f"{delivery.destination} has {sent} of {len(delivery.transfers)} objects"
    if uncommitted := sum(bool(transfer.transaction_uid) for transfer in delivery.transfers):
        text += f", {uncommitted} of them without commitment"
    if delivery.reason:
        text += f": it {delivery.reason}"
        text += "; retrying" if delivery.state is SendState.PENDING else ""
    return f"{text}."
