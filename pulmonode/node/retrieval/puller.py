"""The node's thread that answers searches and pulls studies, one at a time and never ahead of live work."""

import logging
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime

from apscheduler.schedulers.base import BaseScheduler
from sqlalchemy import func, or_, select, update
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.delivery.planning import retry_seconds
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.retrieval import ledger, schedule
from pulmonode.node.retrieval.fetching import Fetcher
from pulmonode.node.retrieval.finding import PAUSE_SECONDS, Finder
from pulmonode.node.retrieval.pulling import Attempt, Withdrawn
from pulmonode.node.retrieval.query import Query
from pulmonode.node.retrieval.report import NO_SOURCE
from pulmonode.node.retrieval.source import Refused, Source, sentence
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Job, JobState, Match, Pull, PullState, Retrieval, Search

logger = logging.getLogger(__name__)

IDLE_SECONDS = 0.5
KEEP_FREE_BYTES, KEEP_FREE_SHARE = 10 << 30, 0.3
BACKLOG = (JobState.RECEIVING, JobState.STANDBY, JobState.QUEUED, JobState.ANALYSING)


@contextmanager
def retrieving(
    settings: Settings, database: Database, arrivals: Arrivals, scheduler: BaseScheduler
) -> Iterator[None]:
    """To be entered before any study is closed, since one may be half pulled."""
    try:
        puller = Puller(settings, database, arrivals)
    except SettingsError:
        with database.writing() as session:
            ledger.end_purged(session)
            session.execute(update(Pull).filter_by(state=PullState.PULLING).values(state=PullState.WAITING))
        scheduler.add_job(_tell, "interval", (database, NO_SOURCE, False), seconds=2, misfire_grace_time=None)
        puller = None
    if not puller:
        yield
        return
    with database.writing() as session:
        session.execute(update(Retrieval).values(obstacle="", setbacks=0))
    if timing := settings.retrieval.schedule:

        def renew() -> None:
            with database.writing() as session:
                schedule.renew(session, timing, date.today())

        first = datetime.now(UTC)
        scheduler.add_job(
            renew, "interval", minutes=timing.every_minutes, next_run_time=first, misfire_grace_time=None
        )
    thread = threading.Thread(target=puller.run, name="retrieval", daemon=True)
    thread.start()
    try:
        yield
    finally:
        while thread.is_alive():
            puller.stop()
            thread.join(0.1)


def _tell(database: Database, obstacle: str, is_setback: bool) -> None:
    """The commands that follow a request."""
    outdated = or_(Retrieval.obstacle != obstacle, Retrieval.setbacks > 0)
    with database.reading() as session:
        if not is_setback and not session.scalar(select(Retrieval.id).where(outdated).limit(1)):
            return
    with database.writing() as session:
        setbacks = Retrieval.setbacks + 1 if is_setback else 0
        session.execute(update(Retrieval).values(obstacle=obstacle, setbacks=setbacks))


class Puller:
    def __init__(self, settings: Settings, database: Database, arrivals: Arrivals) -> None:
        self._settings, self._database, self._arrivals = settings, database, arrivals
        self._source, self._stop = Source(settings), threading.Event()
        self._finder = Finder(self._source)
        self._fetcher = Fetcher(settings, self._source, arrivals, self._stop)
        self._next_pull = self._next_call = 0.0
        self._setbacks, self._was_scheduled = 0, False
        self._newest_request: int | None = None
        self._obstacle = self._pressure = ""
        self._tidy()

    def run(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            try:
                pause = PAUSE_SECONDS if self._step() else IDLE_SECONDS
            except Exception:
                logger.exception("Retrieval failed, and is tried again")
                pause = self._settings.delivery.longest_retry_seconds

    def stop(self) -> None:
        self._stop.set()
        self._source.caller.hang_up()

    def _tidy(self) -> None:
        with self._database.reading() as session:
            under_way, purged = ledger.under_way(session), ledger.purged_under_way(session)
            newest = session.scalar(select(func.max(Retrieval.id)))
        self._arrivals.hold(under_way)
        if purged:
            with self._database.writing() as session:
                ledger.end_purged(session)
        # A new request often follows a repair.
        if newest != self._newest_request:
            self._newest_request, self._next_call, self._setbacks = newest, 0, 0

    def _step(self) -> bool:
        """True if the source was called."""
        self._tidy()
        if self._newest_request is None or time.monotonic() < self._next_call:
            return False
        with self._database.reading() as session:
            search, pull = self._next_search(session), self._next_study(session)
        try:
            if search:
                self._answer(search)
            if pull:
                with suppress(Withdrawn):
                    self._pull(pull)
        except TryLater as cause:
            if not self._stop.is_set():
                self._setbacks += 1
                self._next_call = time.monotonic() + retry_seconds(self._setbacks, self._settings.delivery)
                self._report(sentence(cause), is_setback=True)
            return False
        if search or pull:
            self._setbacks = 0
        if not self._setbacks or self._pressure:
            self._report(self._pressure, is_setback=False)
        return bool(search or pull)

    def _report(self, obstacle: str, *, is_setback: bool) -> None:
        if obstacle != self._obstacle and (is_setback or "room" in obstacle):
            logger.warning("Retrieval waits. %s", obstacle)
        self._obstacle = obstacle
        _tell(self._database, obstacle, is_setback)

    def _next_search(self, session: Session) -> Search | None:
        """The schedule and the requests take turns, since either can keep a slow source busy."""
        due = select(Search).join(Retrieval).where(Search.due_at <= time.time()).limit(1)
        turns = (not self._was_scheduled, self._was_scheduled)
        for is_scheduled in turns if self._settings.retrieval.schedule else (False,):
            own = due.where(Retrieval.scheduled == is_scheduled)
            if search := session.scalar(own.order_by(Search.due_at, Search.id)):
                self._was_scheduled = is_scheduled
                return search
        return None

    def _next_study(self, session: Session) -> Pull | None:
        due = select(Pull).where(Pull.due_at <= time.time(), Pull.study.is_not(None)).limit(1)
        waiting = due.filter_by(state=PullState.WAITING).join(Retrieval)
        if not self._settings.retrieval.schedule:
            waiting = waiting.where(~Retrieval.scheduled | Pull.id.in_(select(Match.pull_id)))
        # What is begun goes first, whatever the backlog: it is a part of the backlog until it has come.
        begun = session.scalar(due.filter_by(state=PullState.PULLING).order_by(Pull.due_at))
        pull = begun or session.scalar(waiting.order_by(Retrieval.scheduled.desc(), Pull.due_at, Pull.id))
        self._pressure = (self._lack_of_room() or ("" if begun else self._backlog(session))) if pull else ""
        return None if self._pressure or time.monotonic() < self._next_pull else pull

    def _lack_of_room(self) -> str:
        disk, gib = shutil.disk_usage(self._settings.data_dir), self._settings.retrieval.keep_free_gib
        needed = gib * (1 << 30) if gib else min(KEEP_FREE_BYTES, KEEP_FREE_SHARE * disk.total)
        if disk.free >= needed and self._arrivals.spool.has_room():
            return ""
        return (
            f"The data folder's disk has less room than `retrieval.keep_free_gib`, {needed / (1 << 30):.3g}. "
            "Pulling goes on when images have expired."
        )

    def _backlog(self, session: Session) -> str:
        studies = session.scalar(select(func.count(Job.study_uid.distinct())).where(Job.state.in_(BACKLOG)))
        is_full = (studies or 0) >= self._settings.retrieval.max_backlog
        return "Pulling goes at the pace of the analysis (`retrieval.max_backlog`)." if is_full else ""

    def _answer(self, asked: Search) -> None:
        found = trouble = None
        try:
            with self._finder.connected():
                found = self._finder.studies(Query(**asked.query or {}))
        except (Refused, TryLater) as cause:
            trouble = cause
        with self._database.writing() as session:
            search = session.get(Search, asked.id)
            if search and search.query and found:
                ledger.note_found(session, search, found.studies.values())
                if found.doubt and found.doubt != search.reason:
                    logger.warning("request %d, search %d: %s", search.retrieval_id, search.id, found.doubt)
                ledger.end_search(search, found.doubt)
                search.answered_at = time.time()
            elif search and search.query and trouble and self._is_last_try(search, trouble):
                logger.warning("request %d: a query is given up. %s", search.retrieval_id, sentence(trouble))
                ledger.end_search(search, sentence(trouble))
        if isinstance(trouble, TryLater):
            raise trouble

    def _pull(self, waiting: Pull) -> None:
        attempt = Attempt(self._settings, self._database, waiting)
        try:
            if plan := attempt.look(self._finder):
                self._next_pull = time.monotonic() + 60 / self._settings.retrieval.studies_per_minute
                attempt.fetch(plan, self._fetcher, self._arrivals)
        except (Refused, TryLater) as trouble:
            with attempt.editing() as (session, pull):
                pull.reason = sentence(trouble)
                if self._is_last_try(pull, trouble):
                    attempt.give_up(session, pull, pull.reason)
                else:
                    attempt.put_back(session, pull)
            if isinstance(trouble, TryLater):
                raise

    def _is_last_try(self, row: Search | Pull, trouble: Exception) -> bool:
        """Otherwise it is put off, so that it holds up no other. An outage or our own stop is no try."""
        if isinstance(trouble, Refused) and not self._stop.is_set():
            row.failures += 1
        row.due_at = time.time() + retry_seconds(row.failures or 1, self._settings.delivery)
        return row.failures >= self._settings.retrieval.tries
