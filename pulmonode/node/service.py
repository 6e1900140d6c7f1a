"""The node, put together."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC
from functools import partial

from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import select, update
from sqlalchemy.exc import SQLAlchemyError

from pulmonode.config.settings import Settings
from pulmonode.node.admin.health import Condition, Health
from pulmonode.node.admin.history import History
from pulmonode.node.delivery.courier import Courier
from pulmonode.node.delivery.planning import fail_orphans
from pulmonode.node.delivery.transactions import Reports
from pulmonode.node.housekeeping.retention import Housekeeping
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.receiving.listener import listening
from pulmonode.node.retrieval.puller import retrieving
from pulmonode.node.store.audit import Refusals
from pulmonode.node.store.binding import take_up
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.room import Room
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import Delivery, Job, JobState, SendState
from pulmonode.node.work.analysis import Analysis
from pulmonode.node.work.analyst import Analyst, start_for
from pulmonode.node.work.dispatcher import ANALYSIS_QUEUE, WITH_WORKERS, Dispatcher, delivery_queue
from pulmonode.node.work.outcomes import Outcomes, note_kill
from pulmonode.node.work.workflows import Handler, Workflows
from pulmonode.node.workers.crew import Crew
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
    data.require_usable()
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database.of(settings)))
        stack.enter_context(data.claim())
        room = Room(data.root)
        room.tend()
        take_up(data, database)

        couriers = {name: Courier(name, settings, database) for name in settings.destinations}
        handlers: dict[str, Handler] = {delivery_queue(name): each.attempt for name, each in couriers.items()}
        stops = [courier.stop for courier in couriers.values()]
        outcomes, analyst = Outcomes(settings, database), None
        if not settings.analysis.only_workers:
            analyst = Analyst(settings.analysis, start_for(settings), is_wanted)
            stack.callback(analyst.stop)
            stops.append(analyst.stop)
            handlers[ANALYSIS_QUEUE] = Analysis(settings, database, analyst, progress, outcomes).attempt
        crew = Crew(settings, database, outcomes) if database.server else None
        changed = threading.Event()
        workflows = Workflows(database.backend.workflow_engine(data.workflows), handlers, on_done=changed.set)
        stack.callback(workflows.close)

        refusals = Refusals()
        stack.callback(_write_refusals, refusals, database)
        arrivals = Arrivals(settings, database, Spool(data))
        reports = Reports(database, settings.delivery)
        is_listening = stack.enter_context(listening(settings, arrivals, refusals, reports))
        dispatcher = Dispatcher(settings, database, arrivals, workflows, crew, room, changed)
        if serves_http:
            from pulmonode.node.status.server import serving

            health = Health(
                database,
                listener=lambda: Condition.of(is_listening()),
                sweep=lambda: Condition.of(dispatcher.is_well),
                disk=lambda: Condition.of(arrivals.spool.has_room()),
                analysis=partial(_condition_of, analyst, crew),
            )
            stack.enter_context(serving(settings, History(data, database), health, refusals))

        # Only now, so that a start which is refused for its settings changes no job.
        if crew:
            crew.resume()
        _resume(database, settings)
        scheduler = BackgroundScheduler(timezone=UTC)
        housekeeping = Housekeeping(settings, database)
        for task in (housekeeping.run, partial(_write_refusals, refusals, database)):
            scheduler.add_job(task, "interval", seconds=HOUSEKEEPING_SECONDS, misfire_grace_time=None)
        scheduler.start()
        stack.callback(scheduler.shutdown)
        stack.enter_context(retrieving(settings, database, arrivals, scheduler))
        sweep = threading.Thread(target=dispatcher.run, name="sweep", daemon=True)
        sweep.start()
        # Last in, first out: the work is broken off before anything is waited for.
        stack.callback(sweep.join)
        for stop in (*reversed(stops), dispatcher.halt):
            stack.callback(stop)
        logger.info("Listening as %s on %s, port %d", settings.listener.ae_title, *settings.listen_address)
        yield database


def _write_refusals(refusals: Refusals, database: Database) -> None:
    try:
        refusals.write(database)
    except SQLAlchemyError:
        logger.exception("Refusals could not be written to the audit trail")


def _condition_of(analyst: Analyst | None, crew: Crew | None) -> Condition:
    """A lack of workers is no fault of the node's."""
    if analyst and analyst.cannot_start:
        return Condition.FAILING
    return Condition.OK if any(each and each.is_ready for each in (analyst, crew)) else Condition.STARTING


def _resume(database: Database, settings: Settings) -> None:
    """A restart often follows a repair, so nothing sits out its backoff. Senders get time to come back."""
    with database.writing() as session:
        own = update(Job).where(Job.workflow_id > "", Job.workflow_id.not_in(WITH_WORKERS))
        session.execute(own.values(workflow_id=None))
        # A job that has been killed keeps its pause, since the restart may be its doing.
        session.execute(update(Job).filter_by(state=JobState.QUEUED, kills=0).values(due_at=0))
        for job in session.scalars(select(Job).filter_by(state=JobState.ANALYSING, workflow_id=None)).all():
            note_kill(job, "The analysis was interrupted by the end of the node.")
        session.execute(update(Delivery).filter_by(state=SendState.PENDING).values(due_at=0))
        patience_ends = time.time() + settings.series.longest_wait_seconds
        for job in session.scalars(select(Job).filter_by(state=JobState.WAITING)).all():
            # Its objects were made for the destinations as they were set then.
            job.start_over()
            job.due_at = patience_ends
            job.move(JobState.QUEUED, "The node was restarted. It waits for more images, then starts again.")
        # Its profile may be gone from the disk too, and the job would then wait for it for ever.
        untried = update(Job).where(Job.state.in_((JobState.QUEUED, JobState.STANDBY)))
        untried = untried.filter_by(workflow_id=None, result_uid=None)
        session.execute(untried.where(Job.profile.not_in(settings.profiles)).values(profile=None))
        fail_orphans(session, settings)
