"""Asking an archive for Storage Commitment, beside the queue, so that no result waits for a report."""

import logging
import threading
import time
from io import BytesIO
from queue import Empty

from pydicom import Dataset
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import N_ACTION, N_EVENT_REPORT
from pynetdicom.dsutils import encode
from sqlalchemy import select

from pulmonode.config.destinations import Commitment, DicomDestination
from pulmonode.config.settings import Settings
from pulmonode.errors import TryLater
from pulmonode.node.delivery.planning import awaiting, back_off, only_awaits, settle
from pulmonode.node.delivery.sender import UNCOMPRESSED
from pulmonode.node.delivery.transactions import Reports, requests_for
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Delivery, SendState
from pulmonode.node.wire.calling import Caller
from pulmonode.node.wire.protocol import COMMITMENT, COMMITMENT_INSTANCE, SUCCESS

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.1
SILENT = "has not reported on Storage Commitment (can it reach our listener?)"


class Clerk:
    """Asks for one destination, on a thread that lives while there is something to ask or to wait for.

    It keeps nothing that matters: a delivery that is still pending comes due again, and is handed in anew.
    """

    def __init__(
        self, name: str, to: DicomDestination, options: Commitment, settings: Settings, database: Database
    ) -> None:
        self.options = options
        self._name, self._database, self._settings = name, database, settings.delivery
        seconds = settings.delivery.timeout_seconds
        self._caller = Caller(settings.listener.ae_title, to.committer, timeout_seconds=seconds)
        self._reports = Reports(database, settings.delivery)
        self._lock = threading.Lock()
        self._due: dict[int, bool] = {}
        self._is_running = self._stopping = False

    def ask(self, delivery_id: int, *, again: bool) -> None:
        with self._lock:
            self._due[delivery_id] = again
            if not self._is_running:
                threading.Thread(target=self._run, name="commitment", daemon=True).start()
                self._is_running = True

    def stop(self) -> None:
        self._stopping = True
        self._caller.hang_up()

    def _run(self) -> None:
        while True:
            with self._lock:
                if self._stopping or not self._due:
                    self._is_running = False
                    return
                first = list(self._due)
            try:
                self._try_to_ask(first)
            except Exception:
                logger.exception("%s could not be asked for Storage Commitment", self._name)
                with self._lock:
                    self._due.clear()

    def _try_to_ask(self, first: list[int]) -> None:
        try:
            with self._caller.associate([build_context(COMMITMENT, list(UNCOMPRESSED))]) as association:
                if not association.accepted_contexts:
                    raise TryLater("does not offer it")
                self._converse(_Dialogue(association, self._name, self._reports))
        except TryLater as cause:
            # Those that an established association has dealt with are no longer due.
            for delivery_id in filter(self._due.__contains__, first):
                del self._due[delivery_id]
                self._note(delivery_id, f"was asked for Storage Commitment, but {cause}", failed=True)

    def _converse(self, dialogue: "_Dialogue") -> None:
        open_until: dict[int, float] = {}
        while not self._stopping:
            if self._due:
                with self._lock:
                    again = self._due.pop(delivery_id := next(iter(self._due)))
                self._ask(dialogue, delivery_id, again)
                open_until[delivery_id] = time.monotonic() + self.options.open_seconds
                continue
            open_until = {each: end for each, end in open_until.items() if end > time.monotonic()}
            if not self._any_pending(list(open_until)):
                return
            dialogue.listen(LOOK_SECONDS)

    def _ask(self, dialogue: "_Dialogue", delivery_id: int, again: bool) -> None:
        with self._database.reading() as session:
            delivery = session.get(Delivery, delivery_id)
            is_ours = delivery and delivery.destination == self._name
            requests = requests_for(awaiting(delivery)) if delivery and is_ours else []
        try:
            refusals = [status for status in map(dialogue.request, requests) if status != SUCCESS]
        except TryLater as cause:
            self._note(delivery_id, f"was asked for Storage Commitment, but {cause}", failed=True)
            raise
        if refusals:
            cause_text = f"refused the request for Storage Commitment with status 0x{refusals[0]:04X}"
            self._note(delivery_id, cause_text, failed=True)
        elif again:
            self._note(delivery_id, "", failed=False)

    def _any_pending(self, delivery_ids: list[int]) -> bool:
        pending = select(Delivery).where(Delivery.id.in_(delivery_ids), Delivery.state == SendState.PENDING)
        with self._database.reading() as session:
            return any(map(awaiting, session.scalars(pending)))

    def _note(self, delivery_id: int, reason: str, *, failed: bool) -> None:
        if self._stopping:
            return
        with self._database.writing() as session:
            delivery = session.get(Delivery, delivery_id)
            if delivery and delivery.destination == self._name and only_awaits(delivery):
                # A request that gets through after others have failed is the first that the archive sees.
                was_asked = not delivery.reason or delivery.reason == SILENT
                delivery.reason = reason or (SILENT if was_asked else "")
                if failed:
                    back_off(delivery, self._settings)
                settle(delivery.job)


class _Dialogue:
    """Requests, and the reports that may come between them, all on the calling thread."""

    def __init__(self, association: Association, destination: str, reports: Reports) -> None:
        self._association, self._destination, self._reports = association, destination, reports
        context = association.accepted_contexts[0]
        self._context_id, self._syntax = int(context.context_id or 0), context.transfer_syntax[0]
        self._message_id = 0
        self._inbox = association.dimse.msg_queue
        # pynetdicom would answer each report on a thread of its own, which races with a release.
        association._serve_request = lambda msg, context_id: self._inbox.put((context_id, msg))  # type: ignore[method-assign]

    def request(self, information: Dataset) -> int:
        """The status of the N-ACTION (PS3.4 J.3.2)."""
        self._message_id = self._message_id % 0xFFFF + 1
        action = N_ACTION()
        action.MessageID, action.ActionTypeID = self._message_id, 1
        action.RequestedSOPClassUID, action.RequestedSOPInstanceUID = COMMITMENT, COMMITMENT_INSTANCE
        action.ActionInformation = BytesIO(encode(information, self._syntax.is_implicit_VR, True) or b"")
        self._send(action)
        deadline = time.monotonic() + (self._association.dimse_timeout or 0)
        while time.monotonic() < deadline:
            if (status := self.listen(LOOK_SECONDS)) is not None:
                return status
        raise TryLater("gave no answer")

    def listen(self, seconds: float) -> int | None:
        """Serve a report if one comes. Returns the status if it is the answer to a request instead."""
        try:
            _, message = self._inbox.get(timeout=seconds)
        except Empty:
            self._require_association()
            return None
        if isinstance(message, N_EVENT_REPORT):
            encoded = message.EventInformation.getvalue() if message.EventInformation else b""
            answer = N_EVENT_REPORT()
            answer.MessageIDBeingRespondedTo, answer.EventTypeID = message.MessageID, message.EventTypeID
            answer.AffectedSOPClassUID, answer.AffectedSOPInstanceUID = COMMITMENT, COMMITMENT_INSTANCE
            answer.Status = self._reports.take([self._destination], encoded, self._syntax)
            self._send(answer)
            return None
        if not isinstance(message, N_ACTION):
            raise TryLater("broke off without an answer")
        return message.Status

    def _send(self, message: N_ACTION | N_EVENT_REPORT) -> None:
        self._require_association()
        self._association.dimse.send_msg(message, self._context_id)

    def _require_association(self) -> None:
        if not self._association.is_established:
            raise TryLater("broke off without an answer")
