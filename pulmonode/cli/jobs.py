import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulmonode.cli.shared import (
    DEFAULT_CONFIG,
    AsJson,
    Config,
    clock,
    operator,
    print_table,
    printable,
    record_reading,
)
from pulmonode.errors import SettingsError, TryLater

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from pulmonode.config.settings import Settings
    from pulmonode.node.store.tables import Job, JobState

jobs = typer.Typer(help="See what became of each series, and why, and step in.", no_args_is_help=True)

Numbers = Annotated[
    list[int] | None, typer.Argument(metavar="[JOB]...", min=1, max=10**18, help="Job numbers.")
]
InState = Annotated[str | None, typer.Option(help="Every job in this state, in place of numbers.")]

LONGEST_GAP_SECONDS = 0.15
PURGE_SECONDS = 120
"""How long a purge waits for a running node, beyond the time that a series may take to arrive."""


@jobs.command("list")
def list_jobs(
    search: Annotated[
        str | None,
        typer.Argument(
            metavar="[SEARCH]", help="A name's start, a patient ID, an accession number or a UID."
        ),
    ] = None,
    config: Config = DEFAULT_CONFIG,
    state: Annotated[str | None, typer.Option(help="Only jobs in this state, such as failed.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The most jobs to show.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List jobs, the newest first."""
    from pulmonode.config.settings import load_settings
    from pulmonode.node.admin.history import History
    from pulmonode.node.store.audit import Act, name_jobs

    history = History.of(load_settings(config))
    if found := history.newest(limit, _state(state), search):
        record_reading(history, Act.LISTED, detail=name_jobs(job["id"] for job in found))
    if as_json:
        typer.echo(json.dumps(found, indent=2))
        return
    for job in found:
        if job["held"] and job["state"] != "held":
            job["state"] += ", held"
    columns = ("state", "sender", "patient_id", "images", "description", "reason")
    rows = [(job["id"], clock(job["received_at"]), *(job[name] for name in columns)) for job in found]
    print_table([("job", "received", *columns), *rows])


@jobs.command()
def show(
    job: Annotated[int, typer.Argument(min=1, max=10**18, help="The job's number.")],
    config: Config = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Show one job: its study, timeline, stages, and the status of each object."""
    from pulmonode.config.settings import load_settings
    from pulmonode.node.admin.history import History
    from pulmonode.node.store.audit import Act

    history = History.of(load_settings(config))
    details = history.details(job)
    record_reading(history, Act.VIEWED, job)
    if as_json:
        typer.echo(json.dumps(details, indent=2))
        return
    print_table((name, value) for name, value in details.items() if value and not isinstance(value, list))
    sections: dict[str, list[tuple]] = {
        "timeline": [(clock(line["at"]), line["state"], line["reason"]) for line in details["timeline"]],
        "stages": [(stage["name"], f"{stage['seconds']:.1f} s") for stage in details["stages"]],
        "objects": [tuple(sent.values()) for sent in details["objects"]],
    }
    for title, rows in sections.items():
        if rows:
            typer.echo(f"\n{title}")
            print_table(rows, indent="  ")
    if details["held"]:
        typer.echo(f"\nOpen the files in {printable(details['result_folder'])} with a DICOM viewer.")
        typer.echo(f"Then `pulmonode jobs release {job}` sends them, and `cancel` drops them.")


@jobs.command()
def retry(numbers: Numbers = None, state: InState = None, config: Config = DEFAULT_CONFIG) -> None:
    """Run failed, refused or skipped jobs again. If only the delivery failed, send what is missing."""
    from pulmonode.node.admin import actions

    _act(config, numbers, state, lambda session, job, now: actions.retry(session, job, now, by=operator()))


@jobs.command()
def resend(
    numbers: Numbers = None,
    state: InState = None,
    to: Annotated[str | None, typer.Option(metavar="NAME", help="Only to this destination.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Send results again, byte for byte."""
    from pulmonode.node.admin import actions

    _act(
        config,
        numbers,
        state,
        lambda session, job, now: actions.resend(session, job, now, by=operator(), to=to),
    )


@jobs.command()
def cancel(numbers: Numbers = None, state: InState = None, config: Config = DEFAULT_CONFIG) -> None:
    """End unfinished jobs. They count as skipped."""
    from pulmonode.node.admin import actions

    _act(config, numbers, state, lambda session, job, _: actions.cancel(session, job, by=operator()))


@jobs.command()
def release(numbers: Numbers = None, state: InState = None, config: Config = DEFAULT_CONFIG) -> None:
    """Send what trial mode holds for review."""
    from pulmonode.node.admin import actions

    _act(config, numbers, state, lambda session, job, _: actions.release(session, job, by=operator()))


@jobs.command()
def purge(
    patient_id: Annotated[str, typer.Argument(metavar="PATIENT_ID", help="As `jobs list` shows it.")],
    issuer: Annotated[str | None, typer.Option(help="Only under this issuer; '' for none.")] = None,
    sender: Annotated[str | None, typer.Option(help="Only what this AE title sent.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Remove a patient's images, results and jobs from the node for good. The PACS keeps what it has."""
    from pulmonode.config.settings import load_settings
    from pulmonode.node.admin.history import History
    from pulmonode.node.housekeeping.purge import purge as remove
    from pulmonode.node.housekeeping.traces import Patient, Tracer
    from pulmonode.node.retrieval import ledger

    if not patient_id.strip():
        raise SettingsError("Give the patient's ID.")
    settings, patient = load_settings(config), Patient(patient_id.strip(), issuer, sender)
    history = History.of(settings)
    with history.database.reading() as session:
        traces = Tracer(history.data, patient).find(session)
        is_asked_for = ledger.knows(session, patient.id)
    traces.require_one_patient()
    if not (traces.jobs or traces.strays or is_asked_for or any(history.data.purges.glob("*.json"))):
        raise SettingsError("There is no such patient on this node. Nothing was removed.")
    columns = ("id", "state", "sender", "issuer", "studied_at", "accession_number", "description")
    print_table([("job", *columns[1:]), *([getattr(job, name) for name in columns] for job in traces.jobs)])
    if traces.strays:
        typer.echo(f"{len(traces.strays)} of the patient's images lie in other patients' series, and go too.")
    if not yes:
        if not sys.stdin.isatty():
            raise SettingsError("Nothing was removed. Give --yes to confirm without a terminal.")
        typer.confirm("Remove all this for good?", abort=True)
    if any(job.state == "receiving" for job in traces.jobs):
        typer.echo("A series is still arriving. A running node first waits for its end.")
    seconds = settings.series.longest_wait_seconds + PURGE_SECONDS
    with _room_needed():
        remove(history.data, history.database, patient, by=operator(), seconds=seconds)
    typer.echo("The patient is gone from the node. The destinations keep what they were sent.")


def _act(
    config: Path,
    numbers: list[int] | None,
    state: str | None,
    action: Callable[["Session", "Job", "Settings"], None],
) -> None:
    """A transaction for each job, so that one for which it is not possible holds up no other."""
    from pulmonode.config.settings import load_settings
    from pulmonode.node.admin.actions import NotPossible
    from pulmonode.node.admin.history import History, get_job

    if bool(numbers) == bool(state):
        raise SettingsError("Give job numbers, or --state for every job in a state.")
    settings = load_settings(config)
    history = History.of(settings)
    chosen = numbers or [job["id"] for job in reversed(history.newest(None, _state(state)))]
    with history.database.reading() as session:
        for number in numbers or ():
            get_job(session, number)
    left = 0
    for number in dict.fromkeys(chosen):
        started = time.monotonic()
        try:
            with _room_needed(), history.database.writing() as session:
                action(session, job := get_job(session, number), settings)
            typer.echo(printable(f"Job {number} is {job.state}: {job.reason}"))
        except NotPossible as why:
            typer.echo(printable(why), err=True)
            left += 1
        # SQLite does not queue its writers, so without a gap the node could wait for the whole list.
        time.sleep(min(time.monotonic() - started, LONGEST_GAP_SECONDS))
    if not chosen:
        typer.echo(f"No job is {_state(state)}.")
    if left:
        raise typer.Exit(2)


@contextmanager
def _room_needed() -> Iterator[None]:
    from pulmonode.node.store.room import is_disk_full

    try:
        yield
    except Exception as error:
        if is_disk_full(error):
            raise TryLater("The data folder's disk is full. Make some room, and run this again.") from None
        raise


def _state(name: str | None) -> "JobState | None":
    from pulmonode.node.store.tables import JobState

    if name and name.lower() not in list(JobState):
        raise SettingsError(f"--state: there is no state '{name}'. Give one of {', '.join(JobState)}.")
    return JobState(name.lower()) if name else None
