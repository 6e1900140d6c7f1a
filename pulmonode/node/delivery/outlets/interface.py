"""What the queue asks of a destination. A text follows the destination's name, and holds no patient data."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from pulmonode.node.wire.protocol import (
    CANNOT_UNDERSTAND,
    DUPLICATE_INSTANCE,
    OUT_OF_RESOURCES,
    PROCESSING_FAILURE,
    RESOURCE_LIMITATION,
    SUCCESS,
)

Finding = tuple[bool, str]
"""Whether something that was tried went well, and what it was."""


class Verdict(Enum):
    STORED = auto()
    BUSY = auto()
    """The destination is in trouble, which says nothing about the object."""
    UNCLEAR = auto()
    """It says that it cannot understand the object, as some archives do when their disk or database fails."""
    REFUSED = auto()
    UNSUPPORTED = auto()


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    reason: str = ""


class Channel(Protocol):
    @property
    def is_open(self) -> bool:
        """Whether it is worth offering another object."""

    def store(self, path: Path, sop_class: str) -> Answer:
        """Send one file. It may have been sent before. Raises TryLater if no other would fare better."""


class Outlet(Protocol):
    def link(self, sop_classes: Iterable[str]) -> AbstractContextManager[Channel]:
        """For the objects of one result. Raises TryLater if the destination is down."""

    def probe(self) -> list[Finding]:
        """Try it without leaving anything there. May raise TryLater."""

    def hang_up(self) -> None:
        """The node stops. From another thread, make what is under way return at once."""


def interpret(code: int) -> Answer:
    """The meaning of a storage status (PS3.4 B.2.3). The peer's own comment may name the patient."""
    if code == SUCCESS:
        return Answer(Verdict.STORED)
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(code, ("", ""))[1] or "unknown"
    status = f"status 0x{code:04X} ({meaning})"
    if code_to_category(code) == "Warning" or code == DUPLICATE_INSTANCE:
        return Answer(Verdict.STORED, f"stored with {status}")
    return Answer(verdict_of_failure(code), f"answered with {status}")


def verdict_of_failure(code: int) -> Verdict:
    if code & 0xFF00 == OUT_OF_RESOURCES or code in (PROCESSING_FAILURE, RESOURCE_LIMITATION):
        return Verdict.BUSY
    return Verdict.UNCLEAR if code & 0xF000 == CANNOT_UNDERSTAND else Verdict.REFUSED
