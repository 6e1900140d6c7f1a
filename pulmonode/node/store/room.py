"""Living on a full disk.

Deleting old images takes a write to the job table, and so does a start. So the node holds a little ballast,
and drops it when there is no other room.
"""

import errno
import logging
import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger(__name__)

BALLAST_BYTES = 8 << 20
LOW_BYTES = 1 << 20
# Above what dropping the ballast frees, so that no result takes the job table's last room.
ENOUGH_BYTES = 2 * BALLAST_BYTES


def is_disk_full(error: BaseException | None) -> bool:
    """Whether that is why `error` was raised, by the system, by SQLite or by what wraps them."""
    if error is None:
        return False
    return (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
        or is_disk_full(error.__cause__ or error.__context__)
    )


class Room:
    def __init__(self, folder: Path) -> None:
        self._folder, self._ballast = folder, folder / "ballast"
        self.is_enough = True
        """Whether there was room to start an analysis when it was last tended."""

    def tend(self) -> None:
        free = shutil.disk_usage(self._folder).free
        if self.is_enough and free < ENOUGH_BYTES:
            logger.warning("The data folder is full. Analysis waits until there is room")
        elif free >= ENOUGH_BYTES and not self.is_enough:
            logger.info("The data folder has room again")
        self.is_enough = free >= ENOUGH_BYTES
        if free < LOW_BYTES:
            self._ballast.unlink(missing_ok=True)
        elif free > ENOUGH_BYTES + BALLAST_BYTES and not self._has_ballast():
            with suppress(OSError), self._ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, BALLAST_BYTES)

    def _has_ballast(self) -> bool:
        return self._ballast.exists() and self._ballast.stat().st_size == BALLAST_BYTES
