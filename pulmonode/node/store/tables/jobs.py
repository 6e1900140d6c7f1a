"""The job table and what hangs from it."""

import time
import unicodedata
from enum import StrEnum
from typing import TypedDict

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship, validates

from pulmonode.node.store.column_types import Document, Key
from pulmonode.node.store.tables.base import Base


class JobState(StrEnum):
    RECEIVING = "receiving"
    STANDBY = "standby"
    QUEUED = "queued"
    ANALYSING = "analysing"
    WAITING = "waiting"
    HELD = "held"
    DELIVERING = "delivering"
    DELIVERED = "delivered"
    SKIPPED = "skipped"
    REFUSED = "refused"
    FAILED = "failed"


FINAL_STATES = (JobState.DELIVERED, JobState.SKIPPED, JobState.REFUSED, JobState.FAILED)
UNFINISHED_STATES = tuple(state for state in JobState if state not in FINAL_STATES)


class SendState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class StoredObject(TypedDict):
    """One DICOM object of a result. `file` is relative to the result's folder."""

    kind: str
    file: str
    sop_class_uid: str
    sop_instance_uid: str


class Stage(TypedDict):
    name: str
    started_at: float
    ended_at: float


def search_key(name: str) -> str:
    """Letters and digits alone, without case or accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold())))


class Work(Base):
    """A row that workflows carry out, one workflow per attempt."""

    __abstract__ = True

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)
    workflow_id: Mapped[str | None] = mapped_column(index=True)
    """The attempt under way. An attempt that is not named here may change nothing."""
    due_at: Mapped[float] = mapped_column(default=0.0)
    failures: Mapped[int] = mapped_column(default=0)


class Job(Work):
    """One arrival of a series, from its first image to its end."""

    __tablename__ = "jobs"
    # Logs name jobs by number, so a number is never given out twice.
    __table_args__ = (
        Index("ix_jobs_expiry", "results_expired", "changed_at"),
        {"sqlite_autoincrement": True},
    )

    state: Mapped[JobState] = mapped_column(index=True)
    reason: Mapped[str]
    sender: Mapped[str]
    called: Mapped[str]
    study_uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str] = mapped_column(index=True)
    patient_id: Mapped[str] = mapped_column(Key, default="", index=True)
    patient_key: Mapped[str] = mapped_column(default="", index=True)
    """Equal for the studies that may be compared; "" for a patient who cannot be told from others."""
    issuer: Mapped[str] = mapped_column(default="")
    studied_at: Mapped[str] = mapped_column(default="")
    """The study's date and time in ISO 8601, which sorts."""
    patient_name: Mapped[str] = mapped_column(default="")
    name_key: Mapped[str] = mapped_column(Key, default="", index=True)
    """The name as it is searched: see `search_key`."""
    accession_number: Mapped[str] = mapped_column(Key, default="", index=True)
    description: Mapped[str] = mapped_column(default="")
    received_at: Mapped[float]
    """When the last image came."""
    changed_at: Mapped[float] = mapped_column(index=True)
    images: Mapped[int] = mapped_column(default=0)
    profile: Mapped[str | None]
    """None until the node has routed it."""
    priority: Mapped[int] = mapped_column(default=0)
    """Higher goes first."""
    kills: Mapped[int] = mapped_column(default=0)
    """How often its analysis was killed from outside, alone or with the node. These are not `failures`."""
    identity: Mapped[str] = mapped_column(default="")
    """A hash of the patient and study as the images state them, placeholders too."""
    contest: Mapped[str] = mapped_column(default="")
    """Of a study's jobs with equal identity and contest, one gives the result."""
    rank: Mapped[list[float]] = mapped_column(Document, default=list)
    """How good the header says the series is. Lists compare, and higher is better."""
    closed_at: Mapped[float] = mapped_column(default=0.0)
    """When `files` were listed."""
    digest: Mapped[dict | None] = mapped_column(Document)
    """What a successor must know of the result that this job put forward. It outlives the result's folder."""
    results_expired: Mapped[bool] = mapped_column(default=False)
    """Whether retention has taken its DICOM objects. findings.json stays as long as the job."""
    retrieved: Mapped[bool] = mapped_column(default=False)
    """The node pulled it, so it waits behind all that was sent."""
    superseded_by: Mapped[int | None]
    """The job whose result takes the place of this one's."""
    destinations: Mapped[list[str]] = mapped_column(default=list)
    result_uid: Mapped[str | None] = mapped_column(index=True)
    notice_uid: Mapped[str | None] = mapped_column(index=True)
    """The folder of the "Not analysed" picture, which then is the job's `objects`."""
    history: Mapped[list[str]] = mapped_column(default=list, deferred=True)
    """The results of earlier studies that the analysis was given."""
    objects: Mapped[list[StoredObject]] = mapped_column(Document, default=list, deferred=True)
    stages: Mapped[list[Stage]] = mapped_column(Document, default=list, deferred=True)
    files: Mapped[list[str]] = mapped_column(default=list, deferred=True)
    """The names in the series' spool folder that the job was made from."""

    events: Mapped[list["Event"]] = relationship(order_by="Event.id", cascade="all, delete-orphan")
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="job", order_by="Delivery.id", cascade="all, delete-orphan"
    )

    @validates("patient_name")
    def _keep_key(self, _column: str, name: str) -> str:
        self.name_key = search_key(name)
        return name

    @property
    def folder_uid(self) -> str | None:
        """The name of the folder in results/ that holds its `objects`."""
        return self.result_uid or self.notice_uid

    @property
    def pending(self) -> list["Delivery"]:
        return [each for each in self.deliveries if each.state is SendState.PENDING]

    def start_over(self) -> None:
        self.workflow_id = self.result_uid = self.notice_uid = None
        self.failures, self.kills, self.due_at, self.results_expired = 0, 0, 0, False

    def move(self, state: JobState, reason: str) -> None:
        """The one way in which a job changes state. The reason is logged, so it holds no patient data."""
        if (state, reason) != (self.state, self.reason):
            self.state, self.reason, self.changed_at = state, reason, time.time()
            self.events.append(Event(at=self.changed_at, state=state, reason=reason))


class Event(Base):
    """A line of a job's timeline."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    at: Mapped[float]
    state: Mapped[JobState]
    reason: Mapped[str]


class Delivery(Work):
    """A job's place in the queue of one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (Index("ix_deliveries_queue", "destination", "state"),)

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    destination: Mapped[str]
    held: Mapped[bool] = mapped_column(default=False)
    """In trial mode: pending, but not to be sent until it is released."""
    state: Mapped[SendState] = mapped_column(default=SendState.PENDING, index=True)
    reason: Mapped[str] = mapped_column(default="")

    job: Mapped[Job] = relationship(back_populates="deliveries")
    transfers: Mapped[list["Transfer"]] = relationship(order_by="Transfer.id", cascade="all, delete-orphan")


class Transfer(Base):
    """One object on its way to one destination."""

    __tablename__ = "transfers"

    id: Mapped[int] = mapped_column(primary_key=True)
    delivery_id: Mapped[int] = mapped_column(ForeignKey("deliveries.id"), index=True)
    kind: Mapped[str]
    file: Mapped[str]
    sop_class_uid: Mapped[str]
    sop_instance_uid: Mapped[str] = mapped_column(index=True)
    state: Mapped[SendState] = mapped_column(default=SendState.PENDING)
    reason: Mapped[str] = mapped_column(default="")
    tries: Mapped[int] = mapped_column(default=0)
    refusals: Mapped[int] = mapped_column(default=0)
    transaction_uid: Mapped[str | None] = mapped_column(index=True)
    """Set while the destination has stored the object but not committed to it: the root of the Transaction
    UIDs under which it is asked."""

    @property
    def was_stored(self) -> bool:
        return self.state is SendState.DELIVERED or bool(self.transaction_uid)
