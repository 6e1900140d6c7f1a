"""Send series through a node while it is killed, its PACS goes down and its disk fills. Then check the PACS.

    python -m benchmarks.faults [--series 100] [--kills 50] [--seed 1]

The seed fixes the order of the faults, the phase that each waits for and its delay. The phase reported for a
kill is the one seen with the victim frozen, and a phase that all have missed gets further kills. The data
folder is a tmpfs in a mount namespace that ends with the run. The exit status is 1 if a check fails.
"""

import argparse
import os
import queue
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import psutil
from sqlalchemy import select, text

from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import FINAL_STATES, Delivery, Job, JobState, SendState
from tests.node.mishaps import LightNode, small_chest
from tests.peers import Receiver, Scan, storescu

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
PHASES = ("start-up", "receiving", "analysis", "writing", "delivery", "idle")
# The longest delay within each phase, in seconds.
DELAYS = {"start-up": 3, "receiving": 0.01, "analysis": 0.6, "writing": 0.01, "delivery": 0.01}
KILLS = [
    ("node", "receiving"),
    ("child", "analysis"),
    ("node", "writing"),
    ("node", "delivery"),
    ("node", "start-up"),
    ("node", "analysis"),
    ("child", "start-up"),
    ("node", "receiving"),
    ("child", "writing"),
    ("node", "start-up"),
    ("child", "receiving"),
    ("node", "delivery"),
]
# A greedy filler also takes the room that the node frees.
FILLS = [("fill, restart", "receiving"), ("greedy fill", "analysis"), ("greedy fill, restart", "delivery")]
# At most, for each phase that the planned kills have missed.
FURTHER_KILLS = 6
PATIENCE_SECONDS = 10
STALL_SECONDS = 120


@dataclass
class Series:
    scan: Scan
    is_fit: bool
    times: int


class Run:
    def __init__(self, folder: Path, count: int, seed: int) -> None:
        self.random, self.tally = random.Random(seed), Counter[str]()
        self.landed, self.failures = Counter[tuple[str, str]](), list[str]()
        self.pacs = Receiver()
        self.pacs.answer = self._store_slowly
        series = {"quiet_seconds": 0.5, "patience_seconds": PATIENCE_SECONDS}
        self.node = LightNode(folder / "node", self.pacs, series=series)
        self.node.data.mkdir()
        options = f"size={128 + 2 * count}m,mode=0700"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "faults", self.node.data], check=True)
        self.data = DataFolder(self.node.data)
        self._folder, self._chest = folder, small_chest(folder / "chest")
        self.series: list[Series] = []
        self._unsent: list[Series] = []
        for number in range(count):
            self.add_series(is_fit=number % 10 != 3, times=2 if number % 10 == 1 else 1)
        self._outbox = queue.SimpleQueue[Series | None]()
        self._sending: Scan | None = None
        self._storing = False
        self._outage: threading.Timer | None = None
        self._killed_at = 0
        self.scanner = threading.Thread(target=self._send_all, daemon=True)

    def add_series(self, *, is_fit: bool = True, times: int = 1) -> None:
        number, chest = len(self.series), self._chest
        (own := self._folder / str(number)).mkdir()
        scan = Scan.copy_of(chest if is_fit else chest[:25] + chest[30:], own, PatientID=f"P{number}")
        self.series.append(Series(scan, is_fit, times))
        self._unsent.append(self.series[-1])

    def _allow(self, count: int) -> None:
        for one in self._unsent[:count]:
            self._outbox.put(one)
        del self._unsent[:count]

    def _store_slowly(self, _event: object) -> int:
        self._storing = True
        time.sleep(0.03)
        self._storing = False
        return 0

    def _send_all(self) -> None:
        """As an archive forwards: the whole series again, until every image is answered with success."""
        while one := self._outbox.get():
            self._sending = one.scan
            for _ in range(one.times):
                while (
                    sent := storescu(self.node.port, *one.scan.files, options=["-v"], check=False)
                ).returncode:
                    self.tally["refusals for lack of room"] += "OutOfResources" in sent.stderr
                    time.sleep(0.3)
            self._sending = None

    def phases(self) -> set[str]:
        scan, seen = self._sending, set()
        if "Ready to analyse" not in self.node.log[self._killed_at :]:
            seen.add("start-up")
        if "Listening" not in self.node.latest_log:
            return seen
        if scan and 0 < len(Spool(self.data).files(scan.series_uid)) < len(scan.files):
            seen.add("receiving")
        with suppress(FileNotFoundError):
            for attempt in filter(Path.is_dir, self.data.scratch.iterdir()):
                seen.add("writing" if any(attempt.iterdir()) else "analysis")
        if self._storing:
            seen.add("delivery")
        return seen or {"idle"}

    def await_phase(self, phase: str, series: int, *, at_once: bool = False) -> None:
        """Let `series` more be sent, and return within the phase unless it does not come."""
        delay = 0 if at_once else self.random.uniform(0, DELAYS[phase])
        if phase == "receiving":
            self._until(lambda: "Listening" in self.node.latest_log)
        self._allow(series)
        if phase == "start-up" and phase not in self.phases():
            self.restart(signal.SIGTERM)
        idle_since = time.monotonic()
        while phase not in (seen := self.phases()) and time.monotonic() - idle_since < PATIENCE_SECONDS + 5:
            idle_since = idle_since if seen == {"idle"} else time.monotonic()
            self._require_alive()
            time.sleep(0.1 if seen == {"start-up"} and phase in ("analysis", "writing") else 0.005)
        end = time.monotonic() + delay
        while time.monotonic() < end and phase in self.phases():
            time.sleep(delay / 10)

    def kill(self, victim: str, aim: str) -> None:
        process = None
        while not process:
            # A child is missing while it is replaced, and while the node starts.
            with suppress(IndexError, psutil.NoSuchProcess):
                found = self.node.children[0] if victim == "child" else psutil.Process(self.node.process.pid)
                found.suspend()
                process = found
                continue
            self._require_alive()
            time.sleep(0.02)
        seen = self.phases()
        self.landed[victim, aim if aim in seen else min(seen, key=PHASES.index)] += 1
        self._killed_at = len(self.node.log)
        if victim == "node":
            self.restart(signal.SIGKILL)
        else:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            self._until(lambda: not process.is_running())

    def has_hit(self, phase: str) -> bool:
        return any(hit == phase for _, hit in self.landed)

    def restart(self, how: signal.Signals) -> None:
        self.node.process.send_signal(how)
        status = self.node.process.wait(STALL_SECONDS)
        if how == signal.SIGTERM:
            self.tally["stops by SIGTERM"] += 1
            # In its first moments, Python has no handler yet.
            if status and (status != -how or self.node.latest_log):
                self.failures.append(f"SIGTERM ended the node with status {status}")
        self._killed_at = len(self.node.log)
        self.node.launch()

    def stop_pacs(self) -> None:
        self.end_outage()
        self.pacs.stop()
        self.tally["outages of the PACS"] += 1
        self._outage = threading.Timer(self.random.uniform(2, 8), self.pacs.start)
        self._outage.start()

    def end_outage(self) -> None:
        if self._outage:
            self._outage.join()

    def fill(self, kind: str) -> None:
        filler, greedy = self.data.root / "filler", "greedy" in kind

        def hold(seconds: float, *, taking: bool) -> None:
            end = time.monotonic() + seconds
            while True:
                with suppress(OSError), filler.open("ab", buffering=0) as file:
                    while taking and (free := shutil.disk_usage(filler).free):
                        os.posix_fallocate(file.fileno(), filler.stat().st_size, free)
                self._require_alive()
                if time.monotonic() >= end:
                    return
                time.sleep(0.01)

        self.tally["full disks"] += 1
        hold(0, taking=True)
        self._allow(1)
        hold(2, taking=greedy)
        if "restart" in kind:
            self.tally["starts on a full disk"] += 1
            self.restart(self.random.choice([signal.SIGTERM, signal.SIGKILL]))
            if greedy:
                hold(5, taking=True)
            else:
                self._until(lambda: "Listening" in self.node.latest_log)
                hold(1, taking=False)
        filler.unlink()

    def _require_alive(self) -> None:
        if self.node.process.poll() is not None:
            raise SystemExit(f"The node ended by itself:\n{self.node.latest_log}")

    def _until(self, condition, every: float = 0.02) -> None:
        """It gives up when the node's log has stood still for long."""
        size, since = 0, time.monotonic()
        while not condition():
            self._require_alive()
            if size != (size := len(self.node.log)):
                since = time.monotonic()
            if time.monotonic() - since > STALL_SECONDS + 300:
                raise SystemExit(f"The node has stalled:\n{self.node.log[-5000:]}")
            time.sleep(every)

    def settle(self) -> None:
        self._allow(len(self.series))
        self._outbox.put(None)
        self.end_outage()
        self._until(lambda: not self.scanner.is_alive() and "Listening" in self.node.latest_log)
        with closing(Database(self.data.database)) as database:

            def is_done() -> bool:
                with database.reading() as session:
                    return not session.scalar(
                        select(Job.id).where(Job.state.not_in(FINAL_STATES))
                    ) and not session.scalar(select(Delivery.id).filter_by(state=SendState.PENDING))

            self._until(is_done, every=0.3)
            with database.reading() as session:
                if session.scalar(text("PRAGMA integrity_check")) != "ok":
                    self.failures.append("the job table is damaged")
                self._check(session.scalars(select(Job)).all())

    def _check(self, jobs: list[Job]) -> None:
        copies: dict[str, dict[str, list[bytes]]] = defaultdict(lambda: defaultdict(list))
        for one in self.pacs.received:
            copies[one.dataset.StudyInstanceUID][one.uid].append(one.content)
        for number, one in enumerate(self.series):
            own = [job for job in jobs if job.series_uid == one.scan.series_uid]
            right = JobState.DELIVERED if one.is_fit else JobState.REFUSED
            ended = [job for job in own if job.state is right and job.images == len(one.scan.files)]
            stored = copies[one.scan.study_uid]
            checks = {
                f"no job of all its images is {right}": ended,
                "a job failed": all(job.state is not JobState.FAILED for job in own),
                "a job was charged a try": not any(job.failures for job in own),
                "the PACS holds other UIDs than one job's": stored
                and any(set(stored) == {made["sop_instance_uid"] for made in job.objects} for job in ended),
                "a repeat had other bytes": all(len(set(each)) == 1 for each in stored.values()),
            }
            story = [(job.id, str(job.state), job.images, job.reason) for job in own]
            self.failures += [f"series {number}: {what}: {story}" for what, ok in checks.items() if not ok]
            self.tally[f"series {right}"] += bool(ended)
            self.tally["objects in the PACS"] += len(stored)
            self.tally["repeats of an object"] += sum(len(each) - 1 for each in stored.values())
        self.tally["tries charged"] = sum(job.failures for job in jobs)
        self.tally["most kills of one job"] = max(job.kills for job in jobs)
        if " ERROR " in (log := self.node.log):
            self.failures.append(f"the log has an error: {log[log.index(' ERROR ') :][:3000]}")


def plan(kills: int, order: random.Random) -> list[tuple[str, str]]:
    others = max(2, kills // 8)
    faults = [*islice(cycle(KILLS), kills), *islice(cycle(FILLS), others)]
    faults += [("outage", "delivery")] * (others - 1)
    order.shuffle(faults)
    return faults


def carry_out(run: Run, kills: int) -> None:
    faults = plan(kills, run.random)
    needy, released = sum(phase != "start-up" for _, phase in faults), 0
    # Each full disk has a series of its own to turn away.
    kept = sum("fill" in fault for fault, _ in faults)
    run.pacs.start()
    run.node.launch()
    run.scanner.start()
    for fault, phase in faults:
        share = 0
        if phase != "start-up":
            share = max(1, (len(run.series) - released - kept) // needy)
            # A series that is refused reaches no later phase, so it comes on top of the share.
            share += share == 1 and any(not one.is_fit for one in run.series[released : released + 1])
            needy, released = needy - 1, released + share
        run.await_phase(phase, share)
        if fault == "outage":
            run.stop_pacs()
        elif "fill" in fault:
            run.fill(fault)
            kept, released = kept - 1, released + 1
        else:
            run.kill(fault, phase)
    # A phase may be over before its kill lands, on a machine that is quick or that stalls.
    for phase in DELAYS:
        for _ in range(FURTHER_KILLS):
            if not run.has_hit(phase):
                run.add_series()
                run.await_phase(phase, 1, at_once=True)
                run.kill("node", phase)
    run.settle()
    run.failures += [f"no kill landed in {phase}" for phase in DELAYS if not run.has_hit(phase)]
    if not run.tally["refusals for lack of room"]:
        run.failures.append("no image met the full disk")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--series", type=int, default=100)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--log", type=Path, help="keep the node's log here")
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.unshared:
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, "-m", __spec__.name, *sys.argv[1:], "--unshared"])

    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Broken off."))
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as name:
        run = Run(Path(name), arguments.series, arguments.seed)
        try:
            carry_out(run, arguments.kills)
        finally:
            run.node.process.kill()
            run.node.process.wait()
            run.end_outage()
            run.pacs.stop()
            subprocess.run(["umount", "--lazy", run.data.root], check=True)
            if arguments.log:
                arguments.log.write_text(run.node.log)

    seconds = time.monotonic() - started
    print(f"seed {arguments.seed}: {arguments.series} series, {run.landed.total()} kills, {seconds:.0f} s")
    print(f"{'kills during':<14}", *(f"{phase:>10}" for phase in PHASES))
    for victim in ("node", "child"):
        print(f"{'  of the ' + victim:<14}", *(f"{run.landed[victim, phase]:>10}" for phase in PHASES))
    for what, count in sorted(run.tally.items()):
        print(f"{what:<28}{count:>6}")
    print("\n".join(f"FAILED: {failure}" for failure in run.failures) or "Every check passed.")
    sys.exit(bool(run.failures))


if __name__ == "__main__":
    main()
