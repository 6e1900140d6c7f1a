"""The right and the left lung, from the network that looks at the whole body."""

import numpy as np
import torch
from scipy import ndimage

from pulmonode.analysis.compiled import kernel
from pulmonode.analysis.grid import Box, Field, Grid, Resampler, bounding_box
from pulmonode.analysis.morphology import grow, without_islands
from pulmonode.findings import Lung
from pulmonode.models.network import Network
from pulmonode.volume import Labels, Volume

# Padding outside the reconstruction circle, whatever value it was stored with, is air to the network.
HU_LIMITS = (-1000.0, 600.0)
# A long scan is taken in slabs, to bound memory. The overlap gives each slab's ends their context.
SLAB_SLICES = 224
OVERLAP_SLICES = 32
SURE = 20.0
# Clinical contours of the lungs pass through about this value.
PLEURA_HU, HU_PER_LOGIT, DOUBT = -220.0, 80.0, 1.5


def lung_inputs(hu: torch.Tensor) -> torch.Tensor:
    """The whole range, a window for faint ground glass, and one that tells dense lung from fat and muscle."""
    windows = (HU_LIMITS, (-1000, -550), (-150, 150))
    return torch.stack(
        [hu.clamp(low, high).sub_((low + high) / 2).mul_(3 / (high - low)) for low, high in windows]
    )


def body_box(volume: Volume) -> Box | None:
    """All slices, cropped to the body. The couch is too thin to count."""
    steps = [max(int(4 / step), 1) for step in volume.spacing_mm]
    tissue = volume.hu[:: 2 * steps[0], :: steps[1], :: steps[2]] > -500
    box = bounding_box(ndimage.binary_erosion(tissue, np.ones((1, 3, 3), bool)), 4)
    if box is None:
        return None
    rows, columns = (
        slice(axis.start * step, min(axis.stop * step, size))
        for axis, step, size in zip(box[1:], steps[1:], volume.hu.shape[1:], strict=True)
    )
    return slice(0, len(volume.hu)), rows, columns


def segment_lungs(network: Network, volume: Volume) -> Labels:
    """1 right and 2 left, on the volume's grid."""
    lungs = np.zeros(volume.hu.shape, np.uint8)
    body = body_box(volume)
    if body is None:
        return lungs
    scan = Grid(volume.hu.shape, volume.spacing_mm)
    grid = scan.crop(body).covering(network.design.spacing_mm, multiple=network.stride)
    logits = _in_slabs(network, Resampler(scan, grid)(volume.hu, HU_LIMITS))
    found = bounding_box(logits[0] > -DOUBT, 2)
    if found is None:
        return lungs
    lung, left, opacity = (np.ascontiguousarray(field[found]) for field in logits)
    _drop_strays(lung, left)
    _fill_holes(lung)

    box = scan.box_under(grid.crop(found))
    back = Resampler(grid.crop(found), scan.crop(box))

    def label(z: int) -> None:
        planes = (back.plane(field, z) for field in (lung, left, opacity))
        lungs[box][z] = _label(volume.hu[box][z].astype(np.float32), *planes)

    back.each_slice(label)
    return lungs


# The scan is finer than the network's grid, so where the network is in doubt, a voxel's own density decides:
# lung if logit + clip((PLEURA_HU − hu) / HU_PER_LOGIT, ±DOUBT) > 0. Density never counts against what the
# network's third output takes for diseased lung.
@kernel(fastmath=True)
def _label(hu: Field, lung: Field, left: Field, opacity: Field) -> Labels:
    sides = np.zeros(hu.shape, np.uint8)
    for y in range(hu.shape[0]):
        for x in range(hu.shape[1]):
            least = -DOUBT * min(max(-0.5 - opacity[y, x] / 2, 0.0), 1.0)
            if lung[y, x] + min(max((PLEURA_HU - hu[y, x]) / HU_PER_LOGIT, least), DOUBT) > 0:
                sides[y, x] = 2 if left[y, x] > 0 else 1
    return sides


def _in_slabs(network: Network, hu: Field) -> Field:
    image = torch.from_numpy(hu)
    if len(hu) <= SLAB_SLICES:
        return network(image, lung_inputs)
    logits = np.empty((network.design.outputs, *hu.shape), np.float32)
    step = SLAB_SLICES - 2 * OVERLAP_SLICES
    for start in range(0, len(hu), step):
        first = max(start - OVERLAP_SLICES, 0)
        slab = network(image[first : start + step + OVERLAP_SLICES], lung_inputs)
        logits[:, start : start + step] = slab[:, start - first : start - first + step]
    return logits


def _drop_strays(lung: Field, left: Field) -> None:
    """Edit the logits so that each side is one lung.

    Each side keeps its large parts, so lungs may touch, a lung may be missing, and a tumour may cut one
    in two. A small part that lies against the other lung joins it; the rest is gas elsewhere.
    """
    inside = lung > -DOUBT
    kept = without_islands(inside * ((left > 0) + np.uint8(Lung.RIGHT_LUNG)))
    strays = inside & (kept == 0)
    joined = grow(kept, inside)[strays]
    left[strays] = np.where(joined == Lung.LEFT_LUNG, SURE, -SURE)
    lung[strays] = np.where(joined > 0, lung[strays], -SURE)


def _fill_holes(lung: Field) -> None:
    """What lies wholly within a lung is lung."""
    doubtful = lung <= DOUBT
    parts, count = ndimage.label(doubtful)
    enclosed = np.arange(count + 1) > 0
    for axis in range(3):
        enclosed[parts.take((0, -1), axis)] = False
    lung[enclosed[parts]] = SURE
