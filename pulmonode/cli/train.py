"""`pulmonode train`: making models from a site's own data."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pulmonode.cli.bars import progress_bars
from pulmonode.cli.outcome_options import Above, Doubtful, Horizon, IdColumn, KeyFile, Positive, Time
from pulmonode.cli.shared import printable
from pulmonode.errors import SettingsError

train = typer.Typer(help="Train a model on your own data.", no_args_is_help=True, rich_markup_mode=None)


@train.command()
def segmentation(
    data: Annotated[
        Path, typer.Argument(help="One subfolder per patient, with ct, lungs and opacities files.")
    ],
    out: Annotated[Path, typer.Option(help="Folder for the weights, the scores and the checkpoint.")],
    network: Annotated[
        Literal["lungs", "opacities", "lobes"], typer.Option(help="Each has its own run.")
    ] = "lungs",
    start: Annotated[str, typer.Option(help="shipped, scratch, or a weights file to fine-tune.")] = "shipped",
    encoder: Annotated[
        Path | None, typer.Option(help="A pretrained ResNet-18 for opacities from scratch.")
    ] = None,
    steps: Annotated[int, typer.Option(min=1, help="Number of batches.")] = 1000,
    batch: Annotated[
        int | None, typer.Option(min=1, help="Patches a step. Default: by network and device.")
    ] = None,
    hold_out: Annotated[
        list[str] | None,
        typer.Option(help="A patient to score on and not train on; repeatable; or none. Default: a fifth."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the split and of the patches.")] = 0,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> None:
    """Train or fine-tune a segmentation network. Repeat the command to resume it."""
    from pulmonode.training.segmentation import train_segmentation

    with progress_bars() as progress:
        means = train_segmentation(
            data,
            out,
            network=network,
            start=start,
            encoder=encoder,
            steps=steps,
            batch=batch,
            hold_out=hold_out or (),
            seed=seed,
            device_name=device,
            progress=progress,
        )
    typer.echo(f"Weights: {out / f'{network}.safetensors'}")
    for key, value in means.items():
        typer.echo(f"{key} on held-out patients: {value:.3f}")


@train.command()
def prognosis(
    features: Annotated[Path, typer.Argument(help="A table from `export`, or any table of features.")],
    outcomes: Annotated[Path, typer.Argument(help="A table with each patient's outcome.")],
    outcome: Annotated[str, typer.Option(metavar="COLUMN", help="What to predict.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the model and its report.")],
    recipe: Literal["lasso", "small-cohort", "best-subset", "signature", "entropy"] = "lasso",
    positive: Positive = None,
    doubtful: Doubtful = None,
    doubtful_as: Annotated[
        Literal["apart", "test", "positive"] | None,
        typer.Option(help="Keep them apart (default), or count them as positive in tests, or throughout."),
    ] = None,
    time: Time = None,
    horizon: Horizon = None,
    above: Above = None,
    covariate: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A clinical column to offer too; repeatable.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Only these features, as in '*_glcm_*'; repeatable."),
    ] = None,
    id_column: IdColumn = None,
    key: KeyFile = None,
    name: Annotated[
        str | None, typer.Option(help="The score's name in reports. Default: the folder's.")
    ] = None,
    meaning: Annotated[str | None, typer.Option(help="Completes 'Probability of ...' in reports.")] = None,
    splits: Annotated[int | None, typer.Option(min=1, help="Validate on this many random splits.")] = None,
    leave_one_out: Annotated[
        bool, typer.Option("--leave-one-out", help="Validate by leaving out each patient.")
    ] = False,
    test_share: Annotated[
        float | None, typer.Option(min=0.05, max=0.5, help="Of a split. Default: 0.2.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the splits and the classifiers.")] = 0,
    repeats: Annotated[
        int | None, typer.Option(min=1, help="lasso: rounds of ten folds. Default: 3.")
    ] = None,
    inner_folds: Annotated[
        int | None, typer.Option(min=2, help="small-cohort, entropy: folds that choose. Default: 3.")
    ] = None,
    neighbours: Annotated[
        int | None, typer.Option(min=1, help="small-cohort, entropy: k. Default: 5.")
    ] = None,
    trees: Annotated[
        int | None, typer.Option(min=1, help="small-cohort: of the forest. Default: 50.")
    ] = None,
    index: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="entropy: what to threshold. Default: complexity_index."),
    ] = None,
    screen: Annotated[
        int | None, typer.Option(min=3, max=60, help="best-subset: features to search. Default: 23.")
    ] = None,
    skewness: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="best-subset: a model for each sign of this column.")
    ] = None,
    alpha: Annotated[
        float | None, typer.Option(min=0, max=1, help="signature: level. Default: 0.01.")
    ] = None,
) -> None:
    """Train a risk model on a cohort, and validate it on held-out patients."""
    from pulmonode.training.cohort import Target, load_cohort
    from pulmonode.training.prognosis.options import options_for
    from pulmonode.training.prognosis.outputs import require_folder
    from pulmonode.training.prognosis.train import train_prognosis

    if doubtful_as and not doubtful:
        raise SettingsError("--doubtful-as needs a class named with --doubtful.")
    options = options_for(
        recipe,
        splits=splits,
        leave_one_out=leave_one_out,
        test_share=test_share,
        doubtful_as=doubtful_as,
        seed=seed,
        repeats=repeats,
        inner_folds=inner_folds,
        neighbours=neighbours,
        trees=trees,
        index=index,
        screen=screen,
        skewness=skewness,
        alpha=alpha,
    )
    require_folder(out, features, outcomes)
    target = Target(outcome, tuple(positive or ()), tuple(doubtful or ()), time, horizon, above)
    cohort = load_cohort(
        features, outcomes, target, id_column=id_column, covariates=covariate or (), key_file=key
    )
    typer.echo("\n".join(map(printable, cohort.notes)), err=True)
    with progress_bars() as progress:
        summary = train_prognosis(
            cohort,
            target,
            recipe,
            out,
            options,
            name=name or out.resolve().name or recipe,
            meaning=meaning,
            columns=columns or (),
            progress=progress,
        )
    typer.echo("\n".join(map(printable, summary)))
