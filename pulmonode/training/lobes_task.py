"""What the lobe network learns from: masks without scans.

The fissure evidence that a scan would give is imitated from the masks' own boundaries, with gaps and
false sheets, and is left out of over half the patches so that shape alone also works.
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from pulmonode.analysis.grid import Grid, Resampler, bounding_box
from pulmonode.analysis.masks import SIDE_OF_LOBE
from pulmonode.analysis.overlap import dice
from pulmonode.errors import UnfitInput
from pulmonode.findings import Lobe, Lung, region_name
from pulmonode.models.lobes import blur, lobe_inputs, segment_lobes
from pulmonode.models.network import LOBES, Network
from pulmonode.training.cases import Arrays, Case
from pulmonode.training.chance import Chance

MARGIN_VOXELS = 3


class LobesTask:
    design = LOBES
    needs = "lobes"
    gpu_patch = cpu_patch = (112, 80, 112)
    gpu_batch, cpu_batch = 4, 2
    rate = 4e-3

    @staticmethod
    def prepare(case: Case) -> Arrays:
        """The lobes on the network's grid, and the nearest lobe of every voxel."""
        from pulmonode.dicom_io.images import read_image, require_no_gaps

        image = read_image(case.files.get("ct", case.files["lobes"]), hu=False)
        require_no_gaps(image.volume)
        labels = image.read_labels(case.files["lobes"])
        box = bounding_box(labels)
        if box is None or np.unique(labels[labels > 0]).tolist() != list(Lobe):
            raise UnfitInput(
                "a lobe mask needs the labels 1 LUL, 2 LLL, 3 RUL, 4 RML and 5 RLL, and no others"
            )
        scan = Grid(labels.shape, image.volume.spacing_mm)
        shrink = Resampler(scan, scan.crop(box).covering(LOBES.spacing_mm))
        shares = [shrink((labels == value).view(np.uint8)) for value in range(len(Lobe) + 1)]
        lobes = np.pad(np.argmax(shares, axis=0).astype(np.uint8), MARGIN_VOXELS)
        nearest = lobes[
            tuple(ndimage.distance_transform_edt(lobes == 0, return_distances=False, return_indices=True))
        ]
        return {"lobes": lobes, "nearest": nearest, "lungs": SIDE_OF_LOBE[lobes]}

    def __init__(self, cases: list[Arrays], device: torch.device) -> None:
        self._cases = [
            [torch.from_numpy(case[key]).to(device) for key in ("lungs", "nearest")] for case in cases
        ]

    def example(self, chance: Chance) -> tuple[Tensor, Tensor]:
        lungs, nearest = chance.pick(self._cases)
        fields = torch.stack([*(lungs == side for side in Lung), *(nearest == lobe for lobe in Lobe)]).float()
        centre = np.multiply(lungs.shape, LOBES.spacing_mm) / 2 + chance.rng.normal(0, (10, 8, 10))
        zoom = np.exp(chance.rng.normal(0, 0.07))
        warped = chance.warp(fields, LOBES.spacing_mm, centre, turn=6, zoom=zoom, mirror=False)
        sides, lobes = warped[:2], warped[2:]
        if chance.happens(0.3):
            # Other engines draw the pleura and the hilum a little differently.
            shift = chance.between(0, 0.12) * chance.field(chance.between(8, 40)) + chance.between(
                -0.12, 0.12
            )
            sides = (3 * (blur(sides) + shift.clamp(-0.3, 0.3)) - 1).clamp(0, 1)
        if chance.happens(0.2):
            axes = [axis + chance.between(-25, 25) for axis in chance.axes]
            vessels = (chance.field(9) > chance.between(0.6, 1.6)) & (chance.ellipsoid(axes, 70) > 0)
            sides = sides * ~vessels
        evidence = _imitate_evidence(lobes, chance) if chance.happens(0.45) else torch.zeros_like(lobes[0])
        return lobe_inputs(sides, evidence), lobes * warped[:2].sum(0)

    @staticmethod
    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        upper = torch.zeros_like(logits[:, :1])
        left, right = torch.cat([upper, logits[:, :1]], 1), torch.cat([upper, logits[:, 1:]], 1)
        logs = torch.cat([functional.log_softmax(left, 1), functional.log_softmax(right, 1)], 1)
        on_left, on_right = targets[:, :2].sum(1, keepdim=True), targets[:, 2:].sum(1, keepdim=True)
        found = logs.exp() * torch.cat([on_left, on_left, on_right, on_right, on_right], 1)
        axes = (2, 3, 4)
        overlap = 2 * (found * targets).sum(axes) / ((found + targets).sum(axes) + 1)
        return -(logs * targets).sum() / targets.sum() + 1 - overlap.mean()

    @staticmethod
    def score(network: Network, case: Arrays) -> dict[str, float]:
        """From the reference outline of the lungs alone, with no fissure evidence."""
        found = segment_lobes(network, case["lungs"], LOBES.spacing_mm, None)
        scores = {f"{region_name(lobe)}_dice": dice(found == lobe, case["lobes"] == lobe) for lobe in Lobe}
        return {"lobe_dice": float(np.mean(list(scores.values())))} | scores


def _imitate_evidence(lobes: Tensor, chance: Chance) -> Tensor:
    left_upper, left_lower, upper, middle, lower = blur(lobes)
    evidence = torch.zeros_like(upper)
    # The horizontal fissure is the one most often faint or absent.
    for sheet, seen in (
        (left_upper * left_lower, 0.92),
        ((upper + middle) * lower, 0.92),
        (upper * middle, 0.7),
    ):
        if chance.happens(seen):
            visible = (chance.field(chance.between(25, 80)) + chance.between(-0.4, 1.8)).clamp(0, 1)
            evidence = evidence + chance.between(0.3, 1.8) * 6 * sheet * visible * (1 + 0.3 * chance.field(8))
    for _ in range(chance.pick([0, 2, 4, 8])):
        # Scars, bands of atelectasis and accessory fissures.
        axes = [axis + chance.between(-100, 100) for axis in chance.axes]
        sheet = (1 - (chance.along(axes) + 3 * chance.field(40)).abs() / 3.5).clamp(min=0)
        extent = (chance.ellipsoid(axes, chance.between(8, 32)) / 6).clamp(0, 1)
        evidence = evidence + chance.between(0.5, 2.5) * sheet * extent
    specks = (chance.field(chance.between(4, 7)) + 0.4 * chance.field(50) - chance.between(0.2, 1.2)).clamp(
        min=0
    )
    return blur(evidence.clamp(min=0) + chance.between(0.15, 0.9) * specks)
