"""Scans an hour per worker, and what each scan costs the parts that no worker takes off the node.

    python -m benchmarks.throughput [FOLDER] [--scans 10] [--workers 1] [--profile NAME] [--history 100000]

The node runs in this process and leaves the analysis to workers. Its PostgreSQL syncs each commit, and
starts with a history of finished jobs. Three phases follow each other, so that each has the machine:
DCMTK sends copies of the scan as new studies, the workers analyse that backlog, and the results, which were
held meanwhile, go to Orthanc. A phase's processor time is counted less what the same time costs when idle.
"""

import argparse
import math
import os
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from sqlalchemy import func, select

from benchmarks.status import fill
from pulmonode.config.settings import load_settings
from pulmonode.node.admin import actions
from pulmonode.node.service import running
from pulmonode.node.store.audit import Actor
from pulmonode.node.store.tables import Base, Event, Job, JobState
from pulmonode.node.workers.roster import roster
from tests.needs import DATA
from tests.node.cluster import WorkerProcess
from tests.peers import Node, Orthanc, Scan, free_port, storescu, wait_for
from tests.postgres import Postgres

IDLE_SECONDS = 5
POLL_SECONDS = 0.25
DAY = 86_400
SENDER = "SCANNER"


class Meter:
    """Seconds by what they are of. Those of this thread, which only watches, are left out."""

    def __init__(self, postgres, database):
        self._postgres, self._lock_seconds = psutil.Process(postgres.process.pid), 0.0
        exclusively = database.server.exclusively

        @contextmanager
        def timed():
            with exclusively() as connection:
                start = time.perf_counter()
                yield connection
            self._lock_seconds += time.perf_counter() - start

        database.server.exclusively = timed

    def read(self):
        server = sum(self._postgres.cpu_times()[:4])
        for backend in self._postgres.children():
            with suppress(psutil.NoSuchProcess):
                server += sum(backend.cpu_times()[:2])
        (sweep,) = (thread for thread in threading.enumerate() if thread.name == "sweep")
        return Counter(
            {
                "wall": time.perf_counter(),
                "node": time.process_time() - time.thread_time(),
                "its sweep": time.clock_gettime(time.pthread_getcpuclockid(sweep.ident)),
                "write lock": self._lock_seconds,
                "PostgreSQL": server,
            }
        )

    def of(self, phase):
        before = self.read()
        phase()
        return {name: value - before[name] for name, value in self.read().items()}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Run:
    def __init__(self, database, scans):
        self._database, self._scans = database, scans
        self._ours = (
            select(Job).filter_by(sender=SENDER).where(Job.series_uid.in_(s.series_uid for s in scans))
        )

    def until(self, state):
        def has_come():
            with self._database.reading() as session:
                jobs = session.scalars(self._ours).all()
            if ended := [job for job in jobs if job.state in ("skipped", "refused", "failed")]:
                raise SystemExit(f"A job is {ended[0].state}: {ended[0].reason}")
            return sum(job.state == state for job in jobs) == len(self._scans)

        wait_for(has_come, f"all to be {state}", seconds=3600, every=POLL_SECONDS)

    def receive(self, port):
        for scan in self._scans:
            storescu(port, *scan.files, sender=SENDER, options=["--propose-lossless"])
        self.until("queued")

    def await_workers(self, count):
        def are_idle():
            with self._database.reading() as session:
                return [member.state for member in roster(session)] == ["idle"] * count

        wait_for(are_idle, "the workers", seconds=1800, every=POLL_SECONDS)

    def postpone(self, until):
        with self._database.writing() as session:
            for job in session.scalars(self._ours):
                job.due_at = until

    def analyse(self):
        self.postpone(0)
        self.until("held")

    def deliver(self):
        with self._database.writing() as session:
            for job in session.scalars(self._ours).all():
                actions.release(session, job, by=Actor("benchmark"))
        self.until("delivered")

    def analysis_seconds(self):
        """From the first start to the last result, with every gap between jobs."""
        span = select(func.max(Event.at) - func.min(Event.at)).where(
            Event.job_id.in_(self._ours.with_only_columns(Job.id)),
            Event.state.in_((JobState.ANALYSING, JobState.HELD)),
        )
        with self._database.reading() as session:
            return session.scalar(span)


def row_bytes(postgres, name):
    """Without indexes."""
    sums = (
        f"(SELECT coalesce(sum(pg_column_size(t.*)), 0) FROM {table} t)" for table in Base.metadata.tables
    )
    return postgres.run(f"SELECT {' + '.join(sums)}", name)[0][0]


def report(arguments, seconds, phases, idle, sizes):
    count = arguments.scans
    rate = 3600 * count / seconds / arguments.workers
    print(f"Per worker: {rate:.0f} scans an hour ({3600 / rate:.1f} s a scan)\n")
    parts = [part for part in idle if part != "wall"]
    print(f"{'ms a scan':<22}{'wall':>10}" + "".join(f"{part:>12}" for part in parts))
    totals = Counter()
    for name, spent in phases.items():
        net = {p: max(0, spent[p] - spent["wall"] * idle[p] / idle["wall"]) / count for p in parts}
        totals.update(net)
        print(
            f"{name:<22}{1000 * spent['wall'] / count:>10.0f}"
            + "".join(f"{1000 * net[p]:>12.0f}" for p in parts)
        )
    print(f"{'together':<32}" + "".join(f"{1000 * totals[part]:>12.0f}" for part in parts))
    print(
        f"{'idle, ms a second':<32}" + "".join(f"{1000 * idle[part] / idle['wall']:>12.1f}" for part in parts)
    )
    print(
        "\n" + ", ".join(f"{name} {size / count / 1e6:.3f} MB" for name, size in sizes.items()) + " a scan\n"
    )

    limits = {
        "the node's one core": totals["node"],
        "the sweep": totals["its sweep"],
        "the write lock": totals["write lock"],
        "one sender": phases["receiving"]["wall"] / count,
        "one destination": phases["delivery"]["wall"] / count,
    }
    for name, cost in sorted(limits.items(), key=lambda limit: -limit[1]):
        print(f"{name:<22} is full at {DAY / max(cost, 1e-6):>12,.0f} scans a day")
    for daily in (1000, 100_000):
        print(
            f"{daily:,} a day: {math.ceil(daily / 24 / rate)} such workers ({daily / 24 / rate:.2f}), "
            f"{daily * totals['node'] / DAY:.1%} of a core for the node, "
            f"{daily * sizes['images'] / count / 1e9:,.0f} GB of images and "
            f"{daily * sizes['results'] / count / 1e9:,.1f} GB of results"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=DATA / "series/covid-ricord")
    parser.add_argument("--scans", type=int, default=10)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--profile", default="pneumonia")
    parser.add_argument("--history", type=int, default=100_000)
    arguments = parser.parse_args()
    sources = sorted(arguments.folder.iterdir())

    with ExitStack() as stack:
        scratch, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        scans = [
            Scan.copy_of(sources, Path(tempfile.mkdtemp(dir=scratch)), PatientID=f"B{number}")
            for number in range(arguments.scans)
        ]
        postgres = stack.enter_context(Postgres(durable=True))
        orthanc = stack.enter_context(Orthanc(scratch / "orthanc", port))
        more = {"analysis": {"only_workers": True}, "trial": True, "profile": arguments.profile}
        # So that the history stays as it is.
        more["retention"] = {"results_days": 1000, "audit_days": 1000}
        node = Node(
            scratch / "node", {"pacs": orthanc.destination}, port=port, database=postgres.create(), **more
        )
        settings = load_settings(node.config)
        database, name = stack.enter_context(running(settings)), settings.database.name
        fill(database, arguments.history)
        for table in ("jobs", "deliveries"):
            postgres.run(f"SELECT setval('{table}_id_seq', {arguments.history + 1})", name)
        postgres.run("VACUUM ANALYZE", name)
        postgres.run("CHECKPOINT")
        rows_before = row_bytes(postgres, name)

        meter, run = Meter(postgres, database), Run(database, scans)
        phases = {"receiving": meter.of(lambda: run.receive(port))}
        run.postpone(time.time() + DAY)
        for number in range(arguments.workers):
            stack.enter_context(WorkerProcess(node.config, scratch / f"worker{number}.log"))
        run.await_workers(arguments.workers)
        idle = meter.of(lambda: time.sleep(IDLE_SECONDS))
        phases |= {"analysis": meter.of(run.analyse), "delivery": meter.of(run.deliver)}

        sizes = {"images": size_of(node.data / "spool"), "results": size_of(node.data / "results")}
        sizes["rows"] = row_bytes(postgres, name) - rows_before
        print(
            f"{arguments.scans} copies of {arguments.folder.name} ({len(sources)} files), "
            f"{arguments.profile}, {arguments.workers} worker(s), {os.cpu_count()} cores, "
            f"{arguments.history:,} earlier jobs"
        )
        report(arguments, run.analysis_seconds(), phases, idle, sizes)


if __name__ == "__main__":
    main()
