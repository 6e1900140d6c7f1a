"""A node on PostgreSQL and two workers, which are frozen, killed and left without node and database."""

import shutil
import signal
from collections import Counter
from contextlib import ExitStack, closing

import psutil
import pytest
import yaml
from sqlalchemy import func, select

from pulmonode.config.settings import load_settings
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Job, Worker
from pulmonode.node.workers.roster import roster
from tests.needs import pulmonode
from tests.node.cluster import WorkerProcess
from tests.node.mishaps import LightNode, kill_orphan, sabotaged, small_chest
from tests.peers import Receiver, free_port, wait_for
from tests.postgres import PASSWORD

ANALYSIS = {"only_workers": True, "lease_seconds": 5, "tries": 1}


class Site:
    def __init__(self, stack, folder, postgres):
        self._stack, self.folder, self.chest = stack, folder, small_chest(folder / "chest")
        self.pacs = stack.enter_context(Receiver())
        self.node = LightNode(folder, self.pacs, database=postgres.create(), analysis=ANALYSIS)
        self.node.configure(status={"port": free_port()}, series={"quiet_seconds": 0.2})
        self.workers = [self.add_worker(name, self.node.config) for name in "ab"]
        self.workers[0].wait_for_line("`pulmonode serve` has not run on it yet")
        stack.enter_context(self.node)
        self.database = stack.enter_context(closing(Database.of(load_settings(self.node.config))))

    def add_worker(self, name, config):
        return self._stack.enter_context(WorkerProcess(config, self.folder / f"{name}.log"))

    def variant(self, name, **changes):
        config = self.folder / f"{name}.yaml"
        config.write_text(yaml.safe_dump(yaml.safe_load(self.node.config.read_text()) | changes))
        return config

    def states(self):
        with self.database.reading() as session:
            return sorted(member.state for member in roster(session))

    def scalar(self, query):
        with self.database.reading() as session:
            return session.scalar(query)

    def hold_a_batch(self, count):
        """Each worker has begun one of the scans, and its analysis process is suspended."""
        wait_for(lambda: self.states() == ["idle", "idle"], "two idle workers")
        for worker in self.workers:
            worker.child.suspend()
        scans = [self.node.send(self.chest) for _ in range(count)]
        wait_for(lambda: sum(job["state"] == "analysing" for job in self.node.jobs()) == 2, "two analyses")
        return scans

    def delivered_once(self, scans):
        """How often each was begun, in rising order."""
        begun = []
        for scan in scans:
            job = self.node.wait_for_job(scan.series_uid)
            assert (job["state"], len(self.node.jobs(scan.series_uid))) == ("delivered", 1)
            stored = Counter(one.uid for one in self.pacs.of_study(scan.study_uid))
            assert stored == {sent["sop_instance_uid"]: 1 for sent in job["objects"]}
            begun.append([line["state"] for line in job["timeline"]].count("analysing"))
        assert self.scalar(select(func.sum(Job.failures))) == 0
        return sorted(begun)

    def drafts(self):
        return [path for path in (self.node.data / "workers").iterdir() if path.is_dir()]


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres):
    with ExitStack() as stack, sabotaged():
        yield Site(stack, tmp_path_factory.mktemp("site"), postgres)


def test_a_frozen_workers_job_is_taken_over_and_it_does_no_harm_when_it_wakes(site):
    scans, (frozen, other) = site.hold_a_batch(3), site.workers
    frozen.process.suspend()
    for worker in site.workers:
        worker.child.resume()
    assert site.delivered_once(scans) == [1, 1, 2]
    assert site.states() == ["idle"]

    def everything():
        results = {path: path.stat().st_mtime_ns for path in site.node.data.glob("results/*/*")}
        return results, site.node.jobs(), len(site.pacs.received)

    before = everything()
    frozen.process.resume()
    frozen.wait_for_line("The node has taken the job back")
    wait_for(lambda: site.states() == ["idle", "idle"] and not site.drafts(), "the worker to be back")
    assert everything() == before
    assert "ERROR" not in site.node.log + frozen.log + other.log


def test_the_work_of_live_workers_outlasts_the_node_and_the_database(site, postgres):
    scans, (early, late) = site.hold_a_batch(3), site.workers
    site.node.stop(signal.SIGKILL)
    early.child.resume()
    wait_for(lambda: site.scalar(select(Worker.made).where(Worker.made > "")), "a result with no node")
    postgres.stop()
    site.node.launch()
    wait_for(lambda: "Waiting to start" in site.node.latest_log, "the node to miss its database")
    postgres.start()
    wait_for(lambda: len(site.pacs.of_study(scans[2].study_uid)), "the third result")
    wait_for(lambda: site.states() == ["analysing", "idle"], "its end")
    wait_for(lambda: sum(job["state"] != "delivered" for job in site.node.jobs()) == 1, "its delivery")

    postgres.stop()
    late.child.resume()
    wait_for(lambda: any(site.node.data.glob("workers/*/result")), "a result with no database")
    postgres.start()
    assert site.delivered_once(scans) == [1, 1, 1]
    assert "ERROR" not in site.node.latest_log + early.log + late.log


def test_a_second_node_and_workers_that_differ_are_turned_away_and_told_why(site):
    wait_for(lambda: not site.drafts(), "the data folder to come to rest")
    shutil.copytree(site.node.data, site.folder / "copy")
    second = pulmonode("serve", "--config", copy := site.variant("copy", data_dir="copy"))
    assert (second.returncode, "another node is running on it" in second.stderr) == (2, True)

    options = {"pacs": site.pacs.destination | {"seg_type": "labelmap"}}
    strangers = {
        "is not the node's": site.add_worker("copy", copy),
        "differs from the node in: object options": site.add_worker(
            "options", site.variant("options", destinations=options)
        ),
    }
    wait_for(lambda: site.states() == ["idle", "idle", "unfit", "unfit"], "the verdicts")
    checked = pulmonode("worker", "--check", "--config", site.node.config)
    assert checked.returncode == 0
    for why, stranger in strangers.items():
        wait_for(lambda: why in site.node.log, "the node's word")  # noqa: B023
        assert (why in stranger.log, why in checked.stdout, stranger.stop()) == (True, True, 0)
    wait_for(lambda: site.node.log.count("has stopped") == 2, "them to have left")


def test_a_killed_workers_job_is_taken_over(site):
    scans, (killed, other) = site.hold_a_batch(3), site.workers
    processes = [psutil.Process(site.node.process.pid), killed.process, killed.child]
    shown = [" ".join(process.cmdline()) for process in processes]
    killed.stop(signal.SIGKILL), kill_orphan(processes[-1])
    other.child.resume()
    assert site.delivered_once(scans) == [1, 1, 2]
    wait_for(lambda: site.states() == ["idle"] and not site.drafts(), "its traces to go")

    assert other.stop() == 0
    assert pulmonode("worker", "--check", "--config", site.node.config).returncode == 1
    assert PASSWORD not in "".join([*shown, *(path.read_text() for path in site.folder.glob("*log"))])
