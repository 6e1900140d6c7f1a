"""How well a series will serve, as far as one header tells. Only the analysis can prove whole lungs."""

import re
from contextlib import suppress

import numpy as np
from pydicom import Dataset

from pulmonode.dicom_io.acquisition import judge_contrast
from pulmonode.dicom_io.headers import frame_plane, functional_group, number, text
from pulmonode.errors import UnfitInput

Rank = list[float]
"""A value for each of `CRITERIA`, and one that settles ties. The first that differs decides; higher wins."""

CRITERIA = (
    "has a kernel that the trained model takes",
    "is axial CT, and no projection or map",
    "is not named as another part of the body",
    "is long enough for a chest",
    "has a field of view wide enough for a chest",
    "is not named as an expiration",
    "has thinner slices",
    "is not contrast-enhanced",
    "has a softer kernel",
    "is original, not derived",
)

MIN_LENGTH_MM = 150
MIN_FIELD_MM = 260
AXIAL_COSINE = 0.8
UNKNOWN_THICKNESS_MM = 100

_CHEST = re.compile(r"CHEST|THORA(?:X|CI|XI)|TORA(?:X|CE)|LUNG|PULMO|POUMON|HRCT|CTPA")
_ELSEWHERE = re.compile(r"HEAD|BRAIN|SKULL|SINUS|NECK|SPINE|ABD|PELVI|EXTREM|HIP|KNEE|HEART|CARDI")
_PROJECTION = re.compile(r"(?<![A-Z])(MIP|MINIP|IODINE|PERFUSION|SUBTRACTION|MAXIMUM|MINIMUM)(?![A-Z])")
_EXPIRATION = re.compile(r"(?<![A-Z])(EXP|EXS?PIR[A-Z]*)(?![A-Z])")
# GE's and Canon's names, Siemens's numbers from 50, and Philips's letters.
_SHARP = re.compile(r"LUNG|BONE|EDGE|SHARP|^[BHIQU][A-Z]?[5-9]\d|^FC(3\d|5\d|8\d)|^(Y[A-F]|[DEL])$")


def rank(header: Dataset, slices: int, *, suits_model: bool = True) -> Rank:
    measures = functional_group(header, 0, "PixelMeasuresSequence")
    thickness = abs(number(measures, "SliceThickness") or UNKNOWN_THICKNESS_MM)
    step = max(thickness, abs(number(measures, "SpacingBetweenSlices") or 0))
    field = (number(measures, "PixelSpacing") or 0) * (number(header, "Rows") or 0)
    kind, description = text(header, "ImageType").upper(), text(header, "SeriesDescription").upper()
    values = (
        suits_model,
        is_axial(header) and not _PROJECTION.search(f"{kind} {description}"),
        names_chest(header, ("SeriesDescription", "BodyPartExamined", "ProtocolName")) is not False,
        slices * step >= MIN_LENGTH_MM,
        field >= MIN_FIELD_MM,
        not _EXPIRATION.search(description),
        -round(thickness, 2),
        not judge_contrast(header, functional_group(header, 0, "ContrastBolusUsageSequence")),
        not _SHARP.search(kernel_of(header).upper()),
        not kind.startswith("DERIVED"),
        -(number(header, "SeriesNumber") or 0),
    )
    return [float(value) for value in values]


def is_better(one: Rank, other: Rank) -> bool:
    """Whether it is worth a second result, which winning a tie is not."""
    return one[: len(CRITERIA)] > other[: len(CRITERIA)]


def precedence(own: Rank, series_uid: str) -> tuple[Rank, str]:
    """The greatest has the first turn."""
    return own, series_uid


def advantage(better: Rank, worse: Rank) -> str:
    """Why the one series comes before the other, as in "has thinner slices"."""
    for criterion, one, other in zip(CRITERIA, better, worse, strict=False):
        if one != other:
            return criterion if one > other else "gave a result"
    return "is as good"


def kernel_of(header: Dataset) -> str:
    return text(functional_group(header, 0, "CTReconstructionSequence"), "ConvolutionKernel")


def is_axial(header: Dataset) -> bool:
    with suppress(UnfitInput):
        normal = np.cross(*frame_plane(header, 0)[1])
        return bool(abs(normal[2]) > AXIAL_COSINE * np.linalg.norm(normal))
    return False


def names_chest(header: Dataset, keywords: tuple[str, ...]) -> bool | None:
    """By the first attribute that names a part of the body, since a study may cover several."""
    for words in (text(header, keyword).upper() for keyword in keywords):
        if _CHEST.search(words) or _ELSEWHERE.search(words):
            return bool(_CHEST.search(words))
    return None
