import json

import numpy as np
import pytest
import SimpleITK as sitk

from pulmonode.dicom_io.image_files import read_as_stored
from tests.analysis.radiomics.peer import differences, itk, theirs
from tests.needs import pulmonode


@pytest.fixture
def phantom(data):
    return data / "ibsi" / "digital.nii.gz", data / "ibsi" / "digital-mask.nii.gz"


def test_it_prints_the_107_default_features_as_flat_json(phantom):
    result = pulmonode("features", *phantom)
    assert (result.returncode, result.stderr) == (0, "")
    found, expected = json.loads(result.stdout), theirs(*map(sitk.ReadImage, phantom), {})
    assert list(found) == list(expected)
    assert differences(found, expected) == {}


def test_a_dicom_folder_a_nifti_mask_and_a_parameter_file(data, tmp_path):
    folder = data / "series" / "partial-lungs"
    image = read_as_stored(folder)
    mask = sitk.Image(image.GetSize(), sitk.sitkUInt8)
    mask.CopyInformation(image)
    mask[190:215, 240:270, 20:26] = 2
    sitk.WriteImage(mask, tmp_path / "mask.nii.gz")
    content = {
        "setting": {"label": 2, "binWidth": 10},
        "imageType": {"Original": {}, "Gradient": {}},
        "featureClass": {"firstorder": ["Mean"], "ngtdm": None},
    }
    (tmp_path / "params.json").write_text(json.dumps(content))
    result = pulmonode("features", folder, tmp_path / "mask.nii.gz", "--params", tmp_path / "params.json")
    found = json.loads(result.stdout)
    assert len(found) == 12
    assert differences(found, theirs(image, mask, content)) == {}


@pytest.mark.parametrize(
    ("text", "message"), [("setting: {binwidth: 5}", "mean 'binWidth'"), ("", "is empty")]
)
def test_a_wrong_parameter_file_is_status_2(phantom, tmp_path, text, message):
    (tmp_path / "params.yaml").write_text(text)
    result = pulmonode("features", *phantom, "--params", tmp_path / "params.yaml")
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def run_on(mask, folder):
    sitk.WriteImage(itk(np.random.default_rng(0).normal(0, 99, mask.shape)), folder / "image.nrrd")
    sitk.WriteImage(itk(mask), folder / "mask.nrrd")
    return pulmonode("features", folder / "image.nrrd", folder / "mask.nrrd")


def test_an_empty_mask_is_status_3(tmp_path):
    result = run_on(np.zeros((5, 5, 5), bool), tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (3, "", "pulmonode: The mask is empty.\n")


def test_an_undefined_feature_is_null_and_its_cause_is_told(tmp_path):
    result = run_on((np.indices((5, 5, 5)) % 2).all(axis=0), tmp_path)
    assert result.returncode == 0
    assert json.loads(result.stdout)["original_glcm_Contrast"] is None
    assert "and 23 more. No two voxels of the region are neighbours." in result.stderr
