"""A destination that is a folder: <study>/<series>/<instance>.dcm, each by its UID."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from io import BytesIO
from pathlib import Path
from typing import Self

from pydicom import dcmread

from pulmonode.config.destinations import FolderDestination
from pulmonode.config.settings import Settings
from pulmonode.dicom_io.disk import sync
from pulmonode.errors import TryLater
from pulmonode.node.delivery.outlets.errands import Errands
from pulmonode.node.delivery.outlets.interface import Answer, Finding, Verdict

FSTAB = Path("/etc/fstab")
MODES = {"owner": 0o700, "group": 0o750, "everyone": 0o755}
LEVELS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")


def safe_name(uid: str) -> str:
    """The study's UID is the sender's text."""
    is_uid = len(uid) <= 64 and re.fullmatch(r"[0-9]+(\.[0-9]+)*", uid)
    return uid if is_uid else f"x{hashlib.sha256(uid.encode(errors='replace')).hexdigest()[:32]}"


def _listed_mounts() -> list[Path]:
    lines = os.fsdecode(FSTAB.read_bytes()).splitlines() if FSTAB.is_file() else []
    entries = [line.split() for line in lines if not line.lstrip().startswith("#")]
    return [Path(entry[1].replace(r"\040", " ")) for entry in entries if len(entry) > 2]


class FolderOutlet:
    is_open = True

    def __init__(self, destination: FolderDestination, settings: Settings) -> None:
        self._to, self._errands = destination, Errands(settings.delivery.timeout_seconds)

    def link(self, sop_classes: Iterable[str]) -> nullcontext[Self]:
        return nullcontext(self)

    def store(self, path: Path, sop_class: str) -> Answer:
        content = path.read_bytes()
        header = dcmread(BytesIO(content), stop_before_pixels=True, specific_tags=list(LEVELS))
        study, series, instance = (safe_name(str(header.get(level, ""))) for level in LEVELS)
        self._in_folder(lambda: self._write(content, (study, series), f"{instance}.dcm"))
        return Answer(Verdict.STORED)

    def probe(self) -> list[Finding]:
        self._in_folder(lambda: tempfile.TemporaryFile(dir=self._to.folder, prefix=".").close())
        return [(True, "can be written to")]

    def hang_up(self) -> None:
        self._errands.abandon()

    def _in_folder(self, work: Callable[[], None]) -> None:
        def errand() -> None:
            self._require_folder()
            work()

        try:
            self._errands.run(errand)
        except OSError as error:
            raise TryLater(f"cannot be written to at {self._to.folder}: {error.strerror}") from None

    def _require_folder(self) -> None:
        """A mount point with nothing on it takes files too, and hides them once the share is back."""
        folder = self._to.folder.resolve()
        for mount in [self._to.mount, *filter(folder.is_relative_to, _listed_mounts())]:
            if mount and not os.path.ismount(mount.resolve()):
                raise TryLater(f"has nothing mounted at {mount}")
        if not folder.is_dir():
            raise TryLater(f"has no folder at {self._to.folder}; create or mount it")

    def _write(self, content: bytes, levels: Iterable[str], name: str) -> None:
        folders, mode = [self._to.folder], MODES[self._to.readers]
        group = self._to.folder.stat().st_gid
        for level in levels:
            folders.append(folders[-1] / level)
            folders[-1].mkdir(exist_ok=True)
            _share(folders[-1], group, mode)
        # The same name at each attempt, so that the next one clears away what a crash has left.
        draft = folders[-1] / f".{name}.part"
        draft.unlink(missing_ok=True)
        try:
            with draft.open("xb") as stream:
                _share(draft, group, mode & 0o666)
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(folders[-1] / name)
        finally:
            draft.unlink(missing_ok=True)
        for folder in reversed(folders):
            sync(folder)


def _share(path: Path, group: int, mode: int) -> None:
    """The node's umask lets nobody else read. A Windows share has its own rules, and refuses these."""
    with suppress(PermissionError):
        os.chown(path, -1, group, follow_symlinks=False)
    with suppress(PermissionError):
        if not path.is_symlink():
            # Without the folder's group, the files must not open to the node's own instead.
            status = path.stat()
            is_shared = status.st_gid == group or mode & 0o007
            path.chmod(status.st_mode & 0o2000 | (mode if is_shared else mode & 0o700))


create = FolderOutlet
