from pathlib import Path
from typing import Annotated

import typer

from pulmonode.cli.bars import progress_bars
from pulmonode.errors import NothingToAnalyse, UnfitInput

PROFILE = "pneumonia"


def demo(
    folder: Annotated[
        Path | None, typer.Argument(exists=True, help="DICOM files to send. Left out, a phantom is made.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, metavar="DIR", help="Keep what the archive received here.")
    ] = None,
    page: Annotated[
        Path | None, typer.Option(dir_okay=False, metavar="FILE", help="Save the summary page here, as PNG.")
    ] = None,
) -> None:
    """Start a node and a small archive on this machine, send a CT, and show what comes back."""
    import logging
    import signal
    import tempfile

    from pulmonode.cli.demo_report import print_round_trip, save_page
    from pulmonode.node.demo.rehearsal import round_trip
    from pulmonode.node.logs import start_logging

    start_logging(logging.ERROR)
    # Treated like Ctrl-C, so that the copies of the images are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    if page:
        page.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="pulmonode-demo-") as scratch:
        files = _files_in(folder) if folder else _phantom_files(Path(scratch) / "phantom")
        typer.echo(
            f"Sending {len(files)} files of {folder or 'a synthetic chest'} by C-STORE to a node on this "
            f"machine.\nIt runs the {PROFILE} profile and sends its results on to an archive. "
            "The first run also compiles the kernels."
        )
        with progress_bars() as progress:
            trip = round_trip(files, Path(scratch) / "data", PROFILE, progress)
    print_round_trip(trip)
    if out and trip.received:
        for uid, content in trip.received.items():
            (out / f"{uid}.dcm").write_bytes(content)
        typer.echo(f"\nThe received objects are in {out}.")
    delivered = [job for job in trip.jobs if job["state"] == "delivered"]
    if delivered and page:
        save_page(trip, delivered[0], page)
        typer.echo(f"\nThe summary page is in {page}.")
    elif delivered:
        typer.echo("\nTo see the page that a radiologist gets, add --page summary.png.")
    if any(job["state"] == "failed" for job in trip.jobs):
        raise typer.Exit(1)
    if not delivered:
        raise UnfitInput("No series gave a result.")


def _files_in(folder: Path) -> list[Path]:
    from pulmonode.dicom_io.series import find_series

    files = [path for series in find_series(folder) for path in series.files]
    if not files:
        raise NothingToAnalyse(f"{folder} holds no DICOM files.")
    return files


def _phantom_files(folder: Path) -> list[Path]:
    from pulmonode.dicom_io.synthetic import write_ct_series
    from pulmonode.phantom import make_phantom

    return write_ct_series(make_phantom(), folder)
