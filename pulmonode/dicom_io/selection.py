"""Choosing, from all that arrived as one series, the slices that make one volume."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from pydicom.dataset import Dataset

from pulmonode.dicom_io.headers import frame_count, number, text
from pulmonode.dicom_io.identity import CT_SOP_CLASSES, is_own_result, is_uid
from pulmonode.dicom_io.limits import MAX_SLICES
from pulmonode.dicom_io.pixels import is_lossy
from pulmonode.dicom_io.slices import Slice, read_slice
from pulmonode.errors import NothingToAnalyse, UnfitInput

MIN_SLICES = 3
MAX_GEOMETRIES = 500
SAME_POSITION_MM = 0.02


def choose_slices(datasets: Sequence[Dataset]) -> tuple[list[Slice], list[str]]:
    """One slice per position, sorted along their normal, and warnings about what was set aside."""
    slices, warnings = _main_stack(_slices_of(_ct_images(datasets)))
    positions = [_without_duplicates(group) for group in _by_position(slices)]
    slices = [piece for group in positions for piece in group]
    _check_uids(slices)
    if len(positions) < MIN_SLICES:
        raise NothingToAnalyse(f"The images lie at {len(positions)} position(s), which is not a CT volume.")
    phases = _phases(slices, repeats=len(slices) > len(positions))
    if len(phases) > 1:
        warnings.append(
            f"The series covers the same range {len(phases)} times. "
            "Only the first of its longest acquisitions was analysed."
        )
    longest = max(phases, key=lambda phase: round(np.ptp(_heights(phase))))
    # Blocks of one pass may share a position where they meet; the earlier block's slice is kept.
    chosen = [group[0] for group in _by_position(longest)]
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
    if sum(map(frame_count, images)) > MAX_SLICES:
        raise UnfitInput(f"The series is over the limit of {MAX_SLICES:,} slices.")
    # From here on, the order of arrival decides nothing.
    return sorted(images, key=lambda image: (is_lossy(image), text(image, "SOPInstanceUID")))


def _slices_of(images: list[Dataset]) -> list[Slice]:
    slices, refusals = [], []
    for image in images:
        for frame in range(frame_count(image)):
            try:
                slices.append(read_slice(image, frame))
            except UnfitInput as refusal:
                refusals.append((image, refusal))
    # A derived picture may be left out. An unfit slice of the scan itself may not: it would leave a hole.
    derived_too = any(text(piece.dataset, "ImageType").startswith("DERIVED") for piece in slices)
    for image, cause in refusals:
        is_stray = text(image, "ImageType").startswith("DERIVED") and not derived_too
        if not (isinstance(cause, NothingToAnalyse) or is_stray):
            raise cause
    if not slices:
        raise refusals[0][1]
    return slices


def _main_stack(slices: list[Slice]) -> tuple[list[Slice], list[str]]:
    """The largest set of like slices; an axial one before any reformat."""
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
    main = max(stacks, key=lambda stack: (len(stack) >= 10 and abs(stack[0].normal[2]) > 0.8, len(stack)))
    if len({text(piece.dataset, "FrameOfReferenceUID") for piece in main}) > 1:
        raise UnfitInput("The images differ in FrameOfReferenceUID, so their positions cannot be compared.")
    parallel = sum(
        len(stack) for stack in stacks if stack is not main and abs(stack[0].normal @ main[0].normal) > 0.99
    )
    return main, [f"{parallel} slice(s) of another size or geometry were set aside."] if parallel else []


def _heights(slices: list[Slice]) -> list[float]:
    return (np.array([piece.position for piece in slices]) @ slices[0].normal).tolist()


def _by_position(slices: list[Slice]) -> list[list[Slice]]:
    """Groups in order of position, each in the order given."""
    heights = _heights(slices)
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
    whole = {_acquisition(piece) for piece in group if not is_lossy(piece.dataset)}
    distinct: dict[bytes, Slice] = {}
    for piece in sorted(group, key=_acquisition):
        if not (is_lossy(piece.dataset) and _acquisition(piece) in whole):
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


def _acquisition(piece: Slice) -> tuple[float, ...]:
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


def _phases(slices: list[Slice], *, repeats: bool) -> list[list[Slice]]:
    if phases := _passes(slices, _acquisition):
        return phases
    # Times can differ for every slice, so they are trusted only where they give equal passes.
    phases = _passes(slices, _acquisition_time) if repeats else []
    if len(phases) < 2 or len({len(phase) for phase in phases}) > 1:
        raise UnfitInput(
            "Different images lie at the same position, and no acquisition number or time tells them apart."
        )
    return phases


def _passes(slices: list[Slice], key: Callable[[Slice], Hashable]) -> list[list[Slice]]:
    """Split into passes over the body, or none if `key` leaves a position repeated.

    Scanners may number each rotation, so a new number starts a new pass only if it goes over old ground.
    """
    height = dict(zip(slices, _heights(slices), strict=True))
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
