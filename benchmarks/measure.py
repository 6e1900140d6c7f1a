"""How the benchmarks take their arguments, and measure time and memory. Memory is read from Linux's /proc."""

import argparse
import multiprocessing
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.needs import DATA

BENCHMARK_CHEST = DATA / "series" / "covid-ricord"
PULMONODE = (sys.executable, "-m", "pulmonode")


@dataclass(frozen=True, order=True)
class Cost:
    """`cpu_s` is user and system time on all cores, and `gb` the peak resident size."""

    seconds: float
    cpu_s: float
    gb: float

    def __str__(self):
        return f"{self.seconds:8.2f} s {self.cpu_s:8.2f} s of CPU {self.gb:6.2f} GB"


def parser_for(doc):
    return argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)


def one_of(names):
    """An argument's type. Before Python 3.12, `choices` refuses an empty list of arguments."""

    def known(name):
        if name not in names:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(names)}")
        return name

    return known


def measured(work, *arguments, runs=1, **options):
    """The Cost of the quickest of `runs` calls, and what the last one returned."""
    costs = []
    for _ in range(runs):
        result = None
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        wall, cpu = time.perf_counter(), time.process_time()
        result = work(*arguments, **options)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        costs.append(Cost(wall, cpu, peak_kb * 1024 / 1e9))
    return min(costs), result


def command_cost(*command, runs=1, **options):
    """Of the quickest of `runs`. A command inherits its caller's peak, so call it from a small process."""
    costs = []
    for _ in range(runs):
        with tempfile.TemporaryFile("w+") as output:
            start = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                output.seek(0)
                raise SystemExit(f"{' '.join(process.args)} failed:\n{output.read()}")
        costs.append(Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9))
    return min(costs)


def in_own_process(name, *arguments):
    """Call "module.function" of this package where nothing is loaded yet. This process imports nothing."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, name, *arguments).result()


def _call(name, *arguments):
    return pkgutil.resolve_name(f"benchmarks.{name}")(*arguments)


def show(label, cost, note=""):
    print(f"  {label:<42}{cost}  {note}".rstrip(), flush=True)
