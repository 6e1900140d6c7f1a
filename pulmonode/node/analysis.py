"""One attempt at analysing a job, and what its outcome does to the job."""

import hashlib
import logging
import shutil
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, cast

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node import choice, notices
from pulmonode.node.analyst import Analyst
from pulmonode.node.child_process import Killed
from pulmonode.node.data_folder import DataFolder
from pulmonode.node.database import Database
from pulmonode.node.logs import trace_of
from pulmonode.node.messages import Finished, NoticeRequest, Request, Step, Stopped
from pulmonode.node.request import request_for
from pulmonode.node.room import is_disk_full
from pulmonode.node.tables import Job, JobState, Stage, StoredObject
from pulmonode.progress import Progress

logger = logging.getLogger(__name__)

RECENT_RESULTS = 1000
LATER_SECONDS = 15
ASK_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 600
LATER = " The job will be tried again."
WAITING = "Waiting in case more images come. "

Outcome = TypeVar("Outcome", bound=Finished | Stopped)


@dataclass
class _Made:
    """What an attempt came to. Its files are in scratch/ until it is recorded."""

    outcome: Finished | Stopped
    notice: Finished | None = None
    stages: list[Stage] = field(default_factory=list)
    history: list[str] = field(default_factory=list)


class Analysis:
    def __init__(self, settings: Settings, database: Database, analyst: Analyst, progress: Progress) -> None:
        self._settings, self._database, self._analyst, self._progress = settings, database, analyst, progress
        self._data = DataFolder(settings.data_dir)
        self._recent: OrderedDict[str, Finished] = OrderedDict()
        self._started_at = time.time()
        profiles = settings.load_profiles()
        self._clinical_tables = [profile.clinical.table for profile in profiles if profile.clinical]

    def attempt(self, job_id: int, workflow_id: str) -> None:
        with self._database.reading() as session:
            profile = session.scalar(select(Job.profile).filter_by(id=job_id, workflow_id=workflow_id))
        # A job is analysing only while the child works on it, so a kill during a start is not its own.
        obstacle = self._analyst.prepare(profile) if profile else None
        with self._database.writing() as session:
            if not (job := _own_job(session, job_id, workflow_id)):
                return
            if obstacle:
                job.workflow_id = None
                self._record(session, job, obstacle)
                return
            job.move(JobState.ANALYSING, f"{job.images} images under the profile {job.profile}.")
        out = self._data.scratch / workflow_id / "result"
        try:
            out.parent.mkdir()
            self._conclude(job_id, workflow_id, out, self._analyse(job_id, workflow_id, out))
        except Exception as error:  # noqa: BLE001 (a bug is counted against the job, so that it cannot loop)
            self._conclude(job_id, workflow_id, out, _Made(_logged(job_id, _stopped_by(error))))
        finally:
            shutil.rmtree(out.parent, ignore_errors=True)

    def _conclude(self, job_id: int, workflow_id: str, out: Path, made: _Made) -> None:
        """results/ changes only under the write lock, on which retention and purge rely."""
        with self._database.writing() as session:
            if not (job := _own_job(session, job_id, workflow_id)):
                return
            job.workflow_id, job.stages, job.history = None, made.stages, made.history
            if isinstance(written := made.notice or made.outcome, Finished):
                if out.exists():
                    self._data.keep_result(out, written.uid)
                elif not self._is_kept(written):
                    job.move(JobState.QUEUED, "The earlier result has just expired, and is made again.")
                    return
            if made.notice:
                job.notice_uid, job.objects = made.notice.uid, cast(list[StoredObject], made.notice.objects)
            self._record(session, job, made.outcome)

    def _is_kept(self, result: Finished) -> bool:
        folder = self._data.results / result.uid
        return folder.is_dir() and all((folder / each["file"]).is_file() for each in result.objects)

    def _analyse(self, job_id: int, workflow_id: str, out: Path) -> _Made:
        limits = self._settings.analysis

        def is_wanted() -> bool:
            with self._database.reading() as session:
                return session.scalar(select(Job.workflow_id).filter_by(id=job_id)) == workflow_id

        with self._database.reading() as session:
            if not (job := _own_job(session, job_id, workflow_id)):
                return _Made(Stopped(kind="later", reason="The attempt is no longer the job's."))
            request, history = request_for(session, job, self._settings, out)
            may_tell = notices.is_due(session, job, self._settings)
        if job.kills >= limits.kills:
            reason = f"The analysis was killed {job.kills} times (analysis.kills), perhaps for its memory."
            made = _Made(Stopped(kind="crashed", reason=reason))
        else:
            outcome, stages = self._recall_or_run(request, is_wanted)
            made = _Made(_logged(job_id, outcome), stages=stages, history=history)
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
    ) -> tuple[Finished | Stopped, list[Stage]]:
        """A PACS that forwards changed studies sends each scan again once our results are in it.

        Files are named by their content, and profiles and weights are fixed for one generation of the child.
        The clinical table is not.
        """
        tables = [table.exists() and table.stat().st_mtime_ns for table in self._clinical_tables]
        facts = f"{request.model_dump_json(exclude={'out', 'standing'})} {tables} {self._analyst.generation}"
        key = hashlib.sha256(facts.encode()).hexdigest()
        known, standing = self._recent.get(key), request.standing
        if known and standing and standing.digest.result_uid == known.uid and self._is_kept(known):
            return known, []
        outcome, stages = self._run(request, is_wanted)
        if isinstance(outcome, Finished):
            self._recent[key] = outcome
            if len(self._recent) > RECENT_RESULTS:
                self._recent.popitem(last=False)
        return outcome, stages

    def _run(
        self, request: Request | NoticeRequest, is_wanted: Callable[[], bool]
    ) -> tuple[Finished | Stopped, list[Stage]]:
        stages: dict[str, Stage] = {}

        def on_step(step: Step) -> None:
            first = Stage(name=step.stage, started_at=step.at, ended_at=step.at)
            stages.setdefault(step.stage, first)["ended_at"] = step.at
            self._progress(step.stage, step.done, step.total)

        return self._analyst.analyse(request, on_step, _seldom(is_wanted)), list(stages.values())

    def _record(self, session: Session, job: Job, outcome: Finished | Stopped) -> None:
        if isinstance(outcome, Finished):
            job.result_uid, job.objects = outcome.uid, cast(list[StoredObject], outcome.objects)
            if outcome.partial:
                self._wait(job, "The lungs are cut off.")
            else:
                choice.offer(session, job, self._settings)
        elif outcome.kind == "incomplete":
            self._wait(job, outcome.reason)
        elif isinstance(outcome, Killed):
            note_kill(job, outcome.reason)
        elif outcome.kind == "later":
            job.due_at = time.time() + LATER_SECONDS
            job.move(JobState.QUEUED, outcome.reason + LATER)
        elif outcome.kind == "crashed" and job.kills >= self._settings.analysis.kills:
            job.move(JobState.FAILED, outcome.reason)
            notices.send(session, job, self._settings)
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
        # No image could come while the node was down.
        job.due_at = max(job.received_at, self._started_at) + self._settings.series.longest_wait_seconds
        job.move(JobState.WAITING, WAITING + cause)


def note_kill(job: Job, cause: str) -> None:
    """Queue a job whose analysis was killed, alone or with the node. It costs none of the job's tries.

    The pauses let other jobs pass a series that brings the node down, and an innocent one outlast a storm.
    """
    job.workflow_id, job.kills = None, job.kills + 1
    pause = 0 if job.kills == 1 else min(2 ** (job.kills - 1), LONGEST_PAUSE_SECONDS)
    job.due_at = time.time() + pause if pause else 0
    job.move(JobState.QUEUED, f"{cause} It starts again{f' in {pause} s' if pause else ''}.")


def _own_job(session: Session, job_id: int, workflow_id: str) -> Job | None:
    """None if the job has since been cancelled, purged or given to another attempt."""
    return session.scalar(select(Job).filter_by(id=job_id, workflow_id=workflow_id))


def _stopped_by(error: Exception) -> Stopped:
    """For an exception on the node's side of an attempt."""
    if is_disk_full(error):
        return Stopped(kind="later", reason="The data folder is full.")
    if isinstance(error, OSError):
        return Stopped(kind="later", reason=f"The system refused: {error.strerror}.")
    if isinstance(error, OperationalError):
        return Stopped(kind="later", reason="The job table could not be used.", trace=trace_of(error))
    return Stopped.by_bug(error)


def _seldom(is_wanted: Callable[[], bool]) -> Callable[[], bool]:
    """A stage may report each slice, and the table need not be read as often."""
    ask_at = time.monotonic() + ASK_SECONDS

    def throttled() -> bool:
        nonlocal ask_at
        if time.monotonic() < ask_at:
            return True
        ask_at = time.monotonic() + ASK_SECONDS
        return is_wanted()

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


def end_wait(session: Session, job: Job, settings: Settings) -> None:
    """No more images came: send the flagged result or, if there is none, refuse the series."""
    if job.result_uid:
        choice.offer(session, job, settings)
    else:
        job.move(JobState.REFUSED, job.reason.removeprefix(WAITING))
        notices.send(session, job, settings)
