"""`pulmonode entropy`: multiscale fuzzy entropy of an image as given."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pulmonode.cli.bars import progress_bars
from pulmonode.errors import SettingsError


def entropy(
    image: Annotated[
        Path, typer.Argument(exists=True, help="A DICOM folder, or a file such as NIfTI or NRRD.")
    ],
    profile: Annotated[
        str, typer.Option(help="The profile whose `entropy` settings apply: a name or a .yaml file.")
    ] = "default",
) -> None:
    """Print the fuzzy entropy at each scale and the complexity index, as JSON.

    The whole image is measured, so crop it first: the limit is as many voxels as a cube of edge 128.
    """
    import SimpleITK as sitk

    from pulmonode.analysis.entropy.multiscale import multiscale_entropy
    from pulmonode.config.profile import load_profile
    from pulmonode.dicom_io.image_files import read_as_stored

    settings = load_profile(profile).entropy
    if settings is None:
        raise SettingsError(f"The profile '{profile}' leaves entropy out. Choose another, or drop --profile.")
    stored = read_as_stored(image)
    with progress_bars() as progress:
        curve = multiscale_entropy(sitk.GetArrayViewFromImage(stored), settings, progress)
    if None in curve.entropy:
        scale = curve.entropy.index(None) + 1
        typer.echo(
            f"pulmonode: from scale {scale} on, the image is too small to hold two templates. "
            "Those scales, and an index that needs them, are null.",
            err=True,
        )
    typer.echo(json.dumps(asdict(curve)))
