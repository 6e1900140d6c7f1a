"""Binary morphology with balls measured in millimetres, at a cost that does not grow with the radius."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pulmonode.analysis.compiled import in_threads
from pulmonode.analysis.grid import bounding_box
from pulmonode.volume import Labels, Mask, Spacing

VOXELS: Spacing = (1.0, 1.0, 1.0)


def distance_to(mask: Mask, spacing_mm: Spacing) -> NDArray[np.float32]:
    """Each voxel's distance from the nearest voxel of `mask`; infinite if it is empty."""
    # ITK's transform is exact too, takes a third of SciPy's time, and uses all cores.
    import SimpleITK as sitk

    if not mask.any():
        return np.full(mask.shape, np.inf, np.float32)
    image = sitk.GetImageFromArray(mask.astype(np.uint8))
    image.SetSpacing(spacing_mm[::-1])
    signed = sitk.SignedMaurerDistanceMap(image, squaredDistance=False, useImageSpacing=True)
    return np.where(mask, np.float32(0), sitk.GetArrayViewFromImage(signed))


def dilate(mask: Mask, radius_mm: float, spacing_mm: Spacing) -> Mask:
    result = np.zeros_like(mask)
    if box := bounding_box(mask, _reach(radius_mm, spacing_mm)):
        result[box] = distance_to(mask[box], spacing_mm) <= radius_mm
    return result


def erode(mask: Mask, radius_mm: float, spacing_mm: Spacing) -> Mask:
    """The edge of the array does not erode, since a scan may cut an organ off."""
    result = np.zeros_like(mask)
    if box := bounding_box(mask, 1):
        result[box] = distance_to(~mask[box], spacing_mm) > radius_mm
    return result


def opening(mask: Mask, radius_mm: float, spacing_mm: Spacing) -> Mask:
    return dilate(erode(mask, radius_mm, spacing_mm), radius_mm, spacing_mm)


def closing(mask: Mask, radius_mm: float, spacing_mm: Spacing) -> Mask:
    """Padded, so that a mask near the edge of the array does not grow out to it."""
    reach = _reach(radius_mm, spacing_mm)
    padded = np.pad(mask, [(extra, extra) for extra in reach])
    closed = erode(dilate(padded, radius_mm, spacing_mm), radius_mm, spacing_mm)
    return closed[tuple(slice(extra, -extra) for extra in reach)]


def largest_components(mask: Mask, count: int = 1) -> Labels:
    """The largest connected parts, labelled 1, 2, … by falling size."""
    parts, found = ndimage.label(mask)
    order = np.argsort(-np.bincount(parts[mask], minlength=found + 1)[1:], kind="stable")[:count]
    rank = np.zeros(found + 1, np.uint8)
    rank[order + 1] = np.arange(1, len(order) + 1)
    return rank[parts]


def without_islands(labels: Labels) -> Labels:
    """Of each label, the connected parts that are over a tenth of its largest."""
    result = np.zeros_like(labels)

    def keep(value: int) -> None:
        if box := bounding_box(mask := labels == value):
            parts, _ = ndimage.label(mask[box])
            sizes = np.bincount(parts[mask[box]])
            np.copyto(result[box], labels[box], where=(sizes > 0.1 * sizes.max())[parts])

    in_threads(keep, range(1, int(labels.max()) + 1))
    return result


def grow(seeds: Labels, filled: Mask) -> Labels:
    """Give each voxel of `filled` the label of the seed that reaches it first, through `filled`."""
    padded = np.pad(seeds * filled, 1)
    free = np.pad(filled & (seeds == 0), 1).ravel()
    flat, steps = padded.ravel(), (*padded.strides, *(-stride for stride in padded.strides))
    beside = np.add.outer(steps, np.flatnonzero(free))
    front = np.unique(beside[flat[beside] > 0])
    while front.size:
        reached = []
        for step in steps:
            origin = front[free[front + step]]
            flat[origin + step], free[origin + step] = flat[origin], False
            reached.append(origin + step)
        front = np.concatenate(reached)
    return padded[1:-1, 1:-1, 1:-1]


def _reach(radius_mm: float, spacing_mm: Spacing) -> tuple[int, ...]:
    return tuple(int(radius_mm / step) + 1 for step in spacing_mm)
