"""The short form of benchmarks/faults.py."""

import subprocess
import sys
from pathlib import Path

from benchmarks.faults import UNSHARE
from tests.needs import missing, program


def test_every_series_gets_one_result_through_kills_an_outage_and_a_full_disk(tmp_path):
    mount = [program("unshare"), *UNSHARE[1:], "mount", "-t", "tmpfs", "trial", tmp_path]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        missing("user namespaces, to mount a small file system")
    command = [sys.executable, "-m", "benchmarks.faults", "--series", "10", "--kills", "5"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["Every check passed."]), (
        done.stdout + done.stderr
    )
