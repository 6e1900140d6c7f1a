import numpy as np
import pytest
from scipy import ndimage

from pulmonode.analysis.morphology import (
    closing,
    dilate,
    distance_to,
    erode,
    grow,
    largest_components,
    without_islands,
)


@pytest.mark.parametrize("seed", range(8))
def test_the_operations_equal_those_with_an_explicit_ball(seed):
    rng = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(rng.normal(size=(14, 16, 18)), 1.5) > 0.02
    spacing, radius = tuple(rng.uniform(0.8, 2, 3)), rng.uniform(1, 3)
    ball = (
        sum((axis * step) ** 2 for axis, step in zip(np.ogrid[-4:5, -4:5, -4:5], spacing, strict=True))
        <= radius**2
    )
    assert np.array_equal(dilate(mask, radius, spacing), ndimage.binary_dilation(mask, ball))
    assert np.array_equal(erode(mask, radius, spacing), ndimage.binary_erosion(mask, ball, border_value=1))
    closed = ndimage.binary_closing(np.pad(mask, 8), ball)[8:-8, 8:-8, 8:-8]
    assert np.array_equal(closing(mask, radius, spacing), closed)


@pytest.mark.parametrize("seed", range(12))
def test_distances_equal_scipys_in_any_shape(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.choice([1, 2, 9, 20], 3)) < rng.choice([0.01, 0.5, 0.99, 1])
    mask.flat[rng.integers(mask.size)] = True
    spacing = tuple(rng.uniform(0.5, 5, 3))
    np.testing.assert_allclose(
        distance_to(mask, spacing), ndimage.distance_transform_edt(~mask, spacing), 1e-5
    )


def test_components_are_ranked_by_size():
    row = np.array([[[1, 0, 1, 1, 1, 0, 1, 1]]], bool)
    assert largest_components(row, 2).ravel().tolist() == [0, 0, 1, 1, 1, 0, 2, 2]


def test_seeds_grow_through_the_mask_and_not_across_gaps():
    filled = np.array([[[1, 1, 1, 1, 0, 1, 1, 0, 1]]], bool)
    seeds = np.array([[[1, 0, 0, 0, 0, 2, 0, 0, 0]]], np.uint8)
    assert grow(seeds, filled).ravel().tolist() == [1, 1, 1, 1, 0, 2, 2, 0, 0]


def test_an_island_is_judged_against_its_own_label():
    row = np.array([[[1] * 11 + [2, 1, 0, 1, 1, 0, 2]]], np.uint8)
    assert without_islands(row).ravel().tolist() == [1] * 11 + [2, 0, 0, 1, 1, 0, 2]
