"""Durable queues, on DBOS. No other module knows it.

Each attempt at a row of our tables is a workflow of its own, which is given only IDs. DBOS resumes a
workflow only under the same code, so we never ask it to: every start is a new executor, and the dispatcher
makes a fresh attempt for each one that is no longer alive. Which are alive is known from memory, since on a
full disk DBOS cannot record that a workflow has ended.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID
from sqlalchemy import URL, create_engine, event

from pulmonode.version import VERSION

logger = logging.getLogger(__name__)

Handler = Callable[[int, str], None]
"""Carries out one attempt, given the row's ID and the workflow's."""

# A queue is woken when it has work, so its own polling is only a fallback.
POLL_SECONDS = 30
START_SECONDS = 10
# DBOS is still writing when a handler has returned.
FORGET_SECONDS = 5
STOP_SECONDS = 3


@dataclass
class _Attempt:
    queue: str
    is_running: bool = False
    since: float = field(default_factory=time.monotonic)


class Workflows:
    """One queue per handler, each running one attempt at a time. A process can hold one of these."""

    def __init__(self, path: Path, handlers: Mapping[str, Handler], *, on_done: Callable[[], None]) -> None:
        self._handlers, self._on_done = handlers, on_done
        self._lock = threading.Lock()
        self._open: dict[str, _Attempt] = {}
        self._ended: dict[str, float] = {}
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": 60, "isolation_level": "IMMEDIATE"},
            max_overflow=-1,
        )
        # A power cut may lose the last commits here. The job table is synced, and restores them.
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON"
        event.listen(engine, "connect", lambda connection, _: connection.executescript(pragmas))
        self._engine = engine
        DBOS(
            config={
                "name": "pulmonode",
                "system_database_url": f"sqlite:///{path.name}",
                "system_database_engine": engine,
                "application_version": VERSION,
                "executor_id": uuid.uuid4().hex,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "ERROR",
                "enable_otlp": False,
            }
        )

        @DBOS.step(name="carry_out")
        def carry_out(queue: str, row_id: int, workflow_id: str) -> None:
            self._carry_out(queue, row_id, workflow_id)

        @DBOS.workflow(name="attempt")
        def attempt(queue: str, row_id: int, workflow_id: str) -> None:
            carry_out(queue, row_id, workflow_id)

        self._attempt = attempt
        try:
            self._launch()
        except Exception:
            self.close()
            raise

    def _launch(self) -> None:
        DBOS.launch()
        if earlier := DBOS.list_workflows(load_input=False, load_output=False):
            DBOS.delete_workflows([workflow.workflow_id for workflow in earlier])
        for queue in self._handlers:
            DBOS.register_queue(
                queue, worker_concurrency=1, polling_interval_sec=POLL_SECONDS, on_conflict="always_update"
            )
        for stale in DBOS.list_queues():
            if stale.name not in self._handlers:
                DBOS.delete_queue(stale.name)

    def _carry_out(self, queue: str, row_id: int, workflow_id: str) -> None:
        with self._lock:
            if workflow_id not in self._open:
                return
            self._open[workflow_id].is_running = True
        try:
            self._handlers[queue](row_id, workflow_id)
        except Exception:
            # DBOS would store the message, which may quote patient data.
            logger.exception("An attempt on the queue '%s' broke off", queue)
        finally:
            with self._lock:
                self._end(workflow_id)
            self._on_done()

    def _end(self, workflow_id: str) -> None:
        del self._open[workflow_id]
        self._ended[workflow_id] = time.monotonic()

    def enqueue(self, queue: str, row_id: int, workflow_id: str) -> None:
        with self._lock:
            self._open[workflow_id] = _Attempt(queue)
        # DBOS gives a workflow without a version to the newest it has seen, which after a rollback is not us.
        with SetWorkflowID(workflow_id), SetEnqueueOptions(app_version=VERSION):
            DBOS.enqueue_workflow(queue, self._attempt, queue, row_id, workflow_id)

    def wake(self) -> None:
        """Have the queues whose turn it is look for their work now."""
        with self._lock:
            waiting = {attempt.queue for attempt in self._open.values()} - self._busy_queues()
        for queue in waiting:
            DBOS.wake_queue(queue)

    def _busy_queues(self) -> set[str]:
        return {attempt.queue for attempt in self._open.values() if attempt.is_running}

    def alive(self) -> set[str]:
        """The IDs of the attempts that run or will. One that does not start in its turn is given up."""
        with self._lock:
            busy, now = self._busy_queues(), time.monotonic()
            for workflow_id, attempt in list(self._open.items()):
                if attempt.queue in busy:
                    attempt.since = now
                elif now - attempt.since > START_SECONDS:
                    self._end(workflow_id)
            return set(self._open)

    def prune(self) -> None:
        """Delete the workflows that have ended. The job table has their history."""
        with self._lock:
            old = [key for key, at in self._ended.items() if time.monotonic() - at > FORGET_SECONDS]
        if old:
            DBOS.delete_workflows(old)
        with self._lock:
            for workflow_id in old:
                del self._ended[workflow_id]

    def close(self) -> None:
        """Wait for the attempts under way, which the caller has told to stop."""
        deadline = time.monotonic() + STOP_SECONDS
        while time.monotonic() < deadline:
            with self._lock:
                self._open = {key: attempt for key, attempt in self._open.items() if attempt.is_running}
                if not self._open and time.monotonic() - max(self._ended.values(), default=0) > 0.2:
                    break
            time.sleep(0.02)
        DBOS.destroy(destroy_registry=True)
        self._engine.dispose()
