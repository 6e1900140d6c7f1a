"""The node, put together."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC
from functools import partial

from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import select, update
from sqlalchemy.exc import SQLAlchemyError

from pulmonode.config.settings import Settings
from pulmonode.node.analysis import Analysis, note_kill
from pulmonode.node.analyst import Analyst
from pulmonode.node.arrivals import Arrivals
from pulmonode.node.audit import Refusals
from pulmonode.node.courier import Courier
from pulmonode.node.data_folder import DataFolder
from pulmonode.node.database import Database
from pulmonode.node.delivery import fail_orphans
from pulmonode.node.dispatcher import ANALYSIS_QUEUE, Dispatcher, delivery_queue
from pulmonode.node.health import Condition, Health
from pulmonode.node.history import History
from pulmonode.node.listener import listening
from pulmonode.node.messages import Start
from pulmonode.node.retention import Housekeeping
from pulmonode.node.room import Room
from pulmonode.node.spool import Spool
from pulmonode.node.tables import Delivery, Job, JobState, SendState
from pulmonode.node.transactions import Reports
from pulmonode.node.workflows import Handler, Workflows
from pulmonode.progress import Progress, quiet

logger = logging.getLogger(__name__)

HOUSEKEEPING_SECONDS = 1


@contextmanager
def running(
    settings: Settings,
    *,
    serves_http: bool = False,
    progress: Progress = quiet,
    is_wanted: Callable[[], bool] = lambda: True,
) -> Iterator[Database]:
    """Serve for the length of the block. On the way out, work under way is parked for the next start.

    A start that takes long is broken off with TryLater when `is_wanted` turns false.
    """
    data = DataFolder(settings.data_dir)
    with ExitStack() as stack:
        stack.enter_context(data.claim())
        room = Room(data.root)
        room.tend()
        database = Database(data.database)
        stack.callback(database.close)
        database.migrate()
        _resume(database, settings)

        couriers = {name: Courier(name, settings, database) for name in settings.destinations}
        analyst = Analyst(settings.analysis, _start(settings), is_wanted)
        stack.callback(analyst.stop)
        handlers: dict[str, Handler] = {
            ANALYSIS_QUEUE: Analysis(settings, database, analyst, progress).attempt,
            **{delivery_queue(name): courier.attempt for name, courier in couriers.items()},
        }
        changed = threading.Event()
        workflows = Workflows(data.workflows, handlers, on_done=changed.set)
        stack.callback(workflows.close)

        refusals = Refusals()
        stack.callback(_write_refusals, refusals, database)
        arrivals = Arrivals(settings, database, Spool(data))
        reports = Reports(database, settings.delivery)
        is_listening = stack.enter_context(listening(settings, arrivals, refusals, reports))
        scheduler = BackgroundScheduler(timezone=UTC)
        housekeeping = Housekeeping(settings, database)
        for task in (housekeeping.run, partial(_write_refusals, refusals, database)):
            scheduler.add_job(task, "interval", seconds=HOUSEKEEPING_SECONDS, misfire_grace_time=None)
        scheduler.start()
        stack.callback(scheduler.shutdown)
        dispatcher = Dispatcher(settings, database, arrivals, workflows, room, changed)
        sweep = threading.Thread(target=dispatcher.run, name="sweep", daemon=True)
        sweep.start()
        # Last in, first out: the work is broken off before anything is waited for.
        stack.callback(sweep.join)
        stack.callback(analyst.stop)
        for courier in couriers.values():
            stack.callback(courier.stop)
        stack.callback(dispatcher.halt)
        if serves_http:
            from pulmonode.node.status.server import serving

            health = Health(
                database,
                listener=lambda: Condition.of(is_listening()),
                sweep=lambda: Condition.of(dispatcher.is_well),
                disk=lambda: Condition.of(arrivals.spool.has_room()),
                analysis=partial(_condition_of, analyst),
            )
            stack.enter_context(serving(settings, History(data, database), health, refusals))
        logger.info("Listening as %s on %s, port %d", settings.listener.ae_title, *settings.listen_address)
        yield database


def _write_refusals(refusals: Refusals, database: Database) -> None:
    try:
        refusals.write(database)
    except SQLAlchemyError:
        logger.exception("Refusals could not be written to the audit trail")


def _condition_of(analyst: Analyst) -> Condition:
    if analyst.cannot_start:
        return Condition.FAILING
    return Condition.OK if analyst.is_ready else Condition.STARTING


def _start(settings: Settings) -> Start:
    check = any(profile.models or profile.clinical for profile in settings.load_profiles())
    return Start(profiles=settings.profiles, scoring=settings.scoring, check=check)


def _resume(database: Database, settings: Settings) -> None:
    """A restart often follows a repair, so nothing sits out its backoff. Senders get time to come back."""
    with database.writing() as session:
        session.execute(update(Job).where(Job.workflow_id > "").values(workflow_id=None))
        # A job that has been killed keeps its pause, since the restart may be its doing.
        session.execute(update(Job).filter_by(state=JobState.QUEUED, kills=0).values(due_at=0))
        for job in session.scalars(select(Job).filter_by(state=JobState.ANALYSING)).all():
            note_kill(job, "The analysis was interrupted by the end of the node.")
        session.execute(update(Delivery).filter_by(state=SendState.PENDING).values(due_at=0))
        patience_ends = time.time() + settings.series.longest_wait_seconds
        for job in session.scalars(select(Job).filter_by(state=JobState.WAITING)).all():
            # Its objects were made for the destinations as they were set then.
            job.start_over()
            job.due_at = patience_ends
            job.move(JobState.QUEUED, "The node was restarted. It waits for more images, then starts again.")
        fail_orphans(session, settings)
