"""How well one mask matches another."""

import numpy as np
from scipy.spatial import KDTree

from pulmonode.analysis.grid import bounding_box
from pulmonode.volume import Mask, Spacing


def dice(predicted: Mask, reference: Mask) -> float:
    """Two empty masks agree fully."""
    total = np.count_nonzero(predicted) + np.count_nonzero(reference)
    return 2 * np.count_nonzero(predicted & reference) / total if total else 1.0


def compare(predicted: Mask, reference: Mask, spacing_mm: Spacing) -> dict[str, float | None]:
    """Overlap and surface metrics. One that an empty mask leaves undefined is None."""
    found, true, both = (np.count_nonzero(mask) for mask in (predicted, reference, predicted & reference))
    background = reference.size - true
    distances = surface_distances(predicted, reference, spacing_mm) if found and true else None
    return {
        "dice": dice(predicted, reference),
        "precision": both / found if found else None,
        "recall": both / true if true else None,
        "specificity": 1 - (found - both) / background if background else None,
        "relative_volume_difference": (found - true) / true if true else None,
        "mean_surface_distance_mm": None if distances is None else float(distances.mean()),
        "max_surface_distance_mm": None if distances is None else float(distances.max()),
    }


def surface_distances(
    first: Mask, second: Mask, spacing_mm: Spacing, *, within: Mask | None = None
) -> np.ndarray:
    """From each surface voxel of either mask, or those `within` a region, to the other mask's surface."""
    box = bounding_box(first | second, 1)
    surfaces = [_surface(mask[box]) for mask in (first, second)]

    def points_mm(mask: Mask) -> np.ndarray:
        return np.transpose(np.unravel_index(np.flatnonzero(mask), mask.shape)) * spacing_mm

    def distances(own: Mask, other: Mask) -> np.ndarray:
        own = own if within is None else own & within[box]
        found, apart = np.zeros(np.count_nonzero(own)), ~other[own]
        tree = KDTree(points_mm(other), balanced_tree=False)
        found[apart] = tree.query(points_mm(own & ~other), workers=-1)[0]
        return found

    return np.concatenate([distances(*surfaces), distances(*surfaces[::-1])])


def _surface(mask: Mask) -> Mask:
    """The voxels with a face on the background, or on the edge of the array."""
    padded, inner = np.pad(mask, 1), mask.copy()
    for axis in range(mask.ndim):
        for side in (slice(None, -2), slice(2, None)):
            inner &= padded[tuple(side if each == axis else slice(1, -1) for each in range(mask.ndim))]
    return mask & ~inner
