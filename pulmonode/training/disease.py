"""Pasting made-up disease into real lungs, since few labelled scans are public.

Dense consolidation matters most: without it a network learns that lung is whatever is dark, and the
sickest patients look the healthiest.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pulmonode.models.lobes import blur
from pulmonode.training.chance import Chance


@dataclass
class Patch:
    """An image and its targets, each (z, y, x). The targets are shares of a voxel, from 0 to 1."""

    hu: Tensor
    lung: Tensor
    left: Tensor
    opacity: Tensor
    lung_known: Tensor
    opacity_known: Tensor


def add_disease(patch: Patch, chance: Chance) -> None:
    if chance.happens(0.3):
        _fade(patch, chance)
    if chance.happens(0.35):
        _breathe(patch, chance)
    if chance.happens(0.15):
        _emphysema(patch, chance)
    if chance.happens(0.07):
        _effusion(patch, chance)
    elif chance.happens(0.22):
        _consolidation(patch, _dependent(patch, chance, level=chance.happens(0.65)), chance)
    if chance.happens(0.25):
        _ground_glass(
            patch, _patchy(patch, chance) if chance.happens(0.75) else _lobar(patch, chance), chance
        )
    if chance.happens(0.04):
        _fibrosis(patch, chance)
    if chance.happens(0.07):
        _consolidation(patch, _patchy(patch, chance), chance)
    if chance.happens(0.2):
        _consolidation(patch, _lobar(patch, chance), chance)
    if chance.happens(0.03):
        _remove_lung(patch, chance)


def vary_disease(patch: Patch, chance: Chance) -> None:
    """For a thin slab. Real lesions teach outlines best, so only the kinds that they lack are made up."""
    if chance.happens(0.35):
        _fade(patch, chance)
    if chance.happens(0.6):
        _breathe(patch, chance)
    if chance.happens(0.08):
        _emphysema(patch, chance)
    if chance.happens(0.06):
        _white_out(patch, chance)
    for paste in (_ground_glass, _consolidation):
        if chance.happens(0.05):
            paste(patch, _lobar(patch, chance), chance)
        if chance.happens(0.12):
            paste(patch, _focal(patch, chance), chance)


def _one_side(patch: Patch, chance: Chance) -> Tensor:
    return patch.left if chance.happens(0.5) else patch.lung - patch.left


def _near_pleura(patch: Patch) -> Tensor:
    """0 deep in the lung, rising to 1 outside it, over about 15 mm."""
    coarse = functional.avg_pool3d(patch.lung[None, None], 4)
    coarse = functional.avg_pool3d(coarse, 5, stride=1, padding=2)
    return 1 - functional.interpolate(coarse, patch.lung.shape, mode="trilinear")[0, 0]


def _patchy(patch: Patch, chance: Chance) -> Tensor:
    """Scattered patches that lean to the periphery and the back. Like `_lobar`, a depth in mm."""
    scale = chance.between(15, 60)
    level = chance.field(scale) + 0.35 * chance.field(scale / 3) - chance.between(0.2, 2.8)
    level = level + chance.between(0, 2) * _near_pleura(patch) + chance.between(0, 0.012) * chance.axes[1]
    return level * scale / 3


def _lobar(patch: Patch, chance: Chance) -> Tensor:
    """One region of one lung, from a nodule to two lobes, bounded by curves or by planes as fissures are."""
    side = _one_side(patch, chance)
    axes = chance.around(side)
    depth = chance.ellipsoid(axes, chance.between(5, 30) if chance.happens(0.2) else chance.between(30, 140))
    upright = chance.happens(0.3)
    for _ in range(chance.pick([0, 1, 1, 2, 3])):
        direction = chance.rng.permutation([chance.pick([-1, 1]), 0, 0]).tolist() if upright else None
        depth = torch.minimum(depth, chance.along(axes, direction) + chance.between(0, 35))
    if chance.happens(0.6):
        depth = depth + chance.between(0, 6) * chance.field(25) + chance.between(0, 2) * chance.field(7)
    return torch.where(patch.lung - side > 0.5, -50, depth)


def _focal(patch: Patch, chance: Chance) -> Tensor:
    """A nodule or a patch anywhere in the lungs. The labelled ones mostly lie against the ribs."""
    radius = chance.between(5, 28)
    return chance.ellipsoid(chance.around(patch.lung), radius) + radius * chance.between(
        0, 0.25
    ) * chance.field(radius)


def _thicken(patch: Patch, share: Tensor) -> None:
    """Replace `share` of the lung's air with water."""
    patch.hu = patch.hu - share * patch.lung * patch.hu.clamp(max=0)


def _mark(patch: Patch, region: Tensor) -> None:
    patch.opacity = torch.maximum(patch.opacity, region * patch.lung)
    patch.opacity_known = torch.maximum(patch.opacity_known, region * patch.lung)


def _fade(patch: Patch, chance: Chance) -> None:
    """Make the scan's own lesions fainter."""
    excess = (patch.hu + 880).clamp(min=0) * (patch.lung > 0.99)
    patch.hu = patch.hu - chance.between(0, 0.45) * blur(blur(patch.opacity)) * excess


def _breathe(patch: Patch, chance: Chance) -> None:
    """Deeper or shallower breath, with the dependent lung denser. This is not an opacity."""
    gravity = chance.between(0, 0.0005) * chance.axes[1] * (-1 if chance.happens(0.1) else 1)
    _thicken(patch, chance.between(-0.07, 0.08) + gravity)


def _emphysema(patch: Patch, chance: Chance) -> None:
    holes = chance.field(chance.between(4, 25)) + 0.7 * chance.field(80) - chance.between(-0.5, 1.2)
    share = (3 * holes).clamp(0, 1) * (patch.lung > 0.99) * (1 - patch.opacity) * (patch.hu < -500)
    patch.hu = torch.lerp(patch.hu, chance.between(-1000, -950) + 10 * chance.white(), share)


def _ground_glass(patch: Patch, depth: Tensor, chance: Chance) -> None:
    region = (depth / chance.between(2, 10) + 0.5).clamp(0, 1)
    mottle = chance.between(0.1, 0.4) * chance.field(15) + chance.between(0, 0.4) * chance.field(4)
    share = 0.09 * chance.between(1, 2.6) ** 2 * (1 + mottle)
    if chance.happens(0.35):
        septa = (1 - 4 * chance.field(chance.between(6, 12)).abs()).clamp(min=0)
        share = share + chance.between(0.1, 0.3) * septa
    _thicken(patch, region * share.clamp(0.04, 0.95))
    _mark(patch, (depth + 1.5).clamp(0, 1))


def _white_out(patch: Patch, chance: Chance) -> None:
    """Ground glass everywhere, with no normal lung to compare it with. A shallow breath is not this dense."""
    mottle = chance.between(0, 0.2) * chance.field(30) + chance.between(0, 0.2) * chance.field(5)
    _thicken(patch, (chance.between(0.25, 0.7) * (1 + mottle)).clamp(0.15, 0.95))
    _mark(patch, torch.ones_like(patch.lung))


def _fibrosis(patch: Patch, chance: Chance) -> None:
    """A net of walls around cysts, under the pleura and worst at the bases."""
    level = _near_pleura(patch) + 0.15 * chance.field(40) + 0.002 * (chance.axes[1] - chance.axes[0])
    region = (12 * (level - chance.between(0.2, 0.5))).clamp(0, 1)
    walls = (1 - chance.between(0.8, 1.6) * chance.field(chance.between(4, 8)).abs()).clamp(min=0)
    _thicken(patch, region * (0.05 + chance.between(0.5, 0.9) * walls))
    _mark(patch, region)


def _consolidation(patch: Patch, depth: Tensor, chance: Chance) -> None:
    if chance.happens(0.3):
        _ground_glass(patch, depth + chance.between(2, 12), chance)
    region = (depth / chance.between(1, 5) + 0.5).clamp(0, 1)
    tissue = chance.between(20, 55) + chance.between(0, 1) ** 2 * 30 * chance.white()
    if chance.happens(0.5):
        tissue = tissue + chance.between(0, 20) * chance.field(chance.between(4, 20))
    if chance.happens(0.35):
        # Air bronchograms: two fields are both near zero along a curve.
        bronchi = 1 - (chance.field(18).abs() + chance.field(18).abs()) / chance.between(0.15, 0.4)
        pockets = chance.field(chance.between(3, 9)) - chance.between(1.0, 3.0)
        tissue = (
            tissue - chance.between(0, 40) - 900 * (bronchi.clamp(0, 1) + pockets.clamp(0, 0.8)).clamp(max=1)
        )
    _fill(patch, region, tissue, chance)
    _mark(patch, region)


def _dependent(patch: Patch, chance: Chance, *, level: bool) -> Tensor:
    """The back of one lung or both, as a depth in mm: up to a `level` line, or else a crescent.

    Effusion and consolidation both take these shapes, so that only their density tells them apart.
    """
    side = patch.lung if chance.happens(0.3) else _one_side(patch, chance)
    height = torch.where(side > 0.5, chance.axes[1], -1000).amax() - chance.axes[1]
    if level:
        depth = chance.between(25, 100) - height + chance.between(-0.1, 0.1) * chance.axes[0]
    else:
        behind = side.flip(1).cumsum(1).flip(1) * chance.spacing_mm[1]
        reach = behind + chance.between(0.25, 0.7) * height + chance.between(0, 0.15) * chance.axes[0]
        depth = 8 + 70 * chance.between(0, 1) ** 2 - blur(blur(reach)) + chance.field(40)
    return torch.where(patch.lung - side > 0.1, -50, depth)


def _effusion(patch: Patch, chance: Chance) -> None:
    """Fluid behind the lung, as dense as water. It lies against the wall, but is not lung."""
    depth = _dependent(patch, chance, level=False)
    if chance.happens(0.35):
        _consolidation(patch, depth + chance.between(2, 12) + 5 * chance.field(25), chance)
    fluid = (depth / 2 + 0.5).clamp(0, 1)
    _fill(patch, fluid, chance.between(-10, 8) + chance.between(2, 22) * chance.white(), chance)
    patch.lung, patch.left, patch.opacity = (
        share * (1 - fluid) for share in (patch.lung, patch.left, patch.opacity)
    )


def _fill(patch: Patch, region: Tensor, tissue: Tensor, chance: Chance) -> None:
    """Put `tissue` in the lung, and mostly also take the blurred air out of the pleura beside it."""
    if chance.happens(0.7):
        beside = functional.max_pool3d((patch.lung > 0.3).float()[None], 3, stride=1, padding=1)[0]
        pleura = patch.hu.clamp(min=chance.between(-70, 30))
        patch.hu = torch.lerp(patch.hu, pleura, region * beside)
    inside = (4 * patch.lung - chance.between(0.2, 2)).clamp(0, 1)
    patch.hu = torch.lerp(patch.hu, tissue, region * inside)


def _remove_lung(patch: Patch, chance: Chance) -> None:
    """An airless side. It could be either lung or not, but the other lung must keep its name."""
    side = _one_side(patch, chance)
    _fill(patch, (patch.lung - side < 0.1).float(), chance.between(0, 40) + 10 * chance.white(), chance)
    patch.lung_known, patch.opacity_known = patch.lung_known * (side == 0), patch.opacity_known * (side == 0)
