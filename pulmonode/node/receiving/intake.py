"""The one way in for an instance, whether it was sent or pulled."""

import logging
import threading
from dataclasses import dataclass

from pulmonode.config.settings import Settings
from pulmonode.dicom_io.identity import CT_SOP_CLASSES
from pulmonode.dicom_io.limits import MAX_SLICES
from pulmonode.node.receiving.arrivals import Arrivals, Origin
from pulmonode.node.receiving.inspection import Damaged, OverLimit, inspect
from pulmonode.node.wire import protocol
from pulmonode.node.wire.dimse import Instance, Status
from pulmonode.node.wire.link import Interrupted

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bearer:
    sender: str
    called: str
    address: str
    is_guest: bool = False
    """It may bring only the study that we are asking for."""


def take_in(instance: Instance, settings: Settings, arrivals: Arrivals, bearer: Bearer) -> Status:
    """Success means that the instance is on the disk. Its study stays open while the calling thread lives."""
    status = _try_to_store(instance, settings, arrivals, bearer)
    if status.code != protocol.SUCCESS:
        logger.warning("Refused an instance from %r: %s", bearer.sender, status.comment)
        asked = arrivals.invitation
        if asked and (bearer.is_guest or asked.admits(bearer.sender, bearer.address)):
            asked.refusal = status.comment
    return status


def _try_to_store(instance: Instance, settings: Settings, arrivals: Arrivals, bearer: Bearer) -> Status:
    spool, max_bytes = arrivals.spool, settings.listener.max_instance_mib << 20
    is_ct = instance.sop_class.decode("latin-1") in CT_SOP_CLASSES
    try:
        with spool.draft(instance.file_header) as draft:
            pieces = map(draft.write, instance.pieces)
            study_uid, series_uid, draft.instance_uid = inspect(
                pieces, instance.syntax, is_ct=is_ct, max_bytes=max_bytes
            )
            if not (study_uid and series_uid):
                return Status(protocol.DOES_NOT_MATCH, "The Study or Series Instance UID is missing")
            asked = arrivals.invitation
            asked = asked if asked and asked.study_uid == study_uid else None
            if bearer.is_guest and not asked:
                return Status(protocol.NOT_AUTHORIZED, "This study was not asked for")
            # One image past the limit is kept, so that the series is refused and not taken as whole.
            if is_ct and spool.holds_more_than(series_uid, MAX_SLICES):
                raise OverLimit(f"The series has more than {MAX_SLICES} images")
            origin = Origin(study_uid, series_uid, bearer.sender, bearer.called, bearer.address)
            arrivals.accept(origin, draft, threading.current_thread())
            if asked:
                asked.note(series_uid, draft.instance_uid)
    except Interrupted:
        raise
    except Damaged as cause:
        return Status(protocol.CANNOT_UNDERSTAND, str(cause))
    except OverLimit as cause:
        return Status(protocol.OVER_LIMIT, str(cause))
    except OSError as error:
        return Status(protocol.OUT_OF_RESOURCES, f"Not stored: {error.strerror}")
    except Exception as error:
        # Whatever the cause, the sender must keep the image and try again.
        logger.exception("An instance could not be stored")
        return Status(protocol.OUT_OF_RESOURCES, f"Not stored: {type(error).__name__}")
    return Status(protocol.SUCCESS)
