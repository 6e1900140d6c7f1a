"""Who can read the data folder."""

import os
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.housekeeping.purge import purge
from pulmonode.node.housekeeping.traces import Patient
from pulmonode.node.store.audit import Actor
from pulmonode.node.store.data_folder import DataFolder
from tests.node.desk import open_desk

SERVICE_USER = 4321


def open_to_others(root):
    return [path.name for path in (root, *root.rglob("*")) if path.stat().st_mode & 0o077]


@pytest.fixture
def careless_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def test_what_was_there_and_what_is_written_is_private_whatever_the_umask(tmp_path, careless_umask):
    data = DataFolder(tmp_path / "data")
    (data.results / "1.2").mkdir(parents=True)
    for path in (data.results / "1.2/findings.json", data.database):
        path.touch()
    with data.claim():
        (data.spool / "series").mkdir()
        (data.spool / "series/image").touch()
    assert open_to_others(data.root) == []


def test_a_folder_that_all_users_share_stays_open_around_the_nodes_files(tmp_path, careless_umask):
    tmp_path.chmod(0o777 | stat.S_ISVTX)
    (tmp_path / "theirs").touch()
    (tmp_path / "jobs.sqlite").touch()
    with DataFolder(tmp_path).claim():
        assert open_to_others(tmp_path) == [tmp_path.name, "theirs"]


def test_a_node_that_starts_during_a_purge_waits_for_it(tmp_path):
    data = DataFolder(tmp_path)

    def start():
        with data.claim():
            return True

    with ThreadPoolExecutor() as pool:
        with data.borrow() as is_free:
            node = pool.submit(start)
            with pytest.raises(TimeoutError):
                node.result(0.2)
        assert (is_free, node.result(30)) == (True, True)


def test_a_command_leaves_only_files_of_the_nodes_user(tmp_path, careless_umask):
    """Only root can give files away, so for another user this shows just their modes."""
    owner = SERVICE_USER if os.geteuid() == 0 else os.geteuid()
    with open_desk(tmp_path) as desk:
        with desk.data.claim():
            desk.delivered(), desk.delivered(patient="P2")
        desk.database.close()
        (desk.data.root / "node.lock").unlink()
        for path in (desk.data.root, *desk.data.root.rglob("*")):
            os.chown(path, owner, -1)
        purge(desk.data, desk.database, Patient("P1"), by=Actor("root"), seconds=60)
        with pytest.raises(TryLater):
            purge(desk.data, desk.database, Patient("P2"), by=Actor("root"), seconds=-1)
        paths = list(desk.data.root.rglob("*"))
        assert {".sqlite-wal", ".lock", ".json"} < {path.suffix for path in paths}
        assert ({path.stat().st_uid for path in paths}, open_to_others(desk.data.root)) == ({owner}, [])
        if owner == SERVICE_USER:
            with pytest.raises(SettingsError, match="Run the node as that user"), desk.data.claim():
                pass


def test_a_file_that_the_nodes_user_cannot_write_is_named():
    is_root = os.geteuid() == 0
    with tempfile.TemporaryDirectory() as name:
        data = DataFolder(Path(name))
        data.root.chmod(0o777)
        data.require_usable()
        data.database.touch(0o444)
        try:
            os.seteuid(65534 if is_root else os.geteuid())
            with pytest.raises(SettingsError, match=r"data_dir: this user cannot write .*jobs\.sqlite"):
                data.require_usable()
        finally:
            os.seteuid(os.getuid())
