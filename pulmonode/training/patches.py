"""Prepared scans, patches of them, and the Dice loss, for the two networks that read a scan."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pulmonode.analysis.grid import Grid, Resampler
from pulmonode.errors import UnfitInput
from pulmonode.models.lungs import HU_LIMITS, body_box
from pulmonode.training.cases import Arrays, Case
from pulmonode.training.chance import Chance
from pulmonode.training.disease import Patch
from pulmonode.training.rule_labels import UNSURE, lung_targets, opacity_targets
from pulmonode.volume import Labels, Volume

# Finer scans are shrunk to this when they are prepared; the networks' own grid is coarser still.
FINEST_MM = (1.6, 1.2, 1.2)
# A scan with larger pixels has less to teach, and is drawn less often.
COARSE_MM = 2.2


def prepare_scan(case: Case) -> Arrays:
    """The scan cropped to the body, its targets, and its own labels as they came, to score against."""
    from pulmonode.dicom_io.images import read_image, require_no_gaps

    image = read_image(case.files["ct"])
    require_no_gaps(image.volume)
    box = body_box(image.volume)
    if box is None:
        raise UnfitInput("the scan shows no body. Its values must be in HU")
    scan = Grid(image.volume.hu.shape, image.volume.spacing_mm)
    z, y, x = np.maximum(scan.spacing_mm, FINEST_MM).tolist()
    shrink = Resampler(scan, scan.crop(box).covering((z, y, x)))
    volume = Volume(shrink(image.volume.hu, HU_LIMITS).round().astype(np.int16), (z, y, x))
    labels: dict[str, Labels] = {}
    if "lungs" in case.files:
        lungs = image.read_labels(case.files["lungs"])
        if len(values := np.unique(lungs[lungs > 0])) > 2:
            raise UnfitInput(
                f"the lung mask has {len(values)} labels; give one for both lungs, or one for each"
            )
        labels["lungs"] = (shrink(lungs, (0, 1)) > 0.5).view(np.uint8)
    if "opacities" in case.files:
        labels["opacities"] = (shrink(image.read_labels(case.files["opacities"]), (0, 1)) > 0.5).view(
            np.uint8
        )
    lesions = labels["opacities"] > 0 if "opacities" in labels else None
    lung_target = lung_targets(volume, labels["lungs"] > 0 if "lungs" in labels else None, lesions)
    return labels | {
        "hu": volume.hu,
        "spacing_mm": np.array(volume.spacing_mm),
        "lung_target": lung_target,
        "opacity_target": opacity_targets(volume, lung_target, lesions),
    }


def volume_of(case: Arrays) -> Volume:
    return Volume(case["hu"], tuple(case["spacing_mm"].tolist()))


def tensors_of(case: Arrays, device: torch.device) -> list[Tensor]:
    return [torch.from_numpy(case[key]).to(device) for key in ("hu", "lung_target", "opacity_target")]


def cut_patch(tensors: Sequence[Tensor], chance: Chance, warp: Callable[..., Tensor]) -> Patch:
    """A patch of `tensors_of` a case, mirrored half the time, by one of the warps of `chance`."""
    hu, lungs, opacities = tensors
    fields = [hu, lungs == 1, lungs == 2, opacities == 1, lungs != UNSURE, opacities != UNSURE]
    mirror = chance.happens(0.5)
    hu, right, left, opacity, *known = warp(torch.stack([field.float() for field in fields]), mirror=mirror)
    return Patch(hu, right + left, right if mirror else left, opacity, *known)


def dice_loss(logit: Tensor, target: Tensor, known: Tensor, *, floor: float) -> Tensor:
    """Per patch, so that small lesions count. `floor`, in voxels, keeps an empty patch from dominating."""
    found, target, axes = logit.sigmoid() * known, target * known, (1, 2, 3)
    return (
        (found - target).square().sum(axes) / ((found.square() + target.square()).sum(axes) + floor)
    ).mean()
