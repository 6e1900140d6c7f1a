"""Storage Commitment as the job table sees it: what is asked, and what a report changes (PS3.4 J.3).

A stored object stays pending, with the root of a Transaction UID. Each request adds a number of its own
to that root, so a slow archive's answer to an earlier request still counts. Sending the object again gives
it a new root, so an old report of failure does not.
"""

import logging
import time
from collections.abc import Collection, Iterable
from io import BytesIO

from pydicom import Dataset
from pydicom.uid import UID, generate_uid
from pynetdicom.dsutils import decode
from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.config.destinations import DeliverySettings
from pulmonode.node.delivery.outlets.interface import Verdict, verdict_of_failure
from pulmonode.node.delivery.planning import MAX_REFUSALS, back_off, conclude
from pulmonode.node.store import audit
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Delivery, SendState, Transfer
from pulmonode.node.wire import protocol

logger = logging.getLogger(__name__)

# PS3.3 C.14.1.1
FAILURES = {
    0x0110: "processing failure",
    0x0112: "no such object",
    0x0119: "it has it under another SOP class",
    0x0122: "SOP class not supported",
    0x0131: "duplicate transaction",
    0x0213: "resource limitation",
}


def new_root() -> str:
    return generate_uid(None)


def requests_for(transfers: Iterable[Transfer]) -> list[Dataset]:
    """The Action Information of one request for each root."""
    requests: dict[str | None, Dataset] = {}
    for transfer in transfers:
        if transfer.transaction_uid not in requests:
            request = requests[transfer.transaction_uid] = Dataset()
            request.TransactionUID = f"{transfer.transaction_uid}.{time.time_ns() // 1000}"
            request.ReferencedSOPSequence = []
        item = Dataset()
        item.ReferencedSOPClassUID = transfer.sop_class_uid
        item.ReferencedSOPInstanceUID = transfer.sop_instance_uid
        requests[transfer.transaction_uid].ReferencedSOPSequence.append(item)
    return list(requests.values())


class Reports:
    def __init__(self, database: Database, settings: DeliverySettings) -> None:
        self._database, self._settings = database, settings

    def take(self, destinations: Collection[str], encoded: bytes, syntax: UID) -> int:
        """Record a report by the archive of these destinations, and return the status to answer with.

        One that nothing waits for is answered with success, or the archive would repeat it.
        """
        try:
            report = decode(BytesIO(encoded), syntax.is_implicit_VR, syntax.is_little_endian)
            root = report.TransactionUID.rpartition(".")[0]
            committed = {
                str(item.ReferencedSOPInstanceUID) for item in report.get("ReferencedSOPSequence", ())
            }
            failed = {
                str(item.ReferencedSOPInstanceUID): int(item.get("FailureReason") or 0)
                for item in report.get("FailedSOPSequence", ())
            }
        except Exception:  # noqa: BLE001 (pydicom raises many kinds on damaged input)
            logger.warning("A commitment report by %s cannot be parsed", ", ".join(destinations))
            return protocol.PROCESSING_FAILURE
        waiting = select(Delivery).where(
            Delivery.id.in_(select(Transfer.delivery_id).filter_by(transaction_uid=root)),
            Delivery.destination.in_(destinations),
            Delivery.state == SendState.PENDING,
        )
        try:
            with self._database.writing() as session:
                for delivery in session.scalars(waiting).all():
                    self._apply(session, delivery, root, committed, failed)
        except Exception:
            logger.exception("A commitment report could not be recorded")
            return protocol.PROCESSING_FAILURE
        return protocol.SUCCESS

    def _apply(
        self, session: Session, delivery: Delivery, root: str, committed: set[str], failed: dict[str, int]
    ) -> None:
        asked = [each for each in delivery.transfers if each.transaction_uid == root]
        lost = [each for each in asked if each.sop_instance_uid in failed]
        kept = [each for each in asked if each.sop_instance_uid in committed and each not in lost]
        for transfer in kept:
            transfer.state, transfer.transaction_uid = SendState.DELIVERED, None
        for transfer in lost:
            code = failed[transfer.sop_instance_uid]
            transfer.transaction_uid = None
            transfer.reason = f"did not commit, with reason 0x{code:04X} ({FAILURES.get(code, 'unknown')})"
            transfer.refusals += verdict_of_failure(code) is not Verdict.BUSY
            if transfer.refusals >= MAX_REFUSALS:
                transfer.state = SendState.FAILED
        if kept:
            by = audit.Actor(delivery.destination)
            audit.record(session, audit.Act.SENT, by, delivery.job_id, f"committed to {len(kept)} objects")
        # An attempt that is under way concludes by itself.
        if (kept or lost) and not delivery.workflow_id:
            conclude(delivery)
            if lost:
                back_off(delivery, self._settings)
