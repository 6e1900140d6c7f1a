import logging
import math
import os
import signal
import threading
import time

from pulmonode.cli.shared import DEFAULT_CONFIG, Config

logger = logging.getLogger(__name__)

# Docker kills after ten.
STOP_SECONDS = 8
FULL_DISK_SECONDS = 2


def serve(config: Config = DEFAULT_CONFIG) -> None:
    """Run the node until SIGTERM or Ctrl-C. Work under way goes on at the next start."""
    received: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: received.append(number))

    def wait(seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while not received and time.monotonic() < deadline:
            time.sleep(0.1)

    def end_at_last() -> None:
        """A call to a peer or a name server cannot always be broken off, and no work needs a tidy end."""
        wait()
        time.sleep(STOP_SECONDS)
        os._exit(0)

    threading.Thread(target=end_at_last, daemon=True).start()

    from pulmonode.config.settings import load_settings
    from pulmonode.errors import TryLater
    from pulmonode.node.logs import start_logging
    from pulmonode.node.room import is_disk_full
    from pulmonode.node.service import running

    settings = load_settings(config)
    start_logging(as_json=settings.log_format == "json")
    told = False
    while not received:
        try:
            with running(settings, serves_http=True, is_wanted=lambda: not received):
                wait()
        except Exception as error:
            if not (is_disk_full(error) or (received and isinstance(error, TryLater))):
                raise
            if not (told or received):
                logger.warning("The data folder has no room for the job table. The node starts when it has")
            told = True
            wait(FULL_DISK_SECONDS)
    logger.info("Stopped. Work under way goes on at the next start")
