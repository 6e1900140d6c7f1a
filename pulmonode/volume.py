"""A CT volume as plain data.

Every image and mask that passes between folders has one axis order, whatever the scanner stored:
axis 0 runs from the feet to the head, axis 1 from front to back, and axis 2 from the patient's right
to the patient's left. That is (z, y, x) in DICOM's LPS system, and spacings come in the same order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np
from numpy.typing import NDArray

Spacing = tuple[float, float, float]
Labels = NDArray[np.uint8]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class Acquisition:
    """How a scan was made, as far as its source says. None is "not stated"."""

    contrast: bool | None = None
    kernel: str | None = None
    kvp: float | None = None
    slice_thickness_mm: float | None = None
    manufacturer: str | None = None
    patient_age_years: float | None = None


@dataclass(frozen=True)
class Gap:
    """Slices are missing between the planes `before` and `after` of `axis`. `words` names it in mm."""

    axis: int
    before: int
    after: int
    words: str


def name_gaps(words: Sequence[str]) -> str:
    return "; ".join(words[:5]) + (f"; and {len(words) - 5} more" if len(words) > 5 else "")


@dataclass(frozen=True, eq=False)
class Volume:
    """Hounsfield units on a regular grid.

    `hu` is int16 where the values are whole numbers and float32 otherwise. Padding outside the
    reconstruction circle stays as stored. `warnings` says in what way the source is only partly fit.
    The planes within `gaps` repeat the nearest slice, and nothing may be measured on them.
    """

    hu: NDArray[np.int16] | NDArray[np.float32]
    spacing_mm: Spacing
    acquisition: Acquisition = field(default_factory=Acquisition)
    warnings: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = ()

    def __post_init__(self) -> None:
        if self.hu.ndim != 3:
            raise ValueError(f"A volume has three axes, not shape {self.hu.shape}")
        if len(self.spacing_mm) != 3 or not all(0 < step < np.inf for step in self.spacing_mm):
            raise ValueError(f"A volume has three positive spacings, not {self.spacing_mm}")

    @property
    def voxel_ml(self) -> float:
        return prod(self.spacing_mm) / 1000
