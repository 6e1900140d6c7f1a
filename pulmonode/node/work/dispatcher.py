"""The sweep: it turns what the job table says is due into workflows."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from sqlalchemy import Select, exists, or_, select
from sqlalchemy.orm import Session, aliased

from pulmonode.config.settings import Settings
from pulmonode.errors import TryLater
from pulmonode.node.delivery.planning import next_delivery
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.routing import choice, closing
from pulmonode.node.routing.triage import Triager
from pulmonode.node.store.database import Database
from pulmonode.node.store.postgresql import is_outage
from pulmonode.node.store.room import Room, is_disk_full
from pulmonode.node.store.tables import UNFINISHED_STATES, Delivery, Job, JobState, SendState, Work, Worker
from pulmonode.node.work import outcomes
from pulmonode.node.work.workflows import Workflows, worker_queue
from pulmonode.node.workers.crew import Crew

logger = logging.getLogger(__name__)

ANALYSIS_QUEUE = "analysis"
# The sweep is frequent and mostly touches only memory. It reads the tables when something has
# happened, and otherwise once per look.
SWEEP_SECONDS = 0.05
LOOK_SECONDS = 1.0
CREW_SECONDS = 0.1
# So that a row whose attempts are always lost holds up no other.
LOST_SECONDS = 3
ROUTED_AT_ONCE = 10
# Well over a wait for the write lock.
STUCK_SECONDS = 150
_HAS_WORK = select(
    exists().where(Job.state.in_(UNFINISHED_STATES)) | exists().where(Delivery.state == SendState.PENDING)
)
_UNROUTED = select(Job).filter_by(profile=None).where(Job.state.in_((JobState.QUEUED, JobState.STANDBY)))
WITH_WORKERS = select(Worker.workflow_id).where(Worker.workflow_id > "")


def delivery_queue(destination: str) -> str:
    return f"delivery:{destination}"


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        arrivals: Arrivals,
        workflows: Workflows,
        crew: Crew | None,
        room: Room,
        changed: threading.Event,
    ) -> None:
        self._settings, self._database, self._arrivals = settings, database, arrivals
        self._workflows, self._room, self._changed = workflows, room, changed
        self._crew, self._triager = crew, Triager(settings)
        self._next_look = self._next_tending = 0.0
        self._failing: set[str] = set()
        self._halted = False
        self._swept_at = time.monotonic()

    @property
    def is_well(self) -> bool:
        return not self._failing and time.monotonic() - self._swept_at < STUCK_SECONDS

    def run(self) -> None:
        """Sweep until halted."""
        while not self._halted:
            self.sweep()
            self._swept_at = time.monotonic()
            self._changed.wait(SWEEP_SECONDS)

    def halt(self) -> None:
        self._halted = True

    def sweep(self) -> None:
        changed = self._changed.is_set()
        self._changed.clear()
        changed |= bool(self._try(self._arrivals.close_quiet))
        if self._crew and time.monotonic() >= self._next_tending:
            self._next_tending = time.monotonic() + CREW_SECONDS
            if (has_freed := self._try(self._crew.tend)) is not None:
                changed |= bool(has_freed)
                self._try(self._follow_workers)
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_SECONDS
            self._try(self._room.tend)
            if self._crew and (server := self._database.server):
                for part in (server.keep_claim, self._crew.publish_terms, self._crew.tidy):
                    self._try(part)
            # DBOS waits out an outage in pauses of up to 90 s, so it is called only after our own answer.
            if (has_work := self._try(self._has_work)) is not None:
                self._try(self._workflows.prune)
            if has_work:
                self._try(self._reconcile)
                self._try(self._end_waits)
                changed = True
        if changed and not self._halted:
            self._try(self._route)
            self._try(self._advance)
            self._try(self._dispatch)
        self._try(self._workflows.wake)

    def _try(self, part: Callable[[], object]) -> object:
        """A part that fails holds up no other, and is logged once until it has worked again."""
        try:
            answer = part()
        except Exception as error:
            if part.__name__ not in self._failing and not is_disk_full(error):
                if not (is_outage(error) or isinstance(error, TryLater)):
                    logger.exception("A part of the sweep failed, and is tried until it works")
                elif not self._failing:
                    cause = error if isinstance(error, TryLater) else "The database does not answer."
                    logger.warning("%s The node waits for it", cause)
                self._failing.add(part.__name__)
            return None
        self._failing.discard(part.__name__)
        return answer

    def _follow_workers(self) -> None:
        self._workflows.follow_workers(self._crew.ids if self._crew else ())

    def _has_work(self) -> bool:
        with self._database.reading() as session:
            return bool(session.scalar(_HAS_WORK))

    def _finds(self, *queries: Select) -> bool:
        """Most looks find nothing to do, and then leave the write lock to the listener."""
        with self._database.reading() as session:
            return any(session.scalar(select(query.exists())) for query in queries)

    def _reconcile(self) -> None:
        """Free the rows whose attempt was lost, as on a full disk. They are not charged for it."""
        alive = self._workflows.alive()
        queries: list[Select] = [
            select(table)
            .where(table.workflow_id > "", table.workflow_id.not_in(alive))
            .where(table.workflow_id.not_in(WITH_WORKERS))
            for table in (Job, Delivery)
        ]
        if self._finds(*queries):
            with self._database.writing() as session:
                for row in [row for query in queries for row in session.scalars(query)]:
                    row.workflow_id, row.due_at = None, time.time() + LOST_SECONDS
                    if isinstance(row, Job):
                        outcomes.note_loss(row)

    def _end_waits(self) -> None:
        if self._finds(over := _due_jobs(JobState.WAITING)):
            with self._database.writing() as session:
                for job in session.scalars(over.order_by(Job.id)).all():
                    outcomes.end_wait(session, job, self._settings)

    def _route(self) -> None:
        """Here and not in `jobs retry`, whose settings file may no longer be what the node runs under."""
        if self._finds(_UNROUTED):
            with self._database.writing() as session:
                # One by one, since routing a job can end its rivals.
                for _ in range(ROUTED_AT_ONCE):
                    if not (job := session.scalar(_UNROUTED.order_by(Job.id).limit(1))):
                        break
                    closing.route_again(session, job, self._settings, self._triager)

    def _advance(self) -> None:
        if self._finds(choice.stalled()):
            with self._database.writing() as session:
                choice.advance(session, self._settings)

    def _dispatch(self) -> None:
        with self._database.reading() as session:
            if not any(self._due(session)):
                return
        started: list[tuple[str, Work]] = []
        with self._database.writing() as session:
            for queue, row, worker in self._due(session):
                row.workflow_id = uuid.uuid4().hex
                if worker:
                    worker.workflow_id = row.workflow_id
                started.append((queue, row))
        for queue, row in started:
            self._workflows.enqueue(queue, row.id, str(row.workflow_id))

    def _due(self, session: Session) -> Iterator[tuple[str, Work, Worker | None]]:
        """Each row must have its workflow before the next is asked for."""
        for queue, worker in self._free_hands(session) if self._room.is_enough else ():
            if not (job := next_job(session)):
                break
            yield queue, job, worker
        for name in self._settings.destinations:
            if delivery := next_delivery(session, name):
                yield delivery_queue(name), delivery, None

    def _free_hands(self, session: Session) -> Iterator[tuple[str, Worker | None]]:
        """Each takes one job. The backlog stays in the table, where an urgent job can overtake it."""
        own = select(Job.id).where(Job.workflow_id > "", Job.workflow_id.not_in(WITH_WORKERS))
        if not (self._settings.analysis.only_workers or session.scalar(own.limit(1))):
            yield ANALYSIS_QUEUE, None
        for worker in self._crew.idle(session) if self._crew else ():
            yield worker_queue(worker.id), worker


def _due_jobs(state: JobState) -> Select:
    return select(Job).filter_by(state=state, workflow_id=None).where(Job.due_at <= time.time())


def next_job(session: Session) -> Job | None:
    """A job waits for those under way that its result may build on, so that workers change no result."""
    other = aliased(Job)
    is_earlier = (
        (other.patient_key == Job.patient_key) & (other.studied_at < Job.studied_at) & (Job.patient_key != "")
    )
    must_wait = exists().where(
        other.workflow_id > "",
        or_(other.study_uid == Job.study_uid, other.series_uid == Job.series_uid, is_earlier),
    )
    due = _due_jobs(JobState.QUEUED).where(Job.profile.is_not(None), ~must_wait)
    return session.scalar(due.order_by(Job.priority.desc(), Job.id).limit(1))
