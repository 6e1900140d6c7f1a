"""IMAGE, as the commands take it: a DICOM folder or any file that SimpleITK reads."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from pulmonode.dicom_io.geometry import (
    Orientation,
    Stack,
    Vector,
    affine_of,
    require_body_sized,
)
from pulmonode.dicom_io.headers import is_dicom
from pulmonode.dicom_io.image_files import existing, read_image_file
from pulmonode.dicom_io.masks import Meaning, as_labels, place, read_seg
from pulmonode.dicom_io.series import Series, find_series, load_series
from pulmonode.dicom_io.slices import require_air
from pulmonode.errors import IncompleteSeries, NothingToAnalyse, UnfitInput
from pulmonode.progress import Progress, quiet
from pulmonode.volume import Labels, Volume, name_gaps


@dataclass(frozen=True, eq=False)
class Image:
    """A Volume, and the way between its grid and that of the file or slices it came from."""

    volume: Volume
    _layout: Stack | Orientation
    _shape: tuple[int, ...]
    _affine: Vector

    @classmethod
    def of_series(cls, series: Series) -> "Image":
        return cls(series.volume, series.stack, series.stack.shape, series.stack.affine)

    def write_labels(self, labels: Labels, path: Path | str) -> None:
        """Write a label map of the volume on the input's own grid, as SimpleITK would read that input."""
        if labels.shape != self.volume.hu.shape:
            raise ValueError(f"Labels of shape {labels.shape} do not fit the volume's {self.volume.hu.shape}")
        image = _to_sitk(self._layout.to_stored(as_labels(labels)), self._affine)
        try:
            sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
        except RuntimeError:
            raise OSError(f"{path} cannot be written. Check its folder and its extension.") from None

    def read_labels(self, path: Path | str, *, meaning: Meaning = None) -> Labels:
        """A NIfTI, NRRD or DICOM SEG mask of this image, on the volume's grid.

        A SEG gives its segment numbers or, with `meaning` set to Lung or Opacity, the labels that its
        segments name: five lobes then become two lungs.
        """
        path = existing(path)
        stored = np.zeros(self._shape, np.uint8)
        if is_dicom(path):
            read_seg(path, stored, self._affine, self._positions(), meaning)
        else:
            mask = _read_volume_file(path)
            place(as_labels(sitk.GetArrayViewFromImage(mask)), _affine(mask), stored, self._affine)
        return self._layout.to_volume(stored)

    def _positions(self) -> Vector:
        if isinstance(self._layout, Stack):
            return self._layout.positions
        return self._affine[:3, 3] + np.outer(np.arange(self._shape[0]), self._affine[:3, 0])


def read_image(path: Path | str, *, hu: bool = True, progress: Progress = quiet) -> Image:
    """Read a CT in any orientation. With `hu` off, a file may hold other values, such as a mask's."""
    path = existing(path)
    if path.is_dir() or is_dicom(path):
        return Image.of_series(_only_series(path, progress))
    image = _read_volume_file(path)
    affine = _affine(image)
    orientation = Orientation.of(affine[:3, :3].T)
    stored = _as_hu(sitk.GetArrayViewFromImage(image))
    if hu:
        require_body_sized(tuple(stored.shape[axis] for axis in orientation.axes), orientation.spacing_mm)
        require_air(stored)
    volume = Volume(orientation.to_volume(stored), orientation.spacing_mm)
    return Image(volume, orientation, stored.shape, affine)


def read_series_as_stored(folder: Path) -> sitk.Image:
    series = _only_series(folder, quiet)
    require_no_gaps(series.volume)
    if not series.stack.is_regular:
        raise UnfitInput(
            "The slices are tilted or unevenly spaced, so as stored they lie on no grid. Resample them first."
        )
    return _to_sitk(series.stack.to_stored(series.volume.hu), series.stack.affine)


def require_no_gaps(volume: Volume) -> None:
    """For work that uses every slice, wherever the lungs are."""
    if volume.gaps:
        raise IncompleteSeries(f"Slices are missing. Gaps: {name_gaps([gap.words for gap in volume.gaps])}.")


def _only_series(path: Path, progress: Progress) -> Series:
    found = find_series(path)
    if not found:
        raise NothingToAnalyse(f"{path} holds no DICOM files.")
    ct = [series for series in found if series.is_ct]
    if len(ct) > 1:
        raise UnfitInput(f"{path} holds {len(ct)} CT series. Give a folder that holds one.")
    return load_series((ct or found)[0].files, progress=progress)


def _read_volume_file(path: Path) -> sitk.Image:
    image = read_image_file(path)
    if image.GetDimension() != 3:
        raise UnfitInput(f"{path} has {image.GetDimension()} dimensions, where 3 are needed.")
    return image


def _as_hu(stored: NDArray) -> NDArray:
    """A copy, since the view dies with its image."""
    with np.errstate(invalid="ignore"):
        whole = stored.astype(np.int16)
    if np.can_cast(stored.dtype, np.int16) or np.array_equal(whole, stored):
        return whole
    if not np.isfinite(stored).all():
        raise UnfitInput("The image holds NaN or infinite values.")
    return stored.astype(np.float32)


def _affine(image: sitk.Image) -> Vector:
    steps = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T[::-1]
    return affine_of(steps, np.array(image.GetOrigin()))


def _to_sitk(array: NDArray, affine: Vector) -> sitk.Image:
    image = sitk.GetImageFromArray(np.ascontiguousarray(array))
    columns = affine[:3, 2::-1]
    spacing = np.linalg.norm(columns, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((columns / spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    return image
