"""Durable queues, on DBOS. No other module knows it.

Each attempt at a row of our tables is a workflow of its own, which is given only IDs. DBOS resumes a
workflow only under the same code, so we never ask it to: every start is a new executor, and the dispatcher
makes a fresh attempt for each one that is no longer alive. Which are alive is known from memory, since on a
full disk DBOS cannot record that a workflow has ended. Each worker has a queue of its own, and whether its
attempt is alive is a matter of its lease.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID
from dbos import error as dbos_errors
from sqlalchemy import Engine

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
_WORKER = "worker:"


def worker_queue(worker_id: str) -> str:
    return _WORKER + worker_id


@dataclass
class _Attempt:
    queue: str
    is_running: bool = False
    since: float = field(default_factory=time.monotonic)


class Workflows:
    """One queue per handler, each running one attempt at a time. A process can hold one of these."""

    def __init__(
        self,
        engine: Engine,
        handlers: Mapping[str, Handler],
        *,
        on_done: Callable[[], None] = lambda: None,
        is_guest: bool = False,
    ) -> None:
        """A guest only carries out what the node has put in its queues."""
        self._engine, self._handlers, self._on_done, self._is_guest = engine, handlers, on_done, is_guest
        self._lock = threading.Lock()
        self._open: dict[str, _Attempt] = {}
        self._ended: dict[str, float] = {}
        self._worker_queues: set[str] = set()
        DBOS(
            config={
                "name": "pulmonode",
                # Only its scheme is used.
                "system_database_url": "sqlite:///workflows"
                if engine.name == "sqlite"
                else "postgresql://unused@unused/unused",
                "system_database_engine": engine,
                "application_version": VERSION,
                "executor_id": uuid.uuid4().hex,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "ERROR",
                "enable_otlp": False,
                "use_listen_notify": False,
                "run_migrations": not is_guest,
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
        DBOS.listen_queues(list(self._handlers))
        DBOS.launch()
        if self._is_guest:
            logging.getLogger("dbos").addFilter(_is_news)
            return
        self._worker_queues = {queue.name for queue in DBOS.list_queues() if queue.name.startswith(_WORKER)}
        earlier = DBOS.list_workflows(load_input=False, load_output=False)
        _delete(each.workflow_id for each in earlier if each.queue_name not in self._worker_queues)
        for queue in self._handlers:
            DBOS.register_queue(
                queue, worker_concurrency=1, polling_interval_sec=POLL_SECONDS, on_conflict="always_update"
            )
        for stale in DBOS.list_queues():
            if stale.name not in (*self._handlers, *self._worker_queues):
                DBOS.delete_queue(stale.name)

    def follow_workers(self, worker_ids: Iterable[str]) -> None:
        """Keep a queue for each of these workers, and for no other."""
        queues = set(map(worker_queue, worker_ids))
        for queue in queues - self._worker_queues:
            DBOS.register_queue(queue, polling_interval_sec=POLL_SECONDS, on_conflict="always_update")
            self._worker_queues.add(queue)
        for queue in self._worker_queues - queues:
            left = DBOS.list_workflows(queue_name=queue, load_input=False, load_output=False)
            _delete(each.workflow_id for each in left)
            DBOS.delete_queue(queue)
            self._worker_queues.remove(queue)

    def _carry_out(self, queue: str, row_id: int, workflow_id: str) -> None:
        with self._lock:
            if self._is_guest:
                self._open[workflow_id] = _Attempt(queue)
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
        if queue in self._handlers:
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

    def wake_queue(self, queue: str) -> None:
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
        _delete(old)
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


def _is_news(record: logging.LogRecord) -> bool:
    """A worker that wakes after its lease has ended finds its workflow deleted."""
    return not (record.exc_info and isinstance(record.exc_info[1], dbos_errors.DBOSNonExistentWorkflowError))


def _delete(workflow_ids: Iterable[str]) -> None:
    if listed := list(workflow_ids):
        DBOS.delete_workflows(listed)
