"""Large series from their files to all default objects, beside the benchmark chest in the same run.

    python -m benchmarks.large [CASE ...]

Each case has a warm process of its own, as in the node, and the `pneumonia` profile. Making the inputs
takes longer than analysing them, and up to 3 GB of temporary files.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import inputs
from pulmonode import api
from pulmonode.config.profile import load_profile

CASES = {
    "30-slices": lambda chest: inputs.with_slices(chest, 30),
    "1000-slices": lambda chest: inputs.with_slices(chest, 1000),
    "2500-slices": lambda chest: inputs.with_slices(chest, 2500),
    "2500-enhanced": lambda chest: inputs.with_slices(chest, 2500),
    "2500-head-to-toe": lambda chest: inputs.head_to_toe(chest, 2500),
    "1024-matrix": lambda chest: inputs.with_matrix(chest, 1024),
}


def make(case, folder):
    inputs.write(CASES[case](inputs.benchmark_chest()), folder, enhanced="enhanced" in case)


def measure(folder):
    profile = load_profile("pneumonia")
    api.warm_up(profile)
    stages, last = Counter(), ["read", time.perf_counter()]

    def progress(stage, *_):
        now = time.perf_counter()
        stages[last[0]] += now - last[1]
        last[:] = stage, now

    with tempfile.TemporaryDirectory() as out:
        start = time.process_time()
        findings = api.analyze_series(
            folder.iterdir(), Path(out) / "out", profile, progress=progress
        ).findings
        cpu_s = time.process_time() - start
    return {
        "voxels": findings.masks.lungs.size,
        "seconds": stages.total(),
        "cpu_s": cpu_s,
        "gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "lungs_ml": findings.value("volume"),
        "stages": stages,
    }


def in_own_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def report(name, found, base):
    voxels, seconds, cpu_s = (found[key] / base[key] for key in ("voxels", "seconds", "cpu_s"))
    print(
        f"{name:17} {voxels:4.1f} x voxels  {found['seconds']:5.1f} s ({seconds:4.1f} x)  "
        f"CPU {found['cpu_s']:5.1f} s ({cpu_s:4.1f} x)  {found['gb']:.2f} GB  {found['lungs_ml']:.0f} ml"
    )
    print(" " * 17, ", ".join(f"{stage} {took:.1f}" for stage, took in found["stages"].items()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    cases = parser.parse_args().cases or CASES
    if unknown := set(cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")
    base = in_own_process(measure, inputs.BENCHMARK_CHEST)
    report(inputs.BENCHMARK_CHEST.name, base, base)
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            in_own_process(make, case, Path(folder))
            report(case, in_own_process(measure, Path(folder)), base)


if __name__ == "__main__":
    main()
