"""Slices a second that `pulmonode serve` and Orthanc receive, each with fsync, from DCMTK's storescu.

    python -m benchmarks.receiving [FOLDER] [--runs N] [--scratch DIR]

The two take turns, and every run is a new study. A figure is the median of the runs, and includes the start
of storescu. Both receivers have TCP_NODELAY. In the last case, the node analyses a queue of scans during
both turns. DIR must be on the kind of disk that you want to know about.
"""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import BENCHMARK_CHEST, parser_for
from tests.needs import program
from tests.peers import Node, Orthanc, Receiver, Scan, free_port, wait_for

NEVER_QUIET, SOON_QUIET = {"quiet_seconds": 3600}, {"quiet_seconds": 0.5}
BUSY_STATES = ("queued", "analysing")


@dataclass(frozen=True)
class Case:
    name: str
    senders: int = 1
    no_delay: bool = True
    analysing: bool = False
    calls_for_each: bool = False


CASES = (
    Case("one sender"),
    Case("four senders", senders=4),
    Case("one without TCP_NODELAY", no_delay=False),
    Case("an association an image", calls_for_each=True),
    Case("one during an analysis", analysing=True),
)


def slices_a_second(scans: list[Scan], port: int, called: str, case: Case = CASES[0]) -> float:
    """Orthanc takes images only from the AE title that it knows the node by."""
    command = [program("storescu"), "-R", "-xs", "-aet", "PULMONODE", "-aec", called, "127.0.0.1", str(port)]
    environment = os.environ | {"TCP_NODELAY": str(int(case.no_delay))}
    started = time.perf_counter()
    for batch in [[[path]] for path in scans[0].files] if case.calls_for_each else [[s.files for s in scans]]:
        senders = [subprocess.Popen([*command, *files], env=environment) for files in batch]
        if any([sender.wait() for sender in senders]):  # noqa: C419 (each is waited for)
            raise SystemExit(f"A sender to {called} failed")
    return sum(len(scan.files) for scan in scans) / (time.perf_counter() - started)


def one_run(case: Case, sources: list[Path], node: Node, orthanc: Orthanc, scratch: Path) -> list[float]:
    def held() -> tuple[int, int]:
        in_orthanc = json.loads(orthanc.call("/statistics"))["CountInstances"]
        return sum(1 for _ in (node.data / "spool").rglob("*.dcm")), in_orthanc

    def new_scans(count: int) -> list[Scan]:
        scans = [Scan.copy_of(sources, Path(tempfile.mkdtemp(dir=scratch))) for _ in range(count)]
        # Or the receivers' syncs would wait for these files.
        os.sync()
        return scans

    def busy_jobs() -> int:
        return sum(job["state"] in BUSY_STATES for job in node.jobs())

    scratch.mkdir()
    scans, rates = new_scans(case.senders), []
    for turn, (port, called) in enumerate(((node.port, "PULMONODE"), (orthanc.port, "ORTHANC"))):
        if case.analysing:
            slices_a_second(new_scans(max(2 - busy_jobs(), 1)), node.port, "PULMONODE")
            wait_for(lambda: busy_jobs() > 1, "a queue of scans")
        before = held()[turn]
        rates.append(slices_a_second(scans, port, called, case))
        if case.analysing and not busy_jobs():
            raise SystemExit("The analyses ended before the transfer did. Give a larger scan.")
        if held()[turn] - before != case.senders * len(sources):
            raise SystemExit(f"{called} does not hold what it was sent")
    shutil.rmtree(scratch)
    return rates


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=BENCHMARK_CHEST)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scratch", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    sources = sorted(arguments.folder.iterdir())

    print(f"{arguments.folder.name}: {len(sources)} files, {os.cpu_count()} cores")
    print(f"{'slices a second':<26}{'node':>7}{'Orthanc':>9}{'ratio':>7}")
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as name, Receiver() as archive:
        scratch, port = Path(name), free_port()
        with Orthanc(scratch / "orthanc", port, SyncStorageArea=True) as orthanc:
            for analysing in (False, True):
                series = SOON_QUIET if analysing else NEVER_QUIET
                folder = Path(tempfile.mkdtemp(dir=scratch))
                with Node(folder, {"pacs": archive.destination}, port=port, series=series) as node:
                    node.wait_until_warm()
                    for case in (case for case in CASES if case.analysing == analysing):
                        runs = [
                            one_run(case, sources, node, orthanc, scratch / "scans")
                            for _ in range(arguments.runs)
                        ]
                        ours, theirs = map(statistics.median, zip(*runs, strict=True))
                        print(f"{case.name:<26}{ours:>7.0f}{theirs:>9.0f}{ours / theirs:>7.1f}", flush=True)


if __name__ == "__main__":
    main()
