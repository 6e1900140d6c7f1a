"""Images that SimpleITK reads. The DICOM libraries take longer to load than a small file takes to measure."""

from pathlib import Path

import SimpleITK as sitk

from pulmonode.dicom_io.geometry import require_within_limit
from pulmonode.dicom_io.nifti import require_sound_nifti
from pulmonode.errors import SettingsError, UnfitInput


def read_as_stored(path: Path | str) -> sitk.Image:
    """The image with its own axes and values. A DICOM folder is checked as a series, and is in HU."""
    path = existing(path)
    if not path.is_dir():
        return read_image_file(path)
    from pulmonode.dicom_io.images import read_series_as_stored

    return read_series_as_stored(path)


def existing(path: Path | str) -> Path:
    if not Path(path).exists():
        raise SettingsError(f"{path} does not exist.")
    return Path(path)


def read_image_file(path: Path) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        require_within_limit(reader.GetSize())
        if path.name.lower().endswith((".nii", ".nii.gz")):
            require_sound_nifti(path, reader)
        image = reader.Execute()
    except RuntimeError:
        raise UnfitInput(f"{path} is damaged, or is not an image that SimpleITK reads.") from None
    if image.GetNumberOfComponentsPerPixel() != 1:
        raise UnfitInput(f"{path} has several values per voxel, where one is needed.")
    return image[:, :, :, 0] if image.GetSize()[3:] == (1,) else image
