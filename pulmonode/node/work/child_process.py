"""One analysis process as the node sees it: its pipes, its limits and the cause of its death."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from pulmonode.config.analysis import AnalysisSettings
from pulmonode.node.work.messages import REPLY, NoticeRequest, Reply, Request, Start, Stopped

COMMAND = (sys.executable, "-P", "-m", "pulmonode.node.work.child")
WATCH_SECONDS = 0.1
NICENESS = 5
OOM_SCORE = 500
VMSTAT = Path("/proc/vmstat")
OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def _oom_kills() -> int:
    """How many processes the kernel has killed for memory, in any cgroup. Some sandboxes do not tell."""
    with suppress(OSError):
        return int(dict(map(str.split, VMSTAT.read_text().splitlines())).get("oom_kill", 0))
    return 0


class ChildProcess:
    def __init__(self, start: Start) -> None:
        self.name = uuid.uuid4().hex
        self._replies, far_end = multiprocessing.Pipe(duplex=False)
        with far_end:
            self._process = psutil.Popen(
                [*COMMAND, str(far_end.fileno()), start.model_dump_json()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                # Ctrl-C is for the node alone. In a session of its own, niceness would count for nothing.
                process_group=0,
            )
        # Short of processor time or of memory, the listener comes first.
        with suppress(OSError, psutil.Error):
            self._process.nice(min(19, os.nice(0) + NICENESS))
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text(str(OOM_SCORE))
        self._warm_bytes: int | None = None
        self._begin()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def is_warm(self) -> bool:
        return self._warm_bytes is not None

    def note_warm(self) -> None:
        self._warm_bytes = self._bytes()

    def leftover_bytes(self) -> int:
        """What it holds beyond what it held before its first request."""
        return max(0, self._bytes() - self._warm_bytes) if self._warm_bytes else 0

    def _bytes(self) -> int:
        with suppress(psutil.NoSuchProcess):
            return self._process.memory_info().rss
        return 0

    def _begin(self) -> None:
        self._began, self._oom_kills, self._leftover = time.monotonic(), _oom_kills(), self.leftover_bytes()

    def send(self, request: Request | NoticeRequest) -> None:
        self._begin()
        with suppress(BrokenPipeError):
            self._process.stdin.write(request.model_dump_json().encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, limits: AnalysisSettings, is_wanted: Callable[[], bool]) -> Reply | None:
        """None once it is no longer wanted. The limits count from the last request, or from the start."""
        seconds, limit_gb = limits.time_limit_seconds, limits.memory_limit_gb
        while is_wanted():
            if time.monotonic() - self._began > seconds:
                reason = f"The analysis took over {seconds:g} s (analysis.time_limit_seconds)."
                return Stopped(kind="crashed", reason=reason)
            if self.is_warm and self._bytes() - self._leftover > limit_gb * 1e9:
                reason = f"The analysis needed over {limit_gb:g} GB (analysis.memory_limit_gb)."
                return Stopped(kind="crashed", reason=reason)
            try:
                if self._replies.poll(WATCH_SECONDS):
                    return REPLY.validate_json(self._replies.recv_bytes())
            except (EOFError, OSError):
                return self._cause_of_death()
        return None

    def _cause_of_death(self) -> Stopped:
        try:
            # Its pipe closes before it has a status, and a kill from here would pass for one from outside.
            status = int(self._process.wait(10) or 0)
        except psutil.TimeoutExpired:
            return Stopped(kind="crashed", reason="The analysis process stopped answering.")
        if status == -signal.SIGKILL and _oom_kills() > self._oom_kills:
            return Stopped(kind="crashed", reason="The machine ran out of memory, and killed the analysis.")
        if -status in OUTSIDE_SIGNALS:
            cause = signal.Signals(-status).name
            reason = f"The analysis was interrupted by {cause} from outside."
            return Stopped(kind="later", reason=reason, was_killed=True)
        return Stopped(kind="crashed", reason=f"The analysis process died with status {status}.")

    def end(self) -> None:
        if self.is_alive:
            with suppress(psutil.NoSuchProcess):
                self._process.kill()
            self._process.wait()
        self._replies.close()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
