"""Series that are still coming in, and the decision that they have stopped.

A series has its job in the table before its first image is stored, so after a crash every image in the
spool belongs to a job. The timers live in memory, which keeps the table out of the path of each image.
"""

import logging
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from sqlalchemy import select

from pulmonode.config.settings import Settings
from pulmonode.node.receiving.invitation import Invitation
from pulmonode.node.routing import closing, notices
from pulmonode.node.routing.standing import OPEN_STATES
from pulmonode.node.routing.triage import Triager
from pulmonode.node.store import audit
from pulmonode.node.store.database import Database
from pulmonode.node.store.spool import Draft, Spool
from pulmonode.node.store.tables import Job, JobState

logger = logging.getLogger(__name__)

CLOSING_SECONDS = 0.5
"""After this long, further quiet studies wait for the next sweep, which has other work too."""


@dataclass(frozen=True)
class Origin:
    study_uid: str
    series_uid: str
    sender: str
    called: str
    address: str = field(default="", compare=False)


@dataclass
class _Arrival:
    job_id: int
    last_at: float = field(default_factory=time.monotonic)
    writers: int = 0
    associations: set[threading.Thread] = field(default_factory=set)
    broken_off: bool = False
    """We stopped, or turned an image away, and the sender has not come back since."""


class Arrivals:
    def __init__(self, settings: Settings, database: Database, spool: Spool) -> None:
        self._settings, self._database, self.spool = settings, database, spool
        self._triager = Triager(settings)
        self._lock = threading.Lock()
        self.invitation: Invitation | None = None
        self._pulled: frozenset[str] = frozenset()
        with database.reading() as session:
            self._open = {
                Origin(job.study_uid, job.series_uid, job.sender, job.called): _Arrival(
                    job.id, broken_off=True
                )
                for job in session.scalars(select(Job).filter_by(state=JobState.RECEIVING))
            }

    def accept(self, origin: Origin, draft: Draft, association: threading.Thread) -> None:
        """Store one instance durably. Its study is held open for as long as `association` lives."""
        with self._lock:
            if (arrival := self._open.get(origin)) is None:
                arrival = self._open[origin] = _Arrival(self._open_job(origin))
            arrival.writers += 1
            if association not in arrival.associations:
                arrival.associations = {association, *(a for a in arrival.associations if a.is_alive())}
        stored = False
        try:
            self.spool.store(origin.series_uid, draft)
            stored = True
        finally:
            with self._lock:
                arrival.writers -= 1
                arrival.last_at, arrival.broken_off = time.monotonic(), not stored

    def expects(self, title: str, address: str) -> bool:
        """Whether this caller may be bringing a study that we have asked for."""
        invitation = self.invitation
        return bool(invitation and invitation.admits(title, address))

    def hold(self, study_uids: frozenset[str]) -> None:
        """These studies are being pulled. They stay open, so that no outage makes a part look like all."""
        with self._lock:
            for origin, arrival in self._open.items():
                if origin.study_uid in self._pulled - study_uids:
                    arrival.broken_off, arrival.associations = False, set()
            self._pulled = study_uids

    def close_quiet(self) -> bool:
        """Route the series of every study that has gone quiet. True if there was one."""
        with self._lock:
            studies = self._quiet_studies()
        deadline = time.monotonic() + CLOSING_SECONDS
        for study_uid, arrivals in studies.items():
            try:
                self._close(study_uid, arrivals)
            except Exception:
                numbers = ", ".join(str(arrival.job_id) for arrival in arrivals.values())
                logger.exception("job %s could not be queued, and waits another quiet period", numbers)
                for arrival in arrivals.values():
                    arrival.last_at, arrival.broken_off = time.monotonic(), False
            if time.monotonic() > deadline:
                break
        return bool(studies)

    def _quiet_studies(self) -> dict[str, dict[Origin, _Arrival]]:
        series = {origin.series_uid for origin, arrival in self._open.items() if self._is_busy(arrival)}
        # A series that is arriving in another study may be a correction, and holds this one too.
        busy = {origin.study_uid for origin in self._open if origin.series_uid in series} | self._pulled
        studies: dict[str, dict[Origin, _Arrival]] = defaultdict(dict)
        for origin, arrival in self._open.items():
            if origin.study_uid not in busy:
                studies[origin.study_uid][origin] = arrival
        return studies

    def _is_busy(self, arrival: _Arrival) -> bool:
        series = self._settings.series
        held = arrival.broken_off or any(association.is_alive() for association in arrival.associations)
        wait = series.longest_wait_seconds if held else series.quiet_seconds
        return arrival.writers > 0 or time.monotonic() - arrival.last_at < wait

    def _close(self, study_uid: str, arrivals: dict[Origin, _Arrival]) -> None:
        started_at, looks = time.monotonic(), {}
        for origin, arrival in arrivals.items():
            with self._database.reading() as session:
                if job := session.get(Job, arrival.job_id):
                    looks[origin] = closing.look_at(session, job, self.spool, self._triager)
        series = {origin.series_uid for origin in arrivals}
        with self._lock:
            # An image may have come since the study was found quiet.
            for origin, arrival in self._open.items():
                related = origin.study_uid == study_uid or origin.series_uid in series
                if related and (arrival.last_at >= started_at or self._is_busy(arrival)):
                    return
            with self._database.writing() as session:
                jobs = {}
                for origin, look in looks.items():
                    if (job := session.get(Job, arrivals[origin].job_id)) and job.state is JobState.RECEIVING:
                        job.received_at = time.time() - (time.monotonic() - arrivals[origin].last_at)
                        jobs[job] = look
                closing.close(session, jobs, self._settings)
            for origin in arrivals:
                del self._open[origin]

    def _open_job(self, origin: Origin) -> int:
        with self._database.writing() as session:
            # Under the write lock, since retention takes a folder whenever no job of it is unfinished.
            self.spool.prepare(origin.series_uid)
            own = {key: getattr(origin, key) for key in ("study_uid", "series_uid", "sender", "called")}
            job = session.scalar(select(Job).filter_by(**own).where(Job.state.in_(OPEN_STATES)))
            is_pulled = origin.study_uid in self._pulled
            if job:
                job.start_over()
                job.retrieved &= is_pulled
                job.move(JobState.RECEIVING, f"More images are arriving from {origin.sender}.")
            else:
                job = Job(**own, received_at=time.time(), retrieved=is_pulled)
                how = "being pulled" if is_pulled else "arriving"
                job.move(JobState.RECEIVING, f"Images are {how} from {origin.sender}.")
                session.add(job)
                notices.withdraw(session, origin.series_uid)
            session.flush()
            sender = audit.Actor(origin.sender, origin.address)
            audit.record(session, audit.Act.RECEIVED, sender, job.id, f"for {origin.called}")
        return job.id
