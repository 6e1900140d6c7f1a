"""Time and peak memory of a scan's way from Orthanc through `pulmonode serve` and back.

The clock runs from the end of the quiet period until Orthanc has answered for the last result. Memory is
the resident size of the node's processes together, sampled every 20 ms. Each run is a new study on the same
node, whose first run starts once it has warmed up.
"""

import statistics
import tempfile
import threading
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import psutil

from benchmarks.measure import BENCHMARK_CHEST
from tests.peers import Node, Orthanc, Scan, free_port

QUIET_SECONDS = 2
SAMPLE_SECONDS = 0.02


class MemorySampler(threading.Thread):
    def __init__(self, processes: list[psutil.Process]) -> None:
        super().__init__(daemon=True)
        self.processes = processes
        self.samples: list[tuple[float, int]] = []
        self.done = threading.Event()

    def run(self) -> None:
        while not self.done.wait(SAMPLE_SECONDS):
            # After a large scan, the node may replace its analysis process.
            with suppress(psutil.NoSuchProcess):
                self.samples.append((time.time(), sum(one.memory_info().rss for one in self.processes)))

    def peak_gb(self, start: float, end: float) -> float:
        """A stage too short for a sample gets the next one."""
        first_after = next((rss for at, rss in self.samples if at >= start), self.samples[-1][1])
        return max([first_after, *(rss for at, rss in self.samples if start <= at <= end)]) / 1e9


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def spans(job: dict) -> dict[str, tuple[float, float]]:
    quiet_ends, delivered = seconds(job["received_at"]) + QUIET_SECONDS, seconds(job["changed_at"])
    stages = {
        s["name"]: (seconds(s["started_at"]), seconds(s["started_at"]) + s["seconds"]) for s in job["stages"]
    }
    return {
        "dispatch": (quiet_ends, min(start for start, _ in stages.values())),
        **stages,
        "sync and deliver": (max(end for _, end in stages.values()), delivered),
        "total": (quiet_ends, delivered),
    }


def one_run(node: Node, orthanc: Orthanc, scan: Scan) -> dict[str, tuple[float, float]]:
    """Seconds and peak gigabytes by stage."""
    study = orthanc.upload(scan.files[0].parent)
    memory = MemorySampler([psutil.Process(node.process.pid), *node.children])
    memory.start()
    orthanc.send_to_node(study)
    job = node.wait_for_job(scan.series_uid, every=0.5)
    time.sleep(5 * SAMPLE_SECONDS)
    memory.done.set()
    memory.join()
    arrived = sum(len(orthanc.datasets(study, modality)) for modality in ("SEG", "SR", "OT"))
    if job["state"] != "delivered" or arrived != len(job["objects"]):
        raise SystemExit(f"The job is {job['state']}, with {arrived} objects in Orthanc: {job['reason']}")
    return {name: (end - start, memory.peak_gb(start, end)) for name, (start, end) in spans(job).items()}


def round_trips(folders: dict[str, Path], runs: int) -> dict[str, dict[str, tuple[float, float]]]:
    """For each folder and stage, the median seconds of the runs after the first, and the peak of all."""
    settings = {"profile": "pneumonia", "series": {"quiet_seconds": QUIET_SECONDS}}
    found, port = {}, free_port()
    with tempfile.TemporaryDirectory() as scratch, Orthanc(Path(scratch, "orthanc"), port) as orthanc:
        started = time.perf_counter()
        with Node(Path(scratch, "node"), {"pacs": orthanc.destination}, port=port, **settings) as node:
            listening = time.perf_counter() - started
            node.wait_until_warm()
            print(f"\nThe node listens after {listening:.1f} s, and is warm after ", end="")
            print(f"{time.perf_counter() - started:.1f} s")

            def new_run(folder: Path) -> dict[str, tuple[float, float]]:
                with tempfile.TemporaryDirectory() as copy:
                    return one_run(node, orthanc, Scan.copy_of(sorted(folder.iterdir()), Path(copy)))

            for name, folder in folders.items():
                count = 1 + (runs if folder == BENCHMARK_CHEST else 1)
                found[name] = report(name, [new_run(folder) for _ in range(count)])
    return found


def report(name: str, runs: list[dict[str, tuple[float, float]]]) -> dict[str, tuple[float, float]]:
    print(f"\n{f'The node, {name}':<30}{'first, s':>10}{'later, s':>10}{'peak, GB':>10}")
    summary = {}
    for stage in runs[0]:
        (first, *later), peaks = zip(*(run[stage] for run in runs), strict=True)
        summary[stage] = statistics.median(later), max(peaks)
        print(f"  {stage:<28}{first:>10.2f}{summary[stage][0]:>10.2f}{max(peaks):>10.2f}", flush=True)
    return summary
