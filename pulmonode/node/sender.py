"""C-STORE and C-ECHO to a destination, and what its answers mean."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from pulmonode.config.destinations import Destination
from pulmonode.config.settings import Settings
from pulmonode.errors import TryLater
from pulmonode.node import sockets
from pulmonode.node.protocol import (
    DUPLICATE_INSTANCE,
    OUT_OF_RESOURCES,
    PROCESSING_FAILURE,
    RESOURCE_LIMITATION,
    SUCCESS,
)

CONNECT_SECONDS = 10
UNCOMPRESSED = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)


class Verdict(Enum):
    STORED = auto()
    BUSY = auto()
    """The destination is in trouble, which says nothing about the object."""
    REFUSED = auto()
    UNSUPPORTED = auto()


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    reason: str = ""


def interpret(code: int) -> Answer:
    """The meaning of a C-STORE status (PS3.4 B.2.3). The peer's own comment may name the patient."""
    if code == SUCCESS:
        return Answer(Verdict.STORED)
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(code, ("", ""))[1] or "unknown"
    status = f"status 0x{code:04X} ({meaning})"
    if code_to_category(code) == "Warning" or code == DUPLICATE_INSTANCE:
        return Answer(Verdict.STORED, f"stored with {status}")
    busy = code & 0xFF00 == OUT_OF_RESOURCES or code in (PROCESSING_FAILURE, RESOURCE_LIMITATION)
    return Answer(Verdict.BUSY if busy else Verdict.REFUSED, f"answered with {status}")


class Link:
    """An association with a destination."""

    def __init__(self, association: Association) -> None:
        self._association = association
        self._unanswered = False

    @property
    def is_open(self) -> bool:
        # pynetdicom notes an abort a moment after the request that it ended has returned.
        return self._association.is_established and not self._unanswered

    def takes(self, sop_class: str) -> bool:
        return any(context.abstract_syntax == sop_class for context in self._association.accepted_contexts)

    def echo(self) -> bool:
        return self._association.send_c_echo().get("Status") == SUCCESS

    def store(self, path: Path, sop_class: str) -> Answer:
        if not self.takes(sop_class):
            return Answer(Verdict.UNSUPPORTED, f"does not take {UID(sop_class).name}")
        code = self._association.send_c_store(path).get("Status") if self.is_open else None
        self._unanswered = code is None
        return Answer(Verdict.BUSY, "broke off without an answer") if code is None else interpret(code)


class Sender:
    def __init__(self, settings: Settings, destination: Destination) -> None:
        self._destination = destination
        self._entity = AE(settings.listener.ae_title)
        self._entity.connection_timeout = CONNECT_SECONDS
        self._entity.dimse_timeout = self._entity.network_timeout = settings.delivery.timeout_seconds
        self._entity.acse_timeout = min(30, settings.delivery.timeout_seconds)
        self._connected: Association | None = None

    @contextmanager
    def link(self, sop_classes: Iterable[str], syntaxes: Collection[str] = UNCOMPRESSED) -> Iterator[Link]:
        """Raises TryLater, with the cause, if the destination will not talk."""
        to = self._destination
        # A context for each syntax, so that the one on disk is used wherever it is accepted.
        contexts = [
            build_context(sop_class, syntax)
            for sop_class in dict.fromkeys(sop_classes)
            for syntax in syntaxes
        ]
        self._connected = None
        try:
            association = self._entity.associate(
                to.host, to.port, contexts, to.ae_title, evt_handlers=[(evt.EVT_CONN_OPEN, self._on_connect)]
            )
        except (OSError, UnicodeError):
            raise TryLater(f"has a host name that cannot be looked up, {to.host}") from None
        if association.is_rejected and (answer := association.acceptor.primitive):
            raise TryLater(f"rejected the association: {answer.reason_str}")
        if not association.is_established and not association.rejected_contexts:
            trouble = "gave no DICOM answer" if self._connected else "cannot be reached"
            raise TryLater(f"{trouble} at {to.host}, port {to.port}")
        link = Link(association)
        try:
            yield link
        finally:
            if link.is_open:
                association.release()
            else:
                sockets.hang_up(association)

    def _on_connect(self, event: Event) -> None:
        self._connected = event.assoc
        sockets.tune(event)
        sockets.guard_answers(event)

    def hang_up(self) -> None:
        if self._connected:
            sockets.hang_up(self._connected)
