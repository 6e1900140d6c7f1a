"""Every feature through the node, the commands and the Python API, beside the tools that it replaces.

    python -m benchmarks [PART ...] [--size NAME ...] [--runs N]

  start       `--help`, `jobs list`, `init`, and a newcomer's first `demo`
  node        from the end of the quiet period to the last result in Orthanc
  commands    the other commands, which include the next two parts
  pacs        `check` and `retrieve`, against Orthanc
  training    a few steps of `train segmentation`
  api         the Python API, cold and warm
  throughput  scans an hour, with a backlog
  chain       lungmask, pyradiomics and dcmqi on the first of the sizes

All of it takes about 20 minutes on two quiet cores, and the chain seven of them. It ends with the targets
that the chosen parts can judge, and the exit status is 1 if one is missed.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import commands
from benchmarks.measure import in_own_process, one_of, parser_for
from benchmarks.sizes import DEFAULT_SIZES, SIZES, USUAL, sample

PARTS = ("start", "node", "commands", "pacs", "training", "api", "throughput", "chain")
TIMES_THE_CHAIN, AIM_SECONDS, LIMIT_GB, TIMES_THE_IMPORTS = 40, 10, 2, 2


def heading(text):
    print(f"\n{text}", flush=True)


def throughput():
    command = [sys.executable, "-m", "benchmarks.throughput", "--scans", "6", "--history", "1000"]
    print(report := subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)
    return int(re.search(r"Per worker: (\d+) scans an hour", report)[1])


def run(parts, sizes, runs, scratch):
    found = {}
    if "start" in parts:
        heading("Starting")
        found["start"] = commands.short_commands()
        commands.first_steps()
    if "node" in parts:
        folders = {name: sample(name, scratch).series for name in sizes}
        found["node"] = in_own_process("round_trip.round_trips", folders, runs)
    if "commands" in parts:
        for name in sizes:
            heading(f"Commands, {name}")
            commands.on_a_scan(sample(name, scratch))
        heading("Commands, a cohort")
        commands.on_a_cohort()
    if {"commands", "pacs"} & set(parts):
        for name in sizes:
            heading(f"Commands with a PACS, {name}")
            in_own_process("commands.with_a_pacs", sample(name, scratch))
    if {"commands", "training"} & set(parts):
        for name in sizes:
            heading(f"Training, {name}")
            commands.training(sample(name, scratch))
    if "api" in parts:
        for name in sizes:
            heading(f"Python API, {name}")
            found.setdefault("api", {})[name] = in_own_process("library.on_a_scan", sample(name, scratch))
    if "throughput" in parts:
        heading("Throughput")
        found["throughput"] = throughput()
    if "chain" in parts:
        heading(f"The chain, {sizes[0]}")
        found["chain"] = in_own_process("chain.run", sample(sizes[0], scratch))
    return found


def targets(found, first):
    """What each says, and whether it is met: None where there is no target."""
    node, api = found.get("node", {}), found.get("api", {})
    if USUAL in node:
        seconds, gb = node[USUAL]["total"]
        yield f"The node takes {seconds:.2f} s on {USUAL}; the aim is {AIM_SECONDS}", seconds <= AIM_SECONDS
        yield f"Its processes peak at {gb:.2f} GB; under {LIMIT_GB}", gb < LIMIT_GB
    if node and (chain := found.get("chain")):
        total = sum(cost.seconds for cost in chain.values())
        ratio = total / node[first]["total"][0]
        text = f"The chain takes {total:.0f} s, {ratio:.0f} times as long as the node"
        yield (
            (f"{text}; at least {TIMES_THE_CHAIN}", ratio >= TIMES_THE_CHAIN)
            if first == USUAL
            else (text, None)
        )
        for stage, cost in chain.items():
            yield f"  {stage}: {cost.seconds / node[first][stage][0]:.1f} times", None
    if "throughput" in found:
        yield f"One worker sustains {found['throughput']} scans an hour", None
    if USUAL in api:
        usual, usual_voxels = api[USUAL]
        for name, (cost, voxels) in api.items():
            more, slower, larger = voxels / usual_voxels, cost.seconds / usual.seconds, cost.gb / usual.gb
            text = f"{name}: {more:.2f} times the voxels, {slower:.2f} the time, {larger:.2f} the memory"
            if name != USUAL:
                yield text, max(slower, larger) <= more if more > 1 else None
    for name, ratio in found.get("start", {}).items():
        text = f"`{name}` takes {ratio:.2f} times as long as the two imports; at most {TIMES_THE_IMPORTS}"
        yield text, ratio <= TIMES_THE_IMPORTS


def main():
    parser = parser_for(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", type=one_of(PARTS), help="all by default")
    parser.add_argument(
        "--size", action="append", choices=SIZES, help="repeatable; by default all but those of 2,500 slices"
    )
    parser.add_argument("--runs", type=int, default=3, help=f"warm runs of the node on {USUAL}")
    arguments = parser.parse_args()
    sizes = arguments.size or DEFAULT_SIZES
    with tempfile.TemporaryDirectory() as scratch:
        found = run(arguments.parts or PARTS, sizes, arguments.runs, Path(scratch))
    verdicts = list(targets(found, sizes[0]))
    if verdicts:
        heading("Targets")
    for text, met in verdicts:
        print(f"  {({True: 'met', False: 'MISSED', None: ''})[met]:8}{text}")
    sys.exit(any(met is False for _, met in verdicts))


if __name__ == "__main__":
    main()
