"""Received instances on disk, byte for byte.

Folders are named by a hash of the series UID and files by a hash of their content. So no sender's
text reaches a path, a repeat takes no room, and different content is never overwritten.
"""

import errno
import hashlib
import os
import uuid
from pathlib import Path

from pulmonode.dicom_io.disk import sync
from pulmonode.node.data_folder import DataFolder

RESERVED_SHARE = 0.2
MAX_RESERVED_BYTES, MAX_RESERVED_INODES = 2 << 30, 10_000


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def require_room(folder: Path, size: int) -> None:
    """Images never take the last of a disk, which results and the job table need for work to drain."""
    disk = os.statvfs(folder)
    reserved_bytes = min(RESERVED_SHARE * disk.f_blocks * disk.f_frsize, MAX_RESERVED_BYTES)
    # A file system without a fixed number of inodes reports none at all.
    reserved_inodes = min(RESERVED_SHARE * disk.f_files, MAX_RESERVED_INODES)
    if disk.f_bavail * disk.f_frsize - size < reserved_bytes or disk.f_favail < reserved_inodes:
        raise OSError(errno.ENOSPC, "The disk is nearly full")


class Spool:
    def __init__(self, data: DataFolder) -> None:
        self._data = data

    def folder(self, series_uid: str) -> Path:
        return self._data.spool / _digest(series_uid.encode())

    def prepare(self, series_uid: str) -> None:
        require_room(self._data.spool, 0)
        self.folder(series_uid).mkdir(exist_ok=True)
        sync(self._data.spool)

    def store(self, series_uid: str, file_header: bytes, dataset: bytes) -> None:
        """Put one instance in a prepared folder. When this returns, it survives a power cut."""
        path = self.folder(series_uid) / f"{_digest(dataset)}.dcm"
        if not path.exists():
            require_room(self._data.spool, len(dataset))
            draft = self._data.scratch / uuid.uuid4().hex
            try:
                with draft.open("wb") as stream:
                    stream.writelines((file_header, dataset))
                    stream.flush()
                    os.fsync(stream.fileno())
                draft.rename(path)
            except OSError:
                draft.unlink(missing_ok=True)
                raise
        sync(path.parent)

    def files(self, series_uid: str) -> list[Path]:
        return sorted(self.folder(series_uid).glob("*.dcm"))
