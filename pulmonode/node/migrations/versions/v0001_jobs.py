"""Jobs, their timelines and their deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(kind: type[sa.types.TypeEngine], *names: str, index: bool = False) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False, index=index) for name in names]


def _key() -> sa.Column:
    return sa.Column("id", sa.Integer, primary_key=True)


def _parent(name: str, table: str) -> sa.Column:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=False, index=True)


def _state(*, index: bool = False) -> list[sa.Column]:
    return [sa.Column("state", sa.String(16), nullable=False, index=index), *_required(sa.Text, "reason")]


def _work() -> list[sa.Column]:
    return [
        _key(),
        sa.Column("workflow_id", sa.Text, index=True),
        *_required(sa.Double, "due_at"),
        *_required(sa.Integer, "failures"),
        *_state(index=True),
    ]


def upgrade() -> None:
    op.create_table(
        "jobs",
        *_work(),
        *_required(sa.Text, "study_uid", "series_uid", "patient_id", "patient_key", index=True),
        *_required(sa.Text, "accession_number", index=True),
        sa.Column(
            "name_key",
            sa.Text().with_variant(sa.Text(collation="C"), "postgresql"),
            nullable=False,
            index=True,
        ),
        *_required(sa.Text, "sender", "called", "patient_name", "description", "issuer", "studied_at"),
        *_required(sa.Double, "received_at", "closed_at"),
        *_required(sa.Double, "changed_at", index=True),
        *_required(sa.Boolean, "results_expired", "retrieved"),
        *_required(sa.Text, "identity", "contest"),
        *_required(sa.Integer, "images", "priority", "kills"),
        sa.Column("superseded_by", sa.Integer),
        sa.Column("profile", sa.Text),
        sa.Column("result_uid", sa.Text, index=True),
        sa.Column("notice_uid", sa.Text, index=True),
        # The long ones come last, since SQLite walks through them to reach a later column.
        sa.Column("digest", sa.JSON),
        *_required(sa.JSON, "rank", "destinations", "history", "stages", "objects", "files"),
        sa.Index("ix_jobs_expiry", "results_expired", "changed_at"),
        sqlite_autoincrement=True,
    )
    op.create_table("events", _key(), _parent("job_id", "jobs"), *_required(sa.Double, "at"), *_state())
    op.create_table(
        "deliveries",
        *_work(),
        _parent("job_id", "jobs"),
        *_required(sa.Text, "destination"),
        *_required(sa.Boolean, "held"),
        sa.Index("ix_deliveries_queue", "destination", "state"),
    )
    op.create_table(
        "transfers",
        _key(),
        _parent("delivery_id", "deliveries"),
        *_required(sa.Text, "kind", "file", "sop_class_uid"),
        *_required(sa.Text, "sop_instance_uid", index=True),
        *_state(),
        *_required(sa.Integer, "tries", "refusals"),
        sa.Column("transaction_uid", sa.Text, index=True),
    )
    op.create_table(
        "audit",
        _key(),
        *_required(sa.Double, "at", index=True),
        *_required(sa.Double, "last_at"),
        *_required(sa.Integer, "times"),
        *_required(sa.Text, "act", "who", index=True),
        sa.Column("job_id", sa.Integer, index=True),
        *_required(sa.Text, "address", "detail"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "retrievals",
        _key(),
        *_required(sa.Double, "at"),
        *_required(sa.Text, "who", "address", "obstacle"),
        *_required(sa.Boolean, "scheduled", "cancelled"),
        *_required(sa.Integer, "setbacks"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "searches",
        _key(),
        _parent("retrieval_id", "retrievals"),
        *_required(sa.Text, "label", "reason"),
        sa.Column("due_at", sa.Double, index=True),
        *_required(sa.Double, "answered_at"),
        *_required(sa.Integer, "failures"),
        sa.Column("query", sa.JSON),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pulls",
        _key(),
        sa.Column("key", sa.Text, nullable=False, index=True, unique=True),
        *_state(index=True),
        sa.Column("retrieval_id", sa.Integer, sa.ForeignKey("retrievals.id")),
        *_required(sa.Integer, "size", "failures"),
        *_required(sa.Double, "due_at", "pulled_at"),
        *_required(sa.Text, "shape"),
        sa.Column("study", sa.JSON),
        *_required(sa.JSON, "series"),
    )
    op.create_table(
        "matches",
        sa.Column("search_id", sa.Integer, sa.ForeignKey("searches.id"), primary_key=True),
        sa.Column("pull_id", sa.Integer, sa.ForeignKey("pulls.id"), primary_key=True, index=True),
    )
