"""One node that is crashed, killed, stopped and overtaxed."""

import signal
import socket
import sqlite3
import threading
import time
from contextlib import closing, suppress

import psutil
import pytest
from sqlalchemy import delete, insert

from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import FINAL_STATES, Job, JobState
from tests.needs import pulmonode
from tests.node.mishaps import LIGHT, LightNode, has_ended, sabotaged, small_chest
from tests.peers import Receiver, storescu, wait_for


@pytest.fixture(scope="module")
def chest(tmp_path_factory):
    return small_chest(tmp_path_factory.mktemp("chest"))


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def node(tmp_path_factory, receiver):
    settings = {
        "analysis": {"tries": 2, "kills": 2},
        "series": {"quiet_seconds": 0.2, "patience_seconds": 0.5},
        "rules": [{"name": "urgent", "called": "URGENT", "priority": 5}, {"name": "the rest"}],
    }
    with sabotaged(), LightNode(tmp_path_factory.mktemp("node"), receiver, **settings) as node:
        yield node


def is_analysis(process):
    """A node that starts has other children too, each for a moment."""
    with suppress(psutil.NoSuchProcess):
        return "-P" in process.cmdline()
    return False


def cancel(node, job):
    done = pulmonode("jobs", "cancel", job["id"], "--config", node.config)
    assert done.returncode == 0, done.stderr


def test_an_idle_node_writes_nothing_and_its_child_gives_way(node):
    node.wait_until_warm()
    process, (child,) = psutil.Process(node.process.pid), node.children

    def written():
        files = {path: path.stat().st_mtime_ns for path in node.data.rglob("*")}
        return files, process.io_counters().write_chars, child.io_counters().write_chars

    def is_still():
        before = written()
        time.sleep(2.5)
        return written() == before

    assert is_still() or is_still(), "the first pause may hold the end of the start"
    assert {psutil.Process(thread.id).nice() for thread in child.threads()} == {min(19, process.nice() + 5)}


def test_scans_that_always_bring_the_analysis_down_fail_and_block_nothing(node, receiver, chest):
    reasons = {
        "abort": "The analysis process died with status -6. That was try 2 of 2.",
        "kill the child": "The analysis was killed 2 times (analysis.kills), perhaps for its memory.",
        "kill the node": "The analysis was killed 2 times (analysis.kills), perhaps for its memory.",
    }
    node.wait_until_warm()
    (child,) = node.children
    child.suspend()
    # Busy until the last kill, since what is stored just before one is rightly sent again.
    receiver.answer = lambda event: 0 if node.log.count("Listening") >= 3 else 0xA700
    doomed = {fault: node.send(chest, fault) for fault in reasons}
    fit = node.send(chest)
    node.wait_for_job(fit.series_uid, ["queued"])
    child.resume()

    def have_ended():
        if node.process.poll() is not None:
            node.stop()
            node.launch()
        return all(job["state"] in FINAL_STATES for job in node.jobs())

    wait_for(have_ended, "the jobs to end")
    good = node.wait_for_job(fit.series_uid)
    assert (good["state"], [line["state"] for line in good["timeline"]].count("analysing")) == (
        "delivered",
        1,
    )
    for fault, scan in doomed.items():
        job = node.wait_for_job(scan.series_uid)
        assert (job["state"], job["reason"]) == ("failed", reasons[fault])
        (notice,) = wait_for(lambda: receiver.of_study(scan.study_uid), "the notice")  # noqa: B023
        assert "The analysis failed" in notice.dataset.ImageComments
    assert node.log.count("Listening") == 3
    receiver.answer = lambda event: 0


def test_an_urgent_job_overtakes_a_backlog_once_a_cancelled_one_frees_the_child(node, chest):
    stuck = node.wait_for_job(node.send(chest, "hang").series_uid, ["analysing"])
    row = {"state": JobState.QUEUED, "reason": "", "sender": "OLD", "called": "", "profile": "default"}
    row |= {"received_at": time.time(), "changed_at": time.time()}
    with closing(Database(node.data / "jobs.sqlite")) as database:
        with database.writing() as session:
            backlog = [row | {"study_uid": f"1.{n}", "series_uid": f"2.{n}"} for n in range(5000)]
            session.execute(insert(Job), backlog)
        urgent = node.send(chest, "hang", called="URGENT")
        node.wait_for_job(urgent.series_uid, ["queued"])
        cancel(node, stuck)
        overtaking = node.wait_for_job(urgent.series_uid, ["analysing"])
        with closing(sqlite3.connect(node.data / "workflows.sqlite")) as workflows:
            assert workflows.execute("SELECT count(*) FROM workflow_status").fetchone()[0] < 30
        with database.writing() as session:
            untouched = delete(Job).filter_by(sender="OLD", state=JobState.QUEUED, reason="")
            assert session.execute(untouched).rowcount == 5000
    cancel(node, overtaking)


def test_a_profile_replaced_under_the_node_is_announced_and_no_old_result_is_recalled(node, chest):
    scan = node.send(chest)
    first = node.wait_for_job(scan.series_uid)
    storescu(node.port, *scan.files)
    assert node.wait_for_job(scan.series_uid, number=2)["stages"] == []
    assert "have changed" not in node.log

    node.profile.write_text(LIGHT.replace("lobes: null", "lobes: null, consolidation_hu: -600"))
    storescu(node.port, *scan.files)
    third = node.wait_for_job(scan.series_uid, number=3)
    assert third["state"] == "delivered"
    assert third["result_uid"] != first["result_uid"]
    assert node.log.count("have changed") == 1


def test_a_signal_parks_the_work_of_every_phase_and_leaves_no_process(node, receiver, chest):
    in_store, stopped = threading.Event(), threading.Event()

    def stall(event):
        in_store.set()
        stopped.wait(300)
        return 0

    receiver.answer = stall
    delivering = node.send(chest)
    assert in_store.wait(300)
    analysing = node.send(chest, "hang")
    node.wait_for_job(analysing.series_uid, ["analysing"])
    children, log_start = node.children, len(node.log)
    with socket.create_connection(("127.0.0.1", node.port)):
        assert node.stop(signal.SIGTERM) == 0
    stopped.set()
    assert all(map(has_ended, children))
    (job,) = node.jobs(analysing.series_uid)
    assert (job["state"], job["reason"]) == ("queued", "The node was stopped. The job will be tried again.")
    cancel(node, job)

    node.launch()
    children = wait_for(lambda: list(filter(is_analysis, node.children)), "the child")
    children[0].suspend()
    assert node.stop(signal.SIGINT) == 0
    assert all(map(has_ended, children))
    assert node.log[log_start:].count("Stopped.") == 2
    assert "ERROR" not in node.log[log_start:]

    node.start()
    assert node.wait_for_job(delivering.series_uid)["state"] == "delivered"
