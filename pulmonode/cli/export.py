"""`pulmonode export`: a cohort's measurements as one table."""

import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pulmonode.cli.bars import progress_bars
from pulmonode.cli.shared import DEFAULT_CONFIG, record_reading
from pulmonode.errors import SettingsError


class Rows(StrEnum):
    STUDY = "study"
    LESION = "lesion"
    SLICE = "slice"


def export(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FOLDER]...", help="Results of `analyze`. Without any, the node's results."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .csv or .parquet file. Without it, CSV on standard output."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            "--config", "-c", metavar="FILE", help=f"The node's settings. [default: {DEFAULT_CONFIG}]"
        ),
    ] = None,
    rows: Annotated[Rows, typer.Option(case_sensitive=False, help="What a row stands for.")] = Rows.STUDY,
    role: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=KERNEL",
            help="Reconstructions side by side, as in --role 'sharp=B70*' --role 'soft=B3*|STANDARD'.",
        ),
    ] = None,
    profile: Annotated[str | None, typer.Option(metavar="NAME", help="Only this profile's results.")] = None,
    identifiers: Annotated[
        bool, typer.Option("--identifiers", help="Write real IDs, names and dates in place of pseudonyms.")
    ] = False,
    key: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The key of the pseudonyms, in place of your own. Made if missing."
        ),
    ] = None,
) -> None:
    """Write the results of the node, or of `analyze`, as one table with pseudonyms."""
    from pulmonode.tables.export import FINDINGS_FILE, export_table, find_results
    from pulmonode.tables.ids import Key
    from pulmonode.tables.write import as_csv, require_writable, write_table

    roles = _roles(role or [])
    if out:
        require_writable(out)
    if folders and config:
        raise SettingsError("Give folders from `analyze` or --config for a node's results, not both.")
    if folders:
        results = find_results(folders)
    else:
        from pulmonode.config.settings import load_settings
        from pulmonode.node.admin.export import result_folders
        from pulmonode.node.admin.history import History
        from pulmonode.node.store.audit import Act

        settings = load_settings(config or DEFAULT_CONFIG)
        results = [folder / FINDINGS_FILE for folder in result_folders(settings)]
        form = "identifiers" if identifiers else "pseudonyms"
        record_reading(
            History.of(settings), Act.EXPORTED, detail=f"measurements with {form}: all {len(results)} results"
        )
    secret = None if identifiers else Key.load(key, create=True)
    with progress_bars() as progress:
        frame, notes = export_table(
            results, key=secret, rows=rows.value, roles=roles, profile=profile, progress=progress
        )
    if out:
        write_table(frame, out)
    else:
        sys.stdout.buffer.write(as_csv(frame).encode())
    notes.insert(0, f"{len(frame)} rows of {frame['patient'].nunique()} patients, {frame.shape[1]} columns.")
    if secret:
        notes.append(
            f"The pseudonyms' key is {secret.path}. Keep a copy, and do not pass it on with the table."
        )
    typer.echo("\n".join(notes), err=True)


def _roles(options: list[str]) -> dict[str, str]:
    roles = {}
    for option in options:
        found = re.fullmatch(r"(\w+)=(.+)", option)
        if not found or found[1] in roles:
            raise SettingsError(f"--role {option}: write NAME=KERNEL, as in 'sharp=B70*', each name once.")
        roles[found[1]] = found[2]
    return roles
