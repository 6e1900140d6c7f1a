"""Opening the job table, in whichever database the settings name."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import event, inspect, select
from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.postgresql import PostgreSQL
from pulmonode.node.store.sqlite import SQLite, refuse_network_mount
from pulmonode.node.store.tables import Event, Node

logger = logging.getLogger(__name__)


class NoNodeYet(SettingsError):
    """There is no job table to open, and nothing is wrong."""


class Database:
    def __init__(self, place: Path | PostgreSQL) -> None:
        self.backend = SQLite(place) if isinstance(place, Path) else place
        self.server = None if isinstance(place, Path) else place

    @classmethod
    def of(cls, settings: Settings) -> "Database":
        """It may have no tables yet. Raises TryLater if the server does not answer."""
        data = DataFolder(settings.data_dir)
        if not settings.database:
            refuse_network_mount(data.root)
            if data.database_id.exists() and not data.database.exists():
                raise SettingsError(
                    f"data_dir: the jobs of {data.root} are in PostgreSQL. Name it under `database`."
                )
            return cls(data.database)
        server = PostgreSQL(settings.database)
        try:
            server.reach()
        except (SettingsError, TryLater):
            server.engine.dispose()
            raise
        return cls(server)

    @classmethod
    def existing(cls, settings: Settings) -> "Database":
        """For a command. On tables that are not the data folder's, it would delete the wrong files."""
        data, database = DataFolder(settings.data_dir), cls.of(settings)
        try:
            if not (database.goes_with(data) if database.server else data.database.exists()):
                where = " with this database" if database.server else ""
                raise NoNodeYet(f"data_dir: no node has run on {data.root}{where} yet, so it holds no jobs.")
        except SettingsError:
            database.close()
            raise
        return database

    def goes_with(self, data: DataFolder) -> bool:
        """Whether a node has bound the server's tables to a folder. Raises SettingsError if to another."""
        with self.reading() as session:
            has_tables = inspect(session.connection()).has_table(Node.__tablename__)
            folder = session.scalar(select(Node.folder)) if has_tables else None
        if folder and not (data.database_id.exists() and data.database_id.read_text().strip() == folder):
            raise SettingsError(
                f"data_dir: {data.root} is not the folder that goes with this database. "
                "Mount the node's folder there, or name another database."
            )
        return bool(folder)

    def migrate(self) -> None:
        """Create the tables, or bring them up to this release, in one transaction."""
        from alembic import command, config, util

        with self.backend.exclusively() as connection:
            alembic = config.Config(attributes={"connection": connection})
            alembic.set_main_option("script_location", "pulmonode.node.store:migrations")
            try:
                command.upgrade(alembic, "head")
            except util.CommandError as error:
                key = "database" if self.server else "data_dir"
                raise SettingsError(f"{key}: a newer release wrote this job table ({error})") from None

    def reading(self) -> Session:
        return Session(self.backend.reader)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction with no other writer. What it does to jobs is logged once it is committed."""
        written: list[object] = []
        with (
            self.backend.exclusively() as connection,
            Session(connection, expire_on_commit=False) as session,
            session.begin(),
        ):
            event.listen(session, "pending_to_persistent", lambda _, row: written.append(row))
            yield session
        for row in written:
            if isinstance(row, Event):
                logger.info("job %d %s: %s", row.job_id, row.state, row.reason)

    def close(self) -> None:
        if self.server:
            self.server.release()
        self.backend.engine.dispose()
