"""Taking files and jobs away while the node works.

A series has its job before its first image, and a result enters `results/` in the transaction that names
it. So what no job needs while we hold the write lock, nothing is about to need.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Delivery, Event, Job, Transfer, Worker

BATCH = 50
"""How many things one transaction removes. Arriving series wait for it."""

Item = TypeVar("Item")


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    listed = list(items)
    return (listed[start : start + BATCH] for start in range(0, len(listed), BATCH))


@contextmanager
def removing(data: DataFolder, database: Database) -> Iterator[tuple[Session, Callable[[Path], None]]]:
    """A write transaction, and a way to drop folders in it: they vanish at once, and are emptied after it."""
    dropped: list[Path] = []

    def drop(folder: Path) -> None:
        try:
            dropped.append(folder.rename(data.scratch / uuid.uuid4().hex))
        except OSError:
            # A full disk may have no room even for a new name.
            erase(folder)

    try:
        with database.writing() as session:
            yield session, drop
    finally:
        for folder in dropped:
            erase(folder)


def erase(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def forget(session: Session, job_ids: Sequence[int]) -> None:
    """Delete jobs with their timelines and deliveries."""
    deliveries = select(Delivery.id).where(Delivery.job_id.in_(job_ids))
    for statement in (
        delete(Transfer).where(Transfer.delivery_id.in_(deliveries)),
        delete(Delivery).where(Delivery.job_id.in_(job_ids)),
        delete(Event).where(Event.job_id.in_(job_ids)),
        delete(Job).where(Job.id.in_(job_ids)),
    ):
        session.execute(statement, execution_options={"synchronize_session": False})


def named_results(session: Session, among: Sequence[str] | None, *where: ColumnElement[bool]) -> set[str]:
    """The folders in `results/` that jobs name."""
    named: set[str] = set()
    for column in (Job.result_uid, Job.notice_uid):
        is_listed = column.is_not(None) if among is None else column.in_(among)
        named.update(map(str, session.scalars(select(column).where(is_listed, *where))))
    return named


def drop_unnamed_results(data: DataFolder, database: Database) -> Iterator[None]:
    """Those of jobs that crashed, started over or are gone. It yields after each transaction."""
    present = set(os.listdir(data.results))  # noqa: PTH208 (years of results are many paths to make)
    with database.reading() as session:
        unnamed = present - named_results(session, None)
    for batch in batches(unnamed):
        drop_if_unnamed(data, database, batch)
        yield


def drop_drafts(data: DataFolder, database: Database) -> None:
    """What lies in workers/ for a worker or an attempt that is no more. Each has its row before its files."""
    present = list(data.workers.iterdir())
    with database.reading() as session:
        attempts = select(Job.workflow_id).where(Job.workflow_id > "")
        named = {*session.scalars(select(Worker.id)), *session.scalars(attempts)}
    for path in present:
        if path.name not in named:
            erase(path)


def drop_if_unnamed(data: DataFolder, database: Database, uids: Sequence[str]) -> None:
    with removing(data, database) as (session, drop):
        for uid in set(uids) - named_results(session, uids):
            drop(data.results / uid)
