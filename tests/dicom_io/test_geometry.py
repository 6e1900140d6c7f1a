import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pulmonode.dicom_io.geometry import Orientation, Stack
from pulmonode.errors import IncompleteSeries, UnfitInput

AXIAL = np.array([[0, 0.7, 0], [0.7, 0, 0]])
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


@seeded
@given(
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([-1, 1])] * 3),
    st.tuples(*[st.floats(-15, 15)] * 3),
)
def test_every_orientation_ends_as_feet_to_head_front_to_back_right_to_left(order, signs, angles):
    steps = Rotation.from_euler("xyz", angles, degrees=True).apply(
        np.diag(np.multiply(signs, [1, 2, 3]))[order]
    )
    places = np.moveaxis(np.indices((2, 3, 4)), 0, -1) @ steps
    orientation = Orientation.of(steps)
    for axis in range(3):
        turned = orientation.to_volume(places[..., 2 - axis])
        assert (np.diff(turned, axis=axis) > 0.9 * orientation.spacing_mm[axis]).all()
        np.testing.assert_array_equal(orientation.to_stored(turned), places[..., 2 - axis])


def test_a_steep_oblique_is_refused():
    with pytest.raises(UnfitInput, match="degrees off"):
        Orientation.of(Rotation.from_euler("x", 45, degrees=True).as_matrix())


@seeded
@given(
    st.lists(st.tuples(st.sampled_from([1, 1.25, 2, 2.5, 5]), st.integers(6, 30)), min_size=1, max_size=3),
    st.floats(-0.4, 0.4),
)
def test_sections_of_any_step_and_tilt_give_each_slice_its_share(sections, slope):
    heights = np.cumsum([0, *(step for step, count in sections for _ in range(count))])
    stack = Stack(np.outer(heights, [0, slope, 1]), AXIAL, (4, 5))
    stored = np.broadcast_to(np.arange(1, len(heights) + 1)[:, None, None], stack.shape)
    volume = stack.to_volume(stored)
    share_mm = np.bincount(volume.ravel())[1:] / 20 * stack.step_mm
    borders = (heights[1:] + heights[:-1]) / 2
    assert np.abs(np.cumsum(share_mm)[:-1] - stack.step_mm / 2 - borders).max() <= 0.51 * stack.step_mm
    assert np.abs(heights[stack.to_stored(volume).max(axis=(1, 2)) - 1] - heights).max() <= stack.step_mm


@seeded
@given(st.floats(0.05, 0.6), st.integers(0, 1000))
def test_a_random_loss_of_slices_is_always_seen(share, seed):
    heights = np.flatnonzero(np.random.default_rng(seed).random(255) > share) * 1.25
    assert Stack(np.outer(heights, [0, 0, 1]), AXIAL, (4, 5)).gaps


@pytest.mark.parametrize("step", [0.13, 0.25, 0.3, 0.45, 0.625])
def test_positions_rounded_to_a_tenth_of_a_mm_make_no_gap(step):
    assert not Stack(np.outer(np.round(np.arange(300) * step, 1), [0, 0, 1]), AXIAL, (4, 5)).gaps


def test_a_second_block_off_the_first_ones_grid_leaves_the_step_exact():
    stack = Stack(np.outer(np.r_[0:40:2, 101:141:2], [0, 0, 1]), AXIAL, (4, 5))
    assert (stack.is_even, stack.step_mm, len(stack.gaps)) == (True, 2, 1)


@pytest.mark.parametrize("heights", [np.arange(10) * 20, np.r_[0:3:0.1, 2000]], ids=["sparse", "far apart"])
def test_a_series_that_is_mostly_gap_gets_no_grid(heights):
    with pytest.raises(IncompleteSeries, match="Gaps: "):
        Stack(np.outer(heights, [0, 0, 1]), AXIAL, (512, 512))
