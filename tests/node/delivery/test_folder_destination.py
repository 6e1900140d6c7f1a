"""Delivery to a folder."""

import errno
import os
import stat

import pytest
from pydicom.uid import SegmentationStorage

from pulmonode.errors import TryLater
from pulmonode.node.delivery.outlets import folder, outlet_of
from tests.node.desk import encoded, open_desk

NO_WAIT = {"first_retry_seconds": 1e-6, "longest_retry_seconds": 1e-6}


@pytest.fixture
def share(tmp_path):
    (tmp_path / "share").mkdir()
    return tmp_path / "share"


@pytest.fixture
def desk(tmp_path):
    with open_desk(tmp_path, destinations={"pacs": {"folder": "share"}}, delivery=NO_WAIT) as desk:
        yield desk


def files_in(share):
    return sorted(path for path in share.rglob("*") if path.is_file())


def store(desk, study="1.5", **options):
    desk.configure(destinations={"pacs": {"folder": "share", **options}})
    source = desk.data.scratch / "object"
    source.write_bytes(encoded(SegmentationStorage, "1.7", StudyInstanceUID=study, SeriesInstanceUID="1.6"))
    outlet_of("pacs", desk.settings).store(source, SegmentationStorage)
    return source.read_bytes()


def test_a_file_is_named_by_its_uids_and_replaces_what_a_crash_left(desk, share):
    (share / "1.5/1.6").mkdir(parents=True)
    (share / "1.5/1.6/.1.7.dcm.part").write_text("half")
    store(desk)
    content = store(desk)
    assert {path: path.read_bytes() for path in files_in(share)} == {share / "1.5/1.6/1.7.dcm": content}


@pytest.mark.filterwarnings("ignore:.*VR UI", "ignore:The value length")
@pytest.mark.parametrize("study", ["..", "../../out", "", "1" * 300, "1.2\\1.3"])
def test_a_study_uid_that_is_no_uid_stays_one_name_inside_the_folder(desk, share, study):
    store(desk, study)
    [path] = files_in(share)
    assert (len(path.relative_to(share).parts), path.parts[-3].isalnum()) == (3, True)


@pytest.mark.parametrize(
    ("options", "modes"),
    [({}, [0o750, 0o640]), ({"readers": "owner"}, [0o700, 0o600]), ({"readers": "everyone"}, [0o755, 0o644])],
)
def test_the_files_can_be_read_by_those_named_whatever_the_umask(desk, share, options, modes):
    group = 12345 if os.geteuid() == 0 else (os.getgroups() or [os.getegid()])[-1]
    os.chown(share, -1, group)
    before = os.umask(0o077)
    try:
        store(desk, **options)
    finally:
        os.umask(before)
    made = [(share / name).stat() for name in ("1.5", "1.5/1.6/1.7.dcm")]
    assert [(stat.S_IMODE(each.st_mode), each.st_gid) for each in made] == [(mode, group) for mode in modes]


def test_a_missing_folder_is_an_outage_and_is_not_created(desk, tmp_path):
    job = desk.analysed()
    desk.send()
    assert "has no folder" in desk.show(job)["reason"]
    (tmp_path / "share").mkdir()
    assert outlet_of("pacs", desk.settings).probe() == [(True, "can be written to")]
    desk.send()
    assert (desk.show(job)["state"], len(files_in(tmp_path / "share"))) == ("delivered", 2)


def test_an_empty_mount_point_takes_nothing(desk, share, tmp_path, monkeypatch):
    with pytest.raises(TryLater, match="nothing mounted"):
        store(desk, mount="share")
    monkeypatch.setattr(folder, "FSTAB", tmp_path / "fstab")
    folder.FSTAB.write_text(
        f"# comment\n/dev/a / ext4\n/dev/b none swap\nfiler:/lungs {share} nfs nofail 0 0\n"
    )
    with pytest.raises(TryLater, match=f"nothing mounted at {share}"):
        store(desk)
    assert list(share.iterdir()) == []


def test_a_file_that_cannot_be_synced_never_appears(desk, share, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TryLater, match="No space left"):
        store(desk)
    assert files_in(share) == []
