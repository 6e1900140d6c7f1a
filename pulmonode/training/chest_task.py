"""What the chest network learns from: its cases, patches, loss and scores."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pulmonode.analysis.grid import Grid, Resampler, bounding_box
from pulmonode.analysis.overlap import dice
from pulmonode.errors import UnfitInput
from pulmonode.models.chest import HU_LIMITS, body_box, chest_inputs, segment_chest
from pulmonode.models.network import CHEST, Network
from pulmonode.training.cases import Arrays, Case
from pulmonode.training.chance import Chance
from pulmonode.training.disease import Patch, add_disease
from pulmonode.training.rule_labels import UNSURE, lung_targets, opacity_targets
from pulmonode.training.scanner import add_decoys, vary_scanner
from pulmonode.volume import Labels, Volume

# Finer scans are shrunk to this when they are prepared; the network's own grid is coarser still.
FINEST_MM = (1.6, 1.2, 1.2)
# Leaving a lesion out of the lung loses it from every measure, so that mistake costs more.
LESION_WEIGHT = 4.0


class ChestTask:
    design = CHEST
    needs = "ct"
    gpu_patch = (96, 160, 208)
    cpu_patch = (64, 160, 208)

    @staticmethod
    def prepare(case: Case) -> Arrays:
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

    def __init__(self, cases: list[Arrays], device: torch.device) -> None:
        self._cases = [
            (
                [torch.from_numpy(case[key]).to(device) for key in ("hu", "lung_target", "opacity_target")],
                tuple(case["spacing_mm"].tolist()),
                bounding_box(case["lung_target"]) or tuple(slice(0, size) for size in case["hu"].shape),
            )
            for case in cases
        ]
        # Cases with someone's labels are drawn more often, and so are those with detail to learn from.
        weights = np.array(
            [
                (1 + ("lungs" in case) * 0.7 + ("opacities" in case) * 2.0)
                / (1 + (case["spacing_mm"][2] > 2.2) * 1.2)
                for case in cases
            ]
        )
        self._shares = weights / weights.sum()

    def example(self, chance: Chance) -> tuple[Tensor, Tensor]:
        (hu, lungs, opacities), spacing, box = self._cases[
            chance.rng.choice(len(self._cases), p=self._shares)
        ]
        centre = np.array([(axis.start + axis.stop) / 2 for axis in box]) * spacing + chance.rng.normal(
            0, (55, 15, 25)
        )
        # The rare scan that runs from head to thigh is the only teacher of what lies there.
        if chance.happens(0.6 if len(hu) * spacing[0] > 600 else 0.12):
            centre[0] = chance.between(0, len(hu) * spacing[0])
        fields = [hu, lungs == 1, lungs == 2, opacities == 1, lungs != UNSURE, opacities != UNSURE]
        mirror = chance.happens(0.5)
        hu, right, left, opacity, *known = chance.warp(
            torch.stack([field.float() for field in fields]),
            spacing,
            centre,
            turn=25 if chance.happens(0.15) else 7,
            zoom=np.exp(chance.rng.normal(0, 0.2 if chance.happens(0.2) else 0.08)),
            mirror=mirror,
        )
        patch = Patch(hu, right + left, right if mirror else left, opacity, *known)
        add_disease(patch, chance)
        add_decoys(patch, chance)
        vary_scanner(patch, chance)
        targets = [patch.lung, patch.left, patch.opacity, patch.lung_known, patch.opacity_known]
        return chest_inputs(patch.hu), torch.stack(targets).clamp(0, 1)

    @staticmethod
    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        lung, left, opacity, lung_known, opacity_known = targets.unbind(1)
        lung_logit, left_logit, opacity_logit = logits.unbind(1)
        entropy = functional.binary_cross_entropy_with_logits
        # A voxel counts as lung if any fair part of it is lesion.
        lung = torch.maximum(lung, (2 * opacity).clamp(max=1) * (lung > 0.2))
        return (
            8 * entropy(lung_logit, lung, lung_known * (1 + LESION_WEIGHT * opacity))
            + 2 * entropy(left_logit, (left / lung.clamp(min=1e-3)).clamp(max=1), lung * lung_known)
            + 10 * entropy(opacity_logit, opacity, opacity_known * (1 + opacity))
            + _dice_loss(lung_logit, lung, lung_known)
            + 2 * _dice_loss(opacity_logit, opacity, opacity_known)
        )

    @staticmethod
    def score(network: Network, case: Arrays) -> dict[str, float]:
        """Against the case's own labels only, never against targets made by rule."""
        lungs, opacities = segment_chest(network, Volume(case["hu"], tuple(case["spacing_mm"].tolist())))
        scores = {}
        if "lungs" in case:
            scores["lung_dice"] = dice(lungs > 0, case["lungs"] > 0)
        if "opacities" in case and case["opacities"].any():
            scores["lesion_dice"] = dice(opacities > 0, case["opacities"] > 0)
            scores["lesion_inside_lung"] = float(np.mean(lungs[case["opacities"] > 0] > 0))
        return scores


def _dice_loss(logit: Tensor, target: Tensor, known: Tensor) -> Tensor:
    """Per patch, so that small lesions count; the constant, 2 ml, keeps an empty patch from dominating."""
    found, target, axes = logit.sigmoid() * known, target * known, (1, 2, 3)
    return ((found - target).square().sum(axes) / ((found.square() + target.square()).sum(axes) + 500)).mean()
