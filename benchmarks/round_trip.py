"""Time and peak memory of a scan's way from Orthanc through `pulmonode serve` and back.

    python -m benchmarks.round_trip [FOLDER] [--runs N] [--profile NAME]

The clock runs from the end of the quiet period until Orthanc has answered for the last result. Memory is
the resident size of the node's processes together, sampled every 20 ms. Each run is a new study on the same
node, whose first run starts once it has warmed up.
"""

import argparse
import os
import statistics
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path

import psutil

from tests.needs import DATA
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
            self.samples.append((time.time(), sum(one.memory_info().rss for one in self.processes)))

    def peak_gb(self, start: float, end: float) -> float:
        """A stage too short for a sample gets the next one."""
        first_after = next(rss for at, rss in self.samples if at >= start)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=DATA / "series/covid-ricord")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--profile", default="pneumonia")
    arguments = parser.parse_args()
    sources = sorted(arguments.folder.iterdir())

    with tempfile.TemporaryDirectory() as name:
        scratch, port = Path(name), free_port()

        def new_scan() -> Scan:
            return Scan.copy_of(sources, Path(tempfile.mkdtemp(dir=scratch)))

        with Orthanc(scratch / "orthanc", port) as orthanc:
            settings = {"profile": arguments.profile, "series": {"quiet_seconds": QUIET_SECONDS}}
            with Node(scratch / "node", {"pacs": orthanc.destination}, port=port, **settings) as node:
                node.wait_until_warm()
                runs = [one_run(node, orthanc, new_scan()) for _ in range(arguments.runs)]

            print(
                f"{arguments.folder.name}: {len(sources)} files, {arguments.profile}, {os.cpu_count()} cores"
            )
            print(f"{'stage':<20}{'first run, s':>14}{'median, s':>12}{'peak, GB':>11}")
            for stage in runs[0]:
                times, peaks = zip(*(run[stage] for run in runs), strict=True)
                print(f"{stage:<20}{times[0]:>14.2f}{statistics.median(times):>12.2f}{max(peaks):>11.2f}")


if __name__ == "__main__":
    main()
