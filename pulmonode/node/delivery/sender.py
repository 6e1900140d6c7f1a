"""C-STORE and C-ECHO to a DICOM peer."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.association import Association

from pulmonode.config.peers import Peer
from pulmonode.config.settings import Settings
from pulmonode.node.delivery.outlets.interface import Answer, Verdict, interpret
from pulmonode.node.wire.calling import Caller
from pulmonode.node.wire.protocol import SUCCESS

UNCOMPRESSED = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)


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
        try:
            code = self._association.send_c_store(path).get("Status") if self.is_open else None
        except RuntimeError:
            # pynetdicom raises this when the association has just ended.
            if self.is_open:
                raise
            code = None
        self._unanswered = code is None
        return Answer(Verdict.BUSY, "broke off without an answer") if code is None else interpret(code)


class Sender:
    def __init__(self, settings: Settings, peer: Peer) -> None:
        title, seconds = settings.listener.ae_title, settings.delivery.timeout_seconds
        self._caller = Caller(title, peer, timeout_seconds=seconds)

    @contextmanager
    def link(self, sop_classes: Iterable[str], syntaxes: Collection[str] = UNCOMPRESSED) -> Iterator[Link]:
        """Raises TryLater, with the cause, if the peer will not talk."""
        # A context for each syntax, so that the one on disk is used wherever it is accepted.
        contexts = [
            build_context(sop_class, syntax)
            for sop_class in dict.fromkeys(sop_classes)
            for syntax in syntaxes
        ]
        with self._caller.associate(contexts) as association:
            link = Link(association)
            yield link
            if not link.is_open:
                self._caller.hang_up()

    def hang_up(self) -> None:
        self._caller.hang_up()
