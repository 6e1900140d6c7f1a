"""What `retrieve` shows."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from datetime import datetime

import typer

from pulmonode.cli.bars import progress_bars
from pulmonode.cli.shared import print_table, printable, record_reading
from pulmonode.config.settings import Settings
from pulmonode.dicom_io.errors import hushed
from pulmonode.errors import TryLater, UnfitInput
from pulmonode.node.admin.history import History
from pulmonode.node.retrieval import ledger, report
from pulmonode.node.retrieval.cohort import Entry
from pulmonode.node.retrieval.query import Query
from pulmonode.node.retrieval.report import Fate, Line, Progress
from pulmonode.node.store.audit import Act

POLL_SECONDS, NOTE_SECONDS = 0.5, 30
RESTART_SECONDS = 60
"""How long a node that was running may be gone."""
MOST_SETBACKS = 3
"""A source that has never served a request is more likely set up wrongly than down."""
LISTED_REQUESTS = 20
_NOT_RUNNING = "The node is not running. It does the pulling, once `pulmonode serve` is started."


def questions_of(entries: Sequence[Entry]) -> list[tuple[str, Query]]:
    if not (questions := [(entry.label, entry.query) for entry in entries if entry.query]):
        raise UnfitInput(
            f"No row of the list can be asked for. The first is {entries[0].label}: {entries[0].flaw}"
        )
    return questions


def dry_run(settings: Settings, entries: Sequence[Entry]) -> None:
    from pulmonode.node.retrieval import trial
    from pulmonode.node.store.database import NoNodeYet

    typer.echo(f"Asking {settings.retrieval.peer(settings.destinations).address}.")
    questions, found = questions_of(entries), []
    with ExitStack() as stack, hushed(), progress_bars() as bar:
        database = None
        with suppress(NoNodeYet):
            history = History.of(settings)
            database = stack.enter_context(closing(history.database))
            record_reading(history, Act.LISTED, detail="studies at the source")
        for done, answer in enumerate(trial.dry_run(settings, database, questions), 1):
            bar("Finding", done, len(questions))
            found += answer
    if studies := [(line, study) for line, study in found if study]:
        rows = [(s.day, s.accession, s.patient_id, line.fate, line.reason) for line, s in studies]
        print_table([("DATE", "ACCESSION", "PATIENT ID", "STATE", ""), *rows])
    lines = [line for line, _ in found] + _unasked(entries)
    _print_lines([line for line, study in found if not study] + _unasked(entries), entries)
    _conclude("This was a dry run", lines, entries)


def requests(history: History) -> None:
    rows: list[Sequence[object]] = [("REQUEST", "MADE", "BY", "STATE")]
    obstacle = ""
    with history.database.reading() as session:
        for request in report.requests(session, LISTED_REQUESTS):
            made = f"{datetime.fromtimestamp(request.at):%Y-%m-%d %H:%M}"
            rows.append(
                (request.id, made, request.who, report.in_short(report.lines_of(session, request.id)))
            )
            obstacle = obstacle or request.obstacle
    print_table(rows if rows[1:] else [("Nothing has been asked for.",)])
    if obstacle := obstacle if _node_runs(history) else _NOT_RUNNING:
        typer.echo(printable(obstacle))


def follow(
    history: History, number: int, entries: Sequence[Entry], *, wait: bool, is_new: bool = False
) -> None:
    """`entries` give the rows their values, which the tables do not keep."""
    later = f"Request {number} is kept: `pulmonode retrieve --follow {number}` shows how it goes on."
    with history.database.reading() as session:
        is_endless = ledger.get_request(session, number).scheduled
    stopped = ""
    if wait and not is_endless:
        try:
            stopped = _wait(history, number)
        except KeyboardInterrupt:
            typer.echo(f"\n{later} `--cancel {number}` ends it.", err=True)
            raise
    elif not _node_runs(history):
        typer.echo(_NOT_RUNNING)
    with history.database.reading() as session:
        lines = ([] if is_new and not wait else report.lines_of(session, number)) + _unasked(entries)
    plain = (Fate.PULLED, Fate.BEFORE, Fate.HERE, Fate.NO_CT)
    # A day has many studies, and its label tells none of them from another.
    _print_lines(
        [
            line
            for line in lines
            if line.fate not in (Fate.PULLED, Fate.WAITING)
            and not (line.fate in plain and (report.is_day(line.label) or not line.label))
        ],
        entries,
    )
    if stopped:
        raise TryLater(printable(f"{stopped} {later}"))
    if is_new and not wait:
        typer.echo(later)
    else:
        _conclude(f"Request {number}", lines, entries)


def _wait(history: History, number: int) -> str:
    """Returns why it stopped early, or ""."""
    told, noted_at, gone_at = {""}, time.monotonic(), -float("inf")
    with progress_bars() as bar:
        while True:
            with history.database.reading() as session:
                now = report.progress_of(session, number)
            bar("Finding", now.answered, now.searches)
            if now.studies:
                bar("Pulling", now.ended, now.studies)
            if now.is_done:
                return ""
            if _node_runs(history):
                gone_at = time.monotonic()
            elif time.monotonic() - gone_at > RESTART_SECONDS:
                return _NOT_RUNNING
            if now.obstacle == report.NO_SOURCE:
                return now.obstacle
            if now.setbacks >= MOST_SETBACKS and not now.has_pulled:
                return f"{now.obstacle} The node goes on trying."
            if now.obstacle not in told:
                told.add(now.obstacle)
                typer.echo(printable(now.obstacle), err=True)
            if time.monotonic() - noted_at > NOTE_SECONDS and not sys.stderr.isatty():
                noted_at = time.monotonic()
                typer.echo(_note(now), err=True)
            time.sleep(POLL_SECONDS)


def _note(now: Progress) -> str:
    return f"{now.answered} of {now.searches} queries answered, {now.ended} of {now.studies} studies done."


def _node_runs(history: History) -> bool:
    with history.data.borrow() as is_free:
        return not is_free


def _unasked(entries: Sequence[Entry]) -> list[Line]:
    return [Line(entry.label, Fate.NOT_ASKED, entry.flaw) for entry in entries if not entry.query]


def _print_lines(lines: Sequence[Line], entries: Sequence[Entry]) -> None:
    texts = {entry.label: entry.text for entry in entries}
    print_table((line.label, texts.get(line.label, ""), line.fate, line.reason) for line in lines)


def _conclude(heading: str, lines: list[Line], entries: Sequence[Entry]) -> None:
    missed = {line.label for line in lines if line.fate is Fate.NOT_FOUND}
    if any(entry.label in missed and entry.text.partition(" ")[0].isdecimal() for entry in entries):
        typer.echo(
            "Numbers must be as the PACS has them. A spreadsheet may have dropped their leading zeros."
        )
    typer.echo(f"{heading}: {report.in_short(lines)}.")
    fates = {line.fate for line in lines}
    if Fate.PULLED in fates:
        typer.echo("`pulmonode jobs list` shows the analyses.")
    if Fate.FAILED in fates:
        raise TryLater("Some failed. The same command tries those again, and pulls nothing twice.")
    if fates & {Fate.NOT_FOUND, Fate.NOT_ASKED}:
        raise UnfitInput("Some entries gave no study.")
