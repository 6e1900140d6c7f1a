"""Callers that pass a limit, break the protocol or say nothing, and the node that goes on."""

import logging
import random
import socket
import struct
import threading
import time
import tracemalloc
import zlib
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace

import pytest
from pydicom import dcmread, uid
from pynetdicom.dsutils import split_dataset

from pulmonode.dicom_io import limits
from pulmonode.node.receiving import intake, server
from pulmonode.node.wire import link
from pulmonode.node.wire.sockets import MAX_PDU_BYTES
from tests.certificates import Authority
from tests.node.front import (
    ABORT,
    RELEASE,
    RELEASED,
    STORE,
    Front,
    Wire,
    association_request,
    command,
    encoded,
    fragment,
    image,
    long_element,
    p_data,
)
from tests.peers import storescu, wait_for

REQUEST, GOOD = association_request(), encoded(image(SOPInstanceUID="1.2.3.4"))
ECHO = p_data(fragment(command(0x0030, has_data=False), is_command=True, context=3))
PIXEL_DATA, PRIVATE, MIB = 0x7FE00010, 0x00291010, 1 << 20
pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "error::pytest.PytestUnhandledThreadExceptionWarning"
)


@pytest.fixture
def start(tmp_path, caplog):
    """Every test ends by showing that no thread was left behind, and that nothing was logged as a bug."""
    threads = set(threading.enumerate())
    with ExitStack() as stack:
        yield lambda **listener: Front(stack, tmp_path, listener=listener)
    wait_for(lambda: set(threading.enumerate()) <= threads, "the threads to end", 20)
    records = caplog.get_records("call")
    assert not [r for r in records if r.name.startswith("pulmonode") and r.levelno >= logging.ERROR]


def assert_serves(front):
    assert front.send(image()).Status == 0


def nested(depth):
    item, ends = (
        struct.pack("<HHL", 0xFFFE, 0xE000, 0xFFFFFFFF),
        b"\xfe\xff\x0d\xe0\0\0\0\0\xfe\xff\xdd\xe0\0\0\0\0",
    )
    return (long_element(0x0040A730, b"SQ", 0xFFFFFFFF) + item) * depth + ends * depth


def pixels(rows, frames, bits=16):
    header = image(Rows=rows, Columns=rows, NumberOfFrames=frames, BitsAllocated=bits, SamplesPerPixel=1)
    return encoded(header) + long_element(PIXEL_DATA, b"OB", 0xFFFFFFFF)


@pytest.mark.parametrize(
    ("beginning", "comment"),
    [
        (GOOD + long_element(PIXEL_DATA, b"OW", 2000 * MIB), "The instance is larger than 1500 MiB"),
        (GOOD + long_element(PRIVATE, b"OB", 300 * MIB), "The header is larger than 64 MiB"),
        (pixels(limits.MAX_MATRIX + 1, 1), "more than 4096 rows"),
        (pixels(8, limits.MAX_SLICES + 1), "more than 10000 frames"),
        (pixels(2048, 1000), "would decode to more"),
        (pixels(1024, 2000, bits=64), "would decode to more"),
        (GOOD + nested(limits.MAX_NESTING + 1), "nested more than 32"),
        (GOOD + nested(5000), "nested more than 32"),
    ],
    ids=range(8),
)
def test_an_instance_past_a_limit_is_refused_before_the_rest_of_it_comes(start, beginning, comment):
    front = start(max_instance_mib=1500)
    with Wire(front.port, REQUEST) as wire:
        wire.send(STORE)
        wire.send_data(beginning, is_last=False)
        answer = wire.answer()
        assert answer.Status == 0xC001
        assert comment in answer.ErrorComment
        assert (front.stored, front.jobs, list(front.data.scratch.iterdir())) == ([], [], [])
        wire.send_data(bytes(MIB))
        assert wire.store(GOOD).Status == 0


def test_what_lies_just_within_the_limits_is_taken(start):
    end_of_pixels = b"\xfe\xff\xdd\xe0\0\0\0\0"
    within = (
        pixels(512, 2500),
        pixels(1024, 2048),
        pixels(8, limits.MAX_SLICES),
        pixels(limits.MAX_MATRIX, 1),
    )
    with Wire(start().port, REQUEST) as wire:
        assert [wire.store(each + end_of_pixels).Status for each in within] == [0] * 4
        assert wire.store(GOOD + nested(limits.MAX_NESTING)).Status == 0


def test_real_senders_understand_an_early_refusal(start, tmp_path):
    front, large = start(max_instance_mib=1), image(EncapsulatedDocument=bytes(20 * MIB))
    large.save_as(tmp_path / "large.dcm", enforce_file_format=True)
    image().save_as(tmp_path / "small.dcm", enforce_file_format=True)
    assert front.send(large).ErrorComment == "The instance is larger than 1 MiB"
    files = (tmp_path / "large.dcm", tmp_path / "small.dcm")
    done = storescu(front.port, *files, options=["--debug", "--no-halt"], check=False)
    assert "The instance is larger than 1 MiB" in done.stdout + done.stderr
    assert len(front.stored) == 1


def test_a_large_instance_and_a_deflate_bomb_take_little_memory(start):
    front, block, deflater = start(), bytes(MIB), zlib.compressobj(wbits=-zlib.MAX_WBITS)
    # After a full flush the same block gives the same bytes, so 300 MiB are deflated by repeating one.
    opening = deflater.compress(GOOD) + deflater.flush(zlib.Z_FULL_FLUSH)
    element = deflater.compress(long_element(PRIVATE, b"OB", MIB) + block) + deflater.flush(zlib.Z_FULL_FLUSH)
    bomb = opening + 300 * element + deflater.flush()
    deflated = association_request(uid.DeflatedExplicitVRLittleEndian)
    with Wire(front.port, REQUEST) as plain, Wire(front.port, deflated) as wire:
        tracemalloc.start()
        try:
            plain.send(STORE)
            plain.send_data(GOOD + long_element(PIXEL_DATA, b"OW", 64 * MIB), is_last=False)
            for left in range(64, 0, -1):
                plain.send_data(block, is_last=left == 1)
            answers = plain.answer(), wire.store(bomb)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert [answer.Status for answer in answers] == [0, 0xC001]
    assert peak < 8 * MIB


def test_a_series_is_taken_to_one_image_past_the_limit(start, monkeypatch):
    monkeypatch.setattr(intake, "MAX_SLICES", 3)
    front = start()
    answers = [front.send(image()) for _ in range(6)]
    assert [answer.Status for answer in answers] == [0] * 4 + [0xC001] * 2
    assert answers[-1].ErrorComment == "The series has more than 3 images"
    assert front.send(image(series="1.1.2")).Status == 0
    front.arrivals.spool.files("1.1.1")[0].unlink()
    assert_serves(front)


def test_a_sender_past_the_associations_is_told_to_call_again(start):
    front = start(max_associations=2)
    with Wire(front.port, REQUEST) as first, Wire(front.port, REQUEST), Wire(front.port) as third:
        third.send(REQUEST)
        assert third.pdu() == (3, bytes([0, 2, 3, 2]))
        first.send(RELEASE)
        assert first.pdu()[0] == RELEASED
        for _ in range(10):
            assert_serves(front)


def test_a_burst_of_connections_does_not_close_a_sender_that_is_about_to_ask(start, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 60)
    monkeypatch.setattr(server, "MAX_SILENT_CONNECTIONS", 2)
    port = start().port
    with Wire(port) as sender, Wire(port), Wire(port) as queued:
        queued.send(REQUEST)
        time.sleep(0.3)
        sender.send(REQUEST)
        assert (sender.pdu()[0], queued.pdu()[0]) == (2, 2)


def test_silent_connections_keep_no_sender_out(start, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.1)
    front = start(max_associations=1)
    with ExitStack() as stack:
        silent = [stack.enter_context(Wire(front.port)) for _ in range(server.MAX_SILENT_CONNECTIONS + 20)]
        for wire in silent[-10:]:
            wire.send(REQUEST[:20])
        assert_serves(front)
        assert [wire.pdu()[0] for wire in silent[:20]] == [None] * 20


def test_a_connection_that_asks_for_nothing_is_closed(start, monkeypatch):
    monkeypatch.setattr(server, "REQUEST_SECONDS", 0.1)
    with Wire(start().port) as wire:
        assert wire.pdu()[0] is None


def test_silence_and_a_slow_drip_are_aborted_but_a_slow_line_is_not(start, monkeypatch):
    """The node's clock moves only when the test moves it."""
    clock, allowed, allow = SimpleNamespace(now=0, monotonic=lambda: clock.now), [], link.Link.allow
    monkeypatch.setattr(link, "time", clock)
    monkeypatch.setattr(link, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(
        link.Link, "allow", lambda own, seconds: (allow(own, seconds), allowed.append(seconds))
    )
    front = start(idle_seconds=1, max_associations=3)
    message = STORE + p_data(fragment(GOOD + long_element(PIXEL_DATA, b"OW", 150_000) + bytes(150_000)))

    def wait_for_a_draft_of(size):
        def is_there():
            # The drip's goes on the way.
            with suppress(FileNotFoundError):
                return any(path.stat().st_size >= size for path in front.data.scratch.iterdir())
            return False

        wait_for(is_there, f"a draft of {size} bytes", 60, 0.005)

    with Wire(front.port, REQUEST) as silent, Wire(front.port, REQUEST) as drip:
        with Wire(front.port, REQUEST) as slow:
            drip.send(message[:1000])
            wait_for_a_draft_of(500)
            wait_for(lambda: allowed.count(1) == 3, "the timers to start", 60)
            for step in range(10):
                slow.send(message[step * 15_000 :][:15_000])
                wait_for_a_draft_of(step * 15_000 + 10_000)
                with suppress(ConnectionError):
                    drip.send(message[1000 + step :][:1])
                clock.now += 0.2
            slow.send(message[150_000:])
            assert slow.answer().Status == 0
        # It has dripped until now, so a timer that each byte restarts would never run out.
        assert (drip.pdu()[0], silent.pdu()[0]) == (ABORT, ABORT)
    assert (len(front.stored), list(front.data.scratch.iterdir())) == (1, [])


@pytest.mark.parametrize(
    "message",
    [
        struct.pack(">BxL", 5, MAX_PDU_BYTES + 1),
        struct.pack(">BxL", 7, 0xFFFFFFFF),
        struct.pack(">BxL", 9, 0),
        REQUEST,
        p_data(fragment(GOOD)),
        p_data(fragment(command(), is_command=True, context=3)),
        p_data(fragment(command(), is_command=True, context=5)),
        p_data(fragment(command(0x0020), is_command=True)),
        p_data(fragment(command()[:-1], is_command=True)),
        p_data(fragment(bytes(20_000), is_command=True, is_last=False)),
        p_data(fragment(command(), is_command=True)[:-2]),
        STORE + STORE,
        STORE + p_data(fragment(GOOD, context=3)),
    ],
    ids=range(13),
)
def test_a_breach_of_the_protocol_is_aborted(start, message):
    front = start(max_associations=1)
    with Wire(front.port, REQUEST) as wire:
        wire.send(message)
        assert wire.pdu()[0] == ABORT
    assert not front.stored
    assert_serves(front)


@pytest.mark.parametrize("ending", [b"", RELEASE, b"\7\0\0\0\0\4\0\0\0\0"], ids=["close", "release", "abort"])
def test_an_instance_that_is_broken_off_leaves_nothing(start, ending):
    front = start()
    with Wire(front.port, REQUEST) as wire:
        wire.send(STORE + p_data(fragment(GOOD, is_last=False)))
        wait_for(lambda: list(front.data.scratch.iterdir()), "a draft", 20)
        wire.send(ending)
    wait_for(lambda: not list(front.data.scratch.iterdir()), "the draft to go", 20)
    assert (front.stored, front.jobs) == ([], [])


def test_fragments_may_be_packed_and_split_in_any_way(start):
    front, request = start(), command()
    fragments = [
        fragment(request[:10], is_command=True, is_last=False),
        fragment(request[10:], is_command=True),
        *(fragment(GOOD[at : at + 2], is_last=False) for at in range(0, len(GOOD), 2)),
        fragment(b""),
    ]
    with Wire(front.port, association_request(max_pdu=32)) as wire:
        wire.send(p_data(*fragments) + b"".join(map(p_data, fragments)) + ECHO + ECHO + RELEASE)
        assert [wire.answer().CommandField for _ in range(3)] == [0x8001, 0x8001, 0x8030]
        kinds, bodies = zip(*iter(wire.pdu, (None, b"")), strict=True)
    assert (kinds[-1], max(map(len, bodies))) == (RELEASED, 32)
    assert [path.read_bytes().endswith(GOOD) for path in front.stored] == [True]


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(content))
        content[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.choice([b"\0", b"\xff", rng.randbytes(1), b""])
    return bytes(content)


def test_mutated_conversations_end_and_the_node_goes_on(start):
    front, rng = start(max_associations=1), random.Random(1)
    for _ in range(150):
        parts = [REQUEST, STORE + p_data(fragment(GOOD)) + ECHO + RELEASE]
        chosen = rng.randrange(2)
        parts[chosen] = mutated(parts[chosen], rng)
        with Wire(front.port) as wire, suppress(ConnectionError):
            wire.send(b"".join(parts))
            with suppress(OSError):
                wire.socket.shutdown(socket.SHUT_WR)
            assert {kind for kind, _ in iter(wire.pdu, (None, b""))} <= {2, 3, 4, RELEASED, ABORT}
    assert_serves(front)


def test_mutated_and_truncated_instances_each_get_a_status(start, data):
    front, rng, path = start(), random.Random(2), data / "syntaxes/JPEGLSLossless.dcm"
    sound = path.read_bytes()[split_dataset(path)[1] :]
    header = sound.index(b"\xe0\x7f\x10\x00") + 40
    with Wire(front.port, association_request(uid.JPEGLSLossless)) as wire:
        cut = [wire.store(sound[: rng.randrange(header, len(sound))]) for _ in range(20)]
        assert {(each.Status, each.ErrorComment) for each in cut} == {(0xC000, "The data set is cut short")}
        assert not front.stored
        answers = [wire.store(mutated(sound[:header], rng) + sound[header:]) for _ in range(150)]
        assert {0, 0xC000} <= {each.Status for each in answers} <= {0, 0xA900, 0xC000, 0xC001}
        assert all(each.Status == 0 or each.ErrorComment for each in answers)
        assert wire.store(sound).Status == 0


def test_the_data_path_works_over_tls(start, tmp_path):
    """A record is larger than the first buffer, so bytes wait inside the socket where `select` sees none."""
    identity = Authority(tmp_path / "ca").issue("node")
    front, document = start(tls=identity.as_server), random.Random(3).randbytes(700_000)
    wrap = partial(identity.client_context().wrap_socket, server_hostname="127.0.0.1")
    with Wire(front.port), Wire(front.port, REQUEST, wrap=wrap) as wire:
        wire.send(100 * ECHO)
        assert [wire.answer().Status for _ in range(100)] == [0] * 100
        assert wire.store(encoded(image(EncapsulatedDocument=document))).Status == 0
        wire.send(RELEASE)
        assert wire.pdu()[0] == RELEASED
    assert [dcmread(path).EncapsulatedDocument for path in front.stored] == [document]


def test_stopping_does_not_wait_for_callers(tmp_path):
    with ExitStack() as callers:
        with ExitStack() as stack:
            port = Front(stack, tmp_path).port
            wires = [callers.enter_context(Wire(port, request)) for request in (None, REQUEST)]
        assert [wire.pdu()[0] for wire in wires] == [None, None]
