"""C-ECHO, C-STORE and N-EVENT-REPORT on an established association (PS3.7 9.3, 10.3; PS3.8 9.3.5, E).

pynetdicom holds a whole message in memory, copies it several times, and passes it between two threads
that poll. Here a data set streams from the socket to its handler.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pydicom.uid import UID
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION

from pulmonode.node.wire import protocol
from pulmonode.node.wire.link import Closed, Interrupted, Link, Violation, pdu

MAX_COMMAND_BYTES, MAX_REPORT_BYTES = 1 << 14, 1 << 22
C_STORE, C_ECHO, N_EVENT_REPORT, C_CANCEL = 0x0001, 0x0030, 0x0100, 0x0FFF
RESPONSE, NO_DATA_SET = 0x8000, 0x0101
# Elements of group 0000 (PS3.7 E.1).
SOP_CLASS, COMMAND, MESSAGE_ID, RESPONDS_TO, DATA_SET_TYPE = 0x0002, 0x0100, 0x0110, 0x0120, 0x0800
STATUS, ERROR_COMMENT, SOP_INSTANCE, EVENT_TYPE = 0x0900, 0x0902, 0x1000, 0x1002
IS_COMMAND, IS_LAST = 1, 2

_VALUE_HEADER, _ELEMENT_HEADER = struct.Struct(">LBB"), struct.Struct("<HHL")


@dataclass(frozen=True)
class Status:
    code: int
    comment: str = ""


@dataclass(frozen=True)
class Instance:
    sop_class: bytes
    sop_instance: bytes
    syntax: UID
    pieces: Iterator[memoryview]
    """The data set as it arrives. Each piece is valid until the next is asked for."""

    @property
    def file_header(self) -> bytes:
        """What goes before the data set in a file (PS3.10 7.1)."""
        texts = (
            (0x02, b"UI", _even(self.sop_class)),
            (0x03, b"UI", _even(self.sop_instance)),
            (0x10, b"UI", _even(self.syntax.encode())),
            (0x12, b"UI", _even(PYNETDICOM_IMPLEMENTATION_UID.encode())),
            (0x13, b"SH", _even(PYNETDICOM_IMPLEMENTATION_VERSION.encode(), b" ")),
        )
        meta = struct.pack("<HH2s2xL2B", 2, 1, b"OB", 2, 0, 1) + b"".join(
            struct.pack("<HH2sH", 2, element, vr, len(text)) + text for element, vr, text in texts
        )
        return struct.pack("<128x4sHH2sHL", b"DICM", 2, 0, b"UL", 4, len(meta)) + meta


Store = Callable[[Instance], Status]
Report = Callable[[bytes], int]
"""Takes the data set of a commitment report, and returns the status."""


class Released(Interrupted):
    """The peer asks to end the association."""


class Exchange:
    def __init__(self, link: Link, storage_syntaxes: Mapping[int, UID], peer_pdu_bytes: int) -> None:
        """`storage_syntaxes` is by presentation context. A `peer_pdu_bytes` of 0 is no limit."""
        self._link, self._syntaxes = link, storage_syntaxes
        # A fragment's length must be even (PS3.8 E.1).
        self._fragment_bytes = max((peer_pdu_bytes or MAX_COMMAND_BYTES) - _VALUE_HEADER.size, 2) & ~1
        self._left_in_pdu = 0
        self._context = 0

    def serve(self, store: Store, reports: Mapping[int, Report], idle_seconds: float) -> None:
        """Answer requests until the peer asks for a release. `reports` is by presentation context."""
        with suppress(Released):
            while True:
                self._serve_one(self._read_command(idle_seconds), store, reports)

    def _serve_one(self, command: dict[int, bytes], store: Store, reports: Mapping[int, Report]) -> None:
        kind, has_data = _number(command, COMMAND), _number(command, DATA_SET_TYPE) != NO_DATA_SET
        if kind == C_ECHO and not has_data:
            self._answer(command, Status(protocol.SUCCESS))
        elif kind == C_STORE and has_data and self._context in self._syntaxes:
            pieces = self._pieces(0)
            sop_class, sop_instance = (command.get(e, b"").rstrip(b"\0 ") for e in (SOP_CLASS, SOP_INSTANCE))
            instance = Instance(sop_class, sop_instance, self._syntaxes[self._context], pieces)
            self._answer(command, store(instance))
            # A refusal may go out before the data set has ended (PS3.7 9.3.1.3).
            for _ in pieces:
                pass
        elif kind == N_EVENT_REPORT and has_data and self._context in reports:
            report = self._read_whole(0, "a report", MAX_REPORT_BYTES)
            self._answer(command, Status(reports[self._context](report)))
        # A C-CANCEL has no answer, and by now nothing is left to cancel.
        elif kind != C_CANCEL or has_data:
            raise Violation("it asked for something that was not negotiated")

    def _pieces(self, kind: int) -> Iterator[memoryview]:
        """One command or one data set, across its fragments and PDUs."""
        control = 0
        while not control & IS_LAST:
            while not self._left_in_pdu:
                self._left_in_pdu = self._start_pdu()
            length, context, control = _VALUE_HEADER.unpack(self._link.read(_VALUE_HEADER.size))
            self._left_in_pdu -= 4 + length
            if length < 2 or self._left_in_pdu < 0:
                raise Violation("a fragment does not fit its PDU")
            if control & IS_COMMAND != kind or self._context not in (0, context):
                raise Violation("the fragments of a message are out of order")
            self._context = context
            yield from self._link.pieces(length - 2)

    def _start_pdu(self) -> int:
        kind, length = self._link.read_pdu_header()
        if kind == protocol.P_DATA:
            return length
        if kind == protocol.A_RELEASE_RQ:
            # Closing with unread bytes would reset the connection, and could cost the peer our answer.
            self._link.read(length)
            raise Released
        raise Closed if kind == protocol.A_ABORT else Violation("it sent a PDU that is out of place")

    def _read_whole(self, kind: int, what: str, max_bytes: int) -> bytes:
        encoded = bytearray()
        for piece in self._pieces(kind):
            encoded += piece
            if len(encoded) > max_bytes:
                raise Violation(f"{what} has more than {max_bytes} bytes")
        return bytes(encoded)

    def _read_command(self, idle_seconds: float) -> dict[int, bytes]:
        self._link.allow(idle_seconds)
        self._context = 0
        encoded = self._read_whole(IS_COMMAND, "a command", MAX_COMMAND_BYTES)
        command, at = {}, 0
        while at + _ELEMENT_HEADER.size <= len(encoded):
            group, element, length = _ELEMENT_HEADER.unpack_from(encoded, at)
            at += _ELEMENT_HEADER.size + length
            command[group << 16 | element] = encoded[at - length : at]
        kind = _number(command, COMMAND) if COMMAND in command else 0
        message = RESPONDS_TO if kind & RESPONSE or kind == C_CANCEL else MESSAGE_ID
        if at != len(encoded) or any(
            len(command.get(e, b"")) != 2 for e in (COMMAND, message, DATA_SET_TYPE)
        ):
            raise Violation("a command cannot be parsed")
        return command

    def _answer(self, command: dict[int, bytes], status: Status) -> None:
        values = {
            SOP_CLASS: _even(command.get(SOP_CLASS, b"")),
            COMMAND: struct.pack("<H", _number(command, COMMAND) | RESPONSE),
            RESPONDS_TO: command[MESSAGE_ID],
            DATA_SET_TYPE: struct.pack("<H", NO_DATA_SET),
            STATUS: struct.pack("<H", status.code),
            ERROR_COMMENT: _even(status.comment.encode("ascii", "replace")[:64], b" "),
            SOP_INSTANCE: _even(command.get(SOP_INSTANCE, b"")),
            EVENT_TYPE: command.get(EVENT_TYPE, b""),
        }
        self._send_command(values)

    def _send_command(self, values: dict[int, bytes]) -> None:
        body = b"".join(_element(element, value) for element, value in values.items() if value)
        self._send(_element(0, struct.pack("<L", len(body))) + body, IS_COMMAND)

    def _send(self, rest: bytes, kind: int) -> None:
        pdus = b""
        while rest:
            fragment, rest = rest[: self._fragment_bytes], rest[self._fragment_bytes :]
            control = kind if rest else kind | IS_LAST
            value = _VALUE_HEADER.pack(len(fragment) + 2, self._context, control) + fragment
            pdus += pdu(protocol.P_DATA, value)
        self._link.send(pdus)


def _number(command: dict[int, bytes], element: int) -> int:
    return int.from_bytes(command[element], "little")


def _element(element: int, value: bytes) -> bytes:
    return _ELEMENT_HEADER.pack(0, element, len(value)) + value


def _even(text: bytes, padding: bytes = b"\0") -> bytes:
    return text + padding * (len(text) % 2)
