"""How far a request has got."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from pulmonode.node.retrieval import ledger
from pulmonode.node.store.tables import Match, Pull, PullState, Retrieval, Search

NO_SOURCE = "The node was started without a source. Set `retrieval.source`, and restart it."


class Fate(StrEnum):
    WAITING = "waiting"
    PULLED = "pulled"
    WOULD_PULL = "to pull"
    BEFORE = "pulled before"
    HERE = "received before"
    NO_CT = "without CT"
    PURGED = "purged"
    CANCELLED = "cancelled"
    NOT_FOUND = "not found"
    NOT_ASKED = "not asked for"
    FAILED = "failed"


FATES = {
    PullState.WAITING: Fate.WAITING,
    PullState.PULLING: Fate.WAITING,
    PullState.PULLED: Fate.BEFORE,
    PullState.HERE: Fate.HERE,
    PullState.NO_CT: Fate.NO_CT,
    PullState.FAILED: Fate.FAILED,
    PullState.CANCELLED: Fate.CANCELLED,
    PullState.PURGED: Fate.PURGED,
}
_ENDINGS = {ledger.CANCELLED: Fate.CANCELLED, ledger.PURGED: Fate.PURGED}


@dataclass(frozen=True)
class Line:
    """A study, or a search that has not found all that it was meant to."""

    label: str
    fate: Fate
    reason: str = ""


@dataclass(frozen=True)
class Progress:
    searches: int
    answered: int
    studies: int
    ended: int
    has_pulled: bool
    obstacle: str
    setbacks: int

    @property
    def is_done(self) -> bool:
        return (self.answered, self.ended) == (self.searches, self.studies)


def progress_of(session: Session, number: int) -> Progress:
    request = ledger.get_request(session, number)
    searches = select(func.count(), func.count(Search.due_at)).filter_by(retrieval_id=number)
    total, unanswered = session.execute(searches).one()
    pulls = select(Pull.state, func.count(), func.max(Pull.pulled_at)).where(_is_wanted_by(request))
    states = session.execute(pulls.group_by(Pull.state)).all()
    return Progress(
        searches=total,
        answered=total - unanswered,
        studies=sum(count for _, count, _ in states),
        ended=sum(count for state, count, _ in states if request.cancelled or state not in ledger.OPEN),
        has_pulled=any(last >= request.at for _, _, last in states),
        obstacle=request.obstacle,
        setbacks=request.setbacks,
    )


def _is_wanted_by(request: Retrieval) -> ColumnElement[bool]:
    if request.scheduled:
        return Pull.retrieval_id == request.id
    return Pull.id.in_(select(Match.pull_id).join(Search).where(Search.retrieval_id == request.id))


def lines_of(session: Session, number: int) -> list[Line]:
    """A study that several searches found has one line."""
    request = ledger.get_request(session, number)
    found = select(Search.id, Search.label, Search.due_at, Search.reason, Pull).select_from(Search)
    found = found.where(Search.retrieval_id == number).outerjoin(Match).outerjoin(Pull)
    lines, searches, pulls = [], set(), set()
    for search_id, label, due_at, reason, pull in session.execute(found.order_by(Search.id, Pull.id)):
        if search_id not in searches:
            searches.add(search_id)
            if due_at is not None:
                lines.append(Line(label, Fate.WAITING, "It has not been answered yet."))
            elif reason:
                lines.append(Line(label, _ENDINGS.get(reason, Fate.FAILED), reason))
            elif not pull and not is_day(label):
                lines.append(Line(label, Fate.NOT_FOUND))
        if pull and pull.id not in pulls:
            pulls.add(pull.id)
            lines.append(_line(label, pull, request))
    if request.scheduled:
        lines += [
            _line("", pull, request) for pull in session.scalars(select(Pull).where(_is_wanted_by(request)))
        ]
    return lines


def _line(label: str, pull: Pull, request: Retrieval) -> Line:
    is_new = pull.state is PullState.PULLED and pull.pulled_at >= request.at
    return Line(label, Fate.PULLED if is_new else FATES[pull.state], pull.reason)


def is_day(label: str) -> bool:
    return label[:1].isdigit()


def in_short(lines: list[Line]) -> str:
    counts = Counter(line.fate for line in lines)
    return ", ".join(f"{counts[fate]} {fate}" for fate in Fate if counts[fate]) or "no CT study was found"


def requests(session: Session, limit: int) -> list[Retrieval]:
    """The schedule, and then the newest."""
    newest = select(Retrieval).order_by(Retrieval.scheduled.desc(), Retrieval.id.desc())
    return list(session.scalars(newest.limit(limit)))
