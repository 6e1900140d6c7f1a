import json
from datetime import datetime
from typing import Annotated

import typer

from pulmonode.cli.shared import DEFAULT_CONFIG, AsJson, Config, clock, print_table, record_reading
from pulmonode.errors import SettingsError


def audit(
    search: Annotated[
        str | None, typer.Argument(metavar="[SEARCH]", help="Only the jobs that `jobs list` finds by this.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
    job: Annotated[int | None, typer.Option(min=1, max=10**18, help="Only this job.")] = None,
    who: Annotated[str | None, typer.Option(help="Only this user, AE title or destination.")] = None,
    act: Annotated[str | None, typer.Option(help="Only this act, such as viewed.")] = None,
    since: Annotated[datetime | None, typer.Option(metavar="DATE", help="As in 2031-01-31.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The most entries to show.")] = 100,
    as_json: AsJson = False,
) -> None:
    """Show who sent, received, viewed and retried what, the newest first."""
    from pulmonode.config.settings import load_settings
    from pulmonode.node.admin.history import History
    from pulmonode.node.store.audit import Act

    if (act := act and act.lower()) and act not in list(Act):
        raise SettingsError(f"--act: there is no act '{act}'. Give one of {', '.join(Act)}.")
    history = History.of(load_settings(config))
    entries = history.audit_entries(limit, act=act, who=who, job_id=job, search=search, since=since)
    record_reading(history, Act.READ_AUDIT)
    if as_json:
        typer.echo(json.dumps(entries, indent=2))
        return
    columns = ("act", "who", "address", "job_id", "times", "detail")
    rows = [(clock(entry["at"]), *(entry[name] for name in columns)) for entry in entries]
    print_table([("at", "act", "who", "address", "job", "times", "detail"), *rows])
