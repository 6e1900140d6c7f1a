import subprocess
import sys

import highdicom
import numpy as np
import pytest
import SimpleITK as sitk

from pulmonode.dicom_io.image_files import read_as_stored
from pulmonode.dicom_io.images import Image, read_image
from pulmonode.dicom_io.results import write_result
from pulmonode.dicom_io.series import load_series
from pulmonode.dicom_io.synthetic import write_ct_series
from pulmonode.errors import SettingsError, UnfitInput
from pulmonode.findings import Lung, Opacity
from tests.dicom_io import scans

LAYOUTS = {
    "plain": lambda images: images,
    "on its side": lambda images: scans.turn(images, transpose=True, flip_rows=True, flip_columns=True),
    "tilted": scans.tilt,
    "uneven": scans.uneven,
}


def peer(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def assert_same_grid(one, other):
    for what in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(one, what)() == pytest.approx(getattr(other, what)(), abs=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_labels_of_a_dicom_folder_lie_on_simpleitks_grid(images, tmp_path, layout):
    scans.save(LAYOUTS[layout](images), tmp_path / "ct")
    image, source = read_image(tmp_path / "ct"), peer(tmp_path / "ct")
    image.write_labels(image.volume.hu > 0, tmp_path / "labels.nii.gz")
    written = sitk.ReadImage(tmp_path / "labels.nii.gz")
    assert_same_grid(written, source)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(written), sitk.GetArrayFromImage(source) > 0)
    np.testing.assert_array_equal(image.read_labels(tmp_path / "labels.nii.gz"), image.volume.hu > 0)


@pytest.mark.parametrize("axes", ["LPS", "RAS", "LAI", "PIR", "SRA"])
def test_files_and_masks_may_have_any_axis_order(small_files, clean, tmp_path, axes):
    source = sitk.DICOMOrient(peer(small_files[0].parent), axes)
    sitk.WriteImage(sitk.Cast(source, sitk.sitkFloat32), tmp_path / "ct.nii")
    sitk.WriteImage(sitk.DICOMOrient(source > 0, "ILP"), tmp_path / "mask.nrrd")
    image = read_image(tmp_path / "ct.nii")
    assert image.volume.hu.dtype == np.int16
    np.testing.assert_array_equal(image.volume.hu, clean.volume.hu)
    assert image.volume.spacing_mm == pytest.approx(clean.volume.spacing_mm)
    np.testing.assert_array_equal(image.read_labels(tmp_path / "mask.nrrd"), clean.volume.hu > 0)
    image.write_labels(clean.volume.hu > 0, tmp_path / "out.nii.gz")
    assert_same_grid(sitk.ReadImage(tmp_path / "out.nii.gz"), source)
    assert_same_grid(read_as_stored(tmp_path / "ct.nii"), source)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_seg_is_read_by_what_its_segments_name(images, loaded, tmp_path, layout):
    series = loaded(LAYOUTS[layout](images))
    findings = scans.threshold_findings(series.volume)
    write_result(series, findings, tmp_path / "out")
    image, masks = Image.of_series(series), findings.masks
    for name, meaning, expected in (
        ("anatomy", None, masks.lobes),
        ("anatomy", Lung, masks.lungs),
        ("opacities", Opacity, masks.opacities),
    ):
        labels = image.read_labels(tmp_path / f"out/{name}_seg.dcm", meaning=meaning)
        np.testing.assert_array_equal(series.stack.to_stored(labels), series.stack.to_stored(expected))


@pytest.mark.filterwarnings("ignore:The string")
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_seg_by_highdicom_is_read(images, clean, tmp_path, kind):
    lungs = scans.threshold_findings(clean.volume).masks.lungs
    lung = highdicom.sr.CodedConcept("39607008", "SCT", "Lung")
    segments = [
        highdicom.seg.SegmentDescription(*each, lung, lung, "MANUAL")
        for each in ((1, "Lung_L"), (2, "Lung_R"))
    ]
    swapped = np.array([0, 2, 1], np.uint8)[lungs]
    seg = highdicom.seg.Segmentation(images, swapped, kind, segments, "1.2", 1, "1.3", 1, "a", "b", "c", "d")
    seg.save_as(tmp_path / "seg.dcm")
    np.testing.assert_array_equal(
        Image.of_series(clean).read_labels(tmp_path / "seg.dcm", meaning=Lung), lungs
    )


def test_a_cropped_mask_is_placed_and_a_misfit_is_refused(small_files, clean, tmp_path):
    image, source, path = Image.of_series(clean), peer(small_files[0].parent), tmp_path / "mask.nii"
    sitk.WriteImage((source > 0)[5:50, 10:40, 3:9], path)
    expected = np.zeros_like(clean.volume.hu)
    expected[3:9, 10:40, 5:50] = clean.volume.hu[3:9, 10:40, 5:50] > 0
    np.testing.assert_array_equal(image.read_labels(path), expected)
    for spoil, cause in (
        (lambda mask: mask.SetSpacing([1, 1, 1]), "not on the image's grid"),
        (
            lambda mask: mask.SetOrigin(mask.TransformContinuousIndexToPhysicalPoint([0, 0, 0.5])),
            "not on the",
        ),
        (lambda mask: mask.SetOrigin(mask.TransformIndexToPhysicalPoint([0, 0, 10])), "outside the image"),
        (lambda mask: mask.SetOrigin(mask.TransformIndexToPhysicalPoint([0, 0, -100])), "outside the image"),
        (lambda mask: mask.SetPixel(0, 0, 0, 0.5), "whole numbers"),
    ):
        mask = sitk.Cast(source > 0, sitk.sitkFloat32)
        spoil(mask)
        sitk.WriteImage(mask, path)
        with pytest.raises(UnfitInput, match=cause):
            image.read_labels(path)


def test_a_folder_as_stored_is_simpleitks_image_unless_it_has_no_grid(images, tmp_path):
    scans.save(LAYOUTS["on its side"](images), tmp_path)
    stored, source = read_as_stored(tmp_path), peer(tmp_path)
    assert_same_grid(stored, source)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(stored), sitk.GetArrayFromImage(source))
    scans.save(scans.uneven(images), tmp_path / "uneven")
    with pytest.raises(UnfitInput, match="unevenly"):
        read_as_stored(tmp_path / "uneven")


def test_what_is_no_single_ct_is_refused(images, tmp_path):
    with pytest.raises(SettingsError, match="does not exist"):
        read_image(tmp_path / "nothing.nii")
    (tmp_path / "text.nii").write_text("text")
    sitk.WriteImage(sitk.Image([8, 8], sitk.sitkInt16), tmp_path / "flat.nrrd")
    sitk.WriteImage(sitk.Image([8, 8, 8], sitk.sitkUInt8), tmp_path / "grey.nrrd")
    sitk.WriteImage(sitk.Image([8, 8, 8], sitk.sitkFloat32) + np.nan, tmp_path / "nan.nrrd")
    scans.save(images[:4] + scans.clone(images[:4], SeriesInstanceUID="1.2"), tmp_path / "two")
    causes = {
        "text.nii": "not an image",
        "flat.nrrd": "2 dim",
        "grey.nrrd": "no air",
        "nan.nrrd": "NaN",
        "two": "2 CT",
    }
    for name, cause in causes.items():
        with pytest.raises(UnfitInput, match=cause):
            read_image(tmp_path / name)
    assert read_image(tmp_path / "grey.nrrd", hu=False).volume.hu.shape == (8, 8, 8)


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nrrd", "ct.mha"])
def test_a_file_that_is_cut_short_is_refused(small_files, tmp_path, name):
    path = tmp_path / name
    sitk.WriteImage(peer(small_files[0].parent), path)
    path.write_bytes(path.read_bytes()[:-20_000])
    with pytest.raises(UnfitInput, match="damaged"):
        read_image(path)


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz"])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_nan_in_a_nifti_file_is_not_read_as_zero(tmp_path, name, kind):
    array = np.full((4, 5, 6), 0.5, kind)
    sitk.WriteImage(sitk.GetImageFromArray(array), tmp_path / name)
    assert read_as_stored(tmp_path / name)[5, 4, 3] == 0.5
    array[-1, -1, -1] = np.nan
    sitk.WriteImage(sitk.GetImageFromArray(array), tmp_path / name)
    with pytest.raises(UnfitInput, match="NaN"):
        read_as_stored(tmp_path / name)


def test_a_synthetic_series_is_valid_and_reads_back(clean, tmp_path):
    paths = write_ct_series(clean.volume, tmp_path)
    assert scans.dciodvfy_errors(paths[0]) == []
    volume = load_series(paths).volume
    np.testing.assert_array_equal(volume.hu, clean.volume.hu)
    assert (volume.spacing_mm, volume.acquisition) == (clean.volume.spacing_mm, clean.volume.acquisition)


@pytest.mark.parametrize(("module", "more"), [("identity", ()), ("images", ()), ("image_files", ["pydicom"])])
def test_reading_imports_nothing_heavy(module, more):
    heavy = {"torch", "numba", "highdicom", *more}
    check = f"import sys, pulmonode.dicom_io.{module}; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
