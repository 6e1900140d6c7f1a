"""One association, which pynetdicom negotiates, releases and aborts.

In between, its two threads stand still and `dimse` has the connection. This is the only module of the
listener that relies on how pynetdicom runs an association.
"""

import socket
import threading
from collections.abc import Callable
from typing import Any

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.transport import AddressInformation, AssociationSocket

from pulmonode.node.wire import protocol
from pulmonode.node.wire.link import PDU_HEADER, Link, Violation
from pulmonode.node.wire.sockets import MAX_PDU_BYTES


class _Transport(AssociationSocket):
    """Gives pynetdicom the PDUs that we have read for it, and stops its thread while data flows."""

    def __init__(self, association: Association, connection: socket.socket, request: bytes) -> None:
        super().__init__(association, client_socket=connection)
        self.unread = request
        self.accepted, self.data_ended = threading.Event(), threading.Event()

    @property
    def ready(self) -> bool:
        if self.accepted.is_set():
            self.data_ended.wait()
        return bool(self.unread)

    def recv(self, nr_bytes: int) -> bytearray:
        taken, self.unread = self.unread[:nr_bytes], self.unread[nr_bytes:]
        return bytearray(taken)

    def send(self, bytestream: bytes) -> None:
        super().send(bytestream)
        if bytestream[0] == protocol.A_ASSOCIATE_AC:
            self.accepted.set()


def read_request(link: Link) -> bytes:
    """A whole A-ASSOCIATE-RQ. pynetdicom's thread would die of one that it can decode but not use."""
    kind, length = link.read_pdu_header()
    if kind != protocol.A_ASSOCIATE_RQ:
        raise Violation("it did not ask for an association")
    request, pdu = PDU_HEADER.pack(kind, length) + link.read(length), A_ASSOCIATE_RQ()
    try:
        pdu.decode(request)
        pdu.to_primitive()
    except Exception:  # noqa: BLE001 (pynetdicom raises many kinds on damaged input)
        raise Violation("its request for an association cannot be parsed") from None
    return request


def run_association(
    link: Link,
    address: Any,
    request: bytes,
    *,
    admit: Callable[[Association], None],
    converse: Callable[[Association], bytes | None],
) -> None:
    """Runs in the calling thread, until the association has ended.

    `admit` rejects it, or sets the supported contexts. `converse` serves it once it is established, and
    returns the PDU that ended the data, or None to abort.
    """
    entity = AE()
    # The link keeps the time.
    entity.network_timeout = None
    association = Association(entity, "acceptor")
    transport = _Transport(association, link.connection, request)
    association.set_socket(transport)
    association.acceptor.maximum_length = MAX_PDU_BYTES
    association.acceptor.implementation_version_name = entity.implementation_version_name
    association.requestor.address_info = AddressInformation.from_tuple(address)

    def take_over(_: Event) -> None:
        last = None
        try:
            while not transport.accepted.wait(0.1):
                if not association.dul.is_alive():
                    return
            last = converse(association)
        finally:
            if last:
                transport.unread = last
            else:
                association.acse.send_abort(protocol.ABORTED_BY_USER)
            transport.data_ended.set()

    def stop_waiting_for_request(_: Event) -> None:
        """The state machine turns an unknown protocol version away without a word to the association."""
        if association.requestor.primitive is None:
            association.dul.to_user_queue.put(None)  # type: ignore[arg-type]

    association.bind(evt.EVT_REQUESTED, lambda _: admit(association))
    association.bind(evt.EVT_ESTABLISHED, take_over)
    association.bind(evt.EVT_CONN_CLOSE, stop_waiting_for_request)
    try:
        association.run()
    except Exception:  # noqa: BLE001 (as in read_request)
        association.dul.kill_dul()
        raise Violation("its request for an association cannot be negotiated") from None
    finally:
        transport.data_ended.set()
        association.dul.join()
