"""Removing a patient.

Only the holder of the data folder deletes. So a command leaves a request there and waits for the node to
carry it out, or, if no node runs, holds the folder itself for that long. A request outlives any crash.
"""

import json
import logging
import os
import time
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sqlalchemy import select, update

from pulmonode.dicom_io.disk import sync
from pulmonode.errors import TryLater
from pulmonode.node.admin import actions
from pulmonode.node.housekeeping.removal import (
    batches,
    drop_drafts,
    drop_unnamed_results,
    erase,
    forget,
    removing,
)
from pulmonode.node.housekeeping.traces import Patient, Tracer, Traces, jobs_by_series
from pulmonode.node.retrieval import ledger
from pulmonode.node.store import audit
from pulmonode.node.store.audit import Act, Actor
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import Job, JobState, Worker

logger = logging.getLogger(__name__)

FORMAT = 1
POLL_SECONDS = 0.1


def purge(data: DataFolder, database: Database, patient: Patient, *, by: Actor, seconds: float) -> None:
    """When this returns, the patient is gone. Raises TryLater if a running node has not done it in time."""
    request, deadline = _ask(data, patient, by), time.monotonic() + seconds
    while request.exists():
        if time.monotonic() > deadline:
            raise TryLater(
                "The node has not finished the purge: a series is still arriving, or its log says why. "
                "It goes on trying. Run this again to see when the patient is gone."
            )
        with data.borrow() as no_node_runs:
            if no_node_runs:
                for leftover in data.scratch.iterdir():
                    erase(leftover)
                Purger(data, database, is_listening=False).run()
                continue
        time.sleep(POLL_SECONDS)


def _ask(data: DataFolder, patient: Patient, by: Actor) -> Path:
    draft = data.scratch / f"{uuid.uuid4().hex}.json"
    try:
        with data.open_own(draft) as file:
            json.dump({"format": FORMAT, "patient": asdict(patient), "by": asdict(by)}, file)
            file.flush()
            os.fsync(file.fileno())
        request = draft.rename(data.purges / draft.name)
    finally:
        draft.unlink(missing_ok=True)
    sync(data.purges)
    return request


@dataclass
class _Progress:
    patient: Patient
    tracer: Tracer
    by: Actor
    arriving: list[int] = field(default_factory=list)
    attempts: set[str] = field(default_factory=set)
    """The analyses that were broken off. Until it has ended, each has a folder in scratch/ or a worker."""


class Purger:
    """Carries out the requests. Whoever runs it holds the data folder."""

    def __init__(self, data: DataFolder, database: Database, *, is_listening: bool) -> None:
        self._data, self._database, self._is_listening = data, database, is_listening
        self._progress: dict[Path, _Progress] = {}

    def run(self) -> None:
        for request in sorted(self._data.purges.glob("*.json")):
            if request not in self._progress:
                asked = json.loads(request.read_bytes())
                patient = Patient(**asked["patient"])
                self._progress[request] = _Progress(
                    patient, Tracer(self._data, patient), Actor(**asked["by"])
                )
            progress = self._progress[request]
            if not self._must_wait(progress) and self._remove(progress) and not self._must_wait(progress):
                # The patient's results, and any that no job names because its analysis started over.
                for _ in drop_unnamed_results(self._data, self._database):
                    pass
                drop_drafts(self._data, self._database)
                self._data.former_database.unlink(missing_ok=True)
                data = self._data
                for folder in (data.spool, data.results, data.scratch, data.workers, data.root):
                    sync(folder)
                self._database.backend.scrub()
                request.unlink()
                del self._progress[request]

    def _must_wait(self, progress: _Progress) -> bool:
        arriving = select(Job.id).filter_by(state=JobState.RECEIVING).where(Job.id.in_(progress.arriving))
        working = select(Worker.id).where(Worker.workflow_id.in_(progress.attempts))
        with self._database.reading() as session:
            # Without a node, nothing would end a worker's lease.
            if session.scalar(arriving) or (self._is_listening and session.scalar(working)):
                return True
        return any((self._data.scratch / attempt).exists() for attempt in progress.attempts)

    def _remove(self, progress: _Progress) -> bool:
        """False if it is too early: half a series that came after the purge would bring the patient back."""
        with self._database.reading() as session:
            traces = progress.tracer.find(session)
        series, own = {job.series_uid for job in (*traces.jobs, *traces.others)}, {j.id for j in traces.jobs}
        with removing(self._data, self._database) as (session, drop):
            jobs = [job for of_series in jobs_by_series(session, series) for job in of_series]
            progress.attempts.update(job.workflow_id for job in jobs if job.id in own and job.workflow_id)
            progress.arriving = [j.id for j in jobs if j.state is JobState.RECEIVING and self._is_listening]
            is_quiet = ledger.forget_patient(
                session,
                progress.patient.id,
                [job for job in jobs if job.id in own],
                is_listening=self._is_listening,
            )
            # Reading the headers took time, in which a series may have come again, perhaps corrected.
            if progress.arriving or not is_quiet or any(_has_grown(job, traces) for job in jobs):
                for job in jobs:
                    if job.id in own and actions.is_cancellable(job) and not _has_grown(job, traces):
                        actions.cancel(session, job, by=progress.by)
                return False
            for series_uid in series - {job.series_uid for job in jobs if job.id not in own}:
                drop(Spool(self._data).folder(series_uid))
            _take_strays(traces, [job for job in jobs if job.id not in own])
            if not self._is_listening:
                # Its worker then hands nothing over, and removes what it has written.
                held = update(Worker).where(Worker.workflow_id.in_(progress.attempts))
                session.execute(held.values(workflow_id=None, made=None))
            for batch in batches(own):
                forget(session, batch)
            for job_id in sorted(own):
                audit.record(session, Act.PURGED, progress.by, job_id)
            if traces.strays:
                audit.record(session, Act.PURGED, progress.by, detail="images in other patients' series")
        if own:
            logger.info("%s purged a patient: jobs %s", progress.by.name, ", ".join(map(str, sorted(own))))
        return True


def _has_grown(job: Job, traces: Traces) -> bool:
    """Whether the job is new since the search, or has had more images."""
    return not any(
        (job.id, job.received_at) == (seen.id, seen.received_at) for seen in (*traces.jobs, *traces.others)
    )


def _take_strays(traces: Traces, others: list[Job]) -> None:
    for path in traces.strays:
        path.unlink(missing_ok=True)
    names = {path.name for path in traces.strays}
    for job in others:
        job.files = [name for name in job.files if name not in names]
        if job.state is JobState.RECEIVING:
            # These may still be the patient's, from before the correction. They are read again at its end.
            job.patient_id = job.patient_name = job.patient_key = ""
            job.accession_number = job.description = job.studied_at = ""
