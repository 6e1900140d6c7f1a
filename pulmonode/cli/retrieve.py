from contextlib import closing
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulmonode.cli.shared import DEFAULT_CONFIG, Config, operator, printable
from pulmonode.errors import SettingsError

if TYPE_CHECKING:
    from pulmonode.node.retrieval.cohort import Entry

LONGEST_RANGE_DAYS = 40 * 366


class By(StrEnum):
    ACCESSION = "accession"
    STUDY = "study"
    PATIENT = "patient"


def retrieve(
    first: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="The first study date, as 2026-01-31.")
    ] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="DATE", help="The last one. Left out, it is today.")
    ] = None,
    day: Annotated[str | None, typer.Option("--date", metavar="DATE", help="One study date.")] = None,
    accession: Annotated[
        list[str] | None, typer.Option(metavar="NUMBER", help="An accession number. It can be repeated.")
    ] = None,
    listed: Annotated[
        Path | None,
        typer.Option("--list", metavar="FILE", help="Accession numbers, study UIDs or patient IDs."),
    ] = None,
    column: Annotated[str | None, typer.Option(metavar="NAME", help="The list's column to ask by.")] = None,
    by: Annotated[By | None, typer.Option(help="What it holds, if its heading does not say.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be pulled.")] = False,
    wait: Annotated[bool, typer.Option(help="Follow the request to its end.")] = True,
    status: Annotated[bool, typer.Option("--status", help="List the requests and the schedule.")] = False,
    follow: Annotated[int | None, typer.Option(metavar="N", help="Follow request N.")] = None,
    cancel: Annotated[int | None, typer.Option(metavar="N", help="Cancel request N.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Have the node pull CT studies from the PACS, each once, behind its live work."""
    from pulmonode.cli import retrieve_report as show
    from pulmonode.config.settings import load_settings
    from pulmonode.node.admin.history import History
    from pulmonode.node.retrieval import ledger

    asks = any(each is not None for each in (first, last, day, accession or None, listed))
    if sum((asks, status, follow is not None, cancel is not None)) != 1 or (dry_run and not asks):
        raise SettingsError(
            "Say what to pull, with --from, --date, --accession or --list. "
            "Or give one of --status, --follow and --cancel, alone."
        )
    if (column or by) and not listed:
        raise SettingsError("--column and --by go with --list.")
    settings = load_settings(config)
    entries: list[Entry] = []
    if asks:
        # It raises if there is no source.
        settings.retrieval.peer(settings.destinations)
        entries = _entries(_days(first, last, day), accession or [], listed, column, by)
    if dry_run:
        show.dry_run(settings, entries)
        return
    try:
        history = History.of(settings)
    except SettingsError as cause:
        raise SettingsError(f"{cause} The node does the pulling: start `pulmonode serve` first.") from None
    with closing(history.database):
        if status:
            show.requests(history)
        elif cancel is not None:
            with history.database.writing() as session:
                ledger.cancel(session, cancel, operator())
            typer.echo(f"Request {cancel} is cancelled. A study that is under way is finished.")
        elif follow is not None:
            show.follow(history, follow, [], wait=wait)
        else:
            questions = show.questions_of(entries)
            with history.database.writing() as session:
                number = ledger.ask(session, questions, operator())
            typer.echo(f"Request {number} is saved. The node works on it whether or not this command waits.")
            show.follow(history, number, entries, wait=wait, is_new=True)


def _days(first: str | None, last: str | None, day: str | None) -> tuple[date, date] | None:
    if day is not None and (first, last) != (None, None):
        raise SettingsError("Give --date, or --from and --to, but not both.")
    if day is not None:
        return _date("--date", day), _date("--date", day)
    if first is None:
        if last is not None:
            raise SettingsError("--to needs --from.")
        return None
    start, end = _date("--from", first), date.today() if last is None else _date("--to", last)
    if not 0 <= (end - start).days <= LONGEST_RANGE_DAYS:
        raise SettingsError(
            "--from must not be after --to, which is today if left out, nor 40 years before it."
        )
    return start, end


def _date(option: str, text: str) -> date:
    from pulmonode.tables import cells

    proven = cells.date_orders([text.strip()])
    try:
        if moment := cells.to_date(text.strip(), proven.pop() if len(proven) == 1 else None):
            return moment.date()
    except ValueError as cause:
        raise SettingsError(f"{option} {cause}.") from None
    raise SettingsError(f"{option} is empty. Write dates as 2024-01-31.")


def _entries(
    days: tuple[date, date] | None,
    accessions: list[str],
    listed: Path | None,
    column: str | None,
    by: By | None,
) -> list["Entry"]:
    from pulmonode.node.retrieval.cohort import Entry, read_list
    from pulmonode.node.retrieval.query import Query, days_from, flaw_of

    if days and not accessions and not listed:
        return [Entry(query.first, "", query) for query in days_from(*days)]
    first, last = (str(days[0]), str(days[1])) if days else ("", "")
    entries = []
    for number, value in enumerate(map(str.strip, accessions), 1):
        if flaw := flaw_of(value):
            raise SettingsError(f"--accession {flaw}.")
        entries.append(Entry(f"accession {number}", value, Query(accession=value, first=first, last=last)))
    if listed:
        how, rows = read_list(listed, by=by.value if by else None, column=column, days=(first, last))
        typer.echo(printable(how))
        entries += rows
    return entries
