"""One CT slice, whether it is a file or a frame of one, and its values in true HU."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from pulmonode.dicom_io.errors import unfit_if_damaged
from pulmonode.dicom_io.headers import Vector, frame_plane, functional_group, number, text, values
from pulmonode.dicom_io.limits import MAX_MATRIX
from pulmonode.dicom_io.pixels import decode_frame
from pulmonode.errors import NothingToAnalyse, UnfitInput

AIR_HU = -1024
MAX_TISSUE_HU = 3071

# Image types of PS3.3 C.8.2.1.1.1 and C.8.16.1, and makers' own, whose values are not a slice's attenuation.
_NOT_ATTENUATION = re.compile(
    r"\b(MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED|MODIFIED)|EFF_ATOMIC_NUM|ELECTRON_DENSITY|IODINE|PERFUSION"
    r"|SUBTRACTION|MAXIMUM|MINIMUM)\b|(?<![A-Z])(MIP|MINIP)(?![A-Z])"
)
_NOT_ATTENUATION_DESCRIBED = re.compile(r"(?<![A-Z])(MIP|MINIP|IODINE[ _-]?(MAP|DENSITY))(?![A-Z])")
# "US" is "unspecified". Converters write it on true HU, so the values decide.
_MAYBE_HU = ("", "HU", "US", "HOUNSFIELD UNIT", "HOUNSFIELD UNITS")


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

    @property
    def normal(self) -> Vector:
        normal = np.cross(self.steps[1], self.steps[0])
        return normal / np.linalg.norm(normal)

    @property
    def is_whole_hu(self) -> bool:
        return self.slope.is_integer() and self.intercept.is_integer()

    def group(self, keyword: str) -> Dataset:
        return functional_group(self.dataset, self.frame, keyword)

    def hu(self) -> NDArray[np.float32]:
        """Exact for whole numbers, and kept within the range of int16."""
        with unfit_if_damaged("An image's pixel data"):
            stored = decode_frame(self.dataset, self.frame)
            padding = self.dataset.get("PixelPaddingValue")
        hu = stored.astype(np.float32)
        if self.slope != 1:
            hu *= self.slope
        hu += self.intercept
        # Unsigned images may pad with their top value, which would pass for metal.
        if isinstance(padding, int) and padding * self.slope + self.intercept > MAX_TISSUE_HU:
            hu[stored == padding] = AIR_HU
        return np.clip(hu, -32768, 32767, out=hu)


def read_slice(dataset: Dataset, frame: int) -> Slice:
    """Raises NothingToAnalyse for a picture that is no slice, and UnfitInput for a slice that is unfit."""
    frame_type = functional_group(dataset, frame, "CTImageFrameTypeSequence")
    kind = (text(frame_type, "FrameType") or text(dataset, "ImageType")).upper()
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


def _rescale(dataset: Dataset, frame: int, kind: str) -> tuple[float, float]:
    description = text(dataset, "SeriesDescription").upper()
    if found := _NOT_ATTENUATION.search(kind) or _NOT_ATTENUATION_DESCRIBED.search(description):
        raise UnfitInput(f"The images are marked {found[0]}, so their values are not a slice's true HU.")
    rescale = functional_group(dataset, frame, "PixelValueTransformationSequence")
    if text(rescale, "RescaleType").upper() not in _MAYBE_HU or values(dataset, "ModalityLUTSequence"):
        raise UnfitInput("The values are not Hounsfield units, by the images' RescaleType or modality LUT.")
    slope, intercept = number(rescale, "RescaleSlope"), number(rescale, "RescaleIntercept")
    if not slope or intercept is None:
        raise UnfitInput("An image has no valid RescaleSlope and RescaleIntercept, so its HU are unknown.")
    return slope, intercept


def require_air(hu: NDArray[np.int16] | NDArray[np.float32]) -> None:
    """Every chest holds air. Without any, the values are on another scale, whatever the header says."""
    sample = hu[::2, ::4, ::4]
    if np.mean((sample > -1100) & (sample < -600)) < 0.005:
        raise NothingToAnalyse(
            "The image holds no air (-1100 to -600 HU): it is no chest, or its values are not HU."
        )
