"""From slices as stored to the one axis order of a Volume, and back.

An affine takes the array indices (slice, row, column, 1) to LPS mm.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pulmonode.dicom_io.limits import MAX_EXTENT_MM, MAX_VOXELS, MIN_PIXEL_MM
from pulmonode.errors import IncompleteSeries, UnfitInput
from pulmonode.volume import Gap, Spacing, name_gaps

Vector = NDArray[np.float64]

MAX_STEP_MM = 15
MAX_OBLIQUE_DEGREES = 35
# Positions are rounded, at worst to 0.1 mm, so steps and places within this share of a step are equal.
_SLACK = 0.2
# So many equal steps in a row are the scanner's choice, and no loss.
_RUN = 5
_ROUNDING_MM = 0.11
# A grid may be so many times the size of its slices, unless it is small anyway.
_MOST_GROWTH, _SMALL_VOXELS = 16, 2**25


def require_within_limit(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise UnfitInput(f"The image is over the limit of {MAX_VOXELS:,} voxels.")


def require_body_sized(shape: tuple[int, ...], spacing_mm: Spacing) -> None:
    """In a Volume's axis order. The networks' grids grow with the size in mm, whatever the voxel count."""
    if min(spacing_mm) < MIN_PIXEL_MM:
        raise UnfitInput(f"The voxels are under the limit of {MIN_PIXEL_MM} mm. Check the voxel size.")
    for extent_mm, limit_mm in zip(np.multiply(shape, spacing_mm), MAX_EXTENT_MM, strict=True):
        if not extent_mm <= limit_mm:
            raise UnfitInput(
                f"The scan spans {extent_mm:.4g} mm, over the limit of {limit_mm:,} mm. "
                "Check its positions and voxel size."
            )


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

    No value is interpolated. With uneven steps, and in `gaps`, each plane of the grid repeats the nearest
    slice, and with gantry tilt each slice moves by whole pixels, so a mask goes back on the slices exactly.
    `is_gap` has an entry for each step between slices, and `distances_mm` for each that is no gap.
    """

    def __init__(self, positions: Vector, steps: Vector, shape: tuple[int, int]) -> None:
        self.positions, self.steps = positions, steps
        self.shape = (len(positions), *shape)
        normal = np.cross(steps[1], steps[0])
        self.normal = normal / np.linalg.norm(normal)
        distances = np.diff((positions - positions[0]) @ self.normal)
        self.is_gap = is_gap = _are_gaps(distances)
        gaps = {index: self._name_gap(index, distances[index]) for index in np.flatnonzero(is_gap).tolist()}
        incomplete = IncompleteSeries(f"Slices are missing. Gaps: {name_gaps(list(gaps.values()))}.")
        if is_gap.all():
            raise incomplete
        self.distances_mm = distances[~is_gap]
        heights, self.step_mm, self.is_even = _even_out(distances, is_gap)
        self.orientation = Orientation.of(np.array([self.normal * self.step_mm, *steps]))

        shifts = np.rint((positions - positions[0]) @ steps.T / (steps**2).sum(axis=1))
        shifts -= shifts.min(axis=0)
        size = np.array([np.rint(heights[-1] / self.step_mm) + 1, *(shape + shifts.max(axis=0))])
        require_body_sized(tuple(size[list(self.orientation.axes)]), self.orientation.spacing_mm)
        if size.prod() > max(_MOST_GROWTH * np.prod(self.shape, dtype=float), _SMALL_VOXELS):
            raise incomplete if gaps else UnfitInput("The slices are too scattered to form a volume.")
        self._grid_shape = tuple(size.astype(int).tolist())
        require_within_limit(self._grid_shape)
        self._shifts = shifts.astype(int)
        self.is_sheared = bool(shifts.any())

        planes = self.step_mm * np.arange(self._grid_shape[0])
        self._slice_of_plane = np.searchsorted((heights[1:] + heights[:-1]) / 2, planes - 1e-6)
        self._plane_of_slice = np.rint(heights / self.step_mm).astype(int)
        axis = self.orientation.axes.index(0)
        places = self._plane_of_slice
        if axis in self.orientation.flips:
            places = places[-1] - places
        beside = {index: sorted(places[index : index + 2].tolist()) for index in gaps}
        self.gaps = tuple(Gap(axis, beside[index][0], beside[index][1], gaps[index]) for index in gaps)

    @property
    def is_regular(self) -> bool:
        return self.is_even and not self.is_sheared and not self.gaps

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

    def place_of(self, index: int) -> str:
        axis = np.abs(self.normal).argmax()
        return f"{'xyz'[axis]} = {self.positions[index, axis]:g} mm"

    def _name_gap(self, index: int, length_mm: float) -> str:
        axis = np.abs(self.normal).argmax()
        start, stop = sorted(self.positions[index : index + 2, axis])
        return f"{length_mm:g} mm between {'xyz'[axis]} = {start:g} and {stop:g} mm"

    def _window(self, index: int) -> tuple[slice, slice]:
        row, column = self._shifts[index]
        return slice(row, row + self.shape[1]), slice(column, column + self.shape[2])


def affine_of(steps: Vector, origin: Vector) -> Vector:
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = steps.T, origin
    return affine


def _even_out(distances: Vector, is_gap: NDArray[np.bool_]) -> tuple[Vector, float, bool]:
    """The slices' heights over the first, the grid's step, and whether each slice is one plane of it."""
    steps = distances[~is_gap]
    step = steps.mean()
    # What follows a gap may be another pass of the table, so a gap counts as a whole number of steps.
    planes = np.cumsum([0, *np.where(is_gap, np.maximum(np.rint(distances / step), 1), 1)])
    if np.abs(np.cumsum(steps - step)).max() <= _SLACK * step:
        return planes * step, float(step), True
    heights = np.cumsum([0, *distances])
    # Finer than any step, so that every slice has a plane; an odd short step does not set the size.
    finest = max(steps.min(), np.percentile(steps, 25) / 2)
    return heights, float(heights[-1] / np.ceil(heights[-1] / finest - 1e-6)), False


def _are_gaps(distances: Vector) -> NDArray[np.bool_]:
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
    return (distances > np.maximum(1.5 * expected, expected + _ROUNDING_MM)) | (distances > MAX_STEP_MM)
