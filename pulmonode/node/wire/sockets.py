"""Making pynetdicom's connections fast and steady, whatever the peer's TCP settings are."""

import socket

from pynetdicom.events import Event

MAX_PDU_BYTES = 1 << 20


def acknowledge_at_once(connection: socket.socket) -> None:
    """A peer without TCP_NODELAY holds the end of each message until we acknowledge its start.

    Linux would put that off for 40 ms. The option does not last, so it is set for each read.
    """
    if hasattr(socket, "TCP_QUICKACK"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def tune(event: Event) -> None:
    """The handler for EVT_CONN_OPEN, at either end."""
    transport = event.assoc.dul.socket
    assert transport is not None
    assert transport.socket is not None
    connection = transport.socket
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom leaves the socket without one, so a peer that stalls inside a PDU holds a thread for ever.
    connection.settimeout(event.assoc.network_timeout)

    def receive(nr_bytes: int) -> bytearray:
        """In place of pynetdicom's, which reads 4 kB at a time."""
        received = bytearray()
        while len(received) < nr_bytes:
            acknowledge_at_once(connection)
            part = connection.recv(min(nr_bytes - len(received), MAX_PDU_BYTES))
            if not part:
                break
            received += part
        return received

    transport.recv = receive  # type: ignore[method-assign]


def guard_answers(event: Event) -> None:
    """A handler for EVT_CONN_OPEN at the caller, which serves no requests.

    pynetdicom pauses its reactor while a request is out, but on a busy machine the pause can come too late.
    The reactor then takes the answer and drops it, and the caller waits out its whole timeout.
    """
    take = event.assoc.dimse.get_msg
    event.assoc.dimse.get_msg = lambda block=False: take(block) if block else (None, None)  # type: ignore[method-assign]
