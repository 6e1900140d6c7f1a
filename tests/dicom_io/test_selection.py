import itertools
import subprocess

import numpy as np
import pytest

from pulmonode.dicom_io.headers import read_file
from pulmonode.dicom_io.series import load_series
from pulmonode.errors import UnfitInput
from tests.dicom_io import scans
from tests.dicom_io.scans import assert_same, change, clone, move, pixels, set_pixels
from tests.needs import program

REFORMAT = ["DERIVED", "SECONDARY", "AXIAL", "CT_SOM5 MPR"]


def brighter(images, offset_mm=0, **attributes):
    """Other images of the same ground."""
    others = clone(images, RescaleIntercept=-1000, **attributes)
    for image in others:
        move(image, [0, 0, offset_mm])
    return others


def test_copies_by_another_route_change_nothing(small_files, clean, tmp_path):
    recoded = [tmp_path / path.name for path in small_files[:6]]
    coders = itertools.cycle([["dcmcjpeg"], ["dcmcjpls", "+en", "+un"], ["dcmcjpeg", "+ua"]])
    for source, target, coder in zip(small_files, recoded, coders, strict=False):
        subprocess.run([program(coder[0]), *coder[1:], source, target], check=True)
    series = load_series([*recoded, *small_files, *small_files[::2]])
    assert (series.sha256, series.volume.warnings) == (clean.sha256, ())


def test_a_copy_stored_with_another_sign_and_rescale_is_a_duplicate(images, loaded, clean):
    copies = clone(images, PixelRepresentation=1, RescaleIntercept=0, BitsStored=16, HighBit=15)
    for image in copies:
        set_pixels(image, pixels(image) - 1024)
    series = loaded(copies[10:] + images[:30])
    assert_same(series, clean)
    assert not series.volume.warnings


@pytest.mark.parametrize("scan_is", ["ORIGINAL", "DERIVED"])
def test_strays_are_set_aside(images, loaded, clean, data, scan_is):
    change(images, ImageType=[scan_is, "PRIMARY", "AXIAL"])
    keys = ("SeriesInstanceUID", "StudyInstanceUID", "PatientID", "PatientName")
    strays = [read_file(data / "single" / name) for name in ("localizer.dcm", "screen-capture.dcm")]
    change(strays, **{key: images[0].get(key) for key in keys})
    strays += clone(images * 2, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    strays += clone(images[:3], ImageType=["DERIVED", "SECONDARY", "AXIAL", "MIP"])
    strays += clone(images[:1], ImageType=["DERIVED", "SECONDARY"], ImagePositionPatient=None)
    strays += brighter(images[5:6], ImageType=["DERIVED", "SECONDARY"])
    series = loaded(strays + images)
    assert (series.sha256, series.volume.warnings) == (clean.sha256, ())


@pytest.mark.parametrize(
    "reformat",
    [
        lambda images: brighter(images),
        lambda images: brighter(images[::2], 1.5, SliceThickness=6),
        lambda images: brighter(images, 0.7) + brighter(images, 2.2),
        lambda images: brighter(images, PixelSpacing=[4, 4]) + brighter(images, 1.5, PixelSpacing=[4, 4]),
    ],
    ids=["same places", "thicker", "thinner", "zoomed"],
)
def test_an_axial_reformat_is_set_aside(images, loaded, clean, reformat):
    series = loaded(change(reformat(images), ImageType=REFORMAT) + images)
    assert (series.sha256, series.volume.warnings) == (clean.sha256, ())


@pytest.mark.parametrize("offset", [0, 1.5])
@pytest.mark.parametrize("other", [{"SliceThickness": 6}, {"ConvolutionKernel": "other"}])
def test_a_second_reconstruction_is_not_mixed_in(images, loaded, clean, other, offset):
    series = loaded(brighter(images[::2], offset, **other) + images)
    assert series.sha256 == clean.sha256
    assert series.volume.warnings == ("20 slice(s) of another thickness or kernel were set aside.",)


def test_sections_of_different_thickness_are_one_scan(images, loaded, clean):
    change(images[12:28], SliceThickness=4)
    assert loaded(images).sha256 == clean.sha256


@pytest.mark.parametrize("offset", [0, 1.1])
@pytest.mark.parametrize("per_rotation", [False, True])
def test_two_phases_are_split_by_acquisition(images, loaded, clean, offset, per_rotation):
    later = brighter(images, offset)
    for index, image in enumerate(images + later):
        image.AcquisitionNumber = index // (4 if per_rotation else 40)
    series = loaded(later + images)
    assert_same(series, clean)
    assert "2 times" in series.volume.warnings[0]


@pytest.mark.parametrize(("offset", "count"), [(0, 40), (1.5, 40), (0, 25)])
@pytest.mark.parametrize("per_slice", [False, True])
def test_two_phases_with_one_number_are_split_by_time(images, loaded, clean, offset, count, per_slice):
    later = brighter(images[:count], offset)
    for minute, phase in enumerate((images, later)):
        for index, image in enumerate(phase):
            image.AcquisitionTime = f"100{minute}{index * per_slice:02d}"
    series = loaded(later + images)
    assert_same(series, clean)
    assert "2 times" in series.volume.warnings[0]


def test_two_phases_that_nothing_tells_apart_are_refused(images, loaded):
    with pytest.raises(UnfitInput, match="same position"):
        loaded(brighter(images) + images)


@pytest.mark.parametrize(
    "seconds", [(86_380 + np.arange(40)) % 86_400, np.random.default_rng(0).permutation(40)]
)
def test_times_across_midnight_or_scrambled_split_nothing(images, loaded, clean, seconds):
    for image, second in zip(images, seconds.tolist(), strict=True):
        image.AcquisitionTime = f"{second // 3600:02d}{second // 60 % 60:02d}{second % 60:02d}"
    series = loaded(images)
    assert (series.sha256, series.volume.warnings) == (clean.sha256, ())


def test_two_phases_in_one_enhanced_image_are_split(images, loaded, clean):
    (whole,) = scans.enhanced(brighter(images) + images)
    for frame, groups in enumerate(whole.PerFrameFunctionalGroupsSequence):
        groups.FrameContentSequence = change([type(groups)()], TemporalPositionIndex=2 - frame // 40)
    series = loaded([whole])
    assert_same(series, clean)
    assert [piece.frame for piece in series.slices] == list(range(40, 80))
