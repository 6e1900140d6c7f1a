"""Keeping the analysis process warm, and within its limits of time and memory."""

import logging
import multiprocessing
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from pulmonode.config.analysis import AnalysisSettings
from pulmonode.errors import SettingsError
from pulmonode.node.messages import REPLY, Finished, NoticeRequest, Reply, Request, Start, Step, Stopped

logger = logging.getLogger(__name__)

COMMAND = (sys.executable, "-P", "-m", "pulmonode.node.child")
WATCH_SECONDS = 0.1
# The first start on a machine compiles the kernels.
WARM_UP_LIMITS = AnalysisSettings(time_limit_seconds=1800)
# Limits of its own, since it is what tells that the analysis passed the site's.
NOTICE_LIMITS = AnalysisSettings(time_limit_seconds=120)


class _Child:
    def __init__(self, start: Start) -> None:
        self.replies, far_end = multiprocessing.Pipe(duplex=False)
        with far_end:
            self.process = psutil.Popen(
                [*COMMAND, str(far_end.fileno()), start.model_dump_json()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                # Ctrl-C is for the node alone.
                start_new_session=True,
            )
        self.is_warm = False

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.process.kill()

    def reap(self) -> None:
        self.kill()
        self.process.wait()
        self.replies.close()
        with suppress(BrokenPipeError):
            self.process.stdin.close()


class Analyst:
    """Runs one request at a time."""

    def __init__(self, limits: AnalysisSettings, start: Start) -> None:
        """With `start.check`, it raises SettingsError for a model or clinical table that does not suit."""
        # A clinical table that goes missing later costs its scores, and not the analysis.
        self._limits, self._restart = limits, start.model_copy(update={"check": False})
        self._stopping = threading.Event()
        self._busy = threading.Lock()
        self._child = _Child(start)
        if start.check and isinstance(reply := self._receive(time.monotonic(), WARM_UP_LIMITS), Stopped):
            self._child.reap()
            raise SettingsError(reply.reason)
        threading.Thread(target=self._report_first_start, daemon=True).start()

    def _report_first_start(self) -> None:
        """So that the admin hears of a fault now, not with the first scan."""
        with self._busy:
            obstacle = self._warm_up()
        if obstacle and not self._stopping.is_set():
            logger.warning("Not ready to analyse. %s\n%s", obstacle.reason, obstacle.trace.rstrip())

    def analyse(
        self, request: Request | NoticeRequest, on_step: Callable[[Step], None]
    ) -> Finished | Stopped:
        limits = NOTICE_LIMITS if isinstance(request, NoticeRequest) else self._limits
        with self._busy:
            if obstacle := self._warm_up():
                return obstacle
            with suppress(BrokenPipeError):
                self._child.process.stdin.write(request.model_dump_json().encode() + b"\n")
                self._child.process.stdin.flush()
            started = time.monotonic()
            try:
                while isinstance(reply := self._receive(started, limits), Step):
                    on_step(reply)
            except Exception:
                # Its next reply would be taken for the answer to another request.
                self._replace_child()
                raise
            assert isinstance(reply, Finished | Stopped)
            if reply.kind == "crashed":
                self._replace_child()
            return reply

    def _warm_up(self) -> Stopped | None:
        """Wait until a request would start at once, or say why it cannot."""
        if self._child.process.poll() is not None:
            self._replace_child()
        if self._child.is_warm and not self._stopping.is_set():
            return None
        reply = self._receive(time.monotonic(), WARM_UP_LIMITS)
        if isinstance(reply, Stopped):
            self._child.reap()
            return reply.model_copy(update={"kind": "later"})
        self._child.is_warm = True
        logger.info("Ready to analyse")
        return None

    def _replace_child(self) -> None:
        if not self._stopping.is_set():
            self._child.reap()
            self._child = _Child(self._restart)

    def _receive(self, started: float, limits: AnalysisSettings) -> Reply:
        child, seconds, limit_gb = self._child, limits.time_limit_seconds, limits.memory_limit_gb
        try:
            while not self._stopping.is_set():
                if time.monotonic() - started > seconds:
                    reason = f"The analysis took over {seconds:g} s (analysis.time_limit_seconds)."
                    return Stopped(kind="crashed", reason=reason)
                if child.is_warm and child.process.memory_info().rss > limit_gb * 1e9:
                    reason = f"The analysis needed over {limit_gb:g} GB (analysis.memory_limit_gb)."
                    return Stopped(kind="crashed", reason=reason)
                if child.replies.poll(WATCH_SECONDS):
                    return REPLY.validate_json(child.replies.recv_bytes())
        except (EOFError, OSError, psutil.NoSuchProcess):
            child.kill()
            reason = f"The analysis process died with status {child.process.wait()}."
            return Stopped(kind="crashed", reason=reason)
        return Stopped(kind="later", reason="The node was stopped.")

    def stop(self) -> None:
        """Break off the request under way, which then ends as "later"."""
        self._stopping.set()
        with self._busy:
            self._child.reap()
