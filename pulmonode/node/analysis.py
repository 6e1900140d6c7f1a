"""One attempt at analysing a job, and what its outcome does to the job."""

import hashlib
import logging
import shutil
import time
from collections import OrderedDict
from typing import cast

from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node import notices
from pulmonode.node.analyst import Analyst
from pulmonode.node.data_folder import DataFolder
from pulmonode.node.database import Database
from pulmonode.node.delivery import plan_deliveries
from pulmonode.node.messages import Finished, NoticeRequest, Request, Step, Stopped
from pulmonode.node.request import request_for
from pulmonode.node.tables import Job, JobState, Stage, StoredObject
from pulmonode.progress import Progress

logger = logging.getLogger(__name__)

RECENT_RESULTS = 1000
LATER_SECONDS = 15
LATER = " The job will be tried again."
WAITING = "Waiting in case more images come. "


class Analysis:
    def __init__(self, settings: Settings, database: Database, analyst: Analyst, progress: Progress) -> None:
        self._settings, self._database, self._analyst, self._progress = settings, database, analyst, progress
        self._data = DataFolder(settings.data_dir)
        self._recent: OrderedDict[str, Finished] = OrderedDict()
        profiles = settings.load_profiles()
        self._clinical_tables = [profile.clinical.table for profile in profiles if profile.clinical]

    def attempt(self, job_id: int, workflow_id: str) -> None:
        with self._database.writing() as session:
            job = session.get_one(Job, job_id)
            if job.workflow_id != workflow_id:
                return
            job.move(JobState.ANALYSING, f"{job.images} images under the profile {job.profile}.")
        with self._database.reading() as session:
            job = session.get_one(Job, job_id)
            out = self._data.scratch / workflow_id / "result"
            request, history = request_for(session, job, self._settings, out)
            is_last_try = job.failures + 1 >= self._settings.analysis.tries
            may_tell = notices.is_due(session, job, self._settings)
        outcome, stages = self._recall_or_run(request)
        _log_trace(job_id, outcome)
        notice = None
        if isinstance(outcome, Stopped) and may_tell and (reason := _to_tell(outcome, is_last_try)):
            notice = self._write_notice(job_id, request, reason)
            if notice.kind == "later":
                outcome = notice
        with self._database.writing() as session:
            job = session.get_one(Job, job_id)
            if job.workflow_id == workflow_id:
                job.workflow_id, job.stages, job.history = None, stages, history
                if isinstance(notice, Finished):
                    job.notice_uid, job.objects = notice.uid, cast(list[StoredObject], notice.objects)
                self._record(session, job, outcome)

    def _write_notice(self, job_id: int, request: Request, reason: str) -> Finished | Stopped:
        """Within the attempt, so that no crash of the node can come between a refusal and its notice."""
        for decode in (True, False):
            notice, _ = self._run(
                NoticeRequest(files=request.files, out=request.out, reason=reason, decode=decode)
            )
            _log_trace(job_id, notice)
            if notice.kind != "crashed":
                break
        if isinstance(notice, Stopped) and notice.kind != "later":
            logger.info('job %d sends no "Not analysed". %s', job_id, notice.reason)
        return notice

    def _recall_or_run(self, request: Request) -> tuple[Finished | Stopped, list[Stage]]:
        """A PACS that forwards changed studies sends each scan again once our results are in it.

        Files are named by their content, and profiles and weights are fixed while the node runs. The
        clinical table is not.
        """
        tables = [table.exists() and table.stat().st_mtime_ns for table in self._clinical_tables]
        key = hashlib.sha256(f"{request.model_dump_json(exclude={'out'})} {tables}".encode()).hexdigest()
        if (known := self._recent.get(key)) and (self._data.results / known.uid).is_dir():
            return known, []
        outcome, stages = self._run(request)
        if isinstance(outcome, Finished):
            self._recent[key] = outcome
            if len(self._recent) > RECENT_RESULTS:
                self._recent.popitem(last=False)
        return outcome, stages

    def _run(self, request: Request | NoticeRequest) -> tuple[Finished | Stopped, list[Stage]]:
        stages: dict[str, Stage] = {}

        def on_step(step: Step) -> None:
            first = Stage(name=step.stage, started_at=step.at, ended_at=step.at)
            stages.setdefault(step.stage, first)["ended_at"] = step.at
            self._progress(step.stage, step.done, step.total)

        try:
            outcome = self._analyst.analyse(request, on_step)
            if isinstance(outcome, Finished):
                self._data.keep_result(request.out, outcome.uid)
        except OSError as error:
            outcome = Stopped(kind="later", reason=f"The system refused: {error.strerror}.")
        except Exception as error:  # noqa: BLE001 (counted against the job, so that it cannot loop)
            outcome = Stopped.by_bug(error)
        finally:
            shutil.rmtree(request.out.parent, ignore_errors=True)
        return outcome, list(stages.values())

    def _record(self, session: Session, job: Job, outcome: Finished | Stopped) -> None:
        if isinstance(outcome, Finished):
            job.result_uid, job.objects = outcome.uid, cast(list[StoredObject], outcome.objects)
            if outcome.partial:
                self._wait(job, "The lungs are cut off.")
            else:
                plan_deliveries(session, job, self._settings, job.destinations)
        elif outcome.kind == "incomplete":
            self._wait(job, outcome.reason)
        elif outcome.kind == "later":
            job.due_at = time.time() + LATER_SECONDS
            job.move(JobState.QUEUED, outcome.reason + LATER)
        elif outcome.kind == "crashed":
            job.failures += 1
            tries = self._settings.analysis.tries
            state = JobState.QUEUED if job.failures < tries else JobState.FAILED
            job.move(state, f"{outcome.reason} That was try {job.failures} of {tries}.")
            notices.send(session, job, self._settings)
        else:
            job.move(JobState(outcome.kind), outcome.reason)
            notices.send(session, job, self._settings)

    def _wait(self, job: Job, cause: str) -> None:
        """A transfer that has stalled looks like a series with a gap, or like a scan of half the chest."""
        job.due_at = job.received_at + self._settings.series.longest_wait_seconds
        job.move(JobState.WAITING, WAITING + cause)


def _log_trace(job_id: int, outcome: Finished | Stopped) -> None:
    if isinstance(outcome, Stopped) and outcome.trace:
        logger.error("job %d: %s\n%s", job_id, outcome.reason, outcome.trace.rstrip())


def _to_tell(outcome: Stopped, is_last_try: bool) -> str:
    """The reason for a reader, if the job ends here or when its wait does."""
    if outcome.kind == "crashed" and is_last_try:
        return "The analysis failed for a technical reason. The node's administrator can see which."
    return outcome.reason if outcome.kind in ("refused", "incomplete") else ""


def end_wait(session: Session, job: Job, settings: Settings) -> None:
    """No more images came: send the flagged result or, if there is none, refuse the series."""
    if job.result_uid:
        plan_deliveries(session, job, settings, job.destinations)
    else:
        job.move(JobState.REFUSED, job.reason.removeprefix(WAITING))
        notices.send(session, job, settings)
