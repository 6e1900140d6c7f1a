"""Putting a label map from a file on the grid of its image."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from pulmonode.dicom_io.errors import hushed, unfit_if_damaged
from pulmonode.dicom_io.geometry import Vector, affine_of
from pulmonode.dicom_io.headers import frame_count, frame_plane, functional_group, read_file, text
from pulmonode.dicom_io.pixels import decode_frame
from pulmonode.errors import UnfitInput
from pulmonode.findings import Lung, Opacity
from pulmonode.volume import Labels

MAX_OFFSET_VOXELS = 0.25

Meaning = type[Lung] | type[Opacity] | None

_SEGMENT_WORDS: dict[Meaning, dict[int, str]] = {
    Lung: {Lung.RIGHT_LUNG: r"right|rt?|r[uml]l", Lung.LEFT_LUNG: r"left|lt?|l[ul]l"},
    Opacity: {Opacity.GROUND_GLASS: r"ground.?glass|ggo", Opacity.CONSOLIDATION: r"consolidation"},
}


def as_labels(array: NDArray) -> Labels:
    if array.dtype == np.uint8:
        return array
    with np.errstate(invalid="ignore"):
        labels = array.astype(np.uint8)
    if not np.array_equal(labels, array):
        raise UnfitInput("The mask is not a label map: its values must be whole numbers from 0 to 255.")
    return labels


def place(labels: Labels, affine: Vector, target: Labels, target_affine: Vector) -> None:
    """Add `labels` to `target`. Their voxels must coincide; axis order and extent may differ."""
    mapping = (np.linalg.inv(target_affine) @ affine)[:3]
    whole = np.rint(mapping).astype(int)
    turn = whole[:, :3]
    corners = np.array(list(itertools.product(*((0, size - 1) for size in labels.shape), [1]))).T
    offset = np.abs((mapping - whole) @ corners).max()
    if not np.array_equal(turn @ turn.T, np.eye(3)) or offset > MAX_OFFSET_VOXELS:
        sizes = (
            " x ".join(f"{size:.4g}" for size in np.linalg.norm(grid[:3, 2::-1], axis=0))
            for grid in (affine, target_affine)
        )
        raise UnfitInput(
            "The mask is not on the image's grid: its origin, direction or spacing differs "
            "(voxels of {} mm, against the image's {} mm). Resample it to the image.".format(*sizes)
        )
    turned = np.flip(
        labels.transpose(np.abs(turn).argmax(axis=1)), tuple(np.flatnonzero(turn.sum(axis=1) < 0))
    )
    start = (whole @ corners).min(axis=1)
    low, high = (np.clip(bound, 0, target.shape) for bound in (start, start + turned.shape))
    part = turned[tuple(map(slice, low - start, high - start))]
    if part.size < labels.size and np.count_nonzero(part) < np.count_nonzero(labels):
        raise UnfitInput("The mask has labels outside the image. Check that it belongs to this scan.")
    window, inside = target[tuple(map(slice, low, high))], part > 0
    if window.any() and (inside & (window > 0) & (window != part)).any():
        raise UnfitInput("The mask's segments overlap, so it is not one label map.")
    np.copyto(window, part, where=inside)


def read_seg(path: Path, target: Labels, affine: Vector, positions: Vector, meaning: Meaning) -> None:
    """Fill `target` from a DICOM SEG. `positions` are the true places of the target's slices."""
    normal = affine[:3, 0] / np.linalg.norm(affine[:3, 0])
    with hushed(), unfit_if_damaged("The mask"):
        seg = read_file(path)
        if seg.get("Modality") != "SEG":
            raise UnfitInput("The mask is a DICOM file, but not a SEG. Give a SEG, NIfTI or NRRD file.")
        label_of = _segment_labels(seg, meaning)
        for frame, pixels in enumerate(_frames(seg)):
            if seg.SegmentationType == "LABELMAP":
                labels = label_of[pixels]
            else:
                segment = functional_group(
                    seg, frame, "SegmentIdentificationSequence"
                ).ReferencedSegmentNumber
                labels = (pixels > seg.get("MaximumFractionalValue", 1) // 2) * label_of[segment]
            position, steps = frame_plane(seg, frame)
            across = np.cross(*steps) / np.linalg.norm(np.cross(*steps))
            grid = affine.copy()
            if abs(across @ normal) > 0.99:
                # Tilted or uneven slices are not where the affine puts them, so go by the nearest one.
                nearest = np.abs((positions - position) @ normal).argmin()
                grid[:3, 3] = positions[nearest] - nearest * affine[:3, 0]
            across /= np.linalg.norm(np.linalg.solve(grid[:3, :3], across))
            place(labels[None], affine_of(np.array([across, *steps]), position), target, grid)


def _frames(seg: Dataset) -> Iterator[NDArray]:
    if seg.BitsAllocated != 1 or seg.file_meta.TransferSyntaxUID.is_encapsulated:
        yield from (decode_frame(seg, frame) for frame in range(frame_count(seg)))
        return
    # pydicom cannot read single frames that start inside a byte.
    packed, size = np.frombuffer(seg.PixelData, np.uint8), seg.Rows * seg.Columns
    for frame in range(frame_count(seg)):
        byte, bit = divmod(frame * size, 8)
        bits = np.unpackbits(packed[byte : byte + size // 8 + 2], bitorder="little")
        yield bits[bit : bit + size].reshape(seg.Rows, seg.Columns)


def _segment_labels(seg: Dataset, meaning: Meaning) -> Labels:
    """A table from segment number to label: the number itself, or what the segment says it is."""
    table = np.zeros(2**16, np.uint8)
    for segment in seg.SegmentSequence:
        if not 0 <= segment.SegmentNumber <= 255:
            raise UnfitInput("The mask has segment numbers over the limit of 255.")
        if segment.SegmentNumber == 0:
            continue
        label = _named_label(segment, meaning) if meaning else segment.SegmentNumber
        if label is None and meaning is Lung and len(seg.SegmentSequence) > 1:
            raise UnfitInput(
                f"Segment {segment.SegmentNumber} of the lung mask names no side, left or right."
            )
        table[segment.SegmentNumber] = label or 1
    return table


def _named_label(segment: Dataset, meaning: type[Lung] | type[Opacity]) -> int | None:
    codes = [element.value for element in segment.iterall() if element.keyword == "CodeMeaning"]
    words = " ".join([text(segment, "SegmentLabel"), *codes]).lower()
    named = [
        label
        for label, pattern in _SEGMENT_WORDS[meaning].items()
        if re.search(rf"(?<![a-z])({pattern})(?![a-z])", words)
    ]
    return named[0] if len(named) == 1 else None
