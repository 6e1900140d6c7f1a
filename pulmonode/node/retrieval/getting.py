"""C-GET (PS3.7 9.3.3). pynetdicom negotiates and releases; in between, images stream as at the listener."""

import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass

from pydicom import Dataset, uid
from pynetdicom import build_context, build_role
from pynetdicom.association import Association
from pynetdicom.dsutils import encode

from pulmonode.dicom_io.identity import CT_SOP_CLASSES, DECODABLE_SYNTAXES
from pulmonode.node.retrieval.source import Refused, Source
from pulmonode.node.wire import dimse
from pulmonode.node.wire.link import Interrupted, Link
from pulmonode.node.wire.protocol import CANNOT_UNDERSTAND, PENDING

GET = uid.UID("1.2.840.10008.5.1.4.1.2.2.3")
C_GET, PRIORITY, LOW = 0x0010, 0x0700, 2
COMPLETED, FAILED, WARNED = 0x1021, 0x1022, 0x1023
PICTURE_CLASSES = (*CT_SOP_CLASSES, uid.SecondaryCaptureImageStorage)
OTHER_CLASSES = (uid.RawDataStorage, uid.XRayRadiationDoseSRStorage, uid.EnhancedSRStorage)
"""Scanners put these, and dose screens, into series of the modality CT."""


@dataclass(frozen=True)
class Outcome:
    """The last response to a C-GET or C-MOVE."""

    status: int
    completed: int = 0
    failed: int = 0


class NotOffered(Refused):
    """The source does not have this method, or not for us."""


def get(
    source: Source,
    request: Dataset,
    store: Callable[[dimse.Instance, str], dimse.Status],
    idle_seconds: float,
) -> Outcome:
    """`store` also gets the source's address."""
    # A context for each syntax, since the source chooses among them and may be unable to recode.
    contexts = [
        build_context(GET, uid.ImplicitVRLittleEndian),
        *(build_context(kind, syntax) for kind in PICTURE_CLASSES for syntax in DECODABLE_SYNTAXES),
        *(build_context(kind, list(DECODABLE_SYNTAXES[:2])) for kind in OTHER_CLASSES),
    ]
    roles = [build_role(kind, scp_role=True) for kind in (*PICTURE_CLASSES, *OTHER_CLASSES)]
    with source.caller.associate(contexts, roles=roles) as association:
        accepted = {each.context_id or 0: each for each in association.accepted_contexts}
        own = next((number for number, each in accepted.items() if each.abstract_syntax == GET), None)
        if own is None or len(accepted) == 1:
            raise NotOffered("does not offer us C-GET")
        syntaxes = {number: each.transfer_syntax[0] for number, each in accepted.items() if number != own}
        address, resume = association.acceptor.address, threading.Event()
        try:
            link = _take_over(association, resume)
            exchange = _Exchange(link, syntaxes, association.acceptor.maximum_length or 0)
            return exchange.get(own, request, lambda instance: store(instance, address), idle_seconds)
        except (Interrupted, OSError):
            source.caller.hang_up()
            raise Refused(f"broke off the C-GET. {source.ask_admin('C-GET')}") from None
        finally:
            resume.set()


def _take_over(association: Association, resume: threading.Event) -> Link:
    """Keep pynetdicom's thread off the connection until `resume` is set."""
    upper_layer, stopped = association.dul, threading.Event()
    look, transport = upper_layer._is_transport_event, upper_layer.socket

    def look_later() -> bool:
        stopped.set()
        resume.wait()
        return look()

    # The link keeps the time.
    association.network_timeout = None
    upper_layer._is_transport_event = look_later  # type: ignore[method-assign]
    while not stopped.wait(0.1) and upper_layer.is_alive():
        pass
    if not (transport and transport.socket):
        raise Interrupted
    link = Link(transport.socket)
    link.open()
    return link


class _Exchange(dimse.Exchange):
    def get(self, context: int, request: Dataset, store: dimse.Store, idle_seconds: float) -> Outcome:
        numbers = {dimse.COMMAND: C_GET, dimse.MESSAGE_ID: 1, PRIORITY: LOW, dimse.DATA_SET_TYPE: 0}
        values = {element: struct.pack("<H", number) for element, number in numbers.items()}
        self._context = context
        self._send_command({dimse.SOP_CLASS: GET.encode() + b"\0" * (len(GET) % 2), **values})
        self._send(encode(request, is_implicit_vr=True, is_little_endian=True) or b"", 0)
        while True:
            command = self._read_command(idle_seconds)
            numbers = {element: int.from_bytes(value, "little") for element, value in command.items()}
            if numbers[dimse.COMMAND] != C_GET | dimse.RESPONSE:
                self._serve_one(command, store, {})
                continue
            if numbers[dimse.DATA_SET_TYPE] != dimse.NO_DATA_SET:
                for _ in self._pieces(0):
                    pass
            if (status := numbers.get(dimse.STATUS, CANNOT_UNDERSTAND)) not in PENDING:
                completed, warned, failed = (
                    numbers.get(element, 0) for element in (COMPLETED, WARNED, FAILED)
                )
                return Outcome(status, completed + warned, failed)
