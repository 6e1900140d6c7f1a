import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text
from sqlalchemy.exc import DBAPIError

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.store import postgresql
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Base, Job
from pulmonode.node.workers.worker import working
from tests.certificates import Authority
from tests.node.desk import NOWHERE, open_desk
from tests.peers import free_port
from tests.postgres import only_on


def settings_for(folder, **more):
    return Settings.model_validate({"destinations": {"pacs": NOWHERE}, "data_dir": folder} | more)


@pytest.fixture
def desk(tmp_path, backend):
    with open_desk(tmp_path, data_dir="100% odd?", **backend) as desk:
        yield desk


@pytest.fixture
def other(desk):
    """The same tables, as another process has them."""
    with closing(Database.existing(desk.settings)) as database:
        yield database


def test_the_migrations_build_exactly_the_declared_tables(desk):
    desk.database.migrate()
    with desk.database.reading() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Base.metadata) == []
        assert desk.database.server or session.scalar(text("PRAGMA journal_mode")) == "wal"


def test_the_table_of_a_newer_release_is_refused(desk):
    with desk.database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SettingsError, match="newer release"):
        desk.database.migrate()


def test_writers_take_turns_and_a_reader_keeps_one_view(desk, other):
    job = desk.add("queued")

    def count_up(database):
        with database.writing() as session:
            row = session.get_one(Job, job)
            seen = row.images
            time.sleep(0.005)
            row.images = seen + 1

    with desk.database.reading() as reader, ThreadPoolExecutor(4) as pool:
        assert reader.scalar(select(Job.images)) == 0
        list(pool.map(count_up, [desk.database, other] * 10))
        assert (reader.scalar(select(Job.images)), desk.show(job)["images"]) == (0, 20)


def test_any_text_and_number_is_stored_and_found_again(desk):
    odd, long = "a\0b\ud800\uffff0000\U0010ffff", "".join(map(chr, range(0x20000, 0x21000)))
    first = desk.add("queued", description=odd, accession_number=odd, priority=2**40, rank=[math.inf])
    jobs = [desk.add("queued", accession_number=long + end, patient_name=long) for end in "12"]
    with desk.job(first) as (_, job):
        assert (job.description, job.priority, job.rank) == (odd, 2**40, [math.inf])
        job.images = 10**30
    found = [
        [job["id"] for job in desk.history.newest(9, search=each)] for each in (odd, long + "2", long[:9])
    ]
    assert found == [[first], jobs[1:], jobs[::-1]]
    with pytest.raises(SettingsError, match="no job"):
        desk.show(10**30)


@only_on("postgresql")
def test_a_writer_that_freezes_loses_the_lock_and_cannot_commit(desk, other, monkeypatch):
    job, has_lock, woken = desk.add("queued"), threading.Event(), threading.Event()

    def freeze():
        with other.writing() as session:
            session.get_one(Job, job).images = 1
            session.flush()
            has_lock.set()
            woken.wait(60)

    with ThreadPoolExecutor() as pool:
        with monkeypatch.context() as patch:
            patch.setattr(postgresql, "WRITER_SILENCE_SECONDS", 1)
            frozen = pool.submit(freeze)
            assert has_lock.wait(60)
        with desk.job(job) as (_, row):
            row.images += 2
        woken.set()
        with pytest.raises(DBAPIError):
            frozen.result()
    assert desk.show(job)["images"] == 2


@only_on("postgresql")
def test_a_worker_that_freezes_in_the_workflow_tables_loses_its_locks(desk, other, monkeypatch):
    monkeypatch.setattr(postgresql, "WORKFLOW_SILENCE_SECONDS", 1)
    engine = other.backend.workflow_engine(desk.data.workflows)
    with engine.connect() as frozen:
        frozen.execute(text("LOCK TABLE jobs"))
        assert desk.add("queued") == 1
        with pytest.raises(DBAPIError):
            frozen.commit()
    engine.dispose()


@only_on("postgresql")
def test_a_node_that_is_displaced_during_a_restart_of_the_server_writes_nothing(desk, other, postgres):
    desk.database.server.claim()
    postgres.stop(), postgres.start()
    other.server.claim()
    for step in (desk.database.server.keep_claim, lambda: desk.add("queued")):
        with pytest.raises(TryLater, match="Another node"):
            step()
    other.server.release()
    desk.database.server.claim()
    desk.database.server.keep_claim()
    assert desk.add("queued") == 1


def test_each_reason_why_the_server_will_not_do_is_told_without_the_password(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("WRONG", "wrong-secret")
    database, ca = postgres.create(), Authority(tmp_path).issue("node").ca
    for change, kind, cause in (
        ({"password": {"env": "WRONG"}}, SettingsError, "authentication failed"),
        ({"password": {"env": "UNSET"}}, SettingsError, "no secret"),
        ({"name": "nothing"}, SettingsError, "does not exist"),
        ({"ca": str(ca)}, SettingsError, "SSL"),
        (postgres.create("ENCODING 'LATIN1' TEMPLATE template0"), SettingsError, "UTF8"),
        ({"port": free_port()}, TryLater, "refused"),
        ({}, SettingsError, "no node has run"),
    ):
        with pytest.raises(kind, match=cause) as caught:
            Database.existing(settings_for(tmp_path, database=database | change))
        assert "wrong-secret" not in str(caught.value)


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "fuse.sshfs"])
def test_sqlite_is_refused_on_a_network_mount_also_through_a_link(tmp_path, monkeypatch, kind):
    mounts = {"/": "ext4", tmp_path / "share": kind, tmp_path / "share/disk": "xfs"}
    listed = [SimpleNamespace(mountpoint=str(place), fstype=fstype) for place, fstype in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    (tmp_path / "link").symlink_to("share")
    with pytest.raises(SettingsError, match=f"network mount \\({kind}\\)"):
        Database.of(settings_for(tmp_path / "link/data"))
    for local in ("share2", "share/disk/data"):
        Database.of(settings_for(tmp_path / local)).close()


def test_workers_are_refused_without_postgresql(tmp_path):
    with pytest.raises(SettingsError, match="needs PostgreSQL"), working(settings_for(tmp_path)):
        pass
    with pytest.raises(ValueError, match="need PostgreSQL"):
        settings_for(tmp_path, analysis={"only_workers": True})
