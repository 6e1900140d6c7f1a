"""Received instances on disk, byte for byte.

Folders are named by a hash of the series UID and files by hashes of their UID and their content. So no
sender's text reaches a path, a repeat takes no room, and different content is never overwritten.
"""

import errno
import hashlib
import os
import time
import uuid
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from pulmonode.dicom_io.disk import sync
from pulmonode.node.store.data_folder import DataFolder

RESERVED_SHARE = 0.2
MIN_RESERVED_BYTES, MAX_RESERVED_BYTES, MAX_RESERVED_INODES = 32 << 20, 2 << 30, 10_000
ROOM_STEP_BYTES = 1 << 20
NAME_DIGITS, UID_DIGITS = 32, 12
MAX_COUNTED_SERIES = 1000


def _require_room(folder: Path, size: int) -> None:
    """Images never take the last of a disk, which results and the job table need for work to drain."""
    disk = os.statvfs(folder)
    share = RESERVED_SHARE * disk.f_blocks * disk.f_frsize
    reserved_bytes = min(max(share, MIN_RESERVED_BYTES), MAX_RESERVED_BYTES)
    # A file system without a fixed number of inodes reports none at all.
    reserved_inodes = min(RESERVED_SHARE * disk.f_files, MAX_RESERVED_INODES)
    if disk.f_bavail * disk.f_frsize - size < reserved_bytes or disk.f_favail < reserved_inodes:
        raise OSError(errno.ENOSPC, "The disk is nearly full")


def _now() -> tuple[float, float]:
    """A file's times by our clock, which they are compared with. A file server has its own."""
    now = time.time()
    return now, now


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Draft:
    """An instance on its way to the disk. Unless it is kept, closing it leaves nothing.

    A failure to write is raised only by `keep`, since by then it is known whose series was broken off.
    """

    def __init__(self, scratch: Path, file_header: bytes) -> None:
        self.instance_uid = ""
        self._scratch, self._file_header = scratch, file_header
        self._path = scratch / uuid.uuid4().hex
        self._descriptor: int | None = None
        self._failure: OSError | None = None
        self._hash, self._room = hashlib.sha256(), 0

    @property
    def name(self) -> str:
        return f"{_digest(self.instance_uid)[:UID_DIGITS]}-{self._hash.hexdigest()[:NAME_DIGITS]}.dcm"

    def write(self, piece: memoryview) -> memoryview:
        """Add to the data set. Returns the piece, for whoever reads it next."""
        self._hash.update(piece)
        if not self._failure:
            try:
                self._write(piece)
            except OSError as error:
                self._failure = error.with_traceback(None)
                self.close()
        return piece

    def keep(self, path: Path) -> None:
        if self._failure:
            raise self._failure
        assert self._descriptor is not None
        os.utime(self._descriptor, _now())
        os.fsync(self._descriptor)
        self._path.rename(path)
        descriptor, self._descriptor = self._descriptor, None
        os.close(descriptor)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
            self._path.unlink(missing_ok=True)

    def _write(self, content: bytes | memoryview) -> None:
        if len(content) > self._room:
            self._room = max(len(content), ROOM_STEP_BYTES)
            _require_room(self._scratch, self._room)
        self._room -= len(content)
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            content = self._file_header + content
        while content:
            content = content[os.write(self._descriptor, content) :]


class Spool:
    def __init__(self, data: DataFolder) -> None:
        self._root, self._scratch = data.spool, data.scratch
        self._counts: dict[str, int] = {}

    def folder(self, series_uid: str) -> Path:
        return self._root / _digest(series_uid)[:NAME_DIGITS]

    def prepare(self, series_uid: str) -> None:
        if not self.folder(series_uid).exists():
            _require_room(self._root, ROOM_STEP_BYTES)
        self.folder(series_uid).mkdir(mode=0o700, exist_ok=True)
        sync(self._root)

    def has_room(self) -> bool:
        try:
            _require_room(self._scratch, ROOM_STEP_BYTES)
        except OSError:
            return False
        return os.access(self._root, os.W_OK)

    def draft(self, file_header: bytes) -> "closing[Draft]":
        return closing(Draft(self._scratch, file_header))

    def store(self, series_uid: str, draft: Draft) -> None:
        """Put one whole instance in a prepared folder. When this returns, it survives a power cut."""
        folder = self.folder(series_uid)
        path = folder / draft.name
        try:
            # The times tell which version of an image came last.
            os.utime(path, _now())
        except FileNotFoundError:
            draft.keep(path)
            if count := self._counts.get(series_uid):
                self._counts[series_uid] = count + 1
        sync(folder)

    def holds_more_than(self, series_uid: str, count: int) -> bool:
        """A running count spares a listing for each image. Files also expire, so a yes is checked."""
        if not 0 < self._counts.get(series_uid, 0) <= count:
            if len(self._counts) > MAX_COUNTED_SERIES:
                self._counts.clear()
            self._counts[series_uid] = held = len(self.files(series_uid))
            return held > count
        return False

    def files(self, series_uid: str) -> list[Path]:
        return sorted(self.folder(series_uid).glob("*.dcm"))

    def stored_at(self, series_uid: str, names: Iterable[str] | None = None) -> dict[Path, float]:
        """When each file of the series last came, or each of those named that is still here."""
        folder, found = self.folder(series_uid), {}
        for path in self.files(series_uid) if names is None else (folder / name for name in names):
            with suppress(FileNotFoundError):
                found[path] = path.stat().st_mtime
        return found
