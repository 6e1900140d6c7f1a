"""A real chest, changed as scanners and transfers change it, from its files to its numbers."""

import copy

import numpy as np
import pydicom
import pytest

from pulmonode import pipeline
from pulmonode.config.profile import Profile
from pulmonode.dicom_io.results import write_result
from pulmonode.errors import IncompleteSeries, NothingToAnalyse
from pulmonode.findings import GivenMasks
from tests.dicom_io import scans
from tests.dicom_io.scans import change, clone, move, pixels, set_pixels

PROFILE = Profile(name="masks", radiomics=None, entropy=None, lesions=None)


@pytest.fixture(scope="module")
def source(data):
    return scans.shrunk(data / "series/tumour-lung1", slice(96, 416, 2), slice(56, 456, 2))


@pytest.fixture
def chest(source):
    return copy.deepcopy(source)


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    def analyse(images, **options):
        series = scans.load(images, tmp_path_factory.mktemp("ct"))
        return series, pipeline.analyze(series.volume, PROFILE, **options)

    return analyse


@pytest.fixture(scope="module")
def clean(source, analysed):
    return analysed(source)[1]


@pytest.fixture(scope="module")
def ends(clean):
    """The lowest and the highest slice with lung."""
    return np.flatnonzero(clean.masks.lungs.any(axis=(1, 2)))[[0, -1]].tolist()


def without(images, lost):
    return [image for index, image in enumerate(images) if index not in lost]


def volumes(findings):
    return [findings.value("volume", side) for side in ("right_lung", "left_lung")]


def anatomy_by_source(series, findings, folder):
    """From the SEG as written: the lung in each source image, by that image's UID."""
    write_result(series, findings, folder)
    seg = pydicom.dcmread(folder / "anatomy_seg.dcm")
    found = {}
    for groups, frame in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        uid = groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        found[uid] = found.get(uid, 0) + frame
    return found


def overlap(found, expected):
    """Dice, of two such."""
    both = sum(np.count_nonzero(found[uid] & expected[uid]) for uid in found.keys() & expected.keys())
    return 2 * both / sum(map(np.count_nonzero, [*found.values(), *expected.values()]))


def lungs_by_source(images, planes):
    return {image.SOPInstanceUID: plane > 0 for image, plane in zip(images, planes, strict=True)}


def test_on_the_side_signed_and_in_one_enhanced_image_gives_the_same_numbers(chest, analysed, clean):
    for image in change(chest, PixelRepresentation=1, BitsStored=16, HighBit=15, PatientPosition="FFDL"):
        set_pixels(image, pixels(image) - 1024)
    scans.turn(change(chest, RescaleIntercept=0), transpose=True, flip_rows=True, flip_columns=False)
    assert analysed(scans.enhanced(chest[::-1]))[1].measurements == clean.measurements


def test_gaps_outside_the_lungs_are_named_and_change_no_mask(chest, analysed, clean, ends, tmp_path):
    series, findings = analysed(without(chest, {*range(3, ends[0] - 8), len(chest) - 2}))
    assert not findings.partial
    assert volumes(findings) == pytest.approx(volumes(clean), rel=0.002)
    assert (
        sum("missing outside the lungs" in each and " mm between" in each for each in findings.warnings) == 1
    )
    found = anatomy_by_source(series, findings, tmp_path)
    assert overlap(found, lungs_by_source(chest, clean.masks.lungs)) > 0.997


@pytest.mark.parametrize(
    "lost",
    [
        lambda low, high: [(low + high) // 2],
        lambda low, high: range(low - 5, low + 3),
        lambda low, high: range(high - 1, high + 3),
        lambda low, high: range(low - 3, high + 3),
    ],
    ids=["one slice", "the bases", "the apices", "all of the lungs"],
)
def test_a_gap_in_or_over_the_lungs_is_refused_in_mm(chest, analysed, ends, lost):
    lost = lost(*ends)
    start, stop = (chest[index].ImagePositionPatient[2] for index in (lost[0] - 1, lost[-1] + 1))
    with pytest.raises(IncompleteSeries, match=f"{stop - start:g} mm between z = {start:g} and {stop:g} mm"):
        analysed(without(chest, lost))


def test_a_given_mask_is_held_to_the_gaps_too(chest, analysed, clean, ends):
    with pytest.raises(IncompleteSeries):
        analysed(without(chest, [ends[0] + 20]), masks=GivenMasks(lungs=clean.masks.lungs))


def test_a_gap_between_sagittal_slices_may_hide_a_whole_lung(chest, analysed, clean):
    hu = np.stack([pixels(image) for image in chest])
    step = float(chest[0].PixelSpacing[1])
    left = np.flatnonzero((clean.masks.lungs == 2).any(axis=(0, 1)))
    right = np.flatnonzero((clean.masks.lungs == 1).any(axis=(0, 1)))
    sagittal = clone(
        chest[:1] * hu.shape[2], ImageOrientationPatient=[0, 1, 0, 0, 0, 1], PixelSpacing=[3, step]
    )
    for column, image in enumerate(sagittal):
        set_pixels(image, hu[:, :, column])
        move(image, [column * step, 0, 0])
    with pytest.raises(IncompleteSeries, match="between x = "):
        analysed(without(sagittal, range(right[-1] + 2, left[-1] + 3)))


def test_an_abdomen_that_lacks_a_slice_is_skipped(chest, analysed, ends):
    with pytest.raises(NothingToAnalyse, match="no lungs"):
        analysed(without(chest[: ends[0] - 2], [10]))


@pytest.mark.parametrize("ending", ["plain", "blank slices", "a wrong rescale"])
def test_lung_bases_alone_are_flagged_and_get_no_score(chest, analysed, ends, ending):
    if ending == "blank slices":
        for image in chest[ends[0] + 21 :]:
            set_pixels(image, 0 * pixels(image))
    elif ending == "a wrong rescale":
        chest[ends[0] + 24].RescaleIntercept = 0
    findings = analysed(chest[: ends[0] + 25])[1]
    assert findings.partial
    assert findings.value("severity_score") is None


def test_neck_to_thigh_gives_the_same_lungs(chest, analysed, clean):
    below = [clone([chest[abs(index % 30 - 15)]])[0] for index in range(15, 135)]
    for index, image in enumerate(below, 1):
        image.ImagePositionPatient = chest[0].ImagePositionPatient
        move(image, [0, 0, -3 * index])
    findings = analysed(below + chest)[1]
    assert not findings.partial
    assert volumes(findings) == pytest.approx(volumes(clean), rel=0.01)


def test_gantry_tilt_keeps_the_volumes_and_the_seg_lies_on_its_source(chest, analysed, clean, tmp_path):
    """The same body, cut again along planes that lean by 15 degrees."""
    angle, (row_mm, column_mm) = np.radians(15), chest[0].PixelSpacing
    rise = (np.arange(chest[0].Rows) - 80) * row_mm * np.tan(angle) / 3

    def leaning(array):
        planes = np.rint(np.arange(len(array))[:, None] - rise).astype(int).clip(0, len(array) - 1)
        return array[planes, np.arange(len(rise))]

    for image, plane in zip(chest, leaning(np.stack([pixels(image) for image in chest])), strict=True):
        set_pixels(image, plane)
    change(scans.tilt(chest, 15), PixelSpacing=[round(row_mm / np.cos(angle), 6), column_mm])
    series, findings = analysed(chest)
    assert volumes(findings) == pytest.approx(volumes(clean), rel=0.02)
    found = anatomy_by_source(series, findings, tmp_path)
    assert overlap(found, lungs_by_source(chest, leaning(clean.masks.lungs))) > 0.97


def test_uneven_steps_keep_the_volumes_and_the_seg_lies_on_its_source(chest, analysed, clean, tmp_path):
    lost = range(31, 70, 2)
    series, findings = analysed(without(chest, lost))
    assert volumes(findings) == pytest.approx(volumes(clean), rel=0.02)
    expected = lungs_by_source(without(chest, lost), np.delete(clean.masks.lungs, lost, axis=0))
    assert overlap(anatomy_by_source(series, findings, tmp_path), expected) > 0.98


def test_a_large_matrix_of_oblong_pixels_keeps_the_volumes(chest, analysed, clean, ends):
    shape = (768, 1024)
    kept = chest[ends[0] - 3 : ends[1] + 4]
    for image in kept:
        zoom = np.divide(shape, (image.Rows, image.Columns))
        rows, columns = (
            ((np.arange(new) + 0.5) / by).astype(int) for new, by in zip(shape, zoom, strict=True)
        )
        set_pixels(image, pixels(image)[rows][:, columns])
        image.PixelSpacing = np.round(image.PixelSpacing / zoom, 6).tolist()
    assert volumes(analysed(kept)[1]) == pytest.approx(volumes(clean), rel=0.02)
