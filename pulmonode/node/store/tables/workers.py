"""The rows by which a node and its workers know each other."""

from sqlalchemy.orm import Mapped, mapped_column

from pulmonode.node.store.column_types import Document
from pulmonode.node.store.tables.base import Base


class Node(Base):
    """The one row by which workers know their node. Only PostgreSQL has it.

    Workers of other releases read it and write to `workers`, so both tables only ever gain nullable columns.
    """

    __tablename__ = "node"

    folder: Mapped[str] = mapped_column(primary_key=True)
    """The ID of the data folder that goes with these tables."""
    terms: Mapped[dict[str, str]] = mapped_column(Document, default=dict)
    """What a worker must have in common with the node: see `Terms`."""


class Worker(Base):
    """One run of `pulmonode worker`. The row is its lease, and is all that it ever writes to."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str]
    seen_at: Mapped[float | None]
    """Its last sign of life, by the database's clock. None once it has stopped."""
    is_ready: Mapped[bool] = mapped_column(default=False)
    obstacle: Mapped[str] = mapped_column(default="")
    """Why it takes no jobs."""
    is_greeted: Mapped[bool] = mapped_column(default=False)
    """The node has left a mark for it in the data folder."""
    workflow_id: Mapped[str | None]
    """The attempt that the node has given it."""
    working_on: Mapped[str | None]
    """The attempt that it has begun."""
    made: Mapped[str | None]
    """What the attempt came to, as JSON, until the node has recorded it."""
