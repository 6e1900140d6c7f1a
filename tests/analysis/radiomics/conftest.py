import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from pulmonode.dicom_io.image_files import read_as_stored


@pytest.fixture(scope="session")
def chest(data):
    """A piece of covid-ricord with ground glass, vessels, pleura and a rib, and a mask of its lung."""
    image = sitk.Cast(
        read_as_stored(data / "series" / "covid-ricord")[40:131, 270:350, 100:133], sitk.sitkInt16
    )
    lung = ndimage.gaussian_filter(sitk.GetArrayFromImage(image), 1.5) < -300
    lung[:6] = lung[:, :11] = lung[:, 66:] = lung[:, :, 60:] = False
    assert lung.sum() > 20_000
    mask = sitk.GetImageFromArray(lung.astype(np.uint8))
    mask.CopyInformation(image)
    return image, mask


@pytest.fixture(scope="session")
def phantoms(data):
    """IBSI's digital phantom, and its CT of a lung tumour."""
    return {
        name: tuple(sitk.ReadImage(data / "ibsi" / f"{name}{part}.nii.gz") for part in ("", "-mask"))
        for name in ("digital", "ct")
    }
