"""Telling apart the passes over the body, and the reconstructions, that share one series."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from pulmonode.dicom_io.geometry import Vector
from pulmonode.dicom_io.headers import number, text
from pulmonode.dicom_io.slices import Slice
from pulmonode.errors import UnfitInput

SAME_POSITION_MM = 0.02
# Fewer slices than this are a few pictures, and no pass or reconstruction.
MANY = 10


def heights_of(slices: list[Slice]) -> Vector:
    return np.array([piece.position for piece in slices]) @ slices[0].normal


def best_reconstruction(slices: list[Slice]) -> tuple[list[Slice], list[Slice]]:
    """The slices to keep, and those that show the same ground in another thickness, kernel or reformat."""
    kinds = defaultdict(list)
    for piece in slices:
        thickness = number(piece.group("PixelMeasuresSequence"), "SliceThickness") or 0
        kernel = text(piece.group("CTReconstructionSequence"), "ConvolutionKernel")
        kinds[piece.is_reformat, round(thickness, 2), kernel].append(piece)
    groups = [kinds[kind] for kind in sorted(kinds)]
    longest = max(np.ptp(heights_of(group)) for group in groups)
    best = max(
        (group for group in groups if np.ptp(heights_of(group)) >= 0.9 * longest),
        key=lambda group: (not group[0].is_reformat, len(group)),
    )
    covers = _cover_of(best)
    others = {piece for group in groups if group is not best and covers(group) for piece in group}
    return [piece for piece in slices if piece not in others], [piece for piece in slices if piece in others]


def _cover_of(slices: list[Slice]) -> Callable[[list[Slice]], bool]:
    """A test of whether most of some other slices lie where these leave no room for them."""
    heights = np.unique(np.round(heights_of(slices), 2))
    step = float(np.median(np.diff(heights))) if len(heights) > 1 else 0.0

    def covers(others: list[Slice]) -> bool:
        places = heights_of(others)
        after = np.searchsorted(heights, places)
        sides = heights[np.clip([after - 1, after], 0, len(heights) - 1)]
        return bool(np.mean(np.abs(sides - places).min(axis=0) < 0.75 * step + SAME_POSITION_MM) > 0.5)

    return covers


def acquisition_of(piece: Slice) -> tuple[float, ...]:
    content = piece.group("FrameContentSequence")
    numbers = (
        number(content, "TemporalPositionIndex") or number(piece.dataset, "TemporalPositionIdentifier"),
        number(piece.dataset, "AcquisitionNumber"),
        number(content, "FrameAcquisitionNumber"),
        number(content, "StackID"),
    )
    return tuple(value or 0 for value in numbers)


def _acquisition_time(piece: Slice) -> tuple[str, ...]:
    times = ("AcquisitionDate", "AcquisitionTime", "FrameAcquisitionDateTime")
    return tuple(text(piece.group("FrameContentSequence"), keyword) for keyword in times)


def phases_of(slices: list[Slice]) -> list[list[Slice]]:
    """By their numbers or, where those do not tell them apart, by their times."""
    numbered = _passes(slices, acquisition_of)
    if len(numbered) > 1:
        return numbered
    # Times can differ for every slice, and be rounded or scrambled, so they must give whole passes.
    timed = _passes(slices, _acquisition_time)
    if len(timed) > 1 and min(map(len, timed)) >= MANY:
        longest = max(timed, key=len)
        if all(map(_cover_of(longest), timed)):
            return timed
    if not numbered:
        raise UnfitInput(
            "Different images lie at the same position, and no acquisition number or time tells them apart."
        )
    return numbered


def _passes(slices: list[Slice], key: Callable[[Slice], Hashable]) -> list[list[Slice]]:
    """Split into passes over the body, or none if `key` leaves a position repeated.

    Scanners may number each rotation, so a new number starts a new pass only if it goes over old ground.
    """
    height = dict(zip(slices, heights_of(slices), strict=True))
    blocks = defaultdict(list)
    for piece in slices:
        blocks[key(piece)].append(piece)
    passes: list[list[Slice]] = []
    low, high = np.inf, -np.inf
    for _, block in sorted(blocks.items()):
        heights = np.sort([height[piece] for piece in block])
        if (np.diff(heights) < SAME_POSITION_MM).any():
            return []
        repeated = np.sum((heights > low - SAME_POSITION_MM) & (heights < high + SAME_POSITION_MM))
        if not passes or 2 * repeated > min(len(block), len(passes[-1])):
            passes.append([])
            low, high = np.inf, -np.inf
        passes[-1] += block
        low, high = min(low, heights[0]), max(high, heights[-1])
    return passes
