"""Asking the source without pulling anything: the dry run, and `check`."""

import time
from collections.abc import Iterable, Iterator, Sequence

from pydicom.uid import generate_uid
from pynetdicom import build_context

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.retrieval import ledger
from pulmonode.node.retrieval.fetching import MOVE, why_no_move
from pulmonode.node.retrieval.finding import PAUSE_SECONDS, Finder
from pulmonode.node.retrieval.getting import GET
from pulmonode.node.retrieval.plan import make_plan, sent_jobs
from pulmonode.node.retrieval.query import Query, Study
from pulmonode.node.retrieval.report import FATES, Fate, Line, is_day
from pulmonode.node.retrieval.source import Refused, Source, sentence
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Job, PullState


def dry_run(
    settings: Settings, database: Database | None, questions: Iterable[tuple[str, Query]]
) -> Iterator[list[tuple[Line, Study | None]]]:
    """What would become of each question. It writes nothing."""
    finder, seen = Finder(Source(settings)), set[str]()
    for label, query in questions:
        lines: list[tuple[Line, Study | None]] = []
        try:
            with finder.connected():
                found = finder.studies(query)
                for study in found.studies.values():
                    if study.uid not in seen:
                        seen.add(study.uid)
                        series = finder.ct_series(study, count=False)
                        lines.append((_foresee(database, label, study, series), study))
            if found.doubt or not (found.studies or is_day(label)):
                lines.append((Line(label, Fate.FAILED if found.doubt else Fate.NOT_FOUND, found.doubt), None))
        except Refused as cause:
            lines.append((Line(label, Fate.FAILED, sentence(cause)), None))
        except TryLater as cause:
            raise TryLater(sentence(cause)) from None
        yield lines
        time.sleep(PAUSE_SECONDS)


def _foresee(database: Database | None, label: str, study: Study, series: dict[str, int] | None) -> Line:
    pull = None
    jobs: Sequence[Job] = []
    if database:
        with database.reading() as session:
            pull, jobs = ledger.pull_of(session, study.uid), sent_jobs(session, study)
    if pull and pull.state is PullState.PURGED:
        return Line(label, Fate.PURGED)
    plan = make_plan(study, series, pull, jobs)
    if not plan.lacking:
        return Line(label, FATES[plan.otherwise])
    images = f", {sum(plan.lacking.values())} images" if all(plan.lacking.values()) else ""
    return Line(
        label, Fate.WOULD_PULL, f"{len(plan.lacking)} CT series{images}" if series else "the whole study"
    )


def try_source(settings: Settings) -> tuple[str, list[tuple[bool, str]]] | None:
    """Its address, and lines that each say whether it went well. None if there is no source."""
    try:
        source = Source(settings)
    except SettingsError:
        return None
    lines = []
    try:
        finder = Finder(source)
        with finder.connected():
            finder.studies(Query(study_uid=generate_uid()))
        lines.append((True, "answers C-FIND"))
        with source.caller.associate([build_context(GET), build_context(MOVE)]) as association:
            offered = {context.abstract_syntax for context in association.accepted_contexts}
        lines += _methods(settings, source, can_get=GET in offered, can_move=MOVE in offered)
    except (Refused, TryLater) as cause:
        lines.append((False, sentence(cause).removeprefix("The source ")))
    return source.peer.address, lines


def _methods(settings: Settings, source: Source, *, can_get: bool, can_move: bool) -> list[tuple[bool, str]]:
    method = settings.retrieval.method
    if method == "get" or (method == "auto" and can_get):
        return [(can_get, "offers C-GET" if can_get else "does not offer us C-GET")]
    if not can_move:
        return [(False, f"does not offer us C-MOVE{' or C-GET' if method == 'auto' else ''}")]
    title, cause = settings.retrieval.called or source.our_title, why_no_move(settings, source)
    return [(not cause, cause or f"offers C-MOVE. Only a pull shows whether it knows where {title} is")]
