"""`pulmonode features`: the radiomics of one image and one mask."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pulmonode.cli.bars import progress_bars
from pulmonode.errors import SettingsError


def features(
    image: Annotated[
        Path, typer.Argument(exists=True, help="A DICOM folder, or a file such as NIfTI or NRRD.")
    ],
    mask: Annotated[Path, typer.Argument(exists=True, help="Its label map. Label 1 is measured by default.")],
    params: Annotated[Path | None, typer.Option(metavar="FILE", help="A pyradiomics parameter file.")] = None,
) -> None:
    """Print radiomic features as one JSON object, under pyradiomics' names."""
    from pulmonode.config.radiomics import Parameters
    from pulmonode.config.schema import read_yaml, validate

    content = read_yaml(params) if params else {}
    if params and not content:
        raise SettingsError(f"{params} is empty. For the default features, leave out --params.")
    parameters = validate(Parameters, content, source=params or "")

    from pulmonode.analysis.radiomics.engine import causes, evaluate
    from pulmonode.analysis.radiomics.preparation import read_images
    from pulmonode.dicom_io.image_files import read_as_stored

    images = read_as_stored(image), read_as_stored(mask)
    with progress_bars() as progress:
        outcome = evaluate(*read_images(*images, parameters.setting), parameters, progress)
    for cause in causes(outcome):
        typer.echo(f"pulmonode: {cause}", err=True)
    values = {name: None if isinstance(value, str) else value for name, value in outcome.items()}
    typer.echo(json.dumps(values, indent=2))
