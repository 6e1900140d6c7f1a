"""The tables of retrieval: what was asked for, what was found, and what has been pulled.

A question keeps its values only until it is answered, and a study only until it is pulled. What stays are
hashes of UIDs.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from pulmonode.errors import SettingsError
from pulmonode.node.retrieval.query import Query, Study, digest
from pulmonode.node.store import audit
from pulmonode.node.store.tables import Job, Match, Pull, PullState, Retrieval, Search

OPEN = (PullState.WAITING, PullState.PULLING)
CANCELLED, PURGED = "It was cancelled.", "The patient was purged."
LOOK_AGAIN_SECONDS = 3600
"""How long the schedule leaves a study alone that failed, or whose size the source does not say."""


def ask(session: Session, questions: Sequence[tuple[str, Query]], by: audit.Actor) -> int:
    """Each question has a label that names no patient. Returns the request's number."""
    request = Retrieval(at=time.time(), who=by.name, address=by.address)
    session.add(request)
    session.flush()
    add_searches(session, request, questions)
    detail = f"request {request.id}: asked, with {len(questions)} queries"
    audit.record(session, audit.Act.RETRIEVED, by, detail=detail)
    return request.id


def add_searches(session: Session, request: Retrieval, questions: Sequence[tuple[str, Query]]) -> None:
    rows = [{"label": label, "query": asdict(query)} for label, query in questions]
    if rows:
        session.execute(insert(Search).values(retrieval_id=request.id, due_at=0.0), rows)


def get_request(session: Session, number: int) -> Retrieval:
    if request := session.get(Retrieval, number) if number < 1 << 31 else None:
        return request
    raise SettingsError(f"There is no request {number}. `pulmonode retrieve --status` lists them.")


def pull_of(session: Session, study_uid: str) -> Pull | None:
    return session.scalar(select(Pull).filter_by(key=digest(study_uid)))


def note_found(session: Session, search: Search, studies: Iterable[Study]) -> None:
    request = get_request(session, search.retrieval_id)
    for study in studies:
        if not (pull := pull_of(session, study.uid)):
            session.add(pull := Pull(key=digest(study.uid), state=PullState.CANCELLED, series={}))
        if pull.state not in OPEN and _needs_a_look(pull, study, request):
            pull.state, pull.reason, pull.shape = PullState.WAITING, "", ""
            pull.retrieval_id, pull.study, pull.due_at, pull.failures = request.id, asdict(study), 0, 0
        if pull.state in OPEN:
            pull.size = study.size
            if request.scheduled:
                pull.retrieval_id = request.id
        session.flush()
        if not request.scheduled and not session.get(Match, (search.id, pull.id)):
            session.add(Match(search_id=search.id, pull_id=pull.id))


def _needs_a_look(pull: Pull, study: Study, request: Retrieval) -> bool:
    """A look asks for the study's series. It pulls only the CT series that we have not had."""
    if pull.state in (PullState.CANCELLED, PullState.PURGED):
        return pull.state is PullState.CANCELLED
    is_time = not request.scheduled or time.time() > pull.due_at
    return study.size != pull.size or (is_time and (pull.state is PullState.FAILED or not study.size))


def end_search(search: Search, reason: str = "") -> None:
    search.query, search.due_at, search.reason = None, None, reason


def end_pull(pull: Pull, state: PullState, reason: str = "") -> None:
    pull.state, pull.reason, pull.study, pull.shape = state, reason, None, ""
    pull.due_at = time.time() + LOOK_AGAIN_SECONDS
    if state is PullState.PURGED:
        pull.series, pull.size, pull.pulled_at = {}, 0, 0


def under_way(session: Session) -> frozenset[str]:
    """The studies whose images have been asked for, and have not all come."""
    studies = session.scalars(select(Pull.study).filter_by(state=PullState.PULLING))
    return frozenset(study["uid"] for study in studies if study)


def cancel(session: Session, number: int, by: audit.Actor) -> None:
    """A study that is under way is finished, and so is one that another request wants."""
    request = get_request(session, number)
    if request.scheduled:
        raise SettingsError("That is the schedule. Take `retrieval.schedule` out of the settings to end it.")
    request.cancelled = True
    waiting = update(Search).filter_by(retrieval_id=number).where(Search.due_at.is_not(None))
    session.execute(waiting.values(query=None, due_at=None, reason=CANCELLED))
    others = select(Search.retrieval_id).join(Match).join(Retrieval).where(~Retrieval.cancelled).limit(1)
    for pull in session.scalars(select(Pull).filter_by(state=PullState.WAITING, retrieval_id=number)).all():
        if other := session.scalar(others.where(Match.pull_id == pull.id)):
            pull.retrieval_id = other
        else:
            end_pull(pull, PullState.CANCELLED)
    audit.record(session, audit.Act.CANCELLED, by, detail=f"request {number}")


def knows(session: Session, patient_id: str) -> bool:
    """Whether a waiting question or study names this patient."""
    return bool(_searches_for(session, patient_id={patient_id}) or _studies_of(session, patient_id))


def _searches_for(session: Session, **values: set[str]) -> list[Search]:
    waiting = session.execute(select(Search.id, Search.query).where(Search.due_at.is_not(None))).all()
    return [
        session.get_one(Search, number)
        for number, query in waiting
        if query and any(query[key] and query[key] in among for key, among in values.items())
    ]


def _studies_of(session: Session, patient_id: str) -> list[Study]:
    waiting = session.scalars(select(Pull.study).where(Pull.state.in_(OPEN)))
    return [Study(**study) for study in waiting if study and patient_id and study["patient_id"] == patient_id]


def forget_patient(session: Session, patient_id: str, jobs: Sequence[Job], *, is_listening: bool) -> bool:
    """Wipe the patient, and bar their studies for good. False while images of theirs may still come."""
    studies = _studies_of(session, patient_id)
    uids = {*(job.study_uid for job in jobs), *(study.uid for study in studies)}
    accessions = {*(job.accession_number for job in jobs), *(study.accession for study in studies)}
    for search in _searches_for(session, patient_id={patient_id}, study_uid=uids, accession=accessions):
        end_search(search, PURGED)
    for uid in uids:
        if not (pull := pull_of(session, uid)):
            session.add(Pull(key=digest(uid), state=PullState.PURGED))
        elif pull.state is PullState.PULLING:
            pull.study = None
        else:
            end_pull(pull, PullState.PURGED)
    if not is_listening:
        end_purged(session)
    return not purged_under_way(session)


def purged_under_way(session: Session) -> Sequence[Pull]:
    return session.scalars(select(Pull).filter_by(state=PullState.PULLING).where(Pull.study.is_(None))).all()


def end_purged(session: Session) -> None:
    """For whoever knows that no images are being fetched."""
    for pull in purged_under_way(session):
        end_pull(pull, PullState.PURGED)
