"""Choosing, from all that arrived as one series, the slices that make one volume."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydicom.dataset import Dataset

from pulmonode.dicom_io.headers import frame_count, text
from pulmonode.dicom_io.identity import CT_SOP_CLASSES, DECODABLE_SYNTAXES, is_own_result, is_uid
from pulmonode.dicom_io.limits import MAX_SLICES
from pulmonode.dicom_io.passes import (
    MANY,
    SAME_POSITION_MM,
    acquisition_of,
    best_reconstruction,
    heights_of,
    phases_of,
)
from pulmonode.dicom_io.pixels import index_frames, is_lossy
from pulmonode.dicom_io.slices import Slice, read_slice
from pulmonode.errors import NothingToAnalyse, UnfitInput

MIN_SLICES = 3
MAX_GEOMETRIES = 500


def choose_slices(datasets: Sequence[Dataset]) -> tuple[list[Slice], list[str]]:
    """One slice per position, sorted along their normal, and warnings about what was set aside."""
    slices, warnings = _main_stack(_slices_of(_ct_images(datasets)))
    positions = [_without_duplicates(group) for group in _by_position(slices)]
    slices, others = best_reconstruction([piece for group in positions for piece in group])
    if count := sum(not piece.is_reformat for piece in others):
        warnings.append(f"{count} slice(s) of another thickness or kernel were set aside.")
    _check_uids(slices)
    if len(positions) < MIN_SLICES:
        raise NothingToAnalyse(f"The images lie at {len(positions)} position(s), which is not a CT volume.")
    phases = phases_of(slices)
    if len(phases) > 1:
        warnings.append(
            f"The series covers the same range {len(phases)} times. "
            "Only the first of its longest acquisitions was analysed."
        )
    longest = max(phases, key=lambda phase: round(np.ptp(heights_of(phase))))
    # Blocks of one pass may share a position where they meet; the earlier block's slice is kept.
    chosen = [group[0] for group in _by_position(longest)]
    if len(chosen) > MAX_SLICES:
        raise UnfitInput(f"The series is over the limit of {MAX_SLICES:,} slices.")
    if len(chosen) < MIN_SLICES:
        raise NothingToAnalyse("No acquisition of the series is a CT volume.")
    return chosen, warnings


def _ct_images(datasets: Sequence[Dataset]) -> list[Dataset]:
    images = [dataset for dataset in datasets if dataset.get("SOPClassUID") in CT_SOP_CLASSES]
    if not images:
        if any(map(is_own_result, datasets)):
            raise NothingToAnalyse("This is one of Pulmonode's own results.")
        classes = {getattr(dataset.get("SOPClassUID"), "keyword", "") or "unknown" for dataset in datasets}
        raise NothingToAnalyse(f"The series holds no CT image (SOP class: {', '.join(sorted(classes))}).")
    for what, keywords in (
        ("patient", ("PatientID", "PatientName", "PatientBirthDate")),
        ("study", ("StudyInstanceUID",)),
        ("series", ("SeriesInstanceUID",)),
    ):
        for keyword in keywords:
            if len({text(image, keyword).rstrip("^= ") for image in images}) > 1:
                raise UnfitInput(f"The images belong to more than one {what}: their {keyword} differs.")
    if min(map(frame_count, images)) < 1:
        raise UnfitInput("An image's NumberOfFrames is negative.")
    # Each slice may have come by two routes.
    if max(map(frame_count, images)) > MAX_SLICES or sum(map(frame_count, images)) > 2 * MAX_SLICES:
        raise UnfitInput(f"The series is over the limit of {MAX_SLICES:,} slices.")
    # From here on, the order of arrival decides nothing.
    return sorted(images, key=_preference)


def _preference(image: Dataset) -> tuple[bool, bool, int, str]:
    """Of two copies, the one that has been through least. So all slices come by one route, if they can."""
    syntax = image.file_meta.TransferSyntaxUID
    rank = (*DECODABLE_SYNTAXES, syntax).index(syntax)
    return is_lossy(image), _is_derived(image), rank, text(image, "SOPInstanceUID")


def _is_derived(image: Dataset) -> bool:
    return text(image, "ImageType").startswith("DERIVED")


def _slices_of(images: list[Dataset]) -> list[Slice]:
    slices, refusals = [], []
    for image in images:
        if len(image.get("PerFrameFunctionalGroupsSequence") or ()) not in (0, frame_count(image)):
            raise UnfitInput("An image does not hold the number of frames that its header states.")
        index_frames(image)
        for frame in range(frame_count(image)):
            try:
                slices.append(read_slice(image, frame))
            except UnfitInput as refusal:
                refusals.append((image, refusal))
    # A derived picture may be left out. An unfit slice of the scan itself may not: it would leave a hole.
    kinds = Counter(text(piece.dataset, "ImageType") for piece in slices if refusals)
    for image, cause in refusals:
        is_stray = _is_derived(image) and 2 * kinds[text(image, "ImageType")] < len(slices)
        if not (isinstance(cause, NothingToAnalyse) or is_stray):
            raise cause
    if not slices:
        raise refusals[0][1]
    return slices


def _main_stack(slices: list[Slice]) -> tuple[list[Slice], list[str]]:
    """The largest set of like slices; an axial one, and the scanner's own, before any reformat."""
    stacks: list[list[Slice]] = []
    for piece in slices:
        for stack in stacks:
            if piece.shape == stack[0].shape and np.abs(piece.steps - stack[0].steps).max() < 1e-3:
                stack.append(piece)
                break
        else:
            stacks.append([piece])
            if len(stacks) > MAX_GEOMETRIES:
                raise UnfitInput("The images differ in orientation or pixel spacing, and form no volume.")
    main = max(stacks, key=_rank)
    if len({text(piece.dataset, "FrameOfReferenceUID") for piece in main}) > 1:
        raise UnfitInput("The images differ in FrameOfReferenceUID, so their positions cannot be compared.")
    parallel = sum(
        not piece.is_reformat and abs(piece.normal @ main[0].normal) > 0.99
        for stack in stacks
        if stack is not main
        for piece in stack
    )
    return main, [f"{parallel} slice(s) of another size or geometry were set aside."] if parallel else []


def _rank(stack: list[Slice]) -> tuple[bool, bool, int]:
    is_axial = len(stack) >= MANY and abs(stack[0].normal[2]) > 0.8
    return is_axial, sum(not piece.is_reformat for piece in stack) >= MANY, len(stack)


def _by_position(slices: list[Slice]) -> list[list[Slice]]:
    """Groups in order of position, each in the order given."""
    heights = heights_of(slices).tolist()
    groups: list[list[int]] = []
    for index in sorted(range(len(slices)), key=heights.__getitem__):
        if groups and heights[index] - heights[groups[-1][0]] < SAME_POSITION_MM:
            groups[-1].append(index)
        else:
            groups.append([index])
    return [[slices[index] for index in sorted(group)] for group in groups]


def _without_duplicates(group: list[Slice]) -> list[Slice]:
    """Equal pixels at one position are one image. So is a lossy copy of an image that came whole."""
    if len(group) == 1:
        return group
    whole = {acquisition_of(piece) for piece in group if not is_lossy(piece.dataset)}
    distinct: dict[bytes, Slice] = {}
    for piece in sorted(group, key=acquisition_of):
        if not (is_lossy(piece.dataset) and acquisition_of(piece) in whole):
            distinct.setdefault(hashlib.sha256(piece.hu().data).digest(), piece)
    return list(distinct.values())


def _check_uids(slices: list[Slice]) -> None:
    """Results refer to their source by UID, so each must be valid and name one image."""
    for piece in slices:
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            if not is_uid(piece.dataset.get(keyword)):
                raise UnfitInput(f"An image's {keyword} is missing or is not a valid UID.")
    if len({(piece.dataset.SOPInstanceUID, piece.frame) for piece in slices}) < len(slices):
        raise UnfitInput("Different images have the same SOPInstanceUID.")
