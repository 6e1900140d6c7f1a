import numpy as np
import pytest

from pulmonode.analysis.plausibility import Verdict, check_lungs, doubt_about_lobes
from pulmonode.errors import NothingToAnalyse, UnfitInput
from pulmonode.findings import Lung
from pulmonode.volume import Volume

SPACING = (4.0, 4.0, 4.0)


def chest(right_hu=-850, left_hu=-850):
    lungs = np.zeros((60, 80, 80), np.uint8)
    lungs[5:55, 25:55, 12:36], lungs[5:55, 25:55, 44:68] = 1, 2
    hu = np.array([40, right_hu, left_hu], np.int16)[lungs]
    hu[:, 56:62, 37:43] = 400
    return hu, lungs


def test_two_whole_lungs_pass():
    hu, lungs = chest()
    assert check_lungs(Volume(hu, SPACING), lungs) == Verdict((), None)


@pytest.mark.parametrize(
    ("part", "where"), [(np.s_[20:], "bases"), (np.s_[:40], "apices"), (np.s_[:, :, 20:], "side")]
)
def test_a_cut_is_named(part, where):
    hu, lungs = chest()
    assert check_lungs(Volume(hu[part], SPACING), lungs[part]).cut == (where,)


def test_lung_at_the_rim_of_the_reconstruction_circle_is_cut():
    hu, lungs = (array[:, 12:68, 12:68] for array in chest())
    beyond = np.hypot(*np.ogrid[-27.5:28, -27.5:28]) > 28
    lungs[:, :, :3] = lungs[:, :, -3:] = 0
    assert check_lungs(Volume(np.where(beyond, -3024, hu), SPACING), lungs * ~beyond).cut == ("side",)


def test_an_airless_side_is_missing():
    hu, lungs = chest(left_hu=20)
    assert check_lungs(Volume(hu, SPACING), lungs).missing == Lung.LEFT_LUNG


def test_pure_air_is_no_lung():
    hu, lungs = chest(-1000, -1000)
    with pytest.raises(NothingToAnalyse, match="only air"):
        check_lungs(Volume(hu, SPACING), lungs)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda hu, lungs: (hu, lungs[:, :, ::-1], SPACING), "to the right of the left"),
        (lambda hu, lungs: (hu, lungs, (8.0, 8.0, 8.0)), "litres"),
        (lambda hu, lungs: (np.full_like(hu, 30), lungs, SPACING), "almost no air"),
        (lambda hu, lungs: (hu, lungs * (np.arange(80) < 40)[:, None], SPACING), "borders on air"),
    ],
)
def test_an_implausible_mask_is_refused_with_the_cause(spoil, cause):
    hu, lungs, spacing = spoil(*chest())
    with pytest.raises(UnfitInput, match=cause):
        check_lungs(Volume(hu, spacing), lungs)


@pytest.mark.parametrize(
    ("right", "doubt"),
    [
        ([5] * 30 + [4] * 10 + [3] * 20, None),
        ([5] * 30 + [3] * 30, "the right middle lobe would be 0% of its lung"),
        ([3] * 15 + [5] * 20 + [4] * 10 + [3] * 15, "the right upper lobe would be in pieces"),
    ],
)
def test_lobes_are_doubted_by_their_share_and_shape(right, doubt):
    hu, lungs = chest()
    table = np.array([[0] * 60, right, [2] * 30 + [1] * 30], np.uint8)
    assert doubt_about_lobes(Volume(hu, SPACING), table[lungs, np.arange(60)[:, None, None]]) == doubt
