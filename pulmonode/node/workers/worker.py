"""A worker, put together. It analyses what the node gives it, and does nothing else."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from sqlalchemy import inspect, select

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.postgresql import PostgreSQL, is_outage
from pulmonode.node.store.tables import Node
from pulmonode.node.work.analysis import Analysis
from pulmonode.node.work.analyst import Analyst, start_for
from pulmonode.node.work.workflows import Workflows, worker_queue
from pulmonode.node.workers.lease import Lease
from pulmonode.node.workers.roster import beat_seconds
from pulmonode.progress import quiet

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.1
# A frozen reader would hold up a purge or a migration.
SILENCE_SECONDS = 20
CANNOT_START = "Its analysis cannot start. Its log says why."


@contextmanager
def working(settings: Settings, *, is_wanted: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Work for the length of the block. Raises TryLater until the database answers and has had a node."""
    if not settings.database:
        raise SettingsError(
            "database: a worker needs PostgreSQL, and these settings name none. With SQLite, "
            "`pulmonode serve` does all the analysis."
        )
    data, stopping = DataFolder(settings.data_dir), threading.Event()
    with ExitStack() as stack:
        stack.enter_context(data.join())
        server = PostgreSQL(settings.database, silence_seconds=SILENCE_SECONDS)
        database = stack.enter_context(closing(Database(server)))
        server.reach()
        _require_node(database)
        analyst = Analyst(settings.analysis, start_for(settings), is_wanted)
        stack.callback(analyst.stop)
        lease = Lease(settings, server.single, stopping)
        stack.callback(lease.leave)
        hands = _Hands(lease, Analysis(settings, database, analyst, quiet, lease), server, data)
        stack.callback(hands.close)

        def renew() -> None:
            trouble = CANNOT_START if analyst.cannot_start else ""
            lease.renew(is_ready=analyst.is_ready and hands.is_listening, trouble=trouble)

        for task, seconds in ((renew, beat_seconds(settings)), (hands.look, LOOK_SECONDS)):
            thread = threading.Thread(target=_repeat, args=(task, seconds, stopping), daemon=True)
            thread.start()
            stack.callback(thread.join)
        stack.callback(analyst.stop)
        stack.callback(stopping.set)
        logger.info(
            "Working on %s for the node of the database %s", socket.gethostname(), settings.database.name
        )
        yield


def _require_node(database: Database) -> None:
    with database.reading() as session:
        if not (
            inspect(session.connection()).has_table(Node.__tablename__) and session.scalar(select(Node.terms))
        ):
            raise TryLater("database: `pulmonode serve` has not run on it yet.")


class _Hands:
    """Takes up the attempts in this worker's queue."""

    def __init__(self, lease: Lease, analysis: Analysis, server: PostgreSQL, data: DataFolder) -> None:
        self._lease, self._analysis, self._server, self._data = lease, analysis, server, data
        self._workflows: Workflows | None = None
        self._busy = threading.Lock()

    @property
    def is_listening(self) -> bool:
        return self._workflows is not None

    def look(self) -> None:
        queue = worker_queue(self._lease.id)
        if self._workflows:
            self._workflows.prune()
            if not self._busy.locked() and self._lease.has_offer():
                self._workflows.wake_queue(queue)
        # Not before, since the workflow tables of another release may not suit.
        elif self._lease.is_fit:
            engine = self._server.workflow_engine(self._data.workflows)
            self._workflows = Workflows(engine, {queue: self._attempt}, is_guest=True)

    def _attempt(self, job_id: int, workflow_id: str) -> None:
        with self._busy:
            self._analysis.attempt(job_id, workflow_id)

    def close(self) -> None:
        if self._workflows:
            self._workflows.close()


def _repeat(task: Callable[[], None], seconds: float, stopping: threading.Event) -> None:
    """A failure is logged once until the task has worked again."""
    is_failing = False
    while not stopping.is_set():
        try:
            task()
            is_failing = False
        except Exception as error:
            if not is_failing and is_outage(error):
                logger.warning("The database does not answer, and is tried until it does")
            elif not is_failing:
                logger.exception("A part of the worker failed, and is tried until it works")
            is_failing = True
        stopping.wait(seconds)
