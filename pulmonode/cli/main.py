"""The `pulmonode` command, and its exit statuses."""

import atexit
import gc
import os

import typer

from pulmonode.cli.analyze import analyze
from pulmonode.cli.audit import audit
from pulmonode.cli.check import check
from pulmonode.cli.demo import demo
from pulmonode.cli.entropy import entropy
from pulmonode.cli.evaluate import evaluate
from pulmonode.cli.export import export
from pulmonode.cli.features import features
from pulmonode.cli.fetch_weights import fetch_weights
from pulmonode.cli.init import init
from pulmonode.cli.jobs import jobs
from pulmonode.cli.password import password
from pulmonode.cli.predict import predict
from pulmonode.cli.retrieve import retrieve
from pulmonode.cli.segment import segment
from pulmonode.cli.serve import serve
from pulmonode.cli.train import train
from pulmonode.cli.worker import worker
from pulmonode.errors import SettingsError, TryLater, UnfitInput

EXIT_STATUS = {SettingsError: 2, UnfitInput: 3, TryLater: 1, OSError: 1}

# Plain tracebacks, because the pretty ones can show local variables, and so patient data.
app = typer.Typer(
    help="Lungs, opacities, radiomics, entropy and scores from chest CT. For research use only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo,
    init,
    check,
    serve,
    worker,
    password,
    audit,
    analyze,
    segment,
    features,
    entropy,
    evaluate,
    export,
    retrieve,
    predict,
    fetch_weights,
):
    app.command()(command)
app.add_typer(jobs, name="jobs")
app.add_typer(train, name="train")


def run() -> None:
    # By default torch's idle threads spin, which slows it tenfold while anything else needs a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Loading libraries makes many objects and no garbage, and the system frees all of them at the end.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="pulmonode")
    except tuple(EXIT_STATUS) as error:
        typer.echo(f"pulmonode: {error}", err=True)
        raise SystemExit(
            next(code for kind, code in EXIT_STATUS.items() if isinstance(error, kind))
        ) from None
