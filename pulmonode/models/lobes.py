"""Five lobes from the shape of the lungs and, where they can be seen, the fissures."""

import numpy as np
import torch

from pulmonode.analysis.grid import Field, Grid, Resampler, bounding_box
from pulmonode.analysis.hessian import fissure_evidence
from pulmonode.analysis.morphology import grow, without_islands
from pulmonode.findings import Lobe, Lung
from pulmonode.models.network import Network
from pulmonode.volume import Labels, Spacing, Volume

MARGIN_MM = 9
# On thicker slices a fissure is no longer a line, and the filter would find only clutter.
THIN_MM = 2.0
FISSURE_HU_LIMITS = (-1100.0, -400.0)
# The lobes that the network's outputs stand for, and a logit that settles the matter.
LOWER_LOBES = (Lobe.LEFT_LOWER_LOBE, Lobe.RIGHT_MIDDLE_LOBE, Lobe.RIGHT_LOWER_LOBE)
SURE = 3.0


def blur(fields: torch.Tensor, axes: tuple[int, ...] = (-3, -2, -1)) -> torch.Tensor:
    """(1, 2, 1) / 4 along each of `axes`. The edges wrap around."""
    for axis in axes:
        fields = (2 * fields + fields.roll(1, axis) + fields.roll(-1, axis)) / 4
    return fields


def lobe_inputs(sides: torch.Tensor, evidence: torch.Tensor) -> torch.Tensor:
    """`sides` is each lung's share of a voxel. It is smoothed, so that no engine's habits show in it."""
    outlines = (2 * blur(sides) - 0.5).clamp(0, 1)
    return torch.cat([outlines, (evidence.clamp(0, 1.5) * outlines.sum(0))[None]])


def segment_lobes(network: Network, lungs: Labels, spacing_mm: Spacing, volume: Volume | None) -> Labels:
    """Divide `lungs` into lobes. Without a `volume` to find fissures in, shape alone decides."""
    lobes = np.zeros(lungs.shape, np.uint8)
    box = bounding_box(lungs)
    if box is None:
        return lobes
    scan = Grid(lungs.shape, spacing_mm)
    margin = [int(MARGIN_MM / step) + 1 for step in spacing_mm]
    padded = np.pad(lungs[box], [(extra, extra) for extra in margin])
    outline = scan.crop(tuple(slice(a.start - m, a.stop + m) for a, m in zip(box, margin, strict=True)))
    grid = outline.covering(network.design.spacing_mm, multiple=network.stride)
    shrink = Resampler(outline, grid)
    # Clipping the labels to 1 gives both lungs, and to at least 1 gives one more than the left lung.
    both, left = shrink(padded, (0, 1)), shrink(padded, (1, 2)) - 1
    evidence = np.zeros_like(both)
    if volume is not None and max(spacing_mm[0], volume.acquisition.slice_thickness_mm or 0) <= THIN_MM:
        edge = network.design.spacing_mm[0] / 2
        fine = Resampler(scan, grid.covering((edge, edge, edge)))
        evidence = fissure_evidence(fine(volume.hu, FISSURE_HU_LIMITS), both)
    logits = network(lobe_inputs(torch.from_numpy(np.stack([both - left, left])), torch.from_numpy(evidence)))

    logits = blur(torch.from_numpy(logits)).numpy()
    _drop_islands(logits, ((both > 0.5) * (1 + (2 * left > both))).astype(np.uint8))

    back = Resampler(grid, scan.crop(box))

    def label(z: int) -> None:
        lobes[box][z] = _choose(lungs[box][z], *(back.plane(field, z) for field in logits))

    back.each_slice(label)
    return lobes


def _choose(sides: Labels, left_lower: Field, middle: Field, lower: Field) -> Labels:
    """Each logit is against the upper lobe of its side. The sums rely on the order of `Lobe`."""
    on_left = (left_lower > 0) + np.uint8(Lobe.LEFT_UPPER_LOBE)
    below_upper = (np.maximum(middle, lower) > 0) * ((lower > middle) + np.uint8(1))
    on_right = below_upper + np.uint8(Lobe.RIGHT_UPPER_LOBE)
    return (sides == Lung.LEFT_LUNG.value) * on_left + (sides == Lung.RIGHT_LUNG.value) * on_right


def _drop_islands(logits: Field, sides: Labels) -> None:
    """Give each small, detached piece of a lobe to the lobe around it."""
    kept = without_islands(_choose(sides, *logits))
    for side in Lung:
        around = grow(kept, sides == side)
        islands = (around > 0) & (kept == 0)
        for field, lobe in zip(logits, LOWER_LOBES, strict=True):
            field[islands] = np.where(around[islands] == lobe, SURE, -SURE)
