"""The layout of the data folder, who may use it, and writing to it durably."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from pulmonode.dicom_io.disk import sync
from pulmonode.errors import SettingsError

OTHERS = 0o077


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "jobs.sqlite"

    @property
    def former_database(self) -> Path:
        """The job table as it was when the jobs moved to PostgreSQL."""
        return self.root / "jobs.sqlite.moved"

    @property
    def database_id(self) -> Path:
        """With PostgreSQL, an ID that its tables hold too."""
        return self.root / "database.id"

    @property
    def workflows(self) -> Path:
        return self.root / "workflows.sqlite"

    @property
    def spool(self) -> Path:
        return self.root / "spool"

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def scratch(self) -> Path:
        """What is still being written, or is being deleted. It is emptied at every start."""
        return self.root / "scratch"

    @property
    def workers(self) -> Path:
        """A mark for each worker, and a folder for each attempt of one. It outlasts a start of the node."""
        return self.root / "workers"

    @property
    def purges(self) -> Path:
        """A file for each purge that has been asked for and is not done yet."""
        return self.root / "purges"

    @property
    def _folders(self) -> list[Path]:
        return [self.spool, self.results, self.scratch, self.workers, self.purges]

    def require_usable(self) -> None:
        """That this user can make the folder, or write all that a node opens in it. It changes nothing."""
        # Unlike Path.exists, it does not raise inside a folder that is closed to us.
        nearest = next(each for each in (self.root, *self.root.parents) if os.access(each, os.F_OK))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK, effective_ids=True)):
            raise SettingsError(
                f"data_dir: this user cannot write in {nearest}. "
                f"Make {self.root} a folder of the node's user, or choose another."
            )
        for path in (*self._folders, *self.root.glob("*.sqlite*"), *self.root.glob("node.lock")):
            if path.exists() and not os.access(path, os.R_OK | os.W_OK, effective_ids=True):
                raise SettingsError(
                    f"data_dir: this user cannot write {path}. "
                    "Give the folder and its content to the node's user."
                )

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Create the folder, keep other nodes out, and keep all that this process writes from other users.

        The system drops the lock when the process dies.
        """
        with ExitStack() as stack:
            stack.callback(os.umask, os.umask(OTHERS))
            self.root.mkdir(parents=True, exist_ok=True)
            self._refuse_root()
            with self._door():
                if not stack.enter_context(self._lock()):
                    raise SettingsError(
                        f"data_dir: another node is running on {self.root}. "
                        "Stop it, or choose another folder."
                    )
            shutil.rmtree(self.scratch, ignore_errors=True)
            for folder in self._folders:
                folder.mkdir(exist_ok=True)
            self._make_private()
            sync(self.root)
            sync(self.root.parent)
            yield

    @contextmanager
    def join(self) -> Iterator[None]:
        """For a worker, whose files must be as the node's own."""
        with ExitStack() as stack:
            stack.callback(os.umask, os.umask(OTHERS))
            if self.root.exists():
                self._refuse_root()
            yield

    @contextmanager
    def borrow(self) -> Iterator[bool]:
        """Stand in for the node, if none runs. A node that starts meanwhile waits for the block to end."""
        with self._door(), self._lock() as is_free:
            yield is_free

    def open_own(self, path: Path) -> TextIO:
        """Open a file, or make it, such that the node can open it too, even when root runs the command."""
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        if os.geteuid() == 0 and (owner := self._owner()).st_uid != os.fstat(descriptor).st_uid:
            os.fchown(descriptor, owner.st_uid, owner.st_gid)
        return os.fdopen(descriptor, "r+")

    def keep_result(self, made: Path, uid: str) -> None:
        """Move a synced result into place. A file's first copy stays, so a repeat sends the same bytes."""
        folder = self.results / uid
        if folder.exists():
            for path in made.iterdir():
                if not (folder / path.name).exists():
                    path.rename(folder / path.name)
            sync(folder)
        else:
            made.rename(folder)
        sync(self.results)

    def holds_result(self, uid: str, objects: Iterable[Mapping[str, object]]) -> bool:
        """Whether its folder is there, with the file of each object. A result may have no objects."""
        folder = self.results / uid
        return folder.is_dir() and all((folder / str(each["file"])).is_file() for each in objects)

    @contextmanager
    def _door(self) -> Iterator[None]:
        """Held while the lock is tried, so that a command which tries it is never taken for a node."""
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def _lock(self) -> Iterator[bool]:
        with self.open_own(self.root / "node.lock") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_free = True
            except BlockingIOError:
                is_free = False
            yield is_free

    def _owner(self) -> os.stat_result:
        return next((each for each in (self.database, self.database_id) if each.exists()), self.root).stat()

    def _refuse_root(self) -> None:
        if os.geteuid() == 0 and (owner := self._owner().st_uid) != 0:
            raise SettingsError(
                f"data_dir: {self.root} belongs to user {owner}, who could not open what root writes there. "
                "Run the node as that user, or give the folder and its content to root."
            )

    def _make_private(self) -> None:
        """For a folder that was made by hand, or restored from a copy."""
        folders = self._folders
        entries = [path for path in self.root.iterdir() if path not in folders and not path.is_symlink()]
        files = (self.database, self.database_id, self.workflows)
        ours = (*(path.name for path in files), "node.lock", "ballast", "lost+found")
        others = [path for path in entries if not path.name.startswith(ours)]
        # A folder such as /tmp is everyone's, and closing it would harm them.
        if others and self.root.stat().st_mode & stat.S_ISVTX:
            tops = [*folders, *set(entries).difference(others)]
        else:
            tops = [*folders, *entries, self.root]
        # Years of results take long to walk, so the top says whether it is needed, and is closed last.
        if any(path.stat().st_mode & OTHERS and _is_mine(path) for path in tops):
            for path in (*(inner for folder in folders for inner in folder.rglob("*")), *tops):
                if _is_mine(path) and (path in folders or not path.is_symlink()):
                    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~OTHERS)


def _is_mine(path: Path) -> bool:
    """A mounted volume often belongs to root. The node's own files in it are closed all the same."""
    return os.geteuid() in (0, path.lstat().st_uid)
