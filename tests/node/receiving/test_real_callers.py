"""What the standard lets a sender do, and what real ones do all the same."""

import struct
from contextlib import ExitStack
from functools import partial

import pytest
from pydicom import Dataset, uid
from pynetdicom import AE, build_context, build_role, evt
from pynetdicom.dsutils import encode
from pynetdicom.pdu import A_ASSOCIATE_AC
from pynetdicom.pdu_primitives import AsynchronousOperationsWindowNegotiation, UserIdentityNegotiation

from pulmonode.node.wire.sockets import MAX_PDU_BYTES, guard_answers
from tests.certificates import Authority
from tests.node.front import (
    RELEASE,
    RELEASED,
    STORE,
    Front,
    Wire,
    association_request,
    encoded,
    fragment,
    image,
    p_data,
)

REQUEST, GOOD = association_request(), encoded(image())
EXPLICIT = uid.ExplicitVRLittleEndian.encode()


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    with ExitStack() as stack:
        yield Front(stack, tmp_path_factory.mktemp("front"), senders=["SCANNER"])


def item(kind, value):
    return struct.pack(">BxH", kind, len(value)) + value


def request(*user, version=1, titles=(b"PULMONODE", b"SCANNER"), padding=b" ", end=b"", more=b""):
    body = struct.pack(">H2x16s16s32x", version, *(title.ljust(16, padding) for title in titles))
    context = item(0x30, uid.CTImageStorage.encode() + end) + item(0x40, EXPLICIT + end)
    body += item(0x10, b"1.2.840.10008.3.1.1.1") + item(0x20, b"\1\0\0\0" + context) + more
    body += item(0x50, b"".join(user))
    return struct.pack(">BxL", 1, len(body)) + body


@pytest.mark.parametrize(
    "asked",
    [
        request(padding=b"\0"),
        request(titles=(b"  PULMONODE", b" SCANNER")),
        request(end=b"\0"),
        request(version=3),
        request(item(0x55, b"A VERSION NAME THAT IS TOO LONG")),
        request(item(0x55, b"V1.2\0")),
        request(item(0x5F, b"of a later edition")),
        request(more=item(0x20, b"\3\0\0\0" + item(0x30, uid.MRImageStorage.encode()))),
    ],
    ids=["nul titles", "indented", "nul uids", "versions", "long name", "nul name", "new item", "no syntax"],
)
def test_a_request_with_a_harmless_flaw_is_accepted(front, asked):
    with Wire(front.port, asked) as wire:
        assert wire.store(GOOD).Status == 0


def test_a_caller_without_our_version_of_the_protocol_is_told_so(front):
    with Wire(front.port) as wire:
        wire.send(request(version=2))
        assert wire.pdu() == (3, bytes([0, 1, 2, 2]))


def test_the_acceptance_is_what_the_library_would_write(front):
    with Wire(front.port) as wire:
        wire.send(REQUEST)
        kind, body = wire.pdu()
    sent, read = struct.pack(">BxL", kind, len(body)) + body, A_ASSOCIATE_AC()
    read.decode(sent)
    assert A_ASSOCIATE_AC(read.to_primitive()).encode() == sent


def test_each_context_gets_the_first_syntax_of_its_own(front):
    """A sender cannot always recode, so one that is given its fallback twice cannot send at all."""
    offers = ([uid.ImplicitVRLittleEndian], [uid.JPEGLSLossless, uid.ImplicitVRLittleEndian])
    with front.association(*(build_context(uid.CTImageStorage, each) for each in offers)) as link:
        assert [each.transfer_syntax for each in link.accepted_contexts[:2]] == [each[:1] for each in offers]


def test_proposals_that_get_no_answer_keep_their_defaults(front):
    window, identity = AsynchronousOperationsWindowNegotiation(), UserIdentityNegotiation()
    window.maximum_number_operations_invoked = window.maximum_number_operations_performed = 0
    identity.user_identity_type, identity.primary_field, identity.secondary_field = 2, b"user", b"password"
    link = AE("SCANNER").associate(
        *("127.0.0.1", front.port, [build_context(uid.CTImageStorage)], "PULMONODE"),
        ext_neg=[window, identity, build_role(uid.CTImageStorage, scu_role=True, scp_role=True)],
        evt_handlers=[(evt.EVT_CONN_OPEN, guard_answers)],
    )
    assert (link.acceptor.asynchronous_operations, link.accepted_contexts[0].as_scp) == ((1, 1), False)
    assert link.send_c_store(image()).Status == 0
    link.release()
    assert link.is_released


def test_a_sender_may_ignore_the_length_of_our_pdus(front):
    content = encoded(image(series="1.1.2", EncapsulatedDocument=bytes(3 * MAX_PDU_BYTES)))
    with Wire(front.port, REQUEST) as wire:
        wire.send(STORE + p_data(fragment(content)))
        assert wire.answer().Status == 0
    assert front.arrivals.spool.files("1.1.2")[0].read_bytes().endswith(content)


def test_odd_fragments_are_taken_but_never_sent(front):
    with Wire(front.port, association_request(max_pdu=33)) as wire:
        wire.send(STORE + p_data() + p_data(fragment(GOOD[:7], is_last=False), fragment(GOOD[7:])) + RELEASE)
        *answer, (last, _) = iter(wire.pdu, (None, b""))
    assert ({len(body) % 2 for _, body in answer}, last) == ({0}, RELEASED)
    assert struct.pack("<HHLH", 0, 0x0900, 2, 0) in b"".join(body[6:] for _, body in answer)


def test_a_late_cancel_is_ignored(front):
    cancel = Dataset()
    cancel.CommandField, cancel.MessageIDBeingRespondedTo, cancel.CommandDataSetType = 0x0FFF, 7, 0x0101
    with Wire(front.port, REQUEST) as wire:
        wire.send(
            p_data(fragment(encode(cancel, is_implicit_vr=True, is_little_endian=True), is_command=True))
        )
        assert wire.store(GOOD).Status == 0


@pytest.mark.parametrize(("has_tls", "uses_tls"), [(False, False), (True, False), (True, True)])
def test_an_http_health_check_is_closed_without_a_line_in_the_log(tmp_path, caplog, has_tls, uses_tls):
    identity = Authority(tmp_path / "ca").issue("node")
    wrap = partial(identity.client_context().wrap_socket, server_hostname="127.0.0.1")
    with ExitStack() as stack:
        port = Front(stack, tmp_path, listener={"tls": identity.as_server if has_tls else None}).port
        with Wire(port, **{"wrap": wrap} if uses_tls else {}) as wire:
            wire.send(b"GET /health HTTP/1.1\r\nHost: node\r\n\r\n")
            assert wire.pdu()[0] is None
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []
