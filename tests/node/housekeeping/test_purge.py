"""Removing a patient, with and without a node."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.housekeeping.purge import Purger, purge
from pulmonode.node.housekeeping.traces import Patient, Tracer
from pulmonode.node.store.audit import Actor
from pulmonode.node.store.tables import JobState
from tests.node.desk import open_desk
from tests.peers import wait_for
from tests.postgres import only_on

ID = "PLANTED-4711"
# In a process of its own, since closing a file here would drop this process's locks on the job table.
SEARCH = """import pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*"):
    if path.is_file() and sys.argv[2].encode() in path.read_bytes():
        print(path.name)"""


@pytest.fixture
def desk(tmp_path, backend):
    with open_desk(tmp_path, **backend) as desk:
        yield desk


def files_holding(desk, text=ID):
    command = [sys.executable, "-S", "-c", SEARCH, desk.data.root, text]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def remove(desk, seconds=60, **whose):
    purge(desk.data, desk.database, Patient(ID, **whose), by=Actor("ida"), seconds=seconds)


@only_on("sqlite")
def test_no_byte_of_the_patient_is_left_and_all_else_is(desk):
    kept = desk.delivered()
    desk.delivered("1.1", result="1.2", patient=ID), desk.analysed("1.1", result="1.2", patient=ID)
    desk.analysed(notice=True, patient=ID), desk.add("receiving", patient=ID)
    with desk.job(desk.analysed(patient=ID)) as (_, started_over):
        started_over.start_over()
    (desk.data.scratch / "draft").write_text(ID)
    with closing(sqlite3.connect(desk.data.database, isolation_level=None)) as connection:
        connection.executescript(
            f"""PRAGMA secure_delete=OFF; CREATE TABLE old AS SELECT '{ID}'; DROP TABLE old;
            PRAGMA wal_checkpoint"""
        )
    assert {"jobs.sqlite", "jobs.sqlite-wal", "findings.json", "draft"} < set(files_holding(desk))
    remove(desk)
    assert files_holding(desk) == []
    assert (desk.states(), desk.has_images(kept), len(desk.result_files())) == ({kept: "delivered"}, True, 3)


@only_on("postgresql")
def test_no_byte_is_left_in_the_servers_tables_or_a_workers_draft_though_a_reader_is_slow(desk, postgres):
    kept, name = desk.delivered(), desk.settings.database.name
    for _ in range(3):
        desk.delivered(patient=ID, patient_name=ID, accession_number=ID)
    desk.add("analysing", patient=ID, workflow_id="attempt")
    (desk.data.workers / "attempt").write_text(ID)
    desk.data.former_database.write_text(ID)
    postgres.run("ANALYZE", name)
    assert postgres.holds(name, ID)
    with ThreadPoolExecutor() as pool, postgres.connect(name) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        reader.execute("SELECT 1")
        command = pool.submit(remove, desk)
        wait_for(lambda: list(desk.states()) == [kept], "the rows to go", 30)
        with pytest.raises(TimeoutError):
            command.result(1)
        reader.rollback()
        command.result(60)
    assert (postgres.holds(name, ID), files_holding(desk)) == ([], [])


@pytest.mark.parametrize("state", ["queued", "receiving", "refused"])
def test_a_series_that_was_corrected_keeps_the_other_patients_job_and_images(desk, state):
    desk.delivered("1.1", patient=ID)
    corrected = desk.add(state, "1.1", patient="P2")
    remove(desk)
    assert (files_holding(desk), desk.states()) == ([], {corrected: state})
    with desk.job(corrected) as (_, job):
        assert len(desk.spool.files("1.1")) == 2
        assert set(job.files) <= {path.name for path in desk.spool.files("1.1")}


def test_images_under_another_patients_job_are_found(desk):
    desk.images("1.1", [9], patient=ID), desk.images("1.2", patient=ID)
    desk.add("refused", "1.1", patient="P2")
    with desk.job(desk.add("receiving", "1.2", patient="P2", patient_id="P2")) as (_, corrected):
        corrected.move(JobState.RECEIVING, "More images are arriving.")
        corrected.move(JobState.DELIVERED, "")
    remove(desk)
    assert (files_holding(desk), len(desk.states()), len(files_holding(desk, "Ames"))) == ([], 2, 4)


@pytest.mark.parametrize(
    ("other", "choice"),
    [
        ({"issuer": "SOUTH"}, {"issuer": ""}),
        ({"sender": "CLINIC"}, {"sender": "CT"}),
    ],
)
def test_one_id_from_two_sources_needs_a_choice(desk, other, choice):
    desk.delivered(patient=ID)
    namesake = desk.delivered(patient=ID, name="Berg^Ola", **other)
    with desk.database.reading() as session:
        Tracer(desk.data, Patient(ID, **choice)).find(session).require_one_patient()
        with pytest.raises(SettingsError, match="several people"):
            Tracer(desk.data, Patient(ID)).find(session).require_one_patient()
    remove(desk, **choice)
    assert (list(desk.states()), desk.has_images(namesake)) == ([namesake], True)


def test_one_person_from_two_senders_needs_none(desk):
    jobs = [desk.delivered(patient=ID, issuer="NORTH"), desk.delivered(patient=ID, sender="PACS")]
    with desk.database.reading() as session:
        traces = Tracer(desk.data, Patient(ID)).find(session)
    traces.require_one_patient()
    assert [job.id for job in traces.jobs] == jobs


def test_a_running_node_stops_the_sending_and_waits_for_what_is_under_way(desk):
    sending, arriving = desk.analysed(patient=ID), desk.add("receiving", "1.1", patient=ID)
    desk.add("analysing", patient=ID, workflow_id="attempt")
    node = Purger(desk.data, desk.database, is_listening=True)
    with ThreadPoolExecutor() as pool, desk.data.claim():
        (desk.data.scratch / "attempt").mkdir()
        command = pool.submit(remove, desk)
        wait_for(lambda: any(desk.data.purges.glob("*.json")), "the request", 30)
        node.run()
        assert (desk.states()[sending], desk.has_images(arriving)) == ("skipped", True)
        desk.images("1.1", [3], patient=ID)
        with desk.job(arriving) as (_, job):
            job.patient_id = ID
            job.move(JobState.QUEUED, "The study is quiet.")
        node.run()
        assert not command.done()
        (desk.data.scratch / "attempt").rmdir()
        node.run()
        command.result(30)
    assert (desk.states(), files_holding(desk)) == ({}, [])


def test_a_purge_that_the_node_did_not_get_to_is_done_at_its_next_start(desk):
    desk.delivered(patient=ID)
    with desk.data.claim(), pytest.raises(TryLater, match="goes on trying"):
        remove(desk, seconds=0.1)
    assert len(desk.states()) == 1
    Purger(desk.data, desk.database, is_listening=True).run()
    assert files_holding(desk) == []
