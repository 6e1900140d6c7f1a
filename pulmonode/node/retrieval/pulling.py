"""One attempt at one study."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.retrieval import ledger
from pulmonode.node.retrieval.fetching import Fetcher
from pulmonode.node.retrieval.finding import Finder
from pulmonode.node.retrieval.plan import ALL_LISTED, Plan, make_plan, sent_jobs
from pulmonode.node.retrieval.query import Study, digest
from pulmonode.node.retrieval.source import Refused
from pulmonode.node.store import audit
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Job, JobState, Pull, PullState

logger = logging.getLogger(__name__)


class Withdrawn(Exception):
    """The study was cancelled or purged meanwhile."""


class Attempt:
    def __init__(self, settings: Settings, database: Database, pull: Pull) -> None:
        assert pull.study
        self._settings, self._database = settings, database
        self._id, self._study, self._is_retry = pull.id, Study(**pull.study), pull.failures > 0

    @contextmanager
    def editing(self) -> Iterator[tuple[Session, Pull]]:
        with self._database.writing() as session:
            pull = session.get_one(Pull, self._id)
            if not pull.study:
                raise Withdrawn
            yield session, pull

    def look(self, finder: Finder) -> Plan | None:
        """What to fetch now. Otherwise the study has been ended, or put off."""
        with finder.connected():
            series = finder.ct_series(self._study)
        shape = digest(repr(self._study.size if series is None else sorted(series.items())))
        is_recent = self._study.day >= str(date.today() - timedelta(days=1))
        with self.editing() as (session, pull):
            plan = make_plan(self._study, series, pull, sent_jobs(session, self._study))
            is_growing = is_recent and shape != pull.shape
            pull.shape = shape
            if not plan.lacking:
                self._end(session, pull, plan.otherwise)
            elif pull.state is PullState.WAITING and (is_growing or plan.is_being_sent):
                pull.due_at = time.time() + self._settings.retrieval.settle_seconds
                pull.reason = "It may still be arriving."
            else:
                pull.state, pull.reason = PullState.PULLING, ""
                pull.series = {key: size for key, size in pull.series.items() if key != ALL_LISTED}
                return plan
        return None

    def fetch(self, plan: Plan, fetcher: Fetcher, arrivals: Arrivals) -> None:
        """A series that fails holds up no other. One that has come is not asked for again."""
        with self._database.reading() as session:
            arrivals.hold(ledger.under_way(session))
        refusal = None
        for series_uid, size in plan.lacking.items():
            try:
                came = fetcher.fetch(self._study.uid, series_uid or None, size, is_retry=self._is_retry)
            except Refused as cause:
                refusal, came = refusal or cause, 0
            with self.editing() as (_, pull):
                if came:
                    pull.series = pull.series | {digest(series_uid): max(came, size)}
                    pull.pulled_at = time.time()
        if refusal:
            raise refusal
        with self.editing() as (session, pull):
            self._end(session, pull, PullState.PULLED)

    def put_back(self, session: Session, pull: Pull) -> None:
        """Unless a part of it has come, it waits like any other study, and can be cancelled."""
        begun = select(Job.id).filter_by(study_uid=self._study.uid, state=JobState.RECEIVING, retrieved=True)
        if not session.scalar(begun.limit(1)):
            pull.state = PullState.WAITING

    def give_up(self, session: Session, pull: Pull, reason: str) -> None:
        self._end(session, pull, PullState.FAILED, reason)
        logger.warning("request %d: a study is given up. %s", pull.retrieval_id, reason)

    def _end(self, session: Session, pull: Pull, state: PullState, reason: str = "") -> None:
        own = select(Job.id).filter_by(study_uid=self._study.uid, retrieved=True)
        if pull.state is PullState.PULLING and (job_ids := session.scalars(own).all()):
            request = ledger.get_request(session, pull.retrieval_id or 0)
            detail = f"request {request.id}: {audit.name_jobs(job_ids)}"
            by = audit.Actor(request.who, request.address)
            audit.record(session, audit.Act.RETRIEVED, by, max(job_ids), detail)
            logger.info("Pulled for %s", detail)
        if state is PullState.PULLED:
            pull.series = pull.series | {ALL_LISTED: 1}
        ledger.end_pull(pull, state, reason)
