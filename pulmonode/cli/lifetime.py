"""Running until a signal comes, for `serve` and `worker`."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

logger = logging.getLogger(__name__)

# Docker kills after ten.
STOP_SECONDS = 8
RETRY_SECONDS = 2


class Lifetime:
    """To be made before the slow imports, so that a signal during them ends the command well too."""

    def __init__(self) -> None:
        self._received: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: self._received.append(number))
        threading.Thread(target=self._end_at_last, daemon=True).start()

    def is_wanted(self) -> bool:
        return not self._received

    def run(self, service: Callable[[], AbstractContextManager]) -> None:
        """A start waits for room on the disk, and for the database."""
        from pulmonode.errors import TryLater
        from pulmonode.node.store.postgresql import is_outage
        from pulmonode.node.store.room import is_disk_full

        told = ""
        while self.is_wanted():
            try:
                with service():
                    self._wait()
            except Exception as error:
                if is_disk_full(error):
                    cause = "The data folder has no room for the job table. The node starts when it has"
                elif isinstance(error, TryLater):
                    cause = f"Waiting to start. {error}"
                elif is_outage(error):
                    cause = "Waiting to start. The database went away"
                else:
                    raise
                if cause != told and self.is_wanted():
                    logger.warning("%s", told := cause)
                self._wait(RETRY_SECONDS)

    def _wait(self, seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while self.is_wanted() and time.monotonic() < deadline:
            time.sleep(0.1)

    def _end_at_last(self) -> None:
        """A call to a peer or a name server cannot always be broken off, and no work needs a tidy end."""
        self._wait()
        time.sleep(STOP_SECONDS)
        os._exit(0)
