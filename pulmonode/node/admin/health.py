"""Whether the node can do its work. A destination that is down is no fault of the node's."""

from collections.abc import Callable, Mapping
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Job


class Condition(StrEnum):
    OK = "ok"
    STARTING = "starting"
    FAILING = "failing"

    @classmethod
    def of(cls, is_well: bool) -> "Condition":
        return cls.OK if is_well else cls.FAILING


PROBLEMS = {
    "listener": "The node takes no DICOM connections. Restart it.",
    "sweep": "Jobs do not move on. The node's log says why.",
    "database": "The job table cannot be read.",
    "disk": "The data folder is nearly full, or cannot be written. Senders are turned away.",
    "analysis": "The analysis cannot start. The node's log says why.",
}

Check = Callable[[], Condition]


class Health:
    def __init__(self, database: Database, **checks: Check) -> None:
        self._database = database
        self._checks = checks | {"database": self._check_database}

    def check(self) -> dict[str, Condition]:
        return {name: check() for name, check in self._checks.items()}

    def problems(self) -> list[str]:
        return [PROBLEMS[name] for name, condition in self.check().items() if condition is Condition.FAILING]

    def _check_database(self) -> Condition:
        try:
            with self._database.reading() as session:
                session.execute(select(Job.id).limit(1))
        except SQLAlchemyError:
            return Condition.FAILING
        return Condition.OK


def is_healthy(checks: Mapping[str, Condition]) -> bool:
    return Condition.FAILING not in checks.values()
