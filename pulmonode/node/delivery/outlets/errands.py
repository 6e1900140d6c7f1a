"""Waiting for a call that cannot be broken off, as on a dead mount or a server that drips its answer."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

from pulmonode.errors import TryLater

Result = TypeVar("Result")


class Errands:
    """One at a time, so that calls that never return do not pile up."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._stop: Future[None] = Future()
        self._last: Future | None = None

    def run(self, errand: Callable[[], Result]) -> Result:
        """Raises TryLater if it is not done in time. It then goes on unwatched."""
        if not self._stop.done() and (not self._last or self._is_done_in_time(self._last)):
            outcome: Future[Result] = Future()
            self._last = outcome
            # A pool's threads would be waited for at exit.
            threading.Thread(target=_carry_out, args=[errand, outcome], daemon=True).start()
            if self._is_done_in_time(outcome):
                return outcome.result()
        raise TryLater(
            "was left when the node stopped"
            if self._stop.done()
            else f"gave no answer within {self._seconds:g} seconds"
        )

    def abandon(self) -> None:
        if not self._stop.done():
            self._stop.set_result(None)

    def _is_done_in_time(self, outcome: Future) -> bool:
        wait([outcome, self._stop], self._seconds, FIRST_COMPLETED)
        return outcome.done()


def _carry_out(errand: Callable[[], Result], outcome: Future[Result]) -> None:
    try:
        outcome.set_result(errand())
    except Exception as error:  # noqa: BLE001 (it is raised in the thread that waits)
        outcome.set_exception(error)
