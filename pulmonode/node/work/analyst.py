"""Keeping an analysis process warm, and replacing it when it is dead, bloated or out of date."""

import logging
import threading
from collections.abc import Callable

from pulmonode.config.analysis import AnalysisSettings
from pulmonode.config.profile import load_profile
from pulmonode.config.settings import Settings
from pulmonode.config.stamps import SHIPPED_WEIGHTS, files_in, statuses
from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.work.child_process import ChildProcess
from pulmonode.node.work.messages import Finished, NoticeRequest, Reply, Request, Start, Step, Stopped

logger = logging.getLogger(__name__)

# The first start on a machine compiles the kernels.
WARM_UP_LIMITS = AnalysisSettings(time_limit_seconds=1800)
# Limits of its own, since it is what tells that the analysis passed the site's.
NOTICE_LIMITS = AnalysisSettings(time_limit_seconds=120)
WARM_UP_KILLS = 5
MAX_LEFTOVER_BYTES = 1 << 30
CHECK_SECONDS = 1
REPAIR_SECONDS = 60
NODE_STOPPED = Stopped(kind="later", reason="The node was stopped.")


def _always() -> bool:
    return True


def start_for(settings: Settings) -> Start:
    check = any(profile.models or profile.clinical for profile in settings.load_profiles())
    return Start(profiles=settings.profiles, scoring=settings.scoring, check=check)


class Analyst:
    """Runs one request at a time."""

    def __init__(
        self, limits: AnalysisSettings, start: Start, is_wanted: Callable[[], bool] = _always
    ) -> None:
        """With `start.check`, it raises SettingsError for a model or clinical table that does not suit."""
        self._limits, self._start = limits, start
        self._stopping = threading.Event()
        self._busy = threading.Lock()
        self.cannot_start = False
        """Whether the last warm-up failed."""
        self._stamps: dict[str, str] = {}
        self._spawn()
        while start.check and isinstance(reply := self._receive(WARM_UP_LIMITS, is_wanted), Stopped):
            self._child.end()
            if not reply.was_killed:
                raise (TryLater if reply is NODE_STOPPED else SettingsError)(reply.reason)
            self._spawn()
        # A clinical table that goes missing later costs its scores, and not the analysis.
        self._start = start.model_copy(update={"check": False})
        threading.Thread(target=self._keep_warm, daemon=True).start()

    @property
    def is_ready(self) -> bool:
        child = self._child
        return child.is_warm and child.is_alive

    @property
    def generation(self) -> str:
        """While this stays the same after `prepare`, so do the code, profiles, weights and models."""
        return self._child.name

    def prepare(self, profile: str) -> Stopped | None:
        """Wait until a request would start at once, on the files as they are now, or say why it cannot."""
        with self._busy:
            if self._has_changed(profile):
                self._replace_child()
            return self._warm_up()

    def analyse(
        self,
        request: Request | NoticeRequest,
        on_step: Callable[[Step], None],
        is_wanted: Callable[[], bool] = _always,
    ) -> Finished | Stopped:
        """It breaks off, and ends as "later", when `is_wanted` turns false."""
        limits = NOTICE_LIMITS if isinstance(request, NoticeRequest) else self._limits
        with self._busy:
            if obstacle := self._warm_up():
                return obstacle
            self._child.send(request)
            try:
                while isinstance(reply := self._receive(limits, is_wanted), Step):
                    on_step(reply)
            except Exception:
                # Its next reply would be taken for the answer to another request.
                self._replace_child()
                raise
            assert isinstance(reply, Finished | Stopped)
            broken = isinstance(reply, Stopped) and (
                reply.kind == "crashed" or reply.was_killed or reply is NODE_STOPPED
            )
            if broken or self._child.leftover_bytes() > MAX_LEFTOVER_BYTES:
                self._replace_child()
            return reply

    def stop(self) -> None:
        """Break off the request under way, which then ends as "later"."""
        self._stopping.set()
        with self._busy:
            self._child.end()

    def _keep_warm(self) -> None:
        """So that no scan waits for a start, and the admin hears of a fault before the first scan does."""
        pause, told = 0, None
        while not self._stopping.wait(pause):
            with self._busy:
                obstacle = self._warm_up()
            if obstacle and obstacle not in (told, NODE_STOPPED):
                logger.warning("Not ready to analyse. %s", obstacle.reason, extra={"trace": obstacle.trace})
            pause, told = REPAIR_SECONDS if obstacle else CHECK_SECONDS, obstacle

    def _warm_up(self) -> Stopped | None:
        obstacle = self._await_warm_child()
        self.cannot_start = obstacle not in (None, NODE_STOPPED)
        return obstacle

    def _await_warm_child(self) -> Stopped | None:
        for _ in range(WARM_UP_KILLS):
            if self._stopping.is_set():
                return NODE_STOPPED
            try:
                if not self._child.is_alive:
                    self._replace_child()
            except OSError as error:
                return Stopped(kind="later", reason=f"The analysis cannot start: {error.strerror}.")
            if self._child.is_warm:
                return None
            reply = self._receive(WARM_UP_LIMITS, _always)
            if not isinstance(reply, Stopped):
                self._child.note_warm()
                logger.info("Ready to analyse")
                return None
            self._child.end()
            # No series has a part in this, so none is charged for it.
            obstacle = Stopped(kind="later", reason=reply.reason, trace=reply.trace)
            if not reply.was_killed:
                break
        return obstacle

    def _receive(self, limits: AnalysisSettings, is_wanted: Callable[[], bool]) -> Reply:
        return (
            self._child.receive(limits, lambda: not self._stopping.is_set() and is_wanted()) or NODE_STOPPED
        )

    def _replace_child(self) -> None:
        if not self._stopping.is_set():
            self._child.end()
            self._spawn()

    def _spawn(self) -> None:
        for name in {*self._start.profiles, *self._stamps}:
            self._has_changed(name)
        self._child = ChildProcess(self._start)

    def _has_changed(self, profile: str) -> bool:
        """Since it was last asked. A change is announced, since the next child takes it up."""
        stamp = self._stamp(profile)
        changed, self._stamps[profile] = self._stamps.get(profile, stamp) != stamp, stamp
        if changed:
            logger.warning(
                "The profile %s, its weights or its models have changed. They are loaded anew, and results "
                "from now on may differ and have other UIDs",
                profile,
            )
        return changed

    def _stamp(self, name: str) -> str:
        """Empty for a profile that does not load. The child then gives the cause."""
        try:
            profile = load_profile(name).with_scoring(self._start.scoring)
            files = files_in([SHIPPED_WEIGHTS, profile.model_dump(exclude={"clinical"})])
            return f"{profile.sha256} {statuses(files)}"
        except (SettingsError, OSError):
            return ""
