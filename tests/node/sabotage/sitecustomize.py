"""On PYTHONPATH, this plants faults in the analysis process. A scan's StudyDescription says which it meets.

It also skips the warm-up, so that a new process costs a test little.
"""

import os
import runpy
import signal
import sys
import time
import warnings
from pathlib import Path


def _blurt(header):
    """As a library might, with every value that it has."""
    text = str(header)
    print(text, flush=True)
    print(text, file=sys.stderr, flush=True)
    warnings.warn(text, stacklevel=1)
    return text


def _plant():
    from pulmonode import api
    from pulmonode.errors import NothingToAnalyse

    gather, hoard = api.gather, []

    def faulty(series, *arguments):
        match series.header.get("StudyDescription"):
            case "raise":
                raise ValueError(_blurt(series.header))
            case "abort":
                _blurt(series.header)
                os.abort()
            case "hang":
                time.sleep(3600)
            case "kill the child":
                os.kill(os.getpid(), signal.SIGKILL)
            case "kill the node":
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(3600)
            case "hoard":
                hoard.append(b"x" * 300_000_000)
                time.sleep(0.5)
                raise NothingToAnalyse("It only takes memory.")
        return gather(series, *arguments)

    api.gather, api.warm_up = faulty, lambda profile: None


# Python loads only the first module of this name.
runpy.run_path(str(Path(__file__).parents[1] / "unhurried/sitecustomize.py"))
if "pulmonode.node.work.child" in sys.orig_argv:
    _plant()
