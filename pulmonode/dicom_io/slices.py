"""One CT slice, whether it is a file or a frame of one, and its values in true HU."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from pulmonode.dicom_io.errors import unfit_if_damaged
from pulmonode.dicom_io.geometry import Vector
from pulmonode.dicom_io.headers import frame_plane, functional_group, number, text, values
from pulmonode.dicom_io.limits import MAX_MATRIX
from pulmonode.dicom_io.pixels import decode_frame
from pulmonode.errors import NothingToAnalyse, UnfitInput

AIR_HU = -1024
MAX_TISSUE_HU = 3071
ODD_HU = 60

# Image types of PS3.3 C.8.2.1.1.1 and C.8.16.1, and makers' own, whose values are not a slice's attenuation.
_NOT_ATTENUATION = re.compile(
    r"(?<![A-Z])(MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED|MODIFIED)|EFF_ATOMIC_NUM|ELECTRON_DENSITY|IODINE"
    r"|PERFUSION|SUBTRACTION|MAXIMUM|MINIMUM|MIP|MINIP|PBV)(?![A-Z])"
)
_NOT_ATTENUATION_DESCRIBED = re.compile(
    r"(?<![A-Z])(MIP|MINIP|PBV|Z[ _-]?EFF(ECTIVE)?|EFFECTIVE[ _-]?Z|ELECTRON[ _-]DENSITY"
    r"|IODINE[ _-]?(MAP|DENSITY|OVERLAY|NO WATER|\(WATER\))|WATER ?\(IODINE\))(?![A-Z])"
)
# "US" is "unspecified". Converters write it on true HU, so the values decide.
_UNSTATED = ("", "US")
_HU = re.compile(r"HU|HOUNSFIELD.*|\[HNSF'U\]")


@dataclass(frozen=True, eq=False)
class Slice:
    """`position` is the first pixel's and `steps` lead to the next row and column, all in LPS mm."""

    dataset: Dataset
    frame: int
    position: Vector
    steps: Vector
    shape: tuple[int, int]
    slope: float
    intercept: float

    @cached_property
    def normal(self) -> Vector:
        normal = np.cross(self.steps[1], self.steps[0])
        return normal / np.linalg.norm(normal)

    @property
    def is_whole_hu(self) -> bool:
        return self.slope.is_integer() and self.intercept.is_integer()

    @cached_property
    def is_reformat(self) -> bool:
        """Made from other images, and not from the scanner's raw data."""
        kind = _image_type(self.dataset, self.frame)
        return kind.startswith("DERIVED") and bool(re.search("SECONDARY|REFORMAT|MPR", kind))

    def group(self, keyword: str) -> Dataset:
        return functional_group(self.dataset, self.frame, keyword)

    def hu(self) -> NDArray[np.float32]:
        """Exact for whole numbers, and kept within the range of int16."""
        with unfit_if_damaged("An image's pixel data"):
            stored = decode_frame(self.dataset, self.frame)
            declared = self.dataset.get("PixelPaddingValue")
        hu = stored.astype(np.float32)
        if self.slope != 1:
            hu *= self.slope
        hu += self.intercept
        # Unsigned images may pad with a value near their top, declared or not, which would pass for metal.
        corners = {int(stored[row, column]) for row in (0, -1) for column in (0, -1)}
        for padding in (declared, corners.pop() if len(corners) == 1 else None):
            if isinstance(padding, int) and padding * self.slope + self.intercept > MAX_TISSUE_HU:
                hu[stored == padding] = AIR_HU
        return np.clip(hu, -32768, 32767, out=hu)


def read_slice(dataset: Dataset, frame: int) -> Slice:
    """Raises NothingToAnalyse for a picture that is no slice, and UnfitInput for a slice that is unfit."""
    kind = _image_type(dataset, frame)
    if re.search("LOCALIZER|SCOUT|TOPOGRAM", kind):
        raise NothingToAnalyse("This is a localizer, not a CT volume.")
    if re.search("SCREEN SAVE|DOSE_INFO|CT_SOM5 PROT", kind) or dataset.get("SamplesPerPixel", 1) != 1:
        raise NothingToAnalyse("This is a screen capture, not a CT volume.")
    slope, intercept = _rescale(dataset, frame, kind)
    position, steps = frame_plane(dataset, frame)
    if "PixelData" not in dataset:
        raise UnfitInput("An image has no pixel data; its file may be cut short.")
    shape = (int(dataset.Rows), int(dataset.Columns))
    if not 0 < min(shape) <= max(shape) <= MAX_MATRIX:
        raise UnfitInput(f"An image is empty, or over the limit of {MAX_MATRIX} rows or columns.")
    return Slice(dataset, frame, position, steps, shape, slope, intercept)


def _image_type(dataset: Dataset, frame: int) -> str:
    frame_type = functional_group(dataset, frame, "CTImageFrameTypeSequence")
    return (text(frame_type, "FrameType") or text(dataset, "ImageType")).upper()


def _rescale(dataset: Dataset, frame: int, kind: str) -> tuple[float, float]:
    description = text(dataset, "SeriesDescription").upper()
    if found := _NOT_ATTENUATION.search(kind) or _NOT_ATTENUATION_DESCRIBED.search(description):
        raise UnfitInput(f"The images are marked {found[0]}, so their values are not a slice's true HU.")
    rescale = functional_group(dataset, frame, "PixelValueTransformationSequence")
    unit = text(rescale, "RescaleType").upper()
    units = _mapped_units(dataset, frame) if unit in _UNSTATED else [unit]
    if (units and not any(map(_HU.fullmatch, units))) or values(dataset, "ModalityLUTSequence"):
        raise UnfitInput("The values are not Hounsfield units, by the images' RescaleType or value mapping.")
    slope, intercept = number(rescale, "RescaleSlope"), number(rescale, "RescaleIntercept")
    if not slope or intercept is None or max(abs(slope), abs(intercept)) > 2**16:
        raise UnfitInput("An image has no valid RescaleSlope and RescaleIntercept, so its HU are unknown.")
    return slope, intercept


def _mapped_units(dataset: Dataset, frame: int) -> list[str]:
    """Where multi-energy images state their unit (PS3.3 C.7.6.16.2.11)."""
    first = functional_group(dataset, frame, "RealWorldValueMappingSequence")
    mappings = values(dataset, "RealWorldValueMappingSequence") or [first]
    codes = (code for mapping in mappings for code in values(mapping, "MeasurementUnitsCodeSequence"))
    return [text(code, "CodeValue").upper() for code in codes]


def odd_slices(hu: NDArray[np.int16] | NDArray[np.float32], is_gap: NDArray[np.bool_]) -> list[int]:
    """Those that differ from their neighbours far more than these do from each other, as no body does.

    That is how a blank image, a wrong rescale or a damaged stream that still decodes shows.
    """
    step = max(1, min(hu.shape[1:]) // 32)
    sample = np.clip(hu[:, ::step, ::step], AIR_HU, 1000).astype(np.float32)
    near, far = (np.abs(sample[apart:] - sample[:-apart]).mean(axis=(1, 2)) for apart in (1, 2))
    near[is_gap] = np.nan
    return (1 + np.flatnonzero(np.minimum(near[1:], near[:-1]) > 2 * far + ODD_HU)).tolist()


def require_air(hu: NDArray[np.int16] | NDArray[np.float32]) -> None:
    """Every chest holds air. Without any, the values are on another scale, whatever the header says."""
    sample = hu[::2, ::4, ::4]
    if np.mean((sample > -1100) & (sample < -600)) < 0.005:
        raise NothingToAnalyse(
            "The image holds no air (-1100 to -600 HU): it is no chest, or its values are not HU."
        )
