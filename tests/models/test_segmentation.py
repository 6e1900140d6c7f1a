"""The shipped networks on real CT. None of the series in `series/` was trained on."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

from pulmonode import pipeline
from pulmonode.analysis.overlap import dice
from pulmonode.config.profile import Profile
from pulmonode.config.segmentation import SegmentationSettings
from pulmonode.dicom_io.images import read_image
from pulmonode.errors import NothingToAnalyse, UnfitInput
from pulmonode.findings import GivenMasks, Lobe, Lung
from pulmonode.models import network
from pulmonode.models.lungs import segment_lungs
from pulmonode.models.opacities import segment_opacities
from pulmonode.models.segmentation import segment
from pulmonode.phantom import make_phantom
from pulmonode.volume import Volume
from tests.contours import contour_masks

SETTINGS = SegmentationSettings()
MASKS_ONLY = Profile(name="masks", radiomics=None, entropy=None, lesions=None)


@pytest.fixture(scope="module")
def covid(data):
    return read_image(data / "series/covid-ricord").volume


@pytest.fixture(scope="module")
def masks(covid):
    return segment(covid, SETTINGS).masks


def lung_ml(volume):
    lungs = segment(volume, SETTINGS).masks.lungs
    return [np.count_nonzero(lungs == side) * volume.voxel_ml for side in Lung]


def pasted(volume, region, hu, noise):
    values = volume.hu.copy()
    values[region] = np.random.default_rng(0).normal(hu, noise, np.count_nonzero(region))
    return replace(volume, hu=values)


def test_a_whole_chest_has_five_lobes_that_fill_the_lungs_and_opacities_in_both(masks):
    assert np.array_equal(np.array([0, 2, 2, 1, 1, 1], np.uint8)[masks.lobes], masks.lungs)
    assert np.unique(masks.lungs[masks.opacities > 0]).tolist() == list(Lung)


@pytest.mark.parametrize("lobe", list(Lobe))
def test_each_lobe_is_in_one_piece(masks, lobe):
    parts, _ = ndimage.label(masks.lobes[:, ::2, ::2] == lobe, np.ones((3, 3, 3)))
    sizes = np.bincount(parts[parts > 0])
    assert sizes.max() > 0.999 * sizes.sum()


def test_the_trachea_is_not_lung(covid, masks):
    # In this scan the trachea is the air that lies between the lungs, 50 mm under their tops.
    z = np.flatnonzero(masks.lungs.any((1, 2)))[-1] - 40
    air, _ = ndimage.label(ndimage.binary_opening(covid.hu[z] < -800, iterations=3))
    trachea = air == np.bincount(air[180:300, 235:275].ravel())[1:].argmax() + 1
    assert 100 < trachea.sum() * covid.spacing_mm[1] ** 2 < 500
    assert not masks.lungs[z][trachea].any()


def test_lungs_match_clinical_contours_on_the_right_sides(data):
    folder = data / "series/tumour-lung1"
    contours = contour_masks(data / "series/tumour-lung1-rtstruct.dcm", folder)
    found = segment(read_image(folder).volume, SETTINGS).masks
    assert dice(found.lungs == Lung.RIGHT_LUNG, contours["Lung-Right"]) >= 0.95
    # The left contour goes around a tumour and airless lung, which our lungs hold as consolidation.
    assert dice((found.lungs == Lung.LEFT_LUNG) & (found.opacities != 2), contours["Lung-Left"]) >= 0.95
    assert np.mean(found.lungs[contours["Lung-Left"]] == Lung.LEFT_LUNG) >= 0.97


@pytest.mark.parametrize("noise", [0, 25])
@pytest.mark.parametrize(
    "shape",
    [
        "right lower lobe",
        "left upper lobe",
        "back of the left lung",
        "back of the right lung",
        "ball at the wall",
    ],
)
def test_dense_consolidation_against_the_chest_wall_is_lung_and_opacity(covid, masks, shape, noise):
    z, y, x = np.ix_(
        *(np.arange(size) * step for size, step in zip(covid.hu.shape, covid.spacing_mm, strict=True))
    )
    region = {
        "right lower lobe": lambda: masks.region("right_lower_lobe"),
        "left upper lobe": lambda: masks.region("left_upper_lobe"),
        "back of the left lung": lambda: masks.region("left_lung") & (y > 205) & (z < 190),
        "back of the right lung": lambda: masks.region("right_lung") & (y > 215),
        "ball at the wall": lambda: (
            masks.region("right_lung") & ((z - 150) ** 2 + (y - 200) ** 2 + (x - 60) ** 2 < 70**2)
        ),
    }[shape]()
    assert region.sum() * covid.voxel_ml > 350

    found = segment(pasted(covid, region, 30, noise), SETTINGS).masks

    assert np.mean(found.lungs[region] == masks.lungs[region]) >= 0.9
    assert np.mean(found.opacities[region] > 0) >= 0.9


def test_ground_glass_that_leaves_no_normal_lung_is_an_opacity(covid, masks):
    hu = np.where(masks.lungs > 0, 0.68 * covid.hu, covid.hu).astype(np.int16)
    found = segment(replace(covid, hu=hu), SETTINGS).masks
    assert np.mean(found.opacities[masks.lungs > 0] > 0) >= 0.9


@pytest.mark.parametrize("side", list(Lung))
def test_with_one_lung_removed_the_other_keeps_its_name(covid, masks, side):
    gone = ndimage.maximum_filter(masks.lungs == side, (3, 5, 5)) & np.isin(masks.lungs, (0, side))
    found = segment(pasted(covid, gone, 20, 15), SETTINGS)
    assert np.unique(found.masks.lungs).tolist() == [0, 3 - side]
    assert dice(found.masks.lungs > 0, masks.lungs == 3 - side) > 0.97
    assert f"No aerated {side.name.lower().replace('_', ' ')}" in found.warnings[0]
    assert found.masks.lobes is None


@pytest.mark.parametrize("name", ["lidc-1011", "radiogenomics-001"])
def test_near_normal_lungs_score_nothing(data, name):
    findings = pipeline.analyze(read_image(data / "train" / name / "ct.nii.gz").volume, MASKS_ONLY)
    assert findings.value("opacity_percent") < 0.5
    assert findings.value("severity_score") == 0


def test_cut_lungs_are_flagged_and_have_no_lobes_or_severity(data):
    findings = pipeline.analyze(read_image(data / "series/partial-lungs").volume, MASKS_ONLY)
    assert findings.partial
    assert "The lungs are cut off at the apices." in findings.warnings
    assert findings.masks.lobes is findings.value("severity_score") is None
    assert findings.value("opacity_percent") < 0.5


@pytest.mark.parametrize("scan", ["head", "abdomen", "noise", "air"])
def test_what_is_not_a_chest_has_no_lungs(data, scan):
    if scan == "head":
        volume = read_image(data / "series/tilted-head").volume
    elif scan == "abdomen":
        whole = read_image(data / "series/tumour-lung1").volume
        volume = replace(whole, hu=whole.hu[:24])
    else:
        hu = np.random.default_rng(0).normal(
            *((-500, 400) if scan == "noise" else (-1000, 10)), (60, 200, 200)
        )
        volume = Volume(hu.astype(np.int16), (3, 1.5, 1.5))
    with pytest.raises(NothingToAnalyse, match="no lungs"):
        segment(volume, SETTINGS)


@pytest.mark.parametrize("order", ["RAS", "LPI", "ASL"], ids=["prone", "feet first", "sagittal"])
def test_the_order_of_storage_changes_no_voxel(data, tmp_path, order):
    path = data / "train/covid-003/ct.nii.gz"
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(path), order), tmp_path / "turned.nrrd")
    first, second = (
        segment(read_image(file).volume, SETTINGS).masks for file in (path, tmp_path / "turned.nrrd")
    )
    assert np.array_equal(first.lobes, second.lobes)


@pytest.mark.parametrize("blocks", [(4, 1, 1), (1, 2, 1)], ids=["5 mm slices", "oblong pixels"])
def test_coarser_voxels_move_each_lung_by_under_2_percent(covid, masks, blocks):
    hu = torch.nn.functional.avg_pool3d(torch.from_numpy(covid.hu.clip(-1024)).float()[None], blocks)[
        0
    ].numpy()
    expected = [np.count_nonzero(masks.lungs == side) * covid.voxel_ml for side in Lung]
    assert lung_ml(Volume(hu, tuple(np.multiply(covid.spacing_mm, blocks)))) == pytest.approx(
        expected, rel=0.02
    )


def test_the_stored_padding_value_changes_no_voxel(covid, masks):
    found = segment(replace(covid, hu=np.where(covid.hu == -3024, -1000, covid.hu)), SETTINGS).masks
    assert np.array_equal(found.lungs, masks.lungs)
    assert np.array_equal(found.opacities, masks.opacities)


def test_a_long_scan_taken_in_slabs_gives_the_same_masks(covid, masks, monkeypatch):
    monkeypatch.setattr("pulmonode.models.lungs.SLAB_SLICES", 128)
    found = segment(covid, SETTINGS).masks
    assert dice(found.lungs > 0, masks.lungs > 0) > 0.998
    assert dice(found.opacities > 0, masks.opacities > 0) > 0.97


def test_a_processor_without_bfloat16_gives_the_same_masks(covid, masks, monkeypatch):
    monkeypatch.setattr(network, "fastest_precision", lambda device: torch.float32)
    for_lungs, for_opacities = (
        network.Network(design, network.SHIPPED / f"{design.name}.safetensors", "cpu")
        for design in (network.LUNGS, network.OPACITIES)
    )
    lungs = segment_lungs(for_lungs, covid)
    opacities = segment_opacities(for_opacities, covid, lungs) * lungs
    assert dice(lungs > 0, masks.lungs > 0) > 0.999
    assert dice(opacities > 0, masks.opacities > 0) > 0.99


def test_given_opacities_are_kept_whole_or_refused():
    phantom = make_phantom((4.0, 3.0, 3.0))
    ours = segment(phantom, SETTINGS).masks
    wider = ndimage.binary_dilation(ours.opacities).astype(np.uint8)
    assert np.any(wider > (ours.lungs > 0))

    found = segment(phantom, SETTINGS, given=GivenMasks(opacities=wider))

    assert np.array_equal(found.masks.opacities > 0, wider)
    assert "opacities: given mask" in found.engine
    with pytest.raises(UnfitInput, match="outside the lungs"):
        segment(phantom, SETTINGS, given=GivenMasks(opacities=(phantom.hu > 200).astype(np.uint8)))
