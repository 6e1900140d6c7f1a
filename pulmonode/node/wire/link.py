"""A caller's connection, read under a limit on idleness.

It only ever blocks in `recv_into`, never in `select`, so a TLS socket works as a plain one does.
"""

import socket
import ssl
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from pulmonode.config.tls import in_words
from pulmonode.node.wire.protocol import P_DATA
from pulmonode.node.wire.sockets import MAX_PDU_BYTES, acknowledge_at_once

MIN_BYTES_A_SECOND = 1000
LOOK_SECONDS = 1
# A connection gets the large buffer only once it has that much to say.
SMALL_BUFFER_BYTES, LARGE_BUFFER_BYTES = 1 << 12, 1 << 18
PDU_HEADER = struct.Struct(">BxL")
TLS_HANDSHAKE = b"\x16"
# How GET, HEAD and OPTIONS start. No PDU does.
HTTP_STARTS = (b"G", b"H", b"O")

Result = TypeVar("Result")


def pdu(kind: int, body: bytes) -> bytes:
    return PDU_HEADER.pack(kind, len(body)) + body


class Interrupted(Exception):
    """No more data will be read from this caller."""


class Closed(Interrupted):
    """The connection is gone."""


class Violation(Interrupted):
    """The caller broke the protocol or a limit. The message is the cause, and quotes none of its text."""


class HandshakeFailed(Violation):
    """The caller was not let in over TLS."""


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._buffer = memoryview(bytearray(SMALL_BUFFER_BYTES))
        self._unread = self._buffer[:0]
        self._patience = self._deadline = 0.0

    def open(self) -> None:
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection.settimeout(LOOK_SECONDS)

    def allow(self, seconds: float) -> None:
        """From now, the caller may fall this far behind the lowest rate. So a drip counts as silence."""
        self._patience, self._deadline = seconds, time.monotonic() + seconds

    def secure(self, context: ssl.SSLContext | None) -> None:
        """Shake hands if there is a context. Either way, a caller of the other kind is told apart."""
        first = self._patiently(lambda: self.connection.recv(1, socket.MSG_PEEK))
        if not first or first in HTTP_STARTS:
            raise Closed
        if context and first != TLS_HANDSHAKE:
            raise HandshakeFailed("it called without TLS, which `listener.tls` requires")
        if not context and first == TLS_HANDSHAKE:
            raise Violation("it called with TLS, but `listener.tls` is not set")
        if context:
            self._patiently(lambda: self._shake_hands(context))

    def turn_away_http(self) -> None:
        """Without a word in the log, which a health check would fill."""
        self._fill(1)
        if bytes(self._unread[:1]) in HTTP_STARTS:
            raise Closed

    def _shake_hands(self, context: ssl.SSLContext) -> None:
        if not isinstance(self.connection, ssl.SSLSocket):
            self.connection = context.wrap_socket(
                self.connection, server_side=True, do_handshake_on_connect=False
            )
        try:
            self.connection.do_handshake()
        except ssl.SSLCertVerificationError as error:
            raise HandshakeFailed(f"its certificate is not trusted ({in_words(error)})") from None
        except ssl.SSLError as error:
            is_theirs = "ALERT" in (error.reason or "")
            cause = "it refused our certificate or terms" if is_theirs else "its TLS handshake failed"
            raise HandshakeFailed(f"{cause} ({in_words(error)})") from None

    def _patiently(self, step: Callable[[], Result]) -> Result:
        while time.monotonic() <= self._deadline:
            try:
                return step()
            except OSError as error:
                if error.errno or not isinstance(error, TimeoutError):
                    raise Closed from None
        raise self._silence()

    def _silence(self) -> Violation:
        return Violation(f"it was silent, or nearly so, for {self._patience:g} seconds")

    def pieces(self, size: int) -> Iterator[memoryview]:
        """The next `size` bytes as they come. Each piece is valid until the next is asked for."""
        while size:
            if not self._unread:
                self._fill(size)
            piece, self._unread = self._unread[:size], self._unread[size:]
            size -= len(piece)
            yield piece

    def read(self, size: int) -> bytes:
        if size <= len(self._unread):
            whole, self._unread = self._unread[:size], self._unread[size:]
            return bytes(whole)
        content = bytearray()
        for piece in self.pieces(size):
            content += piece
        return bytes(content)

    def read_pdu_header(self) -> tuple[int, int]:
        """The type and length (PS3.8 9.3.1). Data streams, so a sender may ignore the length that we gave."""
        kind, length = PDU_HEADER.unpack(self.read(PDU_HEADER.size))
        if length > MAX_PDU_BYTES and kind != P_DATA:
            raise Violation(f"it sent no DICOM, or a PDU of more than {MAX_PDU_BYTES} bytes")
        return kind, length

    def send(self, content: bytes) -> None:
        try:
            self.connection.sendall(content)
        except OSError:
            raise Closed from None

    def hang_up(self) -> None:
        """From any thread. A TLS socket's own `shutdown` would take its state from under the reader."""
        with suppress(OSError):
            socket.socket.shutdown(self.connection, socket.SHUT_RDWR)

    def close(self) -> None:
        self.connection.close()

    def _fill(self, wanted: int) -> None:
        if len(self._buffer) < min(wanted, LARGE_BUFFER_BYTES):
            self._buffer = memoryview(bytearray(LARGE_BUFFER_BYTES))
        while not self._unread:
            try:
                acknowledge_at_once(self.connection)
                if not (count := self.connection.recv_into(self._buffer)):
                    raise Closed
            except TimeoutError as error:
                # One with a number is the system's, which has given the peer up.
                if error.errno:
                    raise Closed from None
                count = 0
            except OSError:
                raise Closed from None
            now = time.monotonic()
            self._deadline = min(self._deadline + count / MIN_BYTES_A_SECOND, now + self._patience)
            if now > self._deadline:
                raise self._silence()
            self._unread = self._buffer[:count]
