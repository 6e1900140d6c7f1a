"""Jobs, their timelines and their deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# PostgreSQL would keep samples of these for its planner, where no purge reaches them.
PERSONAL = {
    "jobs": "patient_id patient_name name_key accession_number issuer description studied_at digest",
    "searches": "query",
    "pulls": "study",
}


def _required(
    kind: sa.types.TypeEngine | type[sa.types.TypeEngine], *names: str, index: bool = False
) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False, index=index) for name in names]


def _key() -> sa.Column:
    return sa.Column("id", INTEGER, primary_key=True)


def _parent(name: str, table: str) -> sa.Column:
    return sa.Column(name, INTEGER, sa.ForeignKey(f"{table}.id"), nullable=False, index=True)


def _state(*, index: bool = False) -> list[sa.Column]:
    return [sa.Column("state", sa.String(16), nullable=False, index=index), *_required(TEXT, "reason")]


def _work() -> list[sa.Column]:
    return [
        _key(),
        sa.Column("workflow_id", TEXT, index=True),
        *_required(sa.Double, "due_at"),
        *_required(INTEGER, "failures"),
        *_state(index=True),
    ]


def upgrade() -> None:
    op.create_table(
        "jobs",
        *_work(),
        *_required(TEXT, "study_uid", "series_uid", "patient_id", "patient_key", index=True),
        *_required(TEXT, "accession_number", "name_key", index=True),
        *_required(TEXT, "sender", "called", "patient_name", "description", "issuer", "studied_at"),
        *_required(sa.Double, "received_at", "closed_at"),
        *_required(sa.Double, "changed_at", index=True),
        *_required(sa.Boolean, "results_expired", "retrieved"),
        *_required(TEXT, "identity", "contest"),
        *_required(INTEGER, "images", "priority", "kills"),
        sa.Column("superseded_by", INTEGER),
        sa.Column("profile", TEXT),
        sa.Column("result_uid", TEXT, index=True),
        sa.Column("notice_uid", TEXT, index=True),
        # The long ones come last, since SQLite walks through them to reach a later column.
        sa.Column("digest", sa.Text),
        *_required(sa.Text, "rank", "destinations", "history", "stages", "objects", "files"),
        sa.Index("ix_jobs_expiry", "results_expired", "changed_at"),
        sqlite_autoincrement=True,
    )
    op.create_table("events", _key(), _parent("job_id", "jobs"), *_required(sa.Double, "at"), *_state())
    op.create_table(
        "deliveries",
        *_work(),
        _parent("job_id", "jobs"),
        *_required(TEXT, "destination"),
        *_required(sa.Boolean, "held"),
        sa.Index("ix_deliveries_queue", "destination", "state"),
    )
    op.create_table(
        "transfers",
        _key(),
        _parent("delivery_id", "deliveries"),
        *_required(TEXT, "kind", "file", "sop_class_uid"),
        *_required(TEXT, "sop_instance_uid", index=True),
        *_state(),
        *_required(INTEGER, "tries", "refusals"),
        sa.Column("transaction_uid", TEXT, index=True),
    )
    op.create_table(
        "audit",
        _key(),
        *_required(sa.Double, "at", index=True),
        *_required(sa.Double, "last_at"),
        *_required(INTEGER, "times"),
        *_required(TEXT, "act", "who", index=True),
        sa.Column("job_id", INTEGER, index=True),
        *_required(TEXT, "address", "detail"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "retrievals",
        _key(),
        *_required(sa.Double, "at"),
        *_required(TEXT, "who", "address", "obstacle"),
        *_required(sa.Boolean, "scheduled", "cancelled"),
        *_required(INTEGER, "setbacks"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "searches",
        _key(),
        _parent("retrieval_id", "retrievals"),
        *_required(TEXT, "label", "reason"),
        sa.Column("due_at", sa.Double, index=True),
        *_required(sa.Double, "answered_at"),
        *_required(INTEGER, "failures"),
        sa.Column("query", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pulls",
        _key(),
        sa.Column("key", TEXT, nullable=False, index=True, unique=True),
        *_state(index=True),
        sa.Column("retrieval_id", INTEGER, sa.ForeignKey("retrievals.id")),
        *_required(INTEGER, "size", "failures"),
        *_required(sa.Double, "due_at", "pulled_at"),
        *_required(TEXT, "shape"),
        sa.Column("study", sa.Text),
        *_required(sa.Text, "series"),
    )
    op.create_table(
        "matches",
        sa.Column("search_id", INTEGER, sa.ForeignKey("searches.id"), primary_key=True),
        sa.Column("pull_id", INTEGER, sa.ForeignKey("pulls.id"), primary_key=True, index=True),
    )
    op.create_table("node", sa.Column("folder", TEXT, primary_key=True), *_required(sa.Text, "terms"))
    op.create_table(
        "workers",
        sa.Column("id", TEXT, primary_key=True),
        *_required(TEXT, "host", "obstacle"),
        sa.Column("seen_at", sa.Double),
        *_required(sa.Boolean, "is_ready", "is_greeted"),
        *(sa.Column(name, TEXT) for name in ("workflow_id", "working_on", "made")),
    )
    if op.get_context().dialect.name == "postgresql":
        for table, columns in PERSONAL.items():
            for column in columns.split():
                op.execute(f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0")
