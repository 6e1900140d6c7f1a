"""The tables in a file of the data folder, for a node on one machine."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
from sqlalchemy import URL, Connection, Engine, create_engine, event

from pulmonode.errors import SettingsError, TryLater

BUSY_SECONDS = 60
NETWORK_FILE_SYSTEMS = frozenset(
    """afs beegfs blobfuse blobfuse2 ceph ceph-fuse cifs davfs gcsfuse gfs2 glusterfs gpfs juicefs lustre
    mfs ncpfs nfs nfs4 ocfs2 rclone s3fs smb3 smbfs sshfs wekafs""".split()  # noqa: SIM905
)


def refuse_network_mount(folder: Path) -> None:
    """SQLite's locks and shared memory do not hold there, and it finds out by losing data."""
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    folder = folder.resolve()
    kind = next((mounts[each] for each in (folder, *folder.parents) if each in mounts), "")
    if kind.removeprefix("fuse.") in NETWORK_FILE_SYSTEMS:
        raise SettingsError(
            f"data_dir: {folder} is on a network mount ({kind}), where SQLite can lose data. "
            "Choose a local disk, or name a PostgreSQL server under `database`."
        )


def _engine(path: Path, synchronous: str, isolation_level: str | None) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": BUSY_SECONDS, "isolation_level": isolation_level},
        hide_parameters=True,
        max_overflow=-1,
    )
    pragmas = f"PRAGMA journal_mode=WAL; PRAGMA synchronous={synchronous}; PRAGMA foreign_keys=ON"
    event.listen(engine, "connect", lambda connection, _: connection.executescript(pragmas))
    return engine


def _begin(connection: Connection) -> None:
    # A transaction that reads before it asks for the write lock fails at once if another has written since.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


class SQLite:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.engine = self.reader = _engine(path, "FULL", None)
        event.listen(self.engine, "begin", _begin)
        self._writer = self.engine.execution_options(writes=True)

    @contextmanager
    def exclusively(self) -> Iterator[Connection]:
        with self._writer.begin() as connection:
            yield connection

    def workflow_engine(self, path: Path) -> Engine:
        # A power cut may lose the last commits here. The job table is synced, and restores them.
        return _engine(path, "NORMAL", "IMMEDIATE")

    def scrub(self) -> None:
        """Deleted rows linger in free pages, in the gaps of used ones, and in the write-ahead log."""
        with closing(sqlite3.connect(self._path, timeout=BUSY_SECONDS, isolation_level=None)) as connection:
            try:
                connection.execute("VACUUM")
                is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            except sqlite3.OperationalError as error:
                raise TryLater(
                    f"The job table could not be rewritten without the patient: {error}."
                ) from None
        if is_busy:
            raise TryLater("Another program keeps the job table open, so its log still holds the patient.")
