"""The workers, as the node sees them: their leases, and what they hand over.

A worker writes only to its own row and to its attempt's folder. The node moves the job and the result, so
nothing that a worker does after its lease has ended can count. Leases are timed by the node's clock alone.
"""

import logging
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node.housekeeping.removal import drop_drafts
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Job, JobState, Node, Worker
from pulmonode.node.work.messages import Made
from pulmonode.node.work.outcomes import (
    RESULT,
    Outcomes,
    note_kill,
    note_loss,
    note_start,
    own_job,
    stopped_by,
)
from pulmonode.node.workers.roster import beat_seconds
from pulmonode.node.workers.terms import terms_of

logger = logging.getLogger(__name__)

START_SECONDS = 30
MISSED_BEATS = 3
"""After so many, a worker gets no further job."""


@dataclass
class _Watch:
    seen_at: float | None = None
    silent_seconds: float = 0
    unbegun_seconds: float = 0
    started: str | None = None
    obstacle: str = ""
    is_ready: bool = False


class Crew:
    def __init__(self, settings: Settings, database: Database, outcomes: Outcomes) -> None:
        self._settings, self._database, self._outcomes = settings, database, outcomes
        self._data = DataFolder(settings.data_dir)
        self._beat_seconds = beat_seconds(settings)
        self._looked_at = time.monotonic()
        self._terms = terms_of(settings)
        self._watches: dict[str, _Watch] = {}

    def resume(self) -> None:
        """The workers keep what they have begun, unless the node has since been given other terms."""
        with self._database.writing() as session:
            node = session.scalars(select(Node)).one()
            for worker in session.scalars(select(Worker).with_for_update()):
                self._watches[worker.id] = _Watch()
                # Its mark may have gone with a restore of the folder.
                worker.is_greeted = False
                if node.terms != self._terms or not (worker.made or _has_begun(worker)):
                    self._take_back(session, worker)
                    worker.is_ready = False
            node.terms = self._terms

    @property
    def ids(self) -> set[str]:
        return set(self._watches)

    @property
    def is_ready(self) -> bool:
        return any(watch.is_ready for watch in list(self._watches.values()))

    def idle(self, session: Session) -> list[Worker]:
        free = session.scalars(select(Worker).filter_by(is_ready=True, is_greeted=True, workflow_id=None))
        return [worker for worker in free if self._watches.get(worker.id, _Watch()).is_ready]

    def publish_terms(self) -> None:
        """Profiles, weights and models can be replaced under a running node."""
        if (terms := terms_of(self._settings)) != self._terms:
            with self._database.writing() as session:
                session.scalars(select(Node)).one().terms = terms
            self._terms = terms

    def tidy(self) -> None:
        # A worker that has lost its lease may still be writing there.
        with suppress(OSError):
            drop_drafts(self._data, self._database)

    def tend(self) -> bool:
        """Whether a worker has become free."""
        with self._database.reading() as session:
            workers = session.scalars(select(Worker)).all()
        # While the node could not see the table, the workers may not have been able to write to it.
        now = time.monotonic()
        passed, self._looked_at = min(now - self._looked_at, self._beat_seconds), now
        known = defaultdict(_Watch, self._watches)
        self._watches = {worker.id: known[worker.id] for worker in workers}
        return any([self._tend(worker, self._watches[worker.id], passed) for worker in workers])  # noqa: C419

    def _tend(self, worker: Worker, watch: _Watch, passed: float) -> bool:
        is_unbegun = worker.workflow_id and not _has_begun(worker)
        watch.unbegun_seconds = watch.unbegun_seconds + passed if is_unbegun else 0
        watch.silent_seconds = watch.silent_seconds + passed if worker.seen_at == watch.seen_at else 0
        watch.seen_at = worker.seen_at
        is_heard = bool(worker.seen_at) and watch.silent_seconds < MISSED_BEATS * self._beat_seconds
        was_ready, watch.is_ready = watch.is_ready, worker.is_ready and is_heard
        if worker.obstacle not in ("", watch.obstacle):
            logger.warning("A worker on %s takes no jobs. %s", worker.host, worker.obstacle)
        watch.obstacle = worker.obstacle

        is_gone = not worker.seen_at or watch.silent_seconds > self._settings.analysis.lease_seconds
        is_overdue = watch.unbegun_seconds > START_SECONDS
        has_news = worker.made or (_has_begun(worker) and watch.started != worker.workflow_id)
        if not (is_gone or is_overdue or has_news or not worker.is_greeted):
            return watch.is_ready and not was_ready
        try:
            self._settle(worker.id, is_gone=is_gone, is_overdue=is_overdue)
        except Exception as error:
            if isinstance(error, OperationalError) or not worker.made:
                raise
            # A result that cannot be recorded counts as any other failure, so that it cannot loop.
            logger.exception("What a worker on %s made could not be recorded", worker.host)
            self._settle(worker.id, instead=Made(outcome=stopped_by(error)))
        watch.started = worker.working_on
        return True

    def _settle(
        self, worker_id: str, *, is_gone: bool = False, is_overdue: bool = False, instead: Made | None = None
    ) -> None:
        with self._database.writing() as session:
            # From here on it can hand nothing over.
            worker = session.get_one(Worker, worker_id, with_for_update=True)
            job = _job_of(session, worker)
            if job and job.state is JobState.QUEUED and _has_begun(worker):
                note_start(job, worker.host)
            if worker.made:
                if job:
                    out = self._data.workers / str(worker.workflow_id) / RESULT
                    self._outcomes.record(session, job, instead or Made.model_validate_json(worker.made), out)
                worker.workflow_id = worker.made = None
            elif is_gone and worker.seen_at and job and job.state is JobState.ANALYSING:
                note_kill(job, f"The worker on {worker.host} went silent.")
            elif is_gone or (is_overdue and not _has_begun(worker)):
                self._take_back(session, worker)
            if is_gone:
                session.delete(worker)
            elif not worker.is_greeted:
                (self._data.workers / worker.id).touch()
                worker.is_greeted = True
                logger.info("A worker on %s has joined", worker.host)
        if is_gone:
            del self._watches[worker_id]
            if worker.seen_at:
                logger.warning("A worker on %s went silent, and has lost its lease", worker.host)
            else:
                logger.info("A worker on %s has stopped", worker.host)

    def _take_back(self, session: Session, worker: Worker) -> None:
        if job := _job_of(session, worker):
            note_loss(job)
        worker.workflow_id = worker.made = None


def _has_begun(worker: Worker) -> bool:
    return bool(worker.workflow_id) and worker.working_on == worker.workflow_id


def _job_of(session: Session, worker: Worker) -> Job | None:
    return own_job(session, worker.workflow_id) if worker.workflow_id else None
