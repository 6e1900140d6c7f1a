"""The tables on a PostgreSQL server, for a node with workers."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, select, text
from sqlalchemy.exc import DBAPIError, OperationalError

from pulmonode.config.database import DatabaseSettings
from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.store.tables import Base

WRITE_LOCK, NODE_LOCK = 0x70756C6D01, 0x70756C6D02
BUSY_SECONDS = 60
# The server ends a session that is silent for this long inside a transaction, and frees its locks.
WRITER_SILENCE_SECONDS = 30
WORKFLOW_SILENCE_SECONDS = 3
# The server takes a moment to see that a killed node's connection has closed.
HANDOVER_SECONDS = 2
# Each side gives the other up after 25 s, where a machine that has lost power would be awaited for hours.
_CLIENT = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3, "tcp_user_timeout": 25_000}
_SERVER = {"tcp_keepalives_idle": 10, "tcp_keepalives_interval": 5, "tcp_keepalives_count": 3}
# libpq gives no code for a failed connection.
_OUR_MISTAKE = re.compile("authentication failed|no password|does not exist|pg_hba|certificate|support SSL")
# Autovacuum has no user, and keeps no row alive.
_OLDER_READERS = text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
    "AND usesysid IS NOT NULL AND age(backend_xmin) > age(CAST(:since AS xid))"
)


def is_outage(error: BaseException | None) -> bool:
    """Whether the server could not be reached, or ended the session."""
    return isinstance(error, DBAPIError) and (
        error.connection_invalidated
        or (getattr(error.orig, "sqlstate", "") is None and isinstance(error, OperationalError))
    )


class PostgreSQL:
    def __init__(self, settings: DatabaseSettings, *, silence_seconds: int = 0) -> None:
        self._settings = settings
        self.engine = self._engine(silence_seconds)
        # One snapshot for a whole session, as SQLite gives. A writer must see all that came before its lock.
        self.reader = self.engine.execution_options(isolation_level="REPEATABLE READ")
        self.single = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        """Each statement is its own transaction, so no lock is held while the client has the turn."""
        self._turn = threading.Lock()
        self._tenure: Connection | None = None
        self._is_displaced = False

    def _engine(self, silence_seconds: int) -> Engine:
        to = self._settings
        options = _SERVER | {
            "lock_timeout": f"{BUSY_SECONDS}s",
            "idle_in_transaction_session_timeout": f"{silence_seconds}s",
        }
        engine = create_engine(
            URL.create("postgresql+psycopg", to.user, host=to.host, port=to.port, database=to.name),
            connect_args={
                **_CLIENT,
                **({"sslmode": "verify-full", "sslrootcert": str(to.ca)} if to.ca else {}),
                "connect_timeout": 5,
                "application_name": "pulmonode",
                "client_encoding": "UTF8",
                "options": " ".join(f"-c {name}={value}" for name, value in options.items()),
                # A prepared plan cannot know that nearly all jobs are in one state, and reads them all.
                "prepare_threshold": None,
            },
            isolation_level="READ COMMITTED",
            hide_parameters=True,
            pool_pre_ping=True,
            max_overflow=-1,
        )

        # Not in the URL, which libraries print. A password that is changed in its file needs no restart.
        @event.listens_for(engine, "do_connect")
        def add_password(_dialect: object, _record: object, _arguments: object, keywords: dict) -> None:
            if to.password:
                keywords["password"] = to.password.read()

        return engine

    def reach(self) -> None:
        """Raises SettingsError if the server turns us away, and TryLater if it does not answer."""
        try:
            with self.single.connect() as connection:
                encoding = connection.scalar(text("SHOW server_encoding"))
        except OperationalError as error:
            cause = " ".join(str(error.orig).split())
            raise (SettingsError if _OUR_MISTAKE.search(cause) else TryLater)(f"database: {cause}") from None
        if encoding != "UTF8":
            raise SettingsError(f"database: it is in {encoding}. Create it with ENCODING 'UTF8'.")

    @contextmanager
    def exclusively(self) -> Iterator[Connection]:
        """The server's lock ends with the connection, unnoticed. Ours still keeps the node's threads apart,
        and only they add and delete files."""
        with self._turn, self.engine.begin() as connection:
            if self._is_displaced:
                raise TryLater("Another node has taken the database.")
            silence = func.set_config(
                "idle_in_transaction_session_timeout", f"{WRITER_SILENCE_SECONDS}s", True
            )
            connection.execute(select(silence, func.pg_advisory_xact_lock(WRITE_LOCK)))
            yield connection

    def claim(self) -> None:
        """Keep other nodes out until `release`, or until this process dies."""
        deadline = time.monotonic() + HANDOVER_SECONDS
        while not self._try_to_claim():
            if time.monotonic() > deadline:
                raise SettingsError(
                    "database: another node is running on it. For more analysis, run `pulmonode worker`."
                )
            time.sleep(0.1)

    def keep_claim(self) -> None:
        """A restart of the server ends the claim. While another node has it, this one writes nothing."""
        if self._tenure:
            with suppress(DBAPIError):
                self._tenure.execute(select(1))
                return
            self.release()
        if not self._try_to_claim():
            raise TryLater("Another node has taken the database.")

    def _try_to_claim(self) -> bool:
        self._tenure = self.single.connect()
        try:
            is_ours = bool(self._tenure.scalar(select(func.pg_try_advisory_lock(NODE_LOCK))))
        except DBAPIError:
            self.release()
            raise
        self._is_displaced = not is_ours
        if not is_ours:
            self.release()
        return is_ours

    def release(self) -> None:
        tenure, self._tenure = self._tenure, None
        if tenure:
            tenure.invalidate()
            tenure.close()

    def workflow_engine(self, _path: Path) -> Engine:
        return self._engine(WORKFLOW_SILENCE_SECONDS)

    def scrub(self) -> None:
        """Deleted rows linger until a table is rewritten, and even then if a reader could still see them."""
        deadline = time.monotonic() + BUSY_SECONDS
        with self.single.connect() as connection:
            since = connection.scalar(text("SELECT CAST(xid(pg_current_xact_id()) AS text)"))
            while connection.scalar(_OLDER_READERS, {"since": since}):
                if time.monotonic() > deadline:
                    raise TryLater("Another program keeps a transaction open that still sees the patient.")
                time.sleep(0.05)
            # The audit trail and the timelines hold no patient data, and are the longest.
            for table in Base.metadata.tables.keys() - {"audit", "events"}:
                connection.execute(text(f"VACUUM (FULL, ANALYZE) {table}"))
