"""Finding all that the node holds of one patient."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pulmonode.dicom_io.errors import hushed, unfit_if_damaged
from pulmonode.dicom_io.headers import read_file, text
from pulmonode.dicom_io.patients import KEY_ATTRIBUTES, key_of
from pulmonode.errors import SettingsError, UnfitInput
from pulmonode.node.housekeeping.removal import batches
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import Event, Job, JobState

# In these states a job's images have been compared with each other, or only one patient's were wanted.
_SETTLED = (JobState.HELD, JobState.DELIVERING, JobState.DELIVERED, JobState.SKIPPED)


@dataclass(frozen=True)
class Patient:
    """An ID, and whose ID it is. None stands for any."""

    id: str
    issuer: str | None = None
    sender: str | None = None

    def is_named(self, patient_id: str, issuer: str, sender: str) -> bool:
        return patient_id == self.id and self.issuer in (None, issuer) and self.sender in (None, sender)


@dataclass
class Traces:
    jobs: list[Job] = field(default_factory=list)
    """The patient's own."""
    others: list[Job] = field(default_factory=list)
    """Other patients' jobs of the same series, as after a correction or a mix-up."""
    strays: list[Path] = field(default_factory=list)
    """The patient's images in the folders of those series."""
    sources: set[tuple[str, str, str]] = field(default_factory=set)
    """Each issuer, sender and patient key under which the ID has come."""

    def require_one_patient(self) -> None:
        """Two hospitals can give one ID to two people. Without an issuer, the sender says whose it is."""
        issuers = {issuer for issuer, _, _ in self.sources if issuer}
        origins = sorted(
            {f"issuer {i!r}" if i else f"sender {s!r} with no issuer" for i, s, _ in self.sources}
        )
        keys = {key for _, _, key in self.sources}
        if len(issuers) > 1 or (len(origins) > 1 and (len(keys) > 1 or "" in keys)):
            raise SettingsError(
                f"This ID may be that of several people: it came from {', and from '.join(origins)}. "
                "Choose with --issuer ('' for none) and --sender. Nothing was removed."
            )


class Tracer:
    def __init__(self, data: DataFolder, patient: Patient) -> None:
        self._data, self._spool, self._patient = data, Spool(data), patient
        self._headers: dict[Path, tuple[str, str, str] | None] = {}

    def find(self, session: Session) -> Traces:
        known = set(session.scalars(select(Job.series_uid).filter_by(patient_id=self._patient.id)))
        own = select(Job.study_uid).filter_by(patient_id=self._patient.id)
        unnamed = select(Job.series_uid).filter_by(patient_id="").where(Job.study_uid.in_(own))
        traces, nameless = Traces(), []
        for jobs in jobs_by_series(session, {*known, *session.scalars(unnamed), *self._in_doubt(session)}):
            self._trace_series(jobs, traces)
            if not any(job.patient_id or job.state is JobState.RECEIVING for job in jobs):
                nameless += jobs
        # A series whose header could not be read goes with the rest of its study.
        studies = {job.study_uid for job in traces.jobs}
        traces.jobs += [job for job in nameless if job.study_uid in studies and job not in traces.jobs]
        traces.jobs.sort(key=lambda job: job.id)
        return traces

    def _in_doubt(self, session: Session) -> list[str]:
        """The series whose folder may hold a patient whom their jobs do not name."""
        arrivals = select(Event.job_id).filter_by(state=JobState.RECEIVING).group_by(Event.job_id)
        doubts = (
            Job.state.in_([state for state in JobState if state not in _SETTLED]),
            Job.patient_id == "",
            Job.id.in_(arrivals.having(func.count() > 1)),
        )
        series = {uid for doubt in doubts for uid in session.scalars(select(Job.series_uid).where(doubt))}
        return [uid for uid in series if self._spool.folder(uid).exists()]

    def _trace_series(self, jobs: list[Job], traces: Traces) -> None:
        patient, senders = self._patient, {job.sender for job in jobs}
        headers = {
            path: found for path in self._spool.files(jobs[0].series_uid) if (found := self._read(path))
        }
        images, sources = [], set()
        for path, (patient_id, issuer, key) in headers.items():
            if named := {(issuer, s, key) for s in senders if patient.is_named(patient_id, issuer, s)}:
                images.append(path)
                sources |= named
        others: list[Job] = []
        for job in jobs:
            # Until a series has arrived, only its images say whose it is.
            if headers and (job.state is JobState.RECEIVING or not job.patient_id):
                is_own = len(images) == len(headers)
            elif is_own := patient.is_named(job.patient_id, job.issuer, job.sender):
                sources.add((job.issuer, job.sender, job.patient_key))
            (traces.jobs if is_own else others).append(job)
        traces.sources |= sources
        if others and (images or len(others) < len(jobs)):
            traces.others += others
            traces.strays += images

    def _read(self, path: Path) -> tuple[str, str, str] | None:
        """Files are named by their content, so each is read once."""
        if path not in self._headers:
            try:
                with hushed(), unfit_if_damaged("A header"):
                    header = read_file(path, only=[*KEY_ATTRIBUTES, "IssuerOfPatientID"])
                    found = text(header, "PatientID"), text(header, "IssuerOfPatientID"), key_of(header)
            except (UnfitInput, FileNotFoundError):
                found = None
            self._headers[path] = found
        return self._headers[path]


def jobs_by_series(session: Session, series_uids: Iterable[str]) -> list[list[Job]]:
    jobs = defaultdict(list)
    for batch in batches(series_uids):
        for job in session.scalars(select(Job).where(Job.series_uid.in_(batch)).order_by(Job.id)):
            jobs[job.series_uid].append(job)
    return list(jobs.values())
