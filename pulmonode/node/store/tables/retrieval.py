"""What was asked of a PACS, what it found, and what was pulled."""

from enum import StrEnum

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from pulmonode.node.store.column_types import Document
from pulmonode.node.store.tables.base import Base


class PullState(StrEnum):
    WAITING = "waiting"
    PULLING = "pulling"
    PULLED = "pulled"
    HERE = "here"
    NO_CT = "no_ct"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PURGED = "purged"


class Retrieval(Base):
    """A request for studies: one run of `retrieve`, or the schedule."""

    __tablename__ = "retrievals"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]
    who: Mapped[str]
    address: Mapped[str]
    scheduled: Mapped[bool] = mapped_column(default=False)
    cancelled: Mapped[bool] = mapped_column(default=False)
    obstacle: Mapped[str] = mapped_column(default="")
    """What the node was last held up by, or ""."""
    setbacks: Mapped[int] = mapped_column(default=0)
    """How often in a row the source would not serve."""


class Search(Base):
    """One question of a request: a day, or a row of a list."""

    __tablename__ = "searches"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    retrieval_id: Mapped[int] = mapped_column(ForeignKey("retrievals.id"), index=True)
    label: Mapped[str]
    """As "row 7" or "2026-01-31". It names no patient."""
    query: Mapped[dict | None] = mapped_column(Document)
    """Kept only until it is answered."""
    due_at: Mapped[float | None] = mapped_column(index=True)
    """None once it has ended."""
    answered_at: Mapped[float] = mapped_column(default=0.0)
    failures: Mapped[int] = mapped_column(default=0)
    reason: Mapped[str] = mapped_column(default="")
    """Why it has no answer, or only a part of one."""


class Pull(Base):
    """A study that was found or purged. It is kept for ever, so that nothing is pulled twice."""

    __tablename__ = "pulls"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(index=True, unique=True)
    """A hash of the study's UID."""
    state: Mapped[PullState] = mapped_column(index=True)
    reason: Mapped[str] = mapped_column(default="")
    retrieval_id: Mapped[int | None] = mapped_column(ForeignKey("retrievals.id"))
    """The request on whose account it is pulled."""
    study: Mapped[dict | None] = mapped_column(Document)
    """Its UID, date and patient ID, only while it is waiting or pulling."""
    size: Mapped[int] = mapped_column(default=0)
    """How many instances the source last said that it has."""
    series: Mapped[dict] = mapped_column(Document, default=dict)
    """How many instances each series had that needs no pull any more, by a hash of its UID."""
    shape: Mapped[str] = mapped_column(default="")
    """A hash of its CT series and their sizes at the last look. It changes while the study is arriving."""
    due_at: Mapped[float] = mapped_column(default=0.0)
    failures: Mapped[int] = mapped_column(default=0)
    pulled_at: Mapped[float] = mapped_column(default=0.0)


class Match(Base):
    """A study that a search found."""

    __tablename__ = "matches"

    search_id: Mapped[int] = mapped_column(ForeignKey("searches.id"), primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), primary_key=True, index=True)
