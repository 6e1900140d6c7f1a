"""The schedule: a standing request, with a search for each day that can still get new studies."""

import logging
import time
from dataclasses import asdict
from datetime import date, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.config.retrieval import Schedule
from pulmonode.node.retrieval import ledger
from pulmonode.node.retrieval.query import Query, days_from
from pulmonode.node.store.tables import Retrieval, Search

logger = logging.getLogger(__name__)


def renew(session: Session, schedule: Schedule, today: date) -> None:
    """A day is asked for until it has been answered once after its look-back, so downtime misses none."""
    if not (request := session.scalar(select(Retrieval).filter_by(scheduled=True))):
        session.add(request := Retrieval(at=time.time(), who="schedule", address="", scheduled=True))
        session.flush()
    look_back = timedelta(days=schedule.look_back_days)
    earliest = today - max(look_back, timedelta(days=schedule.catch_up_days))
    searches = session.scalars(select(Search).filter_by(retrieval_id=request.id)).all()
    known = {date.fromisoformat(search.label): search for search in searches}
    first = min(max(known, default=today) + timedelta(days=1), today - look_back)
    for day, search in known.items():
        if day < today - look_back and date.fromtimestamp(search.answered_at) > day + look_back:
            session.delete(search)
        elif day < earliest:
            first = min(first, day)
            session.delete(search)
        elif search.due_at is None:
            search.query = asdict(Query(first=search.label, last=search.label))
            search.due_at, search.failures = 0, 0
    if first < earliest:
        logger.warning("The schedule has missed more than `catch_up_days`. Use `retrieve` for the rest")
        first = earliest
    new = [query for query in days_from(first, today) if date.fromisoformat(query.first) not in known]
    ledger.add_searches(session, request, [(query.first, query) for query in new])
