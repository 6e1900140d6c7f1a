"""A study that the node is asking for at this moment, who may bring it, and what has come of it."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Invitation:
    study_uid: str
    admits: Callable[[str, str], bool] = lambda _title, _address: False
    """Whether this caller may bring it without being among the `senders`."""
    came: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The instances that were stored, by series."""
    last_at: float = field(default_factory=time.monotonic)
    refusal: str = ""
    """Why we last turned an instance away."""

    def note(self, series_uid: str, instance_uid: str) -> None:
        self.came[series_uid].add(instance_uid)
        self.last_at = time.monotonic()

    def count(self, series_uid: str | None = None) -> int:
        """Of one series, or of all."""
        return sum(len(came) for uid, came in list(self.came.items()) if series_uid in (None, uid))
