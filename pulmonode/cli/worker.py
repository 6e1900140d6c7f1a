import logging
import socket
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from pulmonode.cli.lifetime import Lifetime
from pulmonode.cli.shared import DEFAULT_CONFIG, Config, print_table
from pulmonode.errors import TryLater

logger = logging.getLogger(__name__)


def worker(
    config: Config = DEFAULT_CONFIG,
    check: Annotated[
        bool, typer.Option("--check", help="Start none, and exit with 0 if a worker on this host is well.")
    ] = False,
) -> None:
    """Analyse jobs for a node on PostgreSQL, until SIGTERM or Ctrl-C."""
    if check:
        _check(config)
        return
    lifetime = Lifetime()

    from pulmonode.config.settings import load_settings
    from pulmonode.node.logs import start_logging
    from pulmonode.node.workers.worker import working

    settings = load_settings(config)
    start_logging(as_json=settings.log_format == "json")
    lifetime.run(lambda: working(settings, is_wanted=lifetime.is_wanted))
    logger.info("Stopped. A job under way goes to another worker")


def _check(config: Path) -> None:
    """Containers take 1 for unhealthy, and reserve 2."""
    from pulmonode.config.settings import load_settings
    from pulmonode.errors import SettingsError
    from pulmonode.node.store.database import Database
    from pulmonode.node.workers.roster import WorkerState, roster

    try:
        with closing(Database.existing(load_settings(config))) as database, database.reading() as session:
            members = roster(session)
    except SettingsError as cause:
        raise TryLater(str(cause)) from None
    print_table(
        (each.host, each.state, each.job_id and f"job {each.job_id}", each.obstacle) for each in members
    )
    here = {each.state for each in members if each.host == socket.gethostname()}
    if not here - {WorkerState.UNFIT, WorkerState.SILENT}:
        raise TryLater(f"No worker on {socket.gethostname()} is well.")
