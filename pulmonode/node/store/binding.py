"""Tying a data folder to its database, and taking its jobs along from SQLite to PostgreSQL.

Retention deletes whatever no job names. So a node must never run on a folder with another's tables, or with
empty ones.
"""

import logging
import uuid
from contextlib import closing
from pathlib import Path

from sqlalchemy import func, insert, select, text
from sqlalchemy.orm import Session

from pulmonode.dicom_io.disk import sync
from pulmonode.errors import SettingsError
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Base, Node

logger = logging.getLogger(__name__)

COPY_ROWS = 2000


def take_up(data: DataFolder, database: Database) -> None:
    """Make the tables ready for the node that has claimed `data`. A crash can come anywhere in it."""
    if not database.server:
        # A move that was broken off. Whatever it left on the server is out of date from here on.
        data.database_id.unlink(missing_ok=True)
        database.migrate()
        return
    database.server.claim()
    is_bound = database.goes_with(data)
    database.migrate()
    if not is_bound:
        _bind(data, database)
    if data.database.exists():
        data.database.rename(data.former_database)
        for path in data.root.glob(f"{data.workflows.name}*"):
            path.unlink()
        sync(data.root)
    if data.former_database.exists():
        logger.warning("The jobs are in PostgreSQL now. Delete %s once all is well", data.former_database)


def _bind(data: DataFolder, database: Database) -> None:
    if not data.database.exists() and any(any(each.iterdir()) for each in (data.spool, data.results)):
        raise SettingsError(
            f"database: it has no jobs, but {data.root} has images or results, which would be deleted. "
            "Name the database that goes with the folder, restore it, or choose an empty folder."
        )
    folder = uuid.uuid4().hex
    data.database_id.write_text(f"{folder}\n")
    sync(data.database_id)
    sync(data.root)
    with database.writing() as session:
        if data.database.exists():
            _copy(data.database, session)
        session.add(Node(folder=folder))


def _copy(path: Path, target: Session) -> None:
    logger.info("Copying the jobs from SQLite to PostgreSQL")
    with closing(Database(path)) as old:
        old.migrate()
        with old.reading() as source:
            given_out: dict[str, int] = dict(
                source.execute(text("SELECT name, seq FROM sqlite_sequence")).all()
            )
            for table in Base.metadata.sorted_tables:
                for rows in source.execute(select(table)).mappings().partitions(COPY_ROWS):
                    target.execute(insert(table), [dict(row) for row in rows])
                if (key := table.autoincrement_column) is not None and (
                    last := given_out.get(table.name) or source.scalar(select(func.max(key)))
                ):
                    sequence = func.pg_get_serial_sequence(table.name, key.name)
                    target.execute(select(func.setval(sequence, last)))
