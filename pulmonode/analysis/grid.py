"""Moving arrays between a scan's grid and a network's grid.

Both grids have the same axes, so resampling is separable. Slices are made one at a time, which lets
a caller turn each into labels while it is still in the cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pulmonode.analysis.compiled import in_threads, kernel
from pulmonode.volume import Spacing

Box = tuple[slice, ...]
Field = NDArray[np.float32]

SLICES_PER_TASK = 16
# Finite, because the kernel is compiled on the promise that it meets no infinity.
NO_LIMITS = (-1e30, 1e30)


@dataclass(frozen=True)
class Grid:
    """Voxel counts and sizes, and the centre of the first voxel relative to the scan's first voxel."""

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    origin_mm: tuple[float, ...] = (0.0, 0.0, 0.0)

    def crop(self, box: Box) -> Self:
        starts = np.array([axis.start for axis in box])
        origin = self.origin_mm + starts * self.spacing_mm
        return type(self)(tuple(axis.stop - axis.start for axis in box), self.spacing_mm, tuple(origin))

    def covering(self, spacing_mm: Spacing, *, multiple: int | tuple[int, ...] = 1) -> Self:
        """A grid with the same centre that covers this one, with sizes that `multiple` divides."""
        extent = np.multiply(self.shape, self.spacing_mm)
        shape = np.ceil(extent / spacing_mm / multiple - 1e-6).astype(int) * multiple
        origin = self.origin_mm + (extent - self.spacing_mm) / 2 - (shape - 1) * spacing_mm / 2
        return type(self)(tuple(shape.tolist()), spacing_mm, tuple(origin))

    def box_under(self, other: "Grid") -> Box:
        """The voxels of this grid whose centres `other` covers."""
        low = np.subtract(other.origin_mm, self.origin_mm) - np.divide(other.spacing_mm, 2)
        high = low + np.multiply(other.shape, other.spacing_mm)
        starts, stops = np.clip(np.ceil(np.divide([low, high], self.spacing_mm)), 0, self.shape).astype(int)
        return tuple(map(slice, starts.tolist(), stops.tolist()))


def bounding_box(mask: NDArray, margin: int | tuple[int, ...] = 0) -> Box | None:
    """The smallest box around the non-zero voxels, widened by `margin` voxels. None if there are none."""
    box = []
    for size, extra in zip(mask.shape, np.broadcast_to(margin, mask.ndim).tolist(), strict=True):
        filled = np.flatnonzero(mask.max(axis=tuple(range(1, mask.ndim)), initial=0))
        if not filled.size:
            return None
        first, stop = int(filled[0]), int(filled[-1]) + 1
        box.append(slice(max(first - extra, 0), min(stop + extra, size)))
        mask = np.asarray(mask[first:stop].max(axis=0))
    return tuple(box)


class Resampler:
    """Linear interpolation that averages where the target is coarser. Edge voxels extend outwards."""

    def __init__(self, source: Grid, target: Grid) -> None:
        self.shape = target.shape
        self._z, self._y, self._x = (_taps(source, target, axis) for axis in range(3))

    def plane(self, array: NDArray, z: int, limits: tuple[float, float] = NO_LIMITS) -> Field:
        """Slice `z` of the target, from `array` clipped to `limits`."""
        low, high = np.float32(limits[0]), np.float32(limits[1])
        return _plane(array, self._z[0][z], self._z[1][z], *self._y, *self._x, low, high)

    def each_slice(self, work: Callable[[int], None]) -> None:
        """Call `work` with each slice number of the target, on all cores."""
        count = self.shape[0]
        tasks = [range(z, min(z + SLICES_PER_TASK, count)) for z in range(0, count, SLICES_PER_TASK)]
        in_threads(lambda task: list(map(work, task)), tasks)

    def __call__(self, array: NDArray, limits: tuple[float, float] = NO_LIMITS) -> Field:
        source = np.ascontiguousarray(array)
        result = np.empty(self.shape, np.float32)
        self.each_slice(lambda z: np.copyto(result[z], self.plane(source, z, limits)))
        return result


def _taps(source: Grid, target: Grid, axis: int) -> tuple[NDArray[np.uint32], Field]:
    """For each target voxel along `axis`, the source indices and their triangular weights."""
    step = target.spacing_mm[axis] / source.spacing_mm[axis]
    first = (target.origin_mm[axis] - source.origin_mm[axis]) / source.spacing_mm[axis]
    centres = first + step * np.arange(target.shape[axis])[:, None]
    radius = max(step, 1.0)
    indices = np.floor(centres - radius) + 1 + np.arange(np.ceil(2 * radius))
    weights = np.maximum(1 - np.abs(indices - centres) / radius, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return np.clip(indices, 0, source.shape[axis] - 1).astype(np.uint32), weights.astype(np.float32)


# out[y, x] = Σ wz · wy · wx · clip(array[iz, iy, ix])
@kernel(fastmath=True)
def _plane(
    array: NDArray,
    iz: NDArray,
    wz: Field,
    iy: NDArray,
    wy: Field,
    ix: NDArray,
    wx: Field,
    low: np.float32,
    high: np.float32,
) -> Field:
    width = array.shape[2]
    top = np.int64(iy[0, 0])
    slab = np.zeros((np.int64(iy[-1, -1]) + 1 - top, width), np.float32)
    for tap in range(iz.size):
        weight = wz[tap]
        if weight > 0:
            for y in range(slab.shape[0]):
                row, total = array[iz[tap], top + y], slab[y]
                for x in range(width):
                    total[x] += weight * min(max(np.float32(row[x]), low), high)
    # Only sums of whole rows vectorise, so x is resampled as the rows of the transpose.
    return _mix_rows(_mix_rows(slab, iy, wy, top).T.copy(), ix, wx, np.int64(0)).T.copy()


@kernel(fastmath=True)
def _mix_rows(rows: Field, indices: NDArray, weights: Field, first: np.int64) -> Field:
    result = np.zeros((indices.shape[0], rows.shape[1]), np.float32)
    for target in range(indices.shape[0]):
        total = result[target]
        for tap in range(indices.shape[1]):
            row, weight = rows[np.int64(indices[target, tap]) - first], weights[target, tap]
            for x in range(row.size):
                total[x] += weight * row[x]
    return result
