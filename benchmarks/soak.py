"""Twenty senders and a stream of bare TCP connections at `pulmonode serve`, while its resources are watched.

    python -m benchmarks.soak [--series 500] [--connections 10000]

Every series goes through the job table, the queue and the analysis child. One in ten is a small chest that
is delivered, and the others are a few slices of its wall. The bare connections close, reset, speak HTTP, or
stay silent. The work comes in rounds, and the node is measured at rest after each. The first rounds fill its
caches and pools, so the last is compared with the middle one. The exit status is 1 if a check fails.
"""

import socket
import struct
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from pathlib import Path

import psutil

from benchmarks.measure import parser_for
from pulmonode.node.store.tables import FINAL_STATES
from tests.node.mishaps import LightNode, small_chest
from tests.peers import Receiver, Scan, storescu, wait_for

SENDERS, CHEST_EVERY, SILENT_EVERY = 20, 10, 5
# Pools of database connections and of threads come and go.
MAX_GROWTH_MB, MAX_MORE_FILES, MAX_MORE_THREADS = 15, 10, 10
SIGNS_OF_TROUBLE = ("is locked", "OperationalError", " ERROR ")


@dataclass(frozen=True)
class Usage:
    node_mb: float
    files: int
    threads: int
    children_mb: float

    @classmethod
    def of(cls, node: LightNode) -> "Usage":
        process = psutil.Process(node.process.pid)
        wait_for(
            lambda: [each.laddr.port for each in process.net_connections()].count(node.port) == 1,
            "the node to close its connections",
            60,
        )
        children_mb = sum(child.memory_info().rss for child in node.children) / 1e6
        return cls(process.memory_info().rss / 1e6, process.num_fds(), process.num_threads(), children_mb)


def knock(port: int, count: int) -> None:
    with ExitStack() as silent:
        for number in range(count):
            connection = socket.create_connection(("127.0.0.1", port), timeout=60)
            match number % SILENT_EVERY:
                case 0:
                    silent.enter_context(connection)
                    continue
                case 1:
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                case 2:
                    connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
            connection.close()


def one_round(node: LightNode, chest: list[Path], series: int, connections: int) -> list[Scan]:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(SENDERS + 1) as pool:
        scans = [
            Scan.copy_of(
                chest[:4] if number % CHEST_EVERY else chest,
                own := Path(tempfile.mkdtemp(dir=folder)),
                PatientID=own.name,
            )
            for number in range(series)
        ]
        tasks = [pool.submit(knock, node.port, connections)]
        tasks += [pool.submit(storescu, node.port, *scan.files) for scan in scans]
        for task in tasks:
            task.result()
    wait_for(lambda: all(job["state"] in FINAL_STATES for job in node.jobs()), "the jobs to end", 900, 0.5)
    return scans


def soak(folder: Path, *, series: int, connections: int, rounds: int) -> list[str]:
    """What went wrong."""
    chest, scans, usages = small_chest(folder / "chest"), [], []
    timers = {"quiet_seconds": 1, "patience_seconds": 2}
    with Receiver() as pacs, LightNode(folder / "node", pacs, series=timers) as node:
        node.wait_until_warm()
        print(
            "".join(
                f"{title:>14}" for title in ("series", "node, MB", "open files", "threads", "children, MB")
            )
        )
        for _ in range(rounds):
            scans += one_round(node, chest, series // rounds, connections // rounds)
            usages.append(Usage.of(node))
            print("".join(f"{value:>14.0f}" for value in (len(scans), *astuple(usages[-1]))), flush=True)
        # A sender that stalls on a busy machine gives its series a second job, which has all its images.
        jobs = {job["series_uid"]: job for job in node.jobs()}
        studies = {each.dataset.StudyInstanceUID for each in pacs.received}
    print(dict(Counter(str(job["state"]) for job in jobs.values())))

    middle, last = usages[(rounds - 1) // 2], usages[-1]
    chests = [scan for scan in scans if len(scan.files) == len(chest)]
    checks = {
        "Images are missing from the jobs": {uid: job["images"] for uid, job in jobs.items()}
        == {scan.series_uid: len(scan.files) for scan in scans},
        "A chest was not delivered": all(
            jobs[scan.series_uid]["state"] == "delivered" and scan.study_uid in studies for scan in chests
        ),
        "A job failed": all(job["state"] != "failed" for job in jobs.values()),
        "Memory grew": last.node_mb - middle.node_mb <= MAX_GROWTH_MB,
        "Open files grew": last.files - middle.files <= MAX_MORE_FILES,
        "Threads grew": last.threads - middle.threads <= MAX_MORE_THREADS,
    }
    trouble = [line for line in node.log.splitlines() if any(sign in line for sign in SIGNS_OF_TROUBLE)]
    return [failure for failure, holds in checks.items() if not holds] + trouble


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--series", type=int, default=500)
    parser.add_argument("--connections", type=int, default=10_000)
    with tempfile.TemporaryDirectory() as folder:
        failures = soak(Path(folder), **vars(parser.parse_args()), rounds=10)
    print("\n".join(failures) or "Nothing was lost, nothing grew, and SQLite reported no lock.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
