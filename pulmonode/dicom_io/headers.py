"""Reading DICOM files and their attributes, tolerantly."""

import io
import os
import zlib
from collections.abc import Sequence
from math import isfinite
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.filereader import read_dataset, read_preamble
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from pulmonode.dicom_io.geometry import Vector
from pulmonode.dicom_io.limits import MAX_HEADER_BYTES, MAX_VOXELS, MIN_PIXEL_MM
from pulmonode.errors import UnfitInput

_PIXEL_DATA = 0x7FE00010
# No length in mm, and no cosine, comes near this. Larger ones would overflow in the geometry.
_ABSURD = 1e6


def is_dicom(path: Path) -> bool:
    """A PS3.10 file, or a bare data set as old archives export it, which opens with group 0008."""
    with path.open("rb") as stream:
        start = stream.read(132)
    return start[128:] == b"DICM" or (start[:2] == b"\x08\x00" and start[3:4] == b"\x00")


class _File(io.BufferedReader):
    """Python sets aside all the bytes that are asked for, and a damaged length may ask for 4 GB."""

    def __init__(self, path: Path | str, mode: str = "rb") -> None:
        super().__init__(io.FileIO(os.fspath(path), mode))

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(
            size if size is None or size < 2**20 else min(size, os.fstat(self.fileno()).st_size)
        )


def read_file(path: Path, *, only: list[str] | None = None, lazily: bool = False) -> Dataset:
    """With `only`, the header alone: those attributes or, if it is empty, all.

    With `lazily`, large values such as the pixels stay in the file until they are asked for.
    """
    with _File(path) as file:
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
            return _read_deflated(file, FileMetaDataset(meta), only)
        file.seek(0)
        dataset = pydicom.dcmread(
            file,
            force=True,
            specific_tags=only,
            stop_before_pixels=only is not None,
            defer_size=2**13 if lazily else None,
        )
        dataset.fileobj_type = _File
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    return dataset


def _read_deflated(file: BinaryIO, meta: FileMetaDataset, only: list[str] | None) -> Dataset:
    """pydicom would inflate all that there is. Here the header says how many bytes may follow it."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    start = inflater.decompress(file.read(-1 if only is None else MAX_HEADER_BYTES), MAX_HEADER_BYTES)
    stream = io.BytesIO(start)
    dataset = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >= _PIXEL_DATA)
    if only is None:
        rest = stream.read()
        if not inflater.eof:
            stated = 2 * frame_count(dataset) * dataset.get("Rows", 0) * dataset.get("Columns", 0)
            rest += inflater.decompress(inflater.unconsumed_tail, min(max(stated, 1), 2 * MAX_VOXELS))
        if not inflater.eof:
            raise UnfitInput("A deflated image is cut short, or holds more than its header states.")
        dataset.update(read_dataset(io.BytesIO(rest), False, True))
    dataset.file_meta = meta
    return dataset


def frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def functional_group(dataset: Dataset, frame: int, keyword: str) -> Dataset:
    """Where a frame's attributes are: its own group, the shared one, or the top level (PS3.3 C.7.6.16)."""
    if "PerFrameFunctionalGroupsSequence" in dataset:
        shared = dataset.get("SharedFunctionalGroupsSequence") or []
        for groups in (dataset.PerFrameFunctionalGroupsSequence[frame], *shared):
            if groups.get(keyword):
                return groups[keyword][0]
    return dataset


def frame_plane(dataset: Dataset, frame: int) -> tuple[Vector, Vector]:
    """The position of a frame's first pixel, and the steps to the next row and column, in LPS mm."""
    position = _required(dataset, frame, "PlanePositionSequence", "ImagePositionPatient", 3)
    cosines = _required(dataset, frame, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    spacing = _required(dataset, frame, "PixelMeasuresSequence", "PixelSpacing", 2)
    directions = cosines.reshape(2, 3)[::-1]
    if np.abs(directions @ directions.T - np.eye(2)).max() > 0.01:
        raise UnfitInput("An image's ImageOrientationPatient is not two perpendicular unit vectors.")
    if spacing.min() < MIN_PIXEL_MM:
        raise UnfitInput(f"An image's PixelSpacing is under the limit of {MIN_PIXEL_MM} mm.")
    return position, directions * (spacing / np.linalg.norm(directions, axis=1))[:, None]


def _required(dataset: Dataset, frame: int, group: str, keyword: str, count: int) -> Vector:
    found = [_finite(value) for value in values(functional_group(dataset, frame, group), keyword)]
    if len(found) != count or any(value is None or abs(value) > _ABSURD for value in found):
        raise UnfitInput(f"An image has no valid {keyword}, so its geometry is unknown.")
    return np.array(found)


def values(dataset: Dataset, keyword: str) -> list[Any]:
    """An attribute's values, however many it has."""
    try:
        value = dataset.get(keyword)
    except ValueError:
        return []
    if value is None or value == "":
        return []
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes) else [value]


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(str(value).strip() for value in values(dataset, keyword))


def number(dataset: Dataset, keyword: str) -> float | None:
    return next(map(_finite, values(dataset, keyword)), None)


def _finite(value: Any) -> float | None:
    try:
        return float(value) if isfinite(float(value)) else None
    except (TypeError, ValueError):
        return None
