"""One attempt at analysing a job, in the node or in a worker. It only reads the job table."""

import hashlib
import logging
import shutil
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Protocol, TypeVar

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from pulmonode.config.settings import Settings
from pulmonode.node.routing import notices
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Job
from pulmonode.node.work.analyst import Analyst
from pulmonode.node.work.messages import Finished, Made, NoticeRequest, Request, Step, Stopped
from pulmonode.node.work.outcomes import own_job, stopped_by
from pulmonode.node.work.request import request_for
from pulmonode.progress import Progress

logger = logging.getLogger(__name__)

RECENT_RESULTS = 1000
ASK_SECONDS = 0.25

Outcome = TypeVar("Outcome", bound=Finished | Stopped)
Stages = dict[str, tuple[float, float]]


class Holder(Protocol):
    """What an attempt reports to."""

    def begin(self, workflow_id: str) -> bool:
        """False if it may not."""

    def drafting(self, workflow_id: str) -> AbstractContextManager[Path]:
        """Where its result is written."""

    def conclude(self, workflow_id: str, made: Made) -> None: ...


class Analysis:
    def __init__(
        self, settings: Settings, database: Database, analyst: Analyst, progress: Progress, holder: Holder
    ) -> None:
        self._settings, self._database, self._analyst, self._progress = settings, database, analyst, progress
        self._holder, self._data = holder, DataFolder(settings.data_dir)
        self._recent: OrderedDict[str, Finished] = OrderedDict()
        profiles = settings.load_profiles()
        self._clinical_tables = [profile.clinical.table for profile in profiles if profile.clinical]

    def attempt(self, job_id: int, workflow_id: str) -> None:
        with self._database.reading() as session:
            profile = session.scalar(select(Job.profile).filter_by(workflow_id=workflow_id))
        # A job is analysing only while the child works on it, so a kill during a start is not its own.
        if profile and (obstacle := self._analyst.prepare(profile)):
            self._holder.conclude(workflow_id, Made(outcome=obstacle))
            return
        began_at = time.time()
        if not self._holder.begin(workflow_id):
            return
        with self._holder.drafting(workflow_id) as out:
            try:
                out.parent.mkdir()
                made = self._analyse(job_id, workflow_id, out)
                made.began_at = began_at
                self._holder.conclude(workflow_id, made)
            except Exception as error:  # noqa: BLE001 (a bug counts against the job, so that it cannot loop)
                self._holder.conclude(workflow_id, Made(outcome=_logged(job_id, stopped_by(error))))

    def _analyse(self, job_id: int, workflow_id: str, out: Path) -> Made:
        limits = self._settings.analysis

        def is_wanted() -> bool:
            with suppress(OperationalError), self._database.reading() as session:
                return session.scalar(select(Job.workflow_id).filter_by(id=job_id)) == workflow_id
            # The database may be back by the time the result is.
            return True

        with self._database.reading() as session:
            if not (job := own_job(session, workflow_id)):
                return Made(outcome=Stopped(kind="later", reason="The attempt is no longer the job's."))
            request, history = request_for(session, job, self._settings, out)
            may_tell = notices.is_due(session, job, self._settings)
        if job.kills >= limits.kills:
            reason = f"The analysis was killed {job.kills} times (analysis.kills), perhaps for its memory."
            made = Made(outcome=Stopped(kind="crashed", reason=reason))
        else:
            outcome, stages = self._recall_or_run(request, is_wanted)
            made = Made(outcome=_logged(job_id, outcome), stages=stages, history=history)
        is_last_try = job.failures + 1 >= limits.tries or job.kills >= limits.kills
        if isinstance(made.outcome, Stopped) and may_tell and (reason := _to_tell(made.outcome, is_last_try)):
            # The notice may draw the killer too, so each kill past the limit makes it do less.
            ways = (True, False)[max(0, job.kills - limits.kills) :]
            notice = self._write_notice(job_id, request, reason, ways, is_wanted)
            if isinstance(notice, Finished):
                made.notice = notice
            elif notice and notice.kind == "later":
                made.outcome = notice
        return made

    def _write_notice(
        self, job_id: int, request: Request, reason: str, ways: Iterable[bool], is_wanted: Callable[[], bool]
    ) -> Finished | Stopped | None:
        """Within the attempt, so that no crash of the node can come between a refusal and its notice."""
        notice = None
        for decode in ways:
            shutil.rmtree(request.out, ignore_errors=True)
            asked = NoticeRequest(files=request.files, out=request.out, reason=reason, decode=decode)
            notice = _logged(job_id, self._run(asked, is_wanted)[0])
            if notice.kind != "crashed":
                break
        if isinstance(notice, Stopped) and notice.kind != "later":
            logger.info('job %d sends no "Not analysed". %s', job_id, notice.reason)
        return notice

    def _recall_or_run(
        self, request: Request, is_wanted: Callable[[], bool]
    ) -> tuple[Finished | Stopped, Stages]:
        """A PACS that forwards changed studies sends each scan again once our results are in it.

        Files are named by their content, and profiles and weights are fixed for one generation of the child.
        The clinical table is not.
        """
        tables = [table.exists() and table.stat().st_mtime_ns for table in self._clinical_tables]
        facts = f"{request.model_dump_json(exclude={'out', 'standing'})} {tables} {self._analyst.generation}"
        key = hashlib.sha256(facts.encode()).hexdigest()
        known, standing = self._recent.get(key), request.standing
        stands = known and standing and standing.digest.result_uid == known.uid
        if known and stands and self._data.holds_result(known.uid, known.objects):
            return known, {}
        outcome, stages = self._run(request, is_wanted)
        if isinstance(outcome, Finished):
            self._recent[key] = outcome
            if len(self._recent) > RECENT_RESULTS:
                self._recent.popitem(last=False)
        return outcome, stages

    def _run(
        self, request: Request | NoticeRequest, is_wanted: Callable[[], bool]
    ) -> tuple[Finished | Stopped, Stages]:
        stages: Stages = {}

        def on_step(step: Step) -> None:
            stages[step.stage] = stages.get(step.stage, (step.at,))[0], step.at
            self._progress(step.stage, step.done, step.total)

        return self._analyst.analyse(request, on_step, _seldom(is_wanted)), stages


def _seldom(is_wanted: Callable[[], bool]) -> Callable[[], bool]:
    """A stage may report each slice, and the table need not be read as often."""
    ask_at = time.monotonic() + ASK_SECONDS

    def throttled() -> bool:
        nonlocal ask_at
        if time.monotonic() < ask_at:
            return True
        answer = is_wanted()
        ask_at = time.monotonic() + ASK_SECONDS
        return answer

    return throttled


def _logged(job_id: int, outcome: Outcome) -> Outcome:
    if isinstance(outcome, Stopped) and outcome.trace:
        logger.error("job %d: %s", job_id, outcome.reason, extra={"trace": outcome.trace})
    return outcome


def _to_tell(outcome: Stopped, is_last_try: bool) -> str:
    """The reason for a reader, if the job ends here or when its wait does."""
    if outcome.kind == "crashed" and is_last_try:
        return "The analysis failed for a technical reason. The node's administrator can see which."
    return outcome.reason if outcome.kind in ("refused", "incomplete") else ""
