"""Sending what is due in the queue of one destination, and recording the answers."""

import logging
import time
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from pulmonode.config.destinations import DicomDestination
from pulmonode.config.settings import Settings
from pulmonode.errors import TryLater
from pulmonode.node.delivery.commitment import Clerk
from pulmonode.node.delivery.outlets import outlet_of
from pulmonode.node.delivery.outlets.interface import Answer, Channel, Verdict
from pulmonode.node.delivery.planning import (
    MAX_REFUSALS,
    awaiting,
    back_off,
    conclude,
    next_delivery,
    only_awaits,
    retry_seconds,
    unsent,
)
from pulmonode.node.delivery.transactions import new_root
from pulmonode.node.store import audit
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Delivery, SendState, Transfer

logger = logging.getLogger(__name__)

# After this many busy attempts in a row that stored nothing, the fault is taken to be the destination's.
STALLS_OF_AN_OUTAGE = 3


class Courier:
    def __init__(self, name: str, settings: Settings, database: Database) -> None:
        """Raises SettingsError if the destination's secrets or certificates cannot be read."""
        self._name, self._settings, self._database = name, settings, database
        self._results = DataFolder(settings.data_dir).results
        self._outlet = outlet_of(name, settings)
        self._clerk = None
        if isinstance(to := settings.destinations[name], DicomDestination) and to.commitment:
            self._clerk = Clerk(name, to, to.commitment, settings, database)
        self._stopping = False
        self._stalls = self._stored = 0
        self._unclear_at: dict[str, int] = {}
        """How many objects had been stored when this one was last not understood."""

    def attempt(self, delivery_id: int, workflow_id: str) -> None:
        """Send one delivery and, for as long as all goes well, those that are due after it."""
        following: int | None = delivery_id
        while following and not self._stopping:
            following = self._deliver(following, workflow_id)

    def stop(self) -> None:
        self._stopping = True
        self._outlet.hang_up()
        if self._clerk:
            self._clerk.stop()

    def _deliver(self, delivery_id: int, workflow_id: str) -> int | None:
        with self._database.reading() as session:
            delivery = session.get(Delivery, delivery_id)
            if not delivery or delivery.workflow_id != workflow_id or delivery.held:
                return None
            folder = str(delivery.job.folder_uid)
            pending = unsent(delivery)
        answers, outage = self._send(self._results / folder, pending, workflow_id)
        following = None
        with self._database.writing() as session:
            delivery = session.get(Delivery, delivery_id)
            # The number of a purged delivery can be given out again.
            if not delivery or delivery.destination != self._name:
                return None
            is_ours = delivery.workflow_id == workflow_id
            self._record(session, delivery, answers, is_ours)
            if not is_ours:
                return None
            self._conclude(delivery, outage, was_sending=bool(pending))
            self._pace(session, {answer.verdict for answer in answers.values()}, outage)
            is_to_ask = bool(awaiting(delivery)) and not outage
            went_well = delivery.state is SendState.DELIVERED or only_awaits(delivery)
            if went_well and (following := next_delivery(session, self._name)):
                following.workflow_id = workflow_id
        # Only now, so that the table knows the transaction before its report can come.
        if self._clerk and is_to_ask:
            self._clerk.ask(delivery_id, again=not pending)
        return following.id if following else None

    def _send(self, folder: Path, pending: list[Transfer], workflow_id: str) -> tuple[dict[str, Answer], str]:
        """The answers by SOP instance and, if the destination is down, the cause."""
        answers: dict[str, Answer] = {}
        if not pending:
            return answers, ""
        try:
            with self._outlet.link(transfer.sop_class_uid for transfer in pending) as channel:
                # Least tried first, so that an object on which the peer aborts holds up no other.
                for transfer in sorted(pending, key=lambda transfer: transfer.tries):
                    if self._stopping or not self._is_wanted(workflow_id):
                        break
                    answer = self._weigh(_store(channel, folder / transfer.file, transfer), transfer)
                    answers[transfer.sop_instance_uid] = answer
                    if answer.verdict is Verdict.BUSY and not channel.is_open:
                        break
        except TryLater as cause:
            return answers, str(cause)
        return answers, ""

    def _weigh(self, answer: Answer, transfer: Transfer) -> Answer:
        """An unclear failure is held against an object only if others were stored between two of them."""
        before = self._unclear_at.pop(transfer.sop_instance_uid, self._stored)
        self._stored += answer.verdict is Verdict.STORED
        if answer.verdict is not Verdict.UNCLEAR:
            return answer
        if before < self._stored:
            return Answer(Verdict.REFUSED, answer.reason)
        self._unclear_at[transfer.sop_instance_uid] = self._stored
        return Answer(Verdict.BUSY, answer.reason)

    def _is_wanted(self, workflow_id: str) -> bool:
        with self._database.reading() as session:
            return bool(session.scalar(select(Delivery.id).filter_by(workflow_id=workflow_id)))

    def _record(
        self, session: Session, delivery: Delivery, answers: dict[str, Answer], is_ours: bool
    ) -> None:
        root = new_root() if self._clerk else None
        for transfer in delivery.transfers:
            # What the destination has stored, it has, even if the delivery was stopped meanwhile.
            if (answer := answers.get(transfer.sop_instance_uid)) and (
                is_ours or answer.verdict is Verdict.STORED
            ):
                _note(transfer, answer, root)
        if count := sum(answer.verdict is Verdict.STORED for answer in answers.values()):
            by = audit.Actor(self._name, self._settings.destinations[self._name].address)
            audit.record(session, audit.Act.SENT, by, delivery.job_id, f"{count} objects")

    def _conclude(self, delivery: Delivery, outage: str, *, was_sending: bool) -> None:
        delivery.workflow_id = None
        if not self._clerk:
            # `commitment` has been taken out of the settings.
            for transfer in awaiting(delivery):
                transfer.state, transfer.transaction_uid = SendState.DELIVERED, None
        is_waiting = only_awaits(delivery)
        # Between requests, the reason is the clerk's.
        conclude(delivery, delivery.reason if is_waiting and not was_sending else outage)
        if self._clerk and is_waiting:
            delivery.due_at = time.time() + self._clerk.options.wait_seconds
        elif delivery.state is SendState.PENDING and not outage:
            back_off(delivery, self._settings.delivery)

    def _pace(self, session: Session, verdicts: set[Verdict], outage: str) -> None:
        """While the destination takes nothing, the whole queue waits. Afterwards it goes by priority."""
        queue = update(Delivery).filter_by(destination=self._name, state=SendState.PENDING)
        if Verdict.STORED in verdicts:
            if self._stalls >= STALLS_OF_AN_OUTAGE:
                session.execute(queue.where(Delivery.failures > 0).values(failures=0))
            self._stalls = 0
        elif outage or Verdict.BUSY in verdicts:
            self._stalls += 1
            if outage or self._stalls >= STALLS_OF_AN_OUTAGE:
                due_at = time.time() + retry_seconds(self._stalls, self._settings.delivery)
                session.execute(queue.where(Delivery.due_at < due_at).values(due_at=due_at))


def _store(channel: Channel, path: Path, transfer: Transfer) -> Answer:
    try:
        return channel.store(path, transfer.sop_class_uid)
    except TryLater:
        raise
    except FileNotFoundError:
        return Answer(Verdict.UNSUPPORTED, "was not sent a file that is gone from the data folder")
    except Exception as error:
        logger.exception("A result could not be sent")
        return Answer(Verdict.REFUSED, f"was not sent it ({type(error).__name__}; see the log)")


def _note(transfer: Transfer, answer: Answer, root: str | None) -> None:
    """With the `root` of a transaction, a stored object has yet to be committed to."""
    transfer.reason = answer.reason
    transfer.tries += 1
    transfer.refusals += answer.verdict is Verdict.REFUSED
    if answer.verdict is Verdict.STORED and root:
        transfer.transaction_uid = root
    elif answer.verdict is Verdict.STORED:
        transfer.state = SendState.DELIVERED
    elif answer.verdict is Verdict.UNSUPPORTED or transfer.refusals >= MAX_REFUSALS:
        transfer.state = SendState.FAILED
