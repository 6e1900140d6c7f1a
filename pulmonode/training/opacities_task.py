"""What the opacity network learns from: thin slabs of real lesions, and only a few made-up ones."""

import math
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pulmonode.analysis.overlap import dice
from pulmonode.errors import UnfitInput
from pulmonode.models.lungs import segment_lungs
from pulmonode.models.network import LUNGS, OPACITIES, Network, load_network
from pulmonode.models.opacities import opacity_inputs, segment_opacities
from pulmonode.models.slice_net import SEEN
from pulmonode.training.cases import Arrays
from pulmonode.training.chance import Chance
from pulmonode.training.disease import vary_disease
from pulmonode.training.patches import COARSE_MM, cut_patch, dice_loss, prepare_scan, tensors_of, volume_of
from pulmonode.training.scanner import vary_scanner

# How far a slab reaches from its middle.
REACH_MM = 4
PLACES = 20_000


class OpacitiesTask:
    design = OPACITIES
    needs = "ct"
    gpu_patch = cpu_patch = (SEEN, 144, 128)
    gpu_batch, cpu_batch = 24, 12
    rate = 2e-3
    prepare = staticmethod(prepare_scan)

    def __init__(self, cases: list[Arrays], device: torch.device) -> None:
        if not any("opacities" in case for case in cases):
            raise UnfitInput("No patient that is trained on has a mask of opacities.")
        self._cases = [
            (tensors_of(case, device), tuple(case["spacing_mm"].tolist()), _places(case)) for case in cases
        ]
        # Cases without labels show only what is normal.
        weights = np.array(
            [
                (1.3 if case["spacing_mm"][2] > COARSE_MM else 3.5) if "opacities" in case else 0.6
                for case in cases
            ]
        )
        self._shares = weights / weights.sum()

    def example(self, chance: Chance) -> tuple[Tensor, Tensor]:
        fields, spacing, places = self._cases[chance.rng.choice(len(self._cases), p=self._shares)]
        place = places[chance.rng.integers(len(places))]
        reach = math.ceil(REACH_MM / spacing[0])
        first = max(round(place[0]) - reach, 0)
        slab = [field[first : round(place[0]) + reach + 1] for field in fields]
        centre = (place - (first, 0, 0)) * spacing + chance.rng.normal(0, (0.5, 10, 15))
        turn, zoom = 90 if chance.happens(0.2) else 11, np.exp(chance.rng.normal(0, 0.13))
        warp = partial(chance.warp_planes, spacing_mm=spacing, centre_mm=centre, turn=turn, zoom=zoom)
        patch = cut_patch(slab, chance, warp)
        vary_disease(patch, chance)
        vary_scanner(patch, chance)
        targets = torch.stack([patch.opacity, patch.opacity_known])
        return opacity_inputs(patch.hu), targets[:, 1:-1].clamp(0, 1)

    @staticmethod
    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        logit, (opacity, known) = logits[:, 0], targets.unbind(1)
        whole_batch = (field.flatten(0, 1)[None] for field in (logit, opacity, known))
        return (
            3 * functional.binary_cross_entropy_with_logits(logit, opacity, known * (1 + opacity))
            + dice_loss(logit, opacity, known, floor=140)
            + dice_loss(*whole_batch, floor=140)
        )

    @staticmethod
    def score(network: Network, case: Arrays) -> dict[str, float]:
        """Against the case's own labels, inside the lungs that the shipped network finds."""
        if "opacities" not in case or not case["opacities"].any():
            return {}
        volume = volume_of(case)
        lungs = segment_lungs(load_network(LUNGS, None, network.device.type), volume)
        found = (segment_opacities(network, volume, lungs) > 0) & (lungs > 0)
        return {"lesion_dice": dice(found, case["opacities"] > 0)}


def _places(case: Arrays) -> NDArray[np.float64]:
    """Voxels to centre a slab on: as many in lesions as in the lungs, or else anywhere in the body."""
    rng = np.random.default_rng(0)
    regions = [region for region in (case["lung_target"] > 0, case["opacity_target"] == 1) if region.any()]
    drawn = []
    for voxels in map(np.argwhere, regions or [case["hu"] > -500]):
        # Slices that hold little get more than their share: apices, bases and small lesions.
        weights = np.bincount(voxels[:, 0])[voxels[:, 0]] ** -0.5
        drawn.append(rng.choice(voxels, PLACES, p=weights / weights.sum()))
    places = np.concatenate(drawn).astype(float)
    # A slab is nearly as deep as a lung, so it stays near the middle from front to back.
    places[:, 1] = (places[:, 1] + 2 * drawn[0][:, 1].mean()) / 3
    return places
