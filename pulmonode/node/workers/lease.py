"""A worker's side of its lease.

Each write is one statement on its own row, which the server carries out whole. So a worker that freezes
holds no lock, and one that wakes too late finds no row that names its attempt.
"""

import logging
import os
import shutil
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import ColumnElement, Engine, Row, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import OperationalError

from pulmonode.config.settings import Settings
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.tables import Node, Worker
from pulmonode.node.work.messages import Made, Stopped
from pulmonode.node.work.outcomes import RESULT
from pulmonode.node.workers.roster import NOW
from pulmonode.node.workers.terms import difference, terms_of

logger = logging.getLogger(__name__)

RETRY_SECONDS = 0.5


class Lease:
    def __init__(self, settings: Settings, engine: Engine, stopping: threading.Event) -> None:
        """`engine` commits each statement by itself."""
        self._settings, self._engine, self._stopping = settings, engine, stopping
        self._data = DataFolder(settings.data_dir)
        self.id = uuid.uuid4().hex
        self.is_fit = False
        """Whether it has been found to share the node's terms and data folder."""
        self._obstacle = ""
        self._lock = threading.Lock()
        self._working_on: str | None = None
        self._handed_over: str | None = None

    def renew(self, *, is_ready: bool, trouble: str) -> None:
        """Give a sign of life. If the lease has ended, this takes a new one, which holds no job."""
        row = self._row()
        is_greeted = bool(row and row.is_greeted)
        obstacle = self._mismatch() or (self._wrong_folder() if is_greeted else "")
        self.is_fit = is_greeted and not obstacle
        if obstacle != self._obstacle and obstacle:
            logger.warning("This worker takes no jobs. %s", obstacle)
        elif obstacle != self._obstacle and self.is_fit:
            logger.info("This worker agrees with the node now")
        self._obstacle = obstacle
        state = {"seen_at": NOW, "is_ready": is_ready and self.is_fit, "obstacle": obstacle or trouble}
        with self._lock, self._engine.connect() as connection:
            state["working_on"] = self._working_on
            new = insert(Worker).values(id=self.id, host=socket.gethostname(), **state)
            connection.execute(new.on_conflict_do_update(index_elements=[Worker.id], set_=state))

    def leave(self) -> None:
        """So that the node need not wait for the lease to end."""
        with suppress(OperationalError):
            self._write(seen_at=None, is_ready=False)

    def has_offer(self) -> bool:
        row = self._row()
        return bool(row and row.workflow_id and row.workflow_id != row.working_on)

    def begin(self, workflow_id: str) -> bool:
        """The terms are checked again, since the analysis process has just taken up the files as they are."""
        if obstacle := self._mismatch():
            reason = f"A worker on {socket.gethostname()} gave it back. {obstacle}"
            self.conclude(workflow_id, Made(outcome=Stopped(kind="later", reason=reason)))
            return False
        with self._lock:
            if is_ours := self._write(Worker.workflow_id == workflow_id, working_on=workflow_id):
                self._working_on = workflow_id
        return is_ours

    @contextmanager
    def drafting(self, workflow_id: str) -> Iterator[Path]:
        try:
            yield self._data.workers / workflow_id / RESULT
        finally:
            if self._handed_over != workflow_id:
                self._working_on = None
                shutil.rmtree(self._data.workers / workflow_id, ignore_errors=True)

    def conclude(self, workflow_id: str, made: Made) -> None:
        """Hand the attempt over. It waits out an outage of the database, so that the work is not lost."""
        if self._stopping.is_set() and made.outcome.kind == "later":
            return
        # If the answer is lost, the node may be moving the files all the same.
        self._handed_over = workflow_id
        while True:
            with suppress(OperationalError):
                if not self._write(Worker.workflow_id == workflow_id, made=made.model_dump_json()):
                    logger.warning("The node has taken the job back. What this worker made is dropped")
                    self._handed_over = None
                return
            if self._stopping.wait(RETRY_SECONDS):
                return

    def _row(self) -> Row | None:
        own = select(Worker.is_greeted, Worker.workflow_id, Worker.working_on).filter_by(id=self.id)
        with self._engine.connect() as connection:
            return connection.execute(own).first()

    def _write(self, *conditions: ColumnElement[bool], **values: object) -> bool:
        with self._engine.connect() as connection:
            own = update(Worker).filter_by(id=self.id).where(*conditions)
            return bool(connection.execute(own.values(**values)).rowcount)

    def _mismatch(self) -> str:
        with self._engine.connect() as connection:
            nodes = connection.scalars(select(Node.terms)).one()
        return difference(terms_of(self._settings), nodes)

    def _wrong_folder(self) -> str:
        """The mark is new for each worker, so a copy of the node's folder does not pass."""
        if self._data.root.exists() and not os.access(self._data.root, os.R_OK | os.W_OK | os.X_OK):
            return f"It may not use {self._data.root}. Run it as the node's user."
        if not (self._data.workers / self.id).exists():
            return f"Its data folder, {self._data.root}, is not the node's."
        return ""
