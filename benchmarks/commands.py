"""The commands as a user types them. Each run is a new process, which pays for its imports."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import PULMONODE, command_cost, in_own_process, show
from tests.needs import DATA

SHORT_RUNS = 7
TRAINING_STEPS = 3
COHORT = DATA / "cohort" / "features.csv", DATA / "cohort" / "clinical.csv"
DEATH_IN_A_YEAR = "--outcome", "deadstatus.event", "--time", "Survival.time", "--horizon", 365


def run(label, *arguments, **options):
    show(label, cost := command_cost(*PULMONODE, *arguments, **options))
    return cost


def make_history(folder):
    """A stopped node's settings and database, with a page of jobs."""
    from benchmarks.status import FEW, fill
    from pulmonode.config.settings import load_settings
    from pulmonode.node.admin.history import History
    from tests.peers import Node, Receiver

    with Receiver() as pacs, Node(folder, {"pacs": pacs.destination}) as node:
        pass
    fill(History.of(load_settings(node.config)).database, FEW)
    return node.config


def short_commands():
    """The times of `--help` and `jobs list`, as multiples of that of two imports."""
    with tempfile.TemporaryDirectory() as folder:
        config = in_own_process("commands.make_history", Path(folder))
        imports = command_cost(sys.executable, "-c", "import pydicom, sqlalchemy", runs=SHORT_RUNS)
        show('python -c "import pydicom, sqlalchemy"', imports)
        costs = {
            "--help": run("--help", "--help", runs=SHORT_RUNS),
            "jobs list": run("jobs list", "jobs", "list", "--config", config, runs=SHORT_RUNS),
        }
    return {name: cost.seconds / imports.seconds for name, cost in costs.items()}


def first_steps():
    with tempfile.TemporaryDirectory() as folder:
        uncompiled = os.environ | {"NUMBA_CACHE_DIR": folder}
        run("demo, the first on a machine", "demo", cwd=folder, env=uncompiled)
        run("demo, again", "demo", cwd=folder, env=uncompiled)
        run("init", "init", cwd=folder)


def on_a_scan(sample):
    with tempfile.TemporaryDirectory() as name:
        out = Path(name)
        analyze = "analyze", sample.series, "--out", out / "results", "--profile", "pneumonia"
        run("analyze", *analyze)
        run("analyze, resuming with nothing to do", *analyze)
        run("export", "export", out / "results", "--key", out / "key")
        run("segment", "segment", sample.series, "--out", out / "masks")
        run("features", "features", sample.series, sample.lungs)
        run("entropy of a cube", "entropy", sample.cube)
        run("evaluate", "evaluate", sample.moved, sample.lungs)


def with_a_pacs(sample):
    """For a process of its own. The node is warm and idle. Its CPU time and memory are not counted."""
    import pydicom

    from tests.peers import Node, Orthanc, free_port

    def run_apart(label, *arguments):
        show(label, in_own_process("measure.command_cost", *PULMONODE, *arguments, "--config", node.config))

    files, port = sorted(sample.series.iterdir()), free_port()
    with tempfile.TemporaryDirectory() as folder, Orthanc(Path(folder, "orthanc"), port) as orthanc:
        orthanc.upload(sample.series)
        studies = Path(folder, "studies.csv")
        study_uid = pydicom.dcmread(files[0], stop_before_pixels=True).StudyInstanceUID
        studies.write_text(f"StudyInstanceUID\n{study_uid}\n")
        # So that no analysis starts while the clock runs.
        waiting = {"quiet_seconds": 600}
        node = Node(Path(folder, "node"), {"pacs": orthanc.destination}, port=port, series=waiting)
        run_apart("check", "check")
        run_apart("check, routing the scan", "check", sample.series)
        with node:
            node.wait_until_warm()
            run_apart("retrieve --dry-run", "retrieve", "--list", studies, "--dry-run")
            run_apart("retrieve", "retrieve", "--list", studies)
        if (pulled := len(list(node.data.glob("spool/*/*.dcm")))) != len(files):
            raise SystemExit(f"retrieve pulled {pulled} of {len(files)} files.")


def training(sample):
    """The scan is both patients, so that the time holds preparing and scoring. Its scores mean nothing."""
    with tempfile.TemporaryDirectory() as folder:
        cases = Path(folder, "cases")
        for patient in ("trained", "scored"):
            (cases / patient).mkdir(parents=True)
            (cases / patient / "ct").symlink_to(sample.series)
            (cases / patient / sample.lungs.name).symlink_to(sample.lungs)
        options = "--out", Path(folder, "run"), "--steps", TRAINING_STEPS, "--hold-out", "scored"
        run(f"train segmentation, {TRAINING_STEPS} steps", "train", "segmentation", cases, *options)


def on_a_cohort():
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model"
        run("train prognosis", "train", "prognosis", *COHORT, *DEATH_IN_A_YEAR, "--out", model)
        run("predict", "predict", model, COHORT[0])
