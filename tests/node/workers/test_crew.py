"""Leases and the giving out of jobs, worked by hand on PostgreSQL."""

import threading
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from pulmonode.errors import TryLater
from pulmonode.node.housekeeping.purge import Purger, purge
from pulmonode.node.housekeeping.traces import Patient
from pulmonode.node.service import _resume
from pulmonode.node.store.audit import Actor
from pulmonode.node.store.tables import Job, Worker
from pulmonode.node.work.dispatcher import next_job
from pulmonode.node.work.messages import Finished, Made, Stopped
from pulmonode.node.work.outcomes import Outcomes
from pulmonode.node.workers import crew as crew_module
from pulmonode.node.workers import terms
from pulmonode.node.workers.crew import Crew
from pulmonode.node.workers.lease import Lease
from pulmonode.node.workers.roster import roster
from tests.node.desk import CLASSES, NOWHERE, open_desk
from tests.postgres import only_on

pytestmark = only_on("postgresql")

OBJECT = {"kind": "summary_sr", "file": "summary_sr.dcm", "sop_instance_uid": "1.2.1"}
RESULT = Finished(uid="1.2", partial=False, objects=[OBJECT | {"sop_class_uid": CLASSES["summary_sr"]}])


class Bench:
    def __init__(self, desk):
        self.desk, self.now = desk, 0
        self.restart()

    def restart(self):
        desk = self.desk
        self.crew = Crew(desk.settings, desk.database, Outcomes(desk.settings, desk.database))
        self.crew.resume()
        _resume(desk.database, desk.settings)

    def join(self, settings=None):
        lease = Lease(settings or self.desk.settings, self.desk.database.server.single, threading.Event())
        self.run(2, lease)
        return lease

    def run(self, seconds, *alive):
        for _ in range(seconds):
            for lease in alive:
                lease.renew(is_ready=True, trouble="")
            self.now += 1
            self.crew.tend()
        self.crew.tidy()

    def give(self, lease, attempt="attempt"):
        job_id = self.desk.add("queued", workflow_id=attempt, profile="default")
        with self.desk.database.writing() as session:
            session.get_one(Worker, lease.id).workflow_id = attempt
        return job_id

    def finish(self, lease, attempt="attempt", **more):
        with lease.drafting(attempt) as out:
            out.mkdir(parents=True)
            (out / OBJECT["file"]).touch()
            lease.conclude(attempt, Made(**{"outcome": RESULT} | more))

    def job(self, job_id):
        with self.desk.database.reading() as session:
            job = session.get_one(Job, job_id)
            return job.state, job.workflow_id, job.failures

    def members(self):
        with self.desk.database.reading() as session:
            return [(each.state, each.obstacle) for each in roster(session)], len(self.crew.idle(session))


@pytest.fixture
def desk(tmp_path, backend):
    (tmp_path / "weights.json").write_text("1")
    (tmp_path / "own.yaml").write_text("segmentation: {opacities: {engine: kmeans, weights: weights.json}}")
    with open_desk(tmp_path, profile="own.yaml", analysis={"lease_seconds": 10}, **backend) as desk:
        yield desk


@pytest.fixture
def bench(desk, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(crew_module, "time", clock)
    made = Bench(desk)
    clock.monotonic = lambda: made.now
    return made


def test_a_lease_lasts_while_it_is_renewed_and_what_comes_after_it_changes_nothing(bench):
    lease = bench.join()
    job = bench.give(lease)
    assert lease.begin("attempt")
    bench.run(15, lease)
    bench.run(9)
    assert bench.job(job) == ("analysing", "attempt", 0)
    bench.run(3)
    assert (bench.job(job), bench.members()) == (("queued", None, 0), ([], 0))
    bench.run(2, lease)
    assert not lease.begin("attempt")
    bench.finish(lease)
    bench.run(1, lease)
    assert (bench.job(job), bench.desk.result_files()) == (("queued", None, 0), [])
    assert (bench.members(), list(bench.desk.data.workers.glob("*/*"))) == (([("idle", "")], 1), [])


def test_time_in_which_the_node_could_not_look_counts_against_no_lease(bench):
    lease = bench.join()
    job = bench.give(lease)
    lease.begin("attempt")
    bench.now += 3600
    bench.run(2)
    assert bench.job(job) == ("analysing", "attempt", 0)


def test_a_result_handed_over_in_time_counts_though_its_worker_dies_and_its_clock_is_wrong(bench):
    lease = bench.join()
    job = bench.give(lease)
    lease.begin("attempt")
    bench.finish(lease, began_at=1000, stages={"lungs": (1001, 1004)})
    lease.leave()
    bench.run(1)
    assert (bench.job(job), bench.desk.result_files()) == (("delivering", None, 0), ["summary_sr.dcm"])
    with bench.desk.job(job) as (_, row):
        (stage,) = row.stages
        assert stage["ended_at"] - stage["started_at"] == pytest.approx(3)
        assert row.received_at < stage["started_at"] < time.time() + 2


def test_an_offer_that_is_not_taken_up_goes_back_and_a_worker_that_stops_frees_its_job(bench):
    lease = bench.join()
    job = bench.give(lease)
    bench.run(crew_module.START_SECONDS + 2, lease)
    assert (bench.job(job), lease.begin("attempt")) == (("queued", None, 0), False)
    job = bench.give(lease, "next")
    lease.begin("next")
    bench.run(1, lease)
    lease.leave()
    bench.run(1)
    with bench.desk.job(job) as (_, row):
        assert (row.state, row.workflow_id, row.kills, row.due_at) == ("queued", None, 0, 0)


def test_what_cannot_be_recorded_is_charged_and_a_cancelled_job_takes_no_result(bench):
    lease = bench.join()
    job = bench.give(lease)
    lease.begin("attempt")
    bench.finish(lease, outcome=RESULT.model_copy(update={"objects": [{}]}))
    bench.run(1, lease)
    assert bench.job(job) == ("queued", None, 1)

    job = bench.give(lease, "next")
    lease.begin("next")
    with bench.desk.job(job) as (_, row):
        row.start_over()
    bench.finish(lease, "next", outcome=Stopped(kind="refused", reason="Late."))
    bench.run(1, lease)
    assert (bench.job(job), bench.members()[1]) == (("queued", None, 0), 1)


def test_a_purge_leaves_nothing_with_a_worker_whether_or_not_the_node_runs(bench):
    desk, lease = bench.desk, bench.join()
    bench.give(lease)
    lease.begin("attempt")
    purge(desk.data, desk.database, Patient("P1"), by=Actor("ida"), seconds=60)
    bench.finish(lease)
    assert list(desk.data.workers.glob("*/*")) == []

    bench.give(lease, "next")
    lease.begin("next")
    node = Purger(desk.data, desk.database, is_listening=True)
    with desk.data.claim(), pytest.raises(TryLater):
        purge(desk.data, desk.database, Patient("P1"), by=Actor("ida"), seconds=-1)
    node.run()
    assert any(desk.data.purges.iterdir())
    bench.finish(lease, "next")
    bench.now += 1
    bench.crew.tend(), node.run()
    assert [*desk.data.purges.iterdir(), *desk.data.workers.glob("*/*"), *desk.result_files()] == []


def test_a_restart_keeps_a_workers_attempt_unless_the_nodes_terms_have_changed(bench):
    lease = bench.join()
    job = bench.give(lease)
    lease.begin("attempt")
    bench.run(1, lease)
    bench.restart()
    assert bench.job(job) == ("analysing", "attempt", 0)
    bench.desk.configure(destinations={"pacs": NOWHERE | {"seg_type": "labelmap"}})
    bench.restart()
    bench.finish(lease)
    bench.run(2, lease)
    assert (bench.job(job), bench.desk.result_files()) == (("queued", None, 0), [])
    assert bench.members() == ([("unfit", "It differs from the node in: object options.")], 0)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda _, patch: patch.setattr(terms, "VERSION", "99"), "It has version 99, and the node has"),
        (lambda folder, _: (folder / "weights.json").write_text("22"), "in: weights."),
        (lambda folder, _: (folder / "model/model.json").write_text("22"), "in: models."),
        (lambda folder, _: (folder / "values.csv").write_text("22"), "in: clinical table."),
        (
            lambda folder, _: (own := folder / "own.yaml").write_text(f"{own.read_text()}\npredico: true"),
            "in: profiles.",
        ),
    ],
)
def test_a_worker_that_differs_takes_no_job_until_the_node_has_the_same(
    bench, tmp_path, monkeypatch, change, named
):
    (tmp_path / "model").mkdir()
    for name in ("model/model.json", "values.csv"):
        (tmp_path / name).write_text("1")
    bench.desk.configure(models="model", clinical="values.csv")
    bench.restart()
    lease = bench.join()
    job = bench.give(lease)
    change(tmp_path, monkeypatch)
    assert not lease.begin("attempt")
    bench.run(1, lease)
    ((state, obstacle),), idle = bench.members()
    assert (state, named in obstacle, idle, bench.job(job)) == ("unfit", True, 0, ("queued", None, 0))
    bench.crew.publish_terms()
    bench.run(1, lease)
    assert bench.members() == ([("idle", "")], 1)


def test_jobs_go_by_priority_but_wait_for_the_results_that_they_build_on(desk):
    desk.add("analysing", workflow_id="busy", study_uid="1", studied_at="2020")
    names = {
        desk.add("queued", priority=9, study_uid="1", patient="P2"): "same study",
        desk.add("queued", priority=9, studied_at="2021"): "follow-up",
        desk.add("queued", priority=-10_000, retrieved=True, patient="P3"): "retrieved",
        desk.add("queued", studied_at="2019"): "earlier study",
        desk.add("queued", priority=5, studied_at="2021", patient="P4"): "urgent",
    }
    order = []
    with desk.database.writing() as session:
        while job := next_job(session):
            job.workflow_id = names[job.id]
            order.append(job.workflow_id)
        for job in session.scalars(select(Job).where(Job.workflow_id > "")):
            job.workflow_id, job.state = None, "delivered"
        assert (order, names[next_job(session).id]) == (
            ["urgent", "earlier study", "retrieved"],
            "same study",
        )
