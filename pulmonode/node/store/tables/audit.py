"""The table of the audit trail."""

from sqlalchemy.orm import Mapped, mapped_column

from pulmonode.node.store.column_types import Key
from pulmonode.node.store.tables.base import Base


class AuditEntry(Base):
    """A line of the audit trail. It outlives its job, and holds no patient data."""

    __tablename__ = "audit"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float] = mapped_column(index=True)
    last_at: Mapped[float]
    times: Mapped[int] = mapped_column(default=1)
    """How often it happened from `at` to `last_at`."""
    act: Mapped[str] = mapped_column(index=True)
    who: Mapped[str] = mapped_column(Key, index=True)
    address: Mapped[str]
    job_id: Mapped[int | None] = mapped_column(index=True)
    detail: Mapped[str]
