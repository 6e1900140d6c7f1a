"""The k-means engine: its kernels against plain versions, and its result on real CT."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from pulmonode.analysis.hessian import vesselness
from pulmonode.analysis.overlap import dice
from pulmonode.analysis.voxel_features import voxel_features
from pulmonode.config.segmentation import SegmentationSettings
from pulmonode.dicom_io.images import read_image
from pulmonode.errors import SettingsError
from pulmonode.models.network import SHIPPED
from pulmonode.models.segmentation import segment
from pulmonode.volume import Volume
from tests.models.outside import engine_for


@pytest.mark.parametrize(("seed", "share"), [(0, 1.0), (1, 0.6), (2, 0.08)])
def test_features_equal_their_plain_versions(seed, share):
    rng = np.random.default_rng(seed)
    levels = rng.integers(0, 256, (9, 14, 31), np.uint8)
    # SimpleITK scales each slice to its own range.
    levels[:, 0, :2] = (0, 255)
    tissue = rng.random(levels.shape) < share
    grey = levels / 255

    def lower_median(values):
        present = np.sort(values[values >= 0])
        return present[(len(present) - 1) // 2] if len(present) else 0

    equalised = [
        sitk.GetArrayFromImage(sitk.AdaptiveHistogramEqualization(sitk.GetImageFromArray(plane), (3, 3)))
        for plane in grey
    ]
    expected = [
        grey**1.5,
        np.array(equalised),
        ndimage.generic_filter(np.where(tissue, grey, -1), lower_median, 7, mode="constant", cval=-1),
        ndimage.generic_filter(grey, lambda values: values.std(ddof=1), 3, mode="nearest"),
    ]
    found = np.zeros((*levels.shape, 4))
    found[tissue] = voxel_features(levels, tissue)
    expected = np.stack(expected, axis=-1) * tissue[..., None]
    np.testing.assert_allclose(found[..., [0, 2, 3]], expected[..., [0, 2, 3]], atol=1e-5)
    # At the edge of a slice, SimpleITK shrinks the window where we repeat the edge.
    np.testing.assert_allclose(found[:, 3:-3, 3:-3, 1], expected[:, 3:-3, 3:-3, 1], atol=1e-5)


def test_vesselness_equals_frangis_formula():
    image = np.random.default_rng(0).normal(0, 600, (12, 13, 14)).astype(np.float32)
    smooth = ndimage.gaussian_filter(image, 1.3, mode="nearest", truncate=3).astype(float)

    def derivative(array, axis, taps):
        return ndimage.correlate1d(array, taps, axis, mode="nearest")

    slopes = [derivative(smooth, axis, [-0.5, 0, 0.5]) for axis in range(3)]
    hessian = [
        [
            derivative(smooth, i, [1, -2, 1]) if i == j else derivative(slopes[i], j, [-0.5, 0, 0.5])
            for j in range(3)
        ]
        for i in range(3)
    ]
    values = np.linalg.eigvalsh(1.3**2 * np.moveaxis(hessian, (0, 1), (3, 4)))
    l1, l2, l3 = np.moveaxis(np.take_along_axis(values, np.abs(values).argsort(), -1), -1, 0)
    expected = (
        (1 - np.exp(-2 * (l2 / l3) ** 2))
        * np.exp(-2 * l1**2 / np.abs(l2 * l3))
        * (1 - np.exp(-(values**2).sum(-1) / (2 * 50**2)))
        * ((l2 < 0) & (l3 < 0))
    )
    assert expected.max() > 0.3
    np.testing.assert_allclose(vesselness(image, np.ones(image.shape, bool), (1.3,), 50), expected, atol=1e-4)


@pytest.mark.parametrize("spacing_mm", [(1.0, 0.7, 0.7), (5.0, 1.4, 1.4)])
def test_finds_ground_glass_and_leaves_a_vessel_at_any_voxel_size(spacing_mm):
    z, y, x = np.ix_(*(np.arange(0, 90, step) for step in spacing_mm))
    haze = (z - 40) ** 2 + (y - 55) ** 2 + (x - 30) ** 2 < 22**2
    vessel = np.broadcast_to((y - 20) ** 2 + (x - 70) ** 2 < 2**2, haze.shape)
    hu = np.select([haze, vessel], [-380, 40], -860) + np.random.default_rng(0).normal(0, 40, haze.shape)
    volume = Volume(hu.astype(np.int16), spacing_mm)

    def found(**settings):
        engine = engine_for("opacities", engine="kmeans", **settings)
        return engine.segment(volume, np.ones(hu.shape, np.uint8)) > 0

    assert found()[haze].mean() > 0.99
    assert not found()[vessel].any()
    assert dice(found(vote_mm=1.5, vote_share=0.5), haze) > 0.9


def test_agrees_with_the_radiologists_on_a_real_scan(data):
    """A guard against regression. The scan is among those that the shipped centroids were fitted on."""
    image = read_image(data / "train" / "covid-008" / "ct.nii.gz")
    found = segment(image.volume, SegmentationSettings(opacities="kmeans", lobes=None))
    assert found.engine == "lungs: pulmonode; opacities: kmeans"
    reference = image.read_labels(data / "train" / "covid-008" / "lesion.nii.gz")
    assert dice(found.masks.opacities > 0, reference > 0) > 0.65


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format": 2}, "format"), ({"deviation": [1, 1, 0, 1]}, "deviation"), ({"mean": [0]}, "mean")],
)
def test_a_wrong_file_of_centroids_is_refused(tmp_path, change, cause):
    (tmp_path / "own.json").write_text(json.dumps(json.loads((SHIPPED / "kmeans.json").read_text()) | change))
    with pytest.raises(SettingsError, match=f"not a file of k-means centroids.*{cause}"):
        engine_for("opacities", engine="kmeans", weights=tmp_path / "own.json")


def test_a_missing_file_of_centroids_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="cannot be read"):
        engine_for("opacities", engine="kmeans", weights=tmp_path / "none.json")
