"""What an attempt at analysis does to its job. Only the node records it, whichever machine made it."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node.logs import trace_of
from pulmonode.node.routing import choice, notices
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.room import is_disk_full
from pulmonode.node.store.tables import Job, JobState, Stage, StoredObject
from pulmonode.node.work.messages import Finished, Made, Stopped

LATER_SECONDS = 15
LONGEST_PAUSE_SECONDS = 600
LATER = " The job will be tried again."
WAITING = "Waiting in case more images come. "
RESULT = "result"
"""Its place in an attempt's folder."""


class Outcomes:
    """With `begin`, `drafting` and `conclude`, it holds the attempts that the node makes itself."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._data = DataFolder(settings.data_dir)
        self._started_at = time.time()

    def begin(self, workflow_id: str) -> bool:
        with self._database.writing() as session:
            if job := own_job(session, workflow_id):
                note_start(job)
        return bool(job)

    @contextmanager
    def drafting(self, workflow_id: str) -> Iterator[Path]:
        try:
            yield self._data.scratch / workflow_id / RESULT
        finally:
            shutil.rmtree(self._data.scratch / workflow_id, ignore_errors=True)

    def conclude(self, workflow_id: str, made: Made) -> None:
        with self._database.writing() as session:
            if job := own_job(session, workflow_id):
                self.record(session, job, made, self._data.scratch / workflow_id / RESULT)

    def record(self, session: Session, job: Job, made: Made, out: Path) -> None:
        """results/ changes only under the write lock, on which retention and purge rely."""
        job.workflow_id, job.history = None, made.history
        # By the node's clock, whatever that of the worker says.
        shift = job.changed_at - made.began_at
        job.stages = [
            Stage(name=name, started_at=start + shift, ended_at=end + shift)
            for name, (start, end) in made.stages.items()
        ]
        if isinstance(written := made.notice or made.outcome, Finished):
            if out.exists():
                self._data.keep_result(out, written.uid)
            if not self._data.holds_result(written.uid, written.objects):
                job.move(JobState.QUEUED, "The earlier result has just expired, and is made again.")
                return
        if made.notice:
            job.notice_uid, job.objects = made.notice.uid, cast(list[StoredObject], made.notice.objects)
        self._move_on(session, job, made.outcome)

    def _move_on(self, session: Session, job: Job, outcome: Finished | Stopped) -> None:
        if isinstance(outcome, Finished):
            job.result_uid, job.objects = outcome.uid, cast(list[StoredObject], outcome.objects)
            if job.kills:
                _acquit(session)
            if outcome.partial:
                self._wait(job, "The lungs are cut off.")
            else:
                choice.offer(session, job, self._settings)
        elif outcome.kind == "incomplete":
            self._wait(job, outcome.reason)
        elif outcome.was_killed:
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


def own_job(session: Session, workflow_id: str) -> Job | None:
    """None if the job has since been cancelled, purged or given to another attempt."""
    return session.scalar(select(Job).filter_by(workflow_id=workflow_id))


def note_start(job: Job, host: str = "") -> None:
    where = f", by a worker on {host}" if host else ""
    job.move(JobState.ANALYSING, f"{job.images} images under the profile {job.profile}{where}.")


def note_loss(job: Job) -> None:
    """Free a job whose attempt has vanished through no fault of its own."""
    job.workflow_id = None
    if job.state is JobState.ANALYSING:
        job.move(JobState.QUEUED, "The analysis was interrupted and starts again.")


def note_kill(job: Job, cause: str) -> None:
    """Queue a job whose analysis was killed, alone or with its machine. It costs none of the job's tries.

    The pauses let other jobs pass a series that brings the node down, and an innocent one outlast a storm.
    """
    job.workflow_id, job.kills = None, job.kills + 1
    pause = 0 if job.kills == 1 else min(2 ** (job.kills - 1), LONGEST_PAUSE_SECONDS)
    job.due_at = time.time() + pause if pause else 0
    job.move(JobState.QUEUED, f"{cause} It starts again{f' in {pause} s' if pause else ''}.")


def _acquit(session: Session) -> None:
    """A job that was killed has got through, so something other than a scan was killing. All start afresh.

    Scans that bring the machine down never get through, and so cannot clear each other.
    """
    suspects = update(Job).filter_by(state=JobState.QUEUED, workflow_id=None).where(Job.kills > 0)
    session.execute(suspects.values(kills=0))


def stopped_by(error: Exception) -> Stopped:
    """For an exception outside the analysis process."""
    if is_disk_full(error):
        return Stopped(kind="later", reason="The data folder is full.")
    if isinstance(error, OSError):
        return Stopped(kind="later", reason=f"The system refused: {error.strerror}.")
    if isinstance(error, OperationalError):
        return Stopped(kind="later", reason="The job table could not be used.", trace=trace_of(error))
    return Stopped.by_bug(error)


def end_wait(session: Session, job: Job, settings: Settings) -> None:
    """No more images came: send the flagged result or, if there is none, refuse the series."""
    if job.result_uid:
        choice.offer(session, job, settings)
    else:
        job.move(JobState.REFUSED, job.reason.removeprefix(WAITING))
        notices.send(session, job, settings)
