"""The listener, spool and quiet timers on real sockets, with no analysis behind them."""

import errno
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from pydicom import dcmread, uid
from pynetdicom import _config, build_context
from pynetdicom.dsutils import create_file_meta, encode, encode_file_meta, split_dataset
from pynetdicom.sop_class import Verification

from pulmonode.dicom_io.identity import MANUFACTURER
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.store.spool import Spool
from tests.needs import missing, program
from tests.node.front import QUIET_SECONDS, Front, Wire, association_request, encoded, image
from tests.peers import storescu

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda **settings: Front(stack, tmp_path, **settings)


def test_the_bytes_as_sent_are_synced_before_success(start, monkeypatch):
    front, sent, synced, fsync = start(), image(PatientName="Doe^Jane"), set(), os.fsync

    def slow_fsync(descriptor):
        time.sleep(0.05)
        fsync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", slow_fsync)
    with front.association() as link:
        assert link.send_c_store(sent).Status == 0
        synced_by_then = set(synced)
    (path,) = front.stored
    assert path.read_bytes().endswith(encode(sent, is_implicit_vr=False, is_little_endian=True))
    assert {place.stat().st_ino for place in (path, path.parent, front.data.spool)} <= synced_by_then


@pytest.mark.parametrize(
    ("sender", "called", "admitted"),
    [
        ("CT1", "PULMONODE", True),
        ("CT2", "STUDY", True),
        ("CT1", "ELSEWHERE", False),
        ("FAR", "PULMONODE", False),
        ("STRANGER", "PULMONODE", False),
    ],
)
def test_only_listed_senders_that_call_our_titles_get_in(start, sender, called, admitted):
    senders = ["CT1", {"ae_title": "CT2", "host": "127.0.0.1"}, {"ae_title": "FAR", "host": "192.0.2.0/24"}]
    front = start(senders=senders, rules=[{"name": "study", "called": "STUDY"}])
    with front.association(sender=sender, called=called) as link:
        assert link.is_rejected != admitted
        assert not admitted or link.send_c_echo().Status == 0


def test_a_repeat_takes_no_room_and_other_content_overwrites_nothing(start):
    front = start()
    for number in (1, 1, 2):
        assert front.send(image(SOPInstanceUID="1.2.3", InstanceNumber=number)).Status == 0
    assert sorted(dcmread(path).InstanceNumber for path in front.stored) == [1, 2]


def test_a_uid_that_holds_a_path_stays_text(start, tmp_path):
    front = start()
    assert (
        front.send(image(study="../escaped", series="../../escaped", SOPInstanceUID="../escaped")).Status == 0
    )
    assert len(front.stored) == 1
    assert not list(tmp_path.rglob("*escaped*"))


def test_an_image_without_a_series_is_refused_with_the_cause(start):
    front = start()
    status = front.send(image(series=""))
    assert (status.Status, front.stored, front.jobs) == (0xA900, [], [])
    assert "UID is missing" in status.ErrorComment


def test_a_failed_write_is_answered_with_out_of_resources(start):
    front = start(patience_seconds=0.5)
    front.data.scratch.rmdir()
    assert (front.send(image()).Status, front.stored) == (0xA700, [])
    assert [job["state"] for job in front.settle()] == ["skipped"]


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_each_encoding_of_the_header_is_read(start, syntax):
    front = start()
    front.send(image(series="1.23", syntax=syntax, SeriesDescription="Lung"))
    (job,) = front.settle()
    assert (job["series_uid"], job["description"], job["state"]) == ("1.23", "Lung", "queued")


def test_ct_is_taken_only_in_a_readable_syntax_and_lossless_if_offered(start):
    offers = (
        build_context(uid.CTImageStorage, [uid.JPEG2000, uid.JPEGLSLossless, uid.ImplicitVRLittleEndian]),
        build_context(uid.CTImageStorage, uid.MPEG2MPML),
    )
    with start().association(*offers) as link:
        taken = [c.transfer_syntax for c in link.accepted_contexts if c.abstract_syntax != Verification]
    assert taken == [[uid.JPEGLSLossless]]


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"SOPClassUID": uid.SegmentationStorage, "Manufacturer": MANUFACTURER}, "our own results"),
        ({"SOPClassUID": uid.MRImageStorage}, "not CT but MR Image Storage"),
        ({"SOPClassUID": "1.3.12.2.1107.5.9.1"}, "not CT but a private class"),
    ],
)
def test_what_is_not_ct_is_taken_and_starts_nothing(start, attributes, reason):
    front = start()
    assert front.send(image(**attributes)).Status == 0
    (job,) = front.settle()
    assert job["state"] == "skipped"
    assert reason in job["reason"]


def test_a_localizer_inside_a_series_does_not_decide_its_route(start):
    thin = {"attribute": "SliceThickness", "at_most": 2}
    front = start(rules=[{"name": "thin", "where": thin, "profile": "pneumonia"}])
    with front.association() as link:
        link.send_c_store(image(SliceThickness=1))
        for _ in range(20):
            link.send_c_store(image(SliceThickness=500, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))
    assert [job["profile"] for job in front.settle()] == ["pneumonia"]


def test_an_open_association_holds_its_whole_study_and_no_other(start):
    front = start()
    front.send(image(study="1.1", series="1.1.1"))
    front.send(image(study="1.2", series="1.2.1"))
    with front.association() as link:
        link.send_c_store(image(study="1.1", series="1.1.2"))
        time.sleep(2 * QUIET_SECONDS)
        assert [job["state"] for job in front.settle()] == ["receiving", "queued", "receiving"]
    assert sorted(job["state"] for job in front.settle()) == ["queued", "queued", "standby"]


def test_an_association_that_never_closes_holds_its_study_only_so_long(start):
    front = start(patience_seconds=0.5)
    with front.association() as link:
        link.send_c_store(image())
        assert [job["state"] for job in front.settle()] == ["queued"]


def test_images_that_come_before_the_analysis_has_ended_join_its_job(start):
    front = start()
    for count in (1, 2):
        front.send(image())
        assert [(job["state"], job["images"]) for job in front.settle()] == [("queued", count)]


def test_a_restart_takes_up_the_series_that_were_arriving(start):
    front = start(patience_seconds=0.5)
    front.send(image())
    front.arrivals = Arrivals(front.settings, front.database, Spool(front.data))
    assert [(job["state"], job["images"]) for job in front.settle()] == [("queued", 1)]


def test_dcmtk_sends_a_real_series_unchanged(start, data):
    front, sources = start(), sorted(Path(data / "series/covid-ricord").iterdir())[:20]
    storescu(front.port, *sources, options=["--propose-lossless"])
    assert {dcmread(path).PixelData for path in front.stored} == {dcmread(path).PixelData for path in sources}


def test_every_sample_syntax_is_taken_and_stored_as_sent(start, data, monkeypatch):
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
    front, sources = start(), list((data / "syntaxes").iterdir())
    for path in sources:
        context = build_context(uid.CTImageStorage, dcmread(path).file_meta.TransferSyntaxUID)
        with front.association(context) as link:
            assert link.send_c_store(path).Status == 0, path.name

    def contents(paths):
        return {(each.file_meta.TransferSyntaxUID, each.PixelData) for each in map(dcmread, paths)}

    assert len(front.stored) == len(sources) == 15
    assert contents(front.stored) == contents(sources)


def test_the_file_header_is_the_one_that_the_library_writes(start):
    front = start()
    front.send(image(SOPInstanceUID="1.2.3"))
    meta = create_file_meta(
        sop_class_uid=uid.CTImageStorage, sop_instance_uid="1.2.3", transfer_syntax=uid.ExplicitVRLittleEndian
    )
    assert front.stored[0].read_bytes().startswith(bytes(128) + b"DICM" + encode_file_meta(meta))


def test_a_repeat_makes_its_file_the_newest(start):
    front, sent = start(), image()
    front.send(sent)
    os.utime(front.stored[0], (0, 0))
    front.send(sent)
    assert front.stored[0].stat().st_mtime > 0


def test_twenty_senders_at_once_lose_nothing(start):
    """Each has a series of its own, a share of a common one, and an image that all of them send."""
    front, everyones, all_open = start(), encoded(image(series="1.1.0")), threading.Barrier(20)

    def send(number):
        series = [f"1.1.{number * (each % 2)}" for each in range(10)]
        images = [encoded(image(series=one, EncapsulatedDocument=os.urandom(200_000))) for one in series]
        with Wire(front.port, association_request()) as wire:
            all_open.wait(60)
            assert [wire.store(each).Status for each in (everyones, *images)] == [0] * 11
        return images

    with ThreadPoolExecutor(20) as pool:
        sent = [everyones, *(each for images in pool.map(send, range(1, 21)) for each in images)]
    assert sorted(path.read_bytes()[split_dataset(path)[1] :] for path in front.stored) == sorted(sent)
    assert (len(front.jobs), list(front.data.scratch.iterdir())) == (21, [])


@pytest.fixture
def small_disk(tmp_path):
    """Mounts a file system that only a child process has, and that ends with it. We look in through /proc."""
    with ExitStack() as stack:

        def mount(options):
            script = 'mount -t tmpfs -o "$1" none "$0" && echo mounted && read _'
            command = [program("unshare"), "-rm", "sh", "-c", script, tmp_path, options]
            holder = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            if not holder.stdout.readline():
                missing("the right to mount a tmpfs in a namespace")
            return Path(f"/proc/{holder.pid}/root{tmp_path}")

        yield mount


def test_near_a_full_disk_senders_are_put_off_and_a_reserve_is_left(small_disk, start):
    disk = small_disk("size=200m")
    front = start(data=disk / "data")
    images = (encoded(image(EncapsulatedDocument=bytes(25 << 20))) for _ in range(8))
    with Wire(front.port, association_request()) as wire:
        answers = [wire.store(each) for each in images]
        assert [answer.Status for answer in answers] == [0] * 6 + [0xA700] * 2
        assert answers[-1].ErrorComment == "Not stored: The disk is nearly full"
        assert [len(dcmread(path).EncapsulatedDocument) for path in front.stored] == [25 << 20] * 6
        assert not list(front.data.scratch.iterdir())
        assert 40 << 20 <= shutil.disk_usage(disk).free < 50 << 20
        front.stored[0].unlink()
        assert wire.store(encoded(image(EncapsulatedDocument=bytes(25 << 20)))).Status == 0


def test_the_last_inodes_are_reserved_too(small_disk, start):
    disk = small_disk("size=200m,nr_inodes=50")
    with Wire(start(data=disk / "data").port, association_request()) as wire:
        assert [wire.store(encoded(image())).Status for _ in range(50)][::49] == [0, 0xA700]
    assert os.statvfs(disk).f_favail >= 9


def test_a_large_disk_is_used_well_past_four_fifths(start, monkeypatch):
    blocks, free = (8 << 40) // 4096, (3 << 30) // 4096
    disk = os.statvfs_result((4096, 4096, blocks, free, free, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    assert start().send(image()).Status == 0


def test_a_failed_sync_is_not_answered_with_success(start, monkeypatch):
    front = start()
    front.send(image())

    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    assert (front.send(image()).Status, len(front.stored)) == (0xA700, 1)
    assert not list(front.data.scratch.iterdir())
