"""The PDUs by which a called node opens and ends an association (PS3.8 9.3).

pynetdicom's acceptor polls in two threads, which takes longer than storing an image. It also turns a caller
away for a flaw in a field that nobody needs, such as a version name that is too long.
"""

import struct
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION

from pulmonode.node.wire import protocol
from pulmonode.node.wire.link import Link, Violation, pdu
from pulmonode.node.wire.sockets import MAX_PDU_BYTES

APPLICATION, PROPOSAL, ANSWER, ABSTRACT_SYNTAX, TRANSFER_SYNTAX = 0x10, 0x20, 0x21, 0x30, 0x40
USER, MAX_LENGTH, IMPLEMENTATION_UID, ROLE, IMPLEMENTATION_VERSION = 0x50, 0x51, 0x52, 0x54, 0x55
DICOM_APPLICATION, DEFAULT_SYNTAX = b"1.2.840.10008.3.1.1.1", "1.2.840.10008.1.2"
LONGEST_UID = 64

_FIXED, _ITEM = struct.Struct(">H2x16s16s32x"), struct.Struct(">BxH")
_UNPARSABLE = "its request for an association cannot be parsed"


@dataclass(frozen=True)
class Proposal:
    sop_class: str
    syntaxes: list[str]


@dataclass
class Request:
    called: str
    calling: str
    has_our_version: bool
    contexts: dict[int, Proposal] = field(default_factory=dict)
    max_pdu_bytes: int = 0
    """The longest that the caller takes. 0 is no limit."""
    scp_of: set[str] = field(default_factory=set)
    """The SOP classes for which it asks to be the SCP."""


RELEASED, ABORT = pdu(protocol.A_RELEASE_RP, bytes(4)), pdu(protocol.A_ABORT, bytes(4))


def read_request(link: Link) -> Request:
    link.turn_away_http()
    kind, length = link.read_pdu_header()
    if kind != protocol.A_ASSOCIATE_RQ:
        raise Violation("it did not ask for an association")
    body = link.read(length)
    try:
        version, called, calling = _FIXED.unpack_from(body)
        request = Request(_text(called), _text(calling), has_our_version=bool(version & 1))
        for kind, value in _items(body[_FIXED.size :]):
            if kind == PROPOSAL:
                request.contexts[value[0]] = _proposal(value[4:])
            elif kind == USER:
                _read_user_information(value, request)
    except (struct.error, IndexError):
        raise Violation(_UNPARSABLE) from None
    if not all(
        title and title.isascii() and title.isprintable() for title in (request.called, request.calling)
    ):
        raise Violation("its AE title, or the one that it called, is blank or not ASCII text")
    return request


def acceptance(request: Request, results: Mapping[int, str | int], scp_of: Collection[str]) -> bytes:
    """`results` has, for each context, its transfer syntax or the reason why it is refused."""
    body = _FIXED.pack(1, request.called.encode().ljust(16), request.calling.encode().ljust(16))
    body += _item(APPLICATION, DICOM_APPLICATION)
    for context, result in results.items():
        reason, syntax = (0, result) if isinstance(result, str) else (result, DEFAULT_SYNTAX)
        body += _item(ANSWER, bytes([context, 0, reason, 0]) + _item(TRANSFER_SYNTAX, syntax.encode()))
    user = (
        _item(MAX_LENGTH, struct.pack(">L", MAX_PDU_BYTES)),
        _item(IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_UID.encode()),
        *(_item(ROLE, struct.pack(">H", len(uid)) + uid.encode() + b"\0\1") for uid in scp_of),
        _item(IMPLEMENTATION_VERSION, PYNETDICOM_IMPLEMENTATION_VERSION.encode()),
    )
    return pdu(protocol.A_ASSOCIATE_AC, body + _item(USER, b"".join(user)))


def rejection(result_source_reason: tuple[int, int, int]) -> bytes:
    return pdu(protocol.A_ASSOCIATE_RJ, bytes([0, *result_source_reason]))


def _proposal(content: bytes) -> Proposal:
    named = [(kind, _text(value[:LONGEST_UID])) for kind, value in _items(content)]
    sop_class = next((uid for kind, uid in named if kind == ABSTRACT_SYNTAX), "")
    return Proposal(sop_class, [uid for kind, uid in named if kind == TRANSFER_SYNTAX])


def _read_user_information(content: bytes, request: Request) -> None:
    """What gets no answer keeps its default: synchronous operations, and no identity (PS3.7 D.3.3)."""
    for kind, value in _items(content):
        if kind == MAX_LENGTH:
            request.max_pdu_bytes = int.from_bytes(value[:4], "big")
        elif kind == ROLE and value[-1]:
            request.scp_of.add(_text(value[2:-2]))


def _items(content: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(content):
        kind, length = _ITEM.unpack_from(content, at)
        if (at := at + _ITEM.size + length) > len(content):
            raise Violation(_UNPARSABLE)
        yield kind, content[at - length : at]


def _item(kind: int, value: bytes) -> bytes:
    return _ITEM.pack(kind, len(value)) + value


def _text(value: bytes) -> str:
    """Some callers end a title or a UID as C does."""
    return value.partition(b"\0")[0].decode("latin-1").strip()
