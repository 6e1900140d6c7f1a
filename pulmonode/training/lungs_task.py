"""What the lung network learns from: its patches, loss and scores."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pulmonode.analysis.grid import bounding_box
from pulmonode.analysis.overlap import dice
from pulmonode.models.lungs import lung_inputs, segment_lungs
from pulmonode.models.network import LUNGS, Network
from pulmonode.training.cases import Arrays
from pulmonode.training.chance import Chance
from pulmonode.training.disease import add_disease
from pulmonode.training.patches import COARSE_MM, cut_patch, dice_loss, prepare_scan, tensors_of, volume_of
from pulmonode.training.scanner import add_decoys, vary_scanner

# Leaving a lesion out of the lung loses it from every measure, so that mistake costs more.
LESION_WEIGHT = 4.0


class LungsTask:
    design = LUNGS
    needs = "ct"
    gpu_patch = (96, 160, 208)
    cpu_patch = (64, 160, 208)
    gpu_batch, cpu_batch = 4, 2
    rate = 4e-3
    prepare = staticmethod(prepare_scan)

    def __init__(self, cases: list[Arrays], device: torch.device) -> None:
        self._cases = [
            (
                tensors_of(case, device),
                tuple(case["spacing_mm"].tolist()),
                bounding_box(case["lung_target"]) or tuple(slice(0, size) for size in case["hu"].shape),
            )
            for case in cases
        ]
        # Cases with someone's labels are drawn more often, and so are those with detail to learn from.
        weights = np.array(
            [
                (1 + ("lungs" in case) * 0.7 + ("opacities" in case) * 2.0)
                / (1 + (case["spacing_mm"][2] > COARSE_MM) * 1.2)
                for case in cases
            ]
        )
        self._shares = weights / weights.sum()

    def example(self, chance: Chance) -> tuple[Tensor, Tensor]:
        fields, spacing, box = self._cases[chance.rng.choice(len(self._cases), p=self._shares)]
        centre = np.array([(axis.start + axis.stop) / 2 for axis in box]) * spacing + chance.rng.normal(
            0, (55, 15, 25)
        )
        # The rare scan that runs from head to thigh is the only teacher of what lies there.
        length_mm = len(fields[0]) * spacing[0]
        if chance.happens(0.6 if length_mm > 600 else 0.12):
            centre[0] = chance.between(0, length_mm)
        warp = partial(
            chance.warp,
            spacing_mm=spacing,
            centre_mm=centre,
            turn=25 if chance.happens(0.15) else 7,
            zoom=np.exp(chance.rng.normal(0, 0.2 if chance.happens(0.2) else 0.08)),
        )
        patch = cut_patch(fields, chance, warp)
        add_disease(patch, chance)
        add_decoys(patch, chance)
        vary_scanner(patch, chance)
        targets = [patch.lung, patch.left, patch.opacity, patch.lung_known, patch.opacity_known]
        return lung_inputs(patch.hu), torch.stack(targets).clamp(0, 1)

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
            + dice_loss(lung_logit, lung, lung_known, floor=500)
            + 2 * dice_loss(opacity_logit, opacity, opacity_known, floor=500)
        )

    @staticmethod
    def score(network: Network, case: Arrays) -> dict[str, float]:
        """Against the case's own labels only, never against targets made by rule."""
        lungs = segment_lungs(network, volume_of(case))
        scores = {}
        if "lungs" in case:
            scores["lung_dice"] = dice(lungs > 0, case["lungs"] > 0)
        if "opacities" in case and case["opacities"].any():
            scores["lesion_inside_lung"] = float(np.mean(lungs[case["opacities"] > 0] > 0))
        return scores
