"""Whether somebody waits for the result of a series that has none. It runs in the analysis process.

A series may be refused before anything has looked for lungs in it, so this takes a rough look of its own.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from scipy import ndimage

from pulmonode.dicom_io.errors import hushed, unfit_if_damaged
from pulmonode.dicom_io.headers import frame_count, number, read_file, text
from pulmonode.dicom_io.identity import CT_SOP_CLASSES
from pulmonode.dicom_io.patients import identity_of
from pulmonode.dicom_io.slices import read_slice
from pulmonode.errors import NothingToAnalyse, UnfitInput
from pulmonode.node.routing.copies import spread
from pulmonode.node.routing.ranking import names_chest

SAMPLED_SLICES = 16
SAMPLED_MATRIX = 128
TISSUE_HU = -300
# Lungs take a quarter to a half of their widest slice, and sinuses a tenth. Disease lowers the lungs' share.
LUNG_SHARE, LUNG_SHARE_IF_NAMED = 0.18, 0.12

_NAMING = ("BodyPartExamined", "SeriesDescription", "ProtocolName", "StudyDescription")


def is_awaited(files: Sequence[Path], *, decode: bool) -> bool:
    """Whether the files are a chest, of one patient and one study. Without `decode`, the header decides."""
    with hushed():
        headers = dict(_headers(files))
        if len({identity_of(header) for header in headers.values()}) != 1:
            return False
        images = {path: header for path, header in headers.items() if _is_slice(header)}
        if not images:
            return False
        originals = [each for each in images.values() if not text(each, "ImageType").startswith("DERIVED")]
        named = bool(names_chest(next(iter(originals or images.values())), _NAMING))
        if shares := list(_air_shares(images)) if decode else []:
            return max(shares) >= (LUNG_SHARE_IF_NAMED if named else LUNG_SHARE)
        # What is derived and cannot be read as HU is a projection or a map, made beside the scan itself.
        return named and bool(originals)


def _headers(files: Sequence[Path]) -> Iterator[tuple[Path, Dataset]]:
    for path in files:
        with suppress(UnfitInput, FileNotFoundError), unfit_if_damaged("A header"):
            header = read_file(path, only=[])
            identity_of(header)
            yield path, header


def _is_slice(header: Dataset) -> bool:
    return header.get("SOPClassUID") in CT_SOP_CLASSES and "LOCALIZER" not in text(header, "ImageType")


def _air_shares(images: dict[Path, Dataset]) -> Iterator[float]:
    """Of some slices along the series, leaving out those that cannot be read."""
    paths = sorted(images, key=lambda path: number(images[path], "InstanceNumber") or 0)
    for path in spread(paths, SAMPLED_SLICES):
        try:
            with unfit_if_damaged("An image"):
                image = read_file(path)
                for frame in spread(range(frame_count(image)), SAMPLED_SLICES):
                    yield _air_share(read_slice(image, frame).hu())
        except NothingToAnalyse:
            yield 0.0
        except UnfitInput:
            continue


def _air_share(hu: NDArray) -> float:
    """How much of the body's section is air with tissue all round it."""
    step = max(1, max(hu.shape) // SAMPLED_MATRIX)
    # Opened, so that the shell of the couch encloses nothing.
    tissue = ndimage.binary_opening(hu[::step, ::step] > TISSUE_HU, np.ones((2, 2)))
    body = ndimage.binary_fill_holes(tissue)
    return float(np.count_nonzero(body & ~tissue) / max(np.count_nonzero(body), 0.05 * body.size))
