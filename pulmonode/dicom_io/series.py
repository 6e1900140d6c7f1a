"""DICOM files to a Volume in true HU."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from pulmonode.dicom_io.acquisition import read_acquisition
from pulmonode.dicom_io.errors import hushed, unfit_if_damaged
from pulmonode.dicom_io.geometry import Stack
from pulmonode.dicom_io.headers import frame_count, is_dicom, read_file, text
from pulmonode.dicom_io.identity import CT_SOP_CLASSES, derive_uid, is_uid
from pulmonode.dicom_io.limits import MAX_SLICES
from pulmonode.dicom_io.pixels import is_lossy
from pulmonode.dicom_io.selection import choose_slices
from pulmonode.dicom_io.slices import AIR_HU, Slice, odd_slices, require_air
from pulmonode.errors import NothingToAnalyse, SettingsError, UnfitInput
from pulmonode.progress import Progress, quiet
from pulmonode.volume import Acquisition, Volume

MAX_THREADS = 8


@dataclass(frozen=True)
class FoundSeries:
    """`uid` is safe as a file name: an invalid SeriesInstanceUID is replaced by one derived from it."""

    uid: str
    files: tuple[Path, ...]
    is_ct: bool


@dataclass(frozen=True, eq=False)
class Series:
    """A loaded series. `stack.to_stored(labels)` gives one plane for each of `slices`.

    `sha256` covers the pixels in HU, their geometry and their UIDs, and not how they were encoded.
    """

    volume: Volume
    stack: Stack
    slices: tuple[Slice, ...]
    sha256: str

    @property
    def header(self) -> Dataset:
        return self.slices[0].dataset

    @property
    def lossy(self) -> bool:
        return any(is_lossy(piece.dataset) for piece in self.slices)


def find_series(folder: Path) -> list[FoundSeries]:
    """Group the DICOM files of a tree, or one file, by series. Other files are passed over."""
    folder = Path(folder)
    if not folder.exists():
        raise SettingsError(f"{folder} does not exist.")
    files: dict[str, list[Path]] = defaultdict(list)
    ct = set()
    with hushed():
        for path in sorted(folder.rglob("*")) if folder.is_dir() else [folder]:
            if path.is_file() and is_dicom(path) and (found := _identify(path)):
                files[found[0]].append(path)
                if found[1]:
                    ct.add(found[0])
    return [FoundSeries(uid, tuple(paths), uid in ct) for uid, paths in files.items()]


def _identify(path: Path) -> tuple[str, bool] | None:
    """The series of a file, and whether it is a CT slice. Damaged files form a series per folder."""
    try:
        with unfit_if_damaged("A file"):
            header = read_file(path, only=["SeriesInstanceUID", "SOPClassUID", "ImageType"])
            if header.file_meta.get("MediaStorageSOPClassUID") == "1.2.840.10008.1.3.10":  # DICOMDIR
                return None
            uid = text(header, "SeriesInstanceUID")
            is_ct = header.get("SOPClassUID") in CT_SOP_CLASSES and "LOCALIZER" not in text(
                header, "ImageType"
            )
    except UnfitInput:
        uid, is_ct = "", False
    return uid if is_uid(uid) else str(derive_uid(uid or ascii(path.parent))), is_ct


def load_series(files: Iterable[Path], *, progress: Progress = quiet) -> Series:
    """Load the files of one series, in any order, or raise UnfitInput with the cause."""
    paths = [Path(file) for file in files]
    if not paths:
        raise NothingToAnalyse("There are no DICOM files.")
    if len(paths) > 2 * MAX_SLICES:
        raise UnfitInput(f"The series is over the limit of {MAX_SLICES:,} slices.")
    progress("read", 0, len(paths))
    with hushed():
        with unfit_if_damaged("A DICOM file"):
            slices, warnings = choose_slices([read_file(path, lazily=True) for path in paths])
            acquisition = read_acquisition(slices[0])
        stack = Stack(np.array([piece.position for piece in slices]), slices[0].steps, slices[0].shape)
        stored, sha256 = _decode(slices, progress)
    for piece in slices:
        piece.dataset.pop("PixelData", None)
    require_air(stored)
    if odd := odd_slices(stored, stack.is_gap):
        raise UnfitInput(
            f"The slice at {stack.place_of(odd[0])} does not fit between its neighbours: "
            "it is blank or damaged, or its rescale is wrong."
        )
    warnings += _limits(stack, slices, acquisition)
    hu = stack.to_volume(stored, fill=AIR_HU)
    volume = Volume(hu, stack.orientation.spacing_mm, acquisition, tuple(warnings), stack.gaps)
    return Series(volume, stack, tuple(slices), sha256)


def _decode(slices: list[Slice], progress: Progress) -> tuple[NDArray, str]:
    whole = all(piece.is_whole_hu for piece in slices)
    stored = np.empty((len(slices), *slices[0].shape), np.int16 if whole else np.float32)

    def decode(index: int) -> tuple[bytes, bool]:
        piece, hu = slices[index], slices[index].hu()
        if frame_count(piece.dataset) == 1:
            del piece.dataset.PixelData
        stored[index] = hu
        is_whole = piece.is_whole_hu or np.array_equal(hu, np.rint(hu))
        digest = hashlib.sha256(np.asarray(stored[index], np.int16 if is_whole else np.float32).data)
        digest.update(f"{piece.dataset.SOPInstanceUID} {piece.frame} {piece.shape}".encode())
        digest.update(np.round([piece.position, *piece.steps], 6).tobytes())
        return digest.digest(), is_whole

    sha256, whole = hashlib.sha256(), True
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
        for done, (digest, is_whole) in enumerate(pool.map(decode, range(len(slices))), 1):
            sha256.update(digest)
            whole &= is_whole
            progress("read", done, len(slices))
    return stored.astype(np.int16, copy=False) if whole else stored, sha256.hexdigest()


def _limits(stack: Stack, slices: list[Slice], acquisition: Acquisition) -> list[str]:
    """In what ways the series is only partly fit."""
    warnings = []
    if any(is_lossy(piece.dataset) for piece in slices):
        warnings.append("The images were lossily compressed, which changes texture and entropy.")
    if not stack.is_even:
        steps = stack.distances_mm
        warnings.append(
            f"The slice steps are uneven ({steps.min():.3g} to {steps.max():.3g} mm). Slices were repeated "
            f"to fill a grid of {stack.step_mm:.3g} mm, which changes texture and entropy."
        )
    if stack.is_sheared:
        warnings.append("The slices are offset, as by gantry tilt. They were aligned to the nearest pixel.")
    thickness, step = acquisition.slice_thickness_mm, float(np.median(stack.distances_mm))
    if thickness and step > 1.5 * thickness:
        warnings.append(
            f"Slices of {thickness:g} mm lie {step:.3g} mm apart, so the lung between them was not seen."
        )
    return warnings
