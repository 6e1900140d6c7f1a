"""Opacities in given lungs: what the network finds, and whatever is dense in bulk."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from pulmonode.analysis.grid import Grid, Resampler, bounding_box
from pulmonode.models.lungs import HU_LIMITS
from pulmonode.models.network import Network
from pulmonode.volume import Labels, Mask, Spacing, Volume

# The network needs to see the chest wall.
MARGIN_MM = (2, 12, 12)
WINDOW_HU = (-1050, 200)
DENSE_HU = -200
# Bulk is dense lung that lies this far from aerated lung, in a piece of this size. Vessels have less of it.
BULK_DEPTH_MM, BULK_ML = 6.0, 2.0
# Bulk is looked for in voxels about this far apart, and reaches so many of them into what is dense beside it.
SAMPLE_MM, SPREAD = 3.0, 6


def opacity_inputs(hu: torch.Tensor) -> torch.Tensor:
    """One lung window, curved so that faint ground glass gets more of it."""
    low, high = WINDOW_HU
    return ((hu.clamp(HU_LIMITS[0], high) - low) / (high - low)).pow_(0.7).mul_(5).sub_(2.2)[None]


def segment_opacities(network: Network, volume: Volume, lungs: Labels) -> Labels:
    """1 for an opacity, on the volume's grid. They may reach beyond `lungs`."""
    opacities = np.zeros(lungs.shape, np.uint8)
    box = bounding_box(
        lungs, tuple(int(mm / step) for mm, step in zip(MARGIN_MM, volume.spacing_mm, strict=True))
    )
    if box is None:
        return opacities
    scan = Grid(lungs.shape, volume.spacing_mm)
    grid = scan.crop(box).covering(network.design.spacing_mm, multiple=network.stride)
    hu = Resampler(scan, grid)(volume.hu, HU_LIMITS)
    (logits,) = network(torch.from_numpy(hu), opacity_inputs)
    back = Resampler(grid, scan.crop(box))
    back.each_slice(lambda z: np.copyto(opacities[box][z], back.plane(logits, z) > 0))
    _add_bulk(opacities[box], volume.hu[box], lungs[box], volume.spacing_mm)
    return opacities


def _add_bulk(opacities: Labels, hu: NDArray, lungs: Labels, spacing_mm: Spacing) -> None:
    """On a few slices an airless lobe looks like the liver. It is the lung mask that tells them apart."""
    steps = np.maximum(np.round(np.divide(SAMPLE_MM, spacing_mm)), 1).astype(int)
    sampled = tuple(slice(None, None, step) for step in steps)
    inside = lungs[sampled] > 0
    dense = inside & (ndimage.uniform_filter(hu[sampled], (1, 3, 3)) > DENSE_HU)
    apart_mm = steps * spacing_mm
    deep = dense & ndimage.binary_erosion(dense | ~inside, _ball(apart_mm), mask=dense, border_value=1)
    pieces, _ = ndimage.label(deep, np.ones((3, 3, 3)))
    cores = (np.bincount(pieces[deep], minlength=1) * apart_mm.prod() >= 1000 * BULK_ML)[pieces]
    if not cores.any():
        return
    bulk = ndimage.maximum_filter(ndimage.binary_dilation(cores, iterations=SPREAD, mask=dense), 3)
    z, y, x = (
        np.minimum((np.arange(size) + step // 2) // step, count - 1)
        for size, step, count in zip(hu.shape, steps, bulk.shape, strict=True)
    )
    for index in np.flatnonzero(bulk.any((1, 2))[z]):
        opacities[index] |= bulk[z[index]][y][:, x] & (hu[index] > DENSE_HU)


def _ball(spacing_mm: NDArray) -> Mask:
    reach = (BULK_DEPTH_MM // spacing_mm).astype(int)
    offsets_mm = (np.indices(2 * reach + 1).T - reach) * spacing_mm
    return np.linalg.norm(offsets_mm, axis=-1).T <= BULK_DEPTH_MM
