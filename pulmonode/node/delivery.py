"""The queue of each destination: what goes into it, and one attempt at sending."""

import logging
import time
from collections.abc import Iterable

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from pulmonode.config.destinations import DeliverySettings
from pulmonode.config.settings import Settings
from pulmonode.errors import TryLater
from pulmonode.node.data_folder import DataFolder
from pulmonode.node.database import Database
from pulmonode.node.sender import Answer, Sender, Verdict
from pulmonode.node.tables import Delivery, Job, JobState, SendState, Transfer

logger = logging.getLogger(__name__)

# Some archives answer "cannot understand" when their disk or database fails, so a refusal is tried again.
MAX_REFUSALS = 5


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
    covered = {(name, uid) for name, uid, _ in earlier}
    for name in destinations:
        options = settings.options_of(name)
        if transfers := [
            Transfer(**made, state=SendState.PENDING)
            for made in job.objects
            if options.takes_file(made["file"]) and (name, made["sop_instance_uid"]) not in covered
        ]:
            job.deliveries.append(
                Delivery(destination=name, transfers=transfers, state=SendState.PENDING, reason="")
            )
    if job.deliveries or job.notice_uid:
        _settle(job)
        fail_orphans(session, settings)
    elif earlier:
        first = min(job_id for _, _, job_id in earlier)
        job.move(JobState.SKIPPED, f"The result is the same as that of job {first}, and is not sent twice.")
    else:
        job.move(JobState.SKIPPED, "The result holds none of the `objects` that its destinations take.")


def fail_orphans(session: Session, settings: Settings) -> None:
    """End the deliveries to destinations that have left the settings."""
    pending = select(Delivery).filter_by(state=SendState.PENDING)
    for delivery in session.scalars(pending.where(Delivery.destination.not_in(settings.destinations))).all():
        abandon(delivery, "is no longer in the settings")


def abandon(delivery: Delivery, reason: str) -> None:
    delivery.state, delivery.reason, delivery.workflow_id = SendState.FAILED, reason, None
    for transfer in delivery.transfers:
        if transfer.state is SendState.PENDING:
            transfer.state = SendState.FAILED
    _settle(delivery.job)


def retry_seconds(failures: int, settings: DeliverySettings) -> float:
    return min(settings.first_retry_seconds * 2 ** min(failures - 1, 40), settings.longest_retry_seconds)


class Courier:
    """Serves the queue of one destination."""

    def __init__(self, name: str, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._results = DataFolder(settings.data_dir).results
        self._sender = Sender(settings, settings.destinations[name])
        self._stopping = False

    def attempt(self, delivery_id: int, workflow_id: str) -> None:
        with self._database.reading() as session:
            delivery = session.get_one(Delivery, delivery_id)
            if delivery.workflow_id != workflow_id or self._stopping:
                return
            result_uid = str(delivery.job.result_uid or delivery.job.notice_uid)
            pending = [transfer for transfer in delivery.transfers if transfer.state is SendState.PENDING]
        answers, outage = self._send(result_uid, pending)
        with self._database.writing() as session:
            delivery = session.get_one(Delivery, delivery_id)
            if delivery.workflow_id == workflow_id:
                delivery.workflow_id = None
                self._record(session, delivery, answers, outage)

    def stop(self) -> None:
        self._stopping = True
        self._sender.hang_up()

    def _send(self, result_uid: str, pending: list[Transfer]) -> tuple[dict[int, Answer], str]:
        """The answers by transfer and, if the destination would not talk at all, the cause."""
        answers: dict[int, Answer] = {}
        try:
            with self._sender.link(transfer.sop_class_uid for transfer in pending) as link:
                # Least tried first, so that an object on which the peer aborts holds up no other.
                for transfer in sorted(pending, key=lambda transfer: transfer.tries):
                    try:
                        answer = link.store(
                            self._results / result_uid / transfer.file, transfer.sop_class_uid
                        )
                    except Exception as error:
                        logger.exception("A result could not be sent")
                        answer = Answer(
                            Verdict.REFUSED, f"was not sent it ({type(error).__name__}; see the log)"
                        )
                    answers[transfer.id] = answer
                    if answer.verdict is Verdict.BUSY and not link.is_open:
                        break
        except TryLater as cause:
            return answers, str(cause)
        return answers, ""

    def _record(self, session: Session, delivery: Delivery, answers: dict[int, Answer], outage: str) -> None:
        for transfer in delivery.transfers:
            if answer := answers.get(transfer.id):
                _note(transfer, answer)
        missing = [transfer for transfer in delivery.transfers if transfer.state is not SendState.DELIVERED]
        delivery.reason = outage or _causes(missing)
        if any(transfer.state is SendState.PENDING for transfer in missing):
            delivery.failures += 1
            delivery.due_at = time.time() + retry_seconds(delivery.failures, self._settings.delivery)
        else:
            delivery.state = SendState.FAILED if missing else SendState.DELIVERED
        _settle(delivery.job)
        if outage:
            # The rest of the queue waits too.
            session.execute(
                update(Delivery)
                .filter_by(destination=delivery.destination, state=SendState.PENDING)
                .where(Delivery.due_at < delivery.due_at)
                .values(due_at=delivery.due_at)
            )


def _note(transfer: Transfer, answer: Answer) -> None:
    transfer.reason = answer.reason
    transfer.tries += 1
    transfer.refusals += answer.verdict is Verdict.REFUSED
    if answer.verdict is Verdict.STORED:
        transfer.state = SendState.DELIVERED
    elif answer.verdict is Verdict.UNSUPPORTED or transfer.refusals >= MAX_REFUSALS:
        transfer.state = SendState.FAILED


def _causes(transfers: list[Transfer]) -> str:
    kinds: dict[str, list[str]] = {}
    for transfer in transfers:
        if transfer.reason:
            kinds.setdefault(transfer.reason, []).append(transfer.kind)
    return "; ".join(f"{reason} for {', '.join(dict.fromkeys(names))}" for reason, names in kinds.items())


def _settle(job: Job) -> None:
    """Derive the job's state and reason from its deliveries. With only a notice, they stay the refusal's."""
    if job.notice_uid:
        return
    states = {delivery.state for delivery in job.deliveries}
    if SendState.PENDING in states:
        state = JobState.DELIVERING
    else:
        state = JobState.FAILED if SendState.FAILED in states else JobState.DELIVERED
    job.move(state, " ".join(_describe(delivery) for delivery in job.deliveries))


def _describe(delivery: Delivery) -> str:
    sent = sum(transfer.state is SendState.DELIVERED for transfer in delivery.transfers)
    text = f"{delivery.destination} has {sent} of {len(delivery.transfers)} objects"
    if delivery.reason:
        text += f": it {delivery.reason}"
        text += "; retrying" if delivery.state is SendState.PENDING else ""
    return f"{text}."
