"""What the node's commands have in common: options, tables, and who runs them."""

import getpass
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pulmonode.node.admin.history import History
    from pulmonode.node.store.audit import Act, Actor

DEFAULT_CONFIG = Path("pulmonode.yaml")
Config = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The settings file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def printable(value: object) -> str:
    """A sender's text, which must not steer the terminal."""
    return "".join(c if c.isprintable() else " " for c in ("" if value is None else str(value)))


def print_table(rows: Iterable[Sequence[object]], *, indent: str = "") -> None:
    """Aligned columns. No line is wrapped or cut, so that it can be searched for."""
    cells = [[printable(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        typer.echo(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def clock(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def operator() -> "Actor":
    """Whoever runs the command."""
    from pulmonode.node.store.audit import Actor

    try:
        name = printable(os.environ.get("SUDO_USER") or getpass.getuser())
    except (KeyError, OSError):
        # A container may run under a number that has no name.
        name = f"user {os.getuid()}"
    return Actor(name, "command line")


def record_reading(history: "History", act: "Act", job_id: int | None = None, detail: str = "") -> None:
    """A full disk does not stop the command: it is needed then, and its user can read the files anyway."""
    from pulmonode.node.store import audit
    from pulmonode.node.store.room import is_disk_full

    try:
        audit.record_reading(history.database, act, operator(), job_id, detail)
    except Exception as error:
        if not is_disk_full(error):
            raise
        typer.echo("The data folder's disk is full, so the audit trail misses this.", err=True)
