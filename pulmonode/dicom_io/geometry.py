"""From slices as stored to the one axis order of a Volume, and back.

An affine takes the array indices (slice, row, column, 1) to LPS mm.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pulmonode.dicom_io.errors import IncompleteSeries
from pulmonode.dicom_io.headers import Vector
from pulmonode.dicom_io.limits import MAX_VOXELS
from pulmonode.errors import UnfitInput
from pulmonode.volume import Spacing

MAX_STEP_MM = 15
MAX_OBLIQUE_DEGREES = 35
# Positions are rounded, at worst to 0.1 mm, so steps and places within this share of a step are equal.
_SLACK = 0.2
# So many equal steps in a row are the scanner's choice, and no loss.
_RUN = 5


def require_within_limit(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise UnfitInput(f"The image is over the limit of {MAX_VOXELS:,} voxels.")


@dataclass(frozen=True)
class Orientation:
    """The transpose and flips between stored axes and those of a Volume."""

    axes: tuple[int, ...]
    flips: tuple[int, ...]
    spacing_mm: Spacing

    @classmethod
    def of(cls, steps: Vector) -> "Orientation":
        """`steps` holds a row per stored axis: the move in LPS mm from one voxel to the next."""
        lengths = np.linalg.norm(steps, axis=1)
        cosines = (steps / lengths[:, None])[:, ::-1]
        axes = np.abs(cosines).argmax(axis=0)
        along = cosines[axes, range(3)]
        if not np.abs(along).min() > np.cos(np.radians(MAX_OBLIQUE_DEGREES)):
            raise UnfitInput(f"The slices lie more than {MAX_OBLIQUE_DEGREES} degrees off the body's axes.")
        z, y, x = np.round(lengths[axes], 9).tolist()
        return cls(tuple(axes.tolist()), tuple(np.flatnonzero(along < 0).tolist()), (z, y, x))

    def to_volume(self, stored: NDArray) -> NDArray:
        return np.ascontiguousarray(np.flip(stored.transpose(self.axes), self.flips))

    def to_stored(self, array: NDArray) -> NDArray:
        return np.flip(array, self.flips).transpose(np.argsort(self.axes))


class Stack:
    """Parallel slices, sorted along their normal, and the regular grid that they are analysed on.

    No value is interpolated. With uneven steps each plane of the grid repeats the nearest slice, and
    with gantry tilt each slice moves by whole pixels, so a mask goes back on the slices exactly.
    """

    def __init__(self, positions: Vector, steps: Vector, shape: tuple[int, int]) -> None:
        self.positions, self.steps = positions, steps
        self.shape = (len(positions), *shape)
        normal = np.cross(steps[1], steps[0])
        self.normal = normal / np.linalg.norm(normal)
        heights = (positions - positions[0]) @ self.normal
        self.distances_mm = np.diff(heights)
        _require_no_gap(
            self.distances_mm, positions[:, np.abs(normal).argmax()], "xyz"[np.abs(normal).argmax()]
        )

        planes = np.linspace(0, heights[-1], len(heights))
        self.is_even = bool(np.abs(heights - planes).max() <= _SLACK * planes[1])
        if not self.is_even:
            # Finer than any step, so that every slice has a plane; an odd short step does not set the size.
            finest = max(self.distances_mm.min(), np.percentile(self.distances_mm, 25) / 2)
            planes = np.linspace(0, heights[-1], int(np.ceil(heights[-1] / finest - 1e-6)) + 1)
        self.step_mm = float(planes[1])
        self._slice_of_plane = np.searchsorted((heights[1:] + heights[:-1]) / 2, planes - 1e-6)
        self._plane_of_slice = np.rint(heights / self.step_mm).astype(int)

        shifts = np.rint((positions - positions[0]) @ steps.T / (steps**2).sum(axis=1))
        shifts -= shifts.min(axis=0)
        self._grid_shape = (len(planes), *(int(size) for size in shape + shifts.max(axis=0)))
        require_within_limit(self._grid_shape)
        self._shifts = shifts.astype(int)
        self.is_sheared = bool(shifts.any())
        self.orientation = Orientation.of(np.array([self.normal * self.step_mm, *steps]))

    @property
    def is_regular(self) -> bool:
        return self.is_even and not self.is_sheared

    @property
    def affine(self) -> Vector:
        """The slices' grid as ITK reads it, which is their true place only if they are regular."""
        step = np.linalg.norm(self.positions[-1] - self.positions[0]) / (len(self.positions) - 1)
        return affine_of(np.array([self.normal * step, *self.steps]), self.positions[0])

    def to_volume(self, stored: NDArray, *, fill: int = 0) -> NDArray:
        if self.is_regular:
            return self.orientation.to_volume(stored)
        grid = np.full(self._grid_shape, fill, stored.dtype)
        for plane, index in zip(grid, self._slice_of_plane, strict=True):
            plane[self._window(index)] = stored[index]
        return self.orientation.to_volume(grid)

    def to_stored(self, array: NDArray) -> NDArray:
        grid = self.orientation.to_stored(array)
        if self.is_regular:
            return grid
        return np.stack(
            [grid[plane][self._window(index)] for index, plane in enumerate(self._plane_of_slice)]
        )

    def _window(self, index: int) -> tuple[slice, slice]:
        row, column = self._shifts[index]
        return slice(row, row + self.shape[1]), slice(column, column + self.shape[2])


def affine_of(steps: Vector, origin: Vector) -> Vector:
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = steps.T, origin
    return affine


def _require_no_gap(distances: Vector, places: Vector, axis: str) -> None:
    """A gap is a step half again as long as the regular ones on both sides of it."""
    changes = np.flatnonzero(np.abs(np.diff(distances)) > _SLACK * np.maximum(distances[1:], distances[:-1]))
    regular = np.zeros(len(distances), bool)
    for start, stop in pairwise([0, *(changes + 1), len(distances)]):
        regular[start:stop] = stop - start >= _RUN
    if regular.any():
        indices = np.flatnonzero(regular)
        after = np.searchsorted(indices, np.arange(len(distances)))
        sides = distances[indices[np.clip([after - 1, after], 0, len(indices) - 1)]]
        expected = sides.max(axis=0)
    else:
        expected = np.percentile(distances, 25, method="lower")
    gaps = np.flatnonzero((distances > 1.5 * expected) | (distances > MAX_STEP_MM))
    if len(gaps):
        named = [
            f"{distances[gap]:g} mm between {axis} = {places[gap]:g} and {places[gap + 1]:g} mm"
            for gap in gaps[:5]
        ]
        more = f"; and {len(gaps) - 5} more" if len(gaps) > 5 else ""
        raise IncompleteSeries(f"Slices are missing. Gaps: {'; '.join(named)}{more}.")
