"""What `segment_opacities` does around its network."""

import numpy as np
import pytest

from pulmonode.analysis.overlap import dice
from pulmonode.models.network import OPACITIES
from pulmonode.models.opacities import DENSE_HU, segment_opacities
from pulmonode.models.slice_net import SliceNet
from pulmonode.volume import Volume

SPACINGS = [(1.0, 0.7, 0.7), (2.5, 1.4, 0.9), (5.0, 1.0, 1.0), (4.0, 3.0, 3.0), (10.0, 0.8, 0.8)]


class Threshold:
    design, stride = OPACITIES, SliceNet.stride

    def __init__(self, hu):
        self.hu = hu

    def __call__(self, image, inputs):
        return image.numpy()[None] - self.hu


def chest(spacing):
    """A box of lung in tissue, and millimetres along each axis."""
    z, y, x = np.ix_(*(np.arange(0, 120, step) for step in spacing))
    lungs = (abs(z - 60) < 50) & (abs(y - 60) < 45) & (abs(x - 60) < 40)
    return np.where(lungs, -850, 40), lungs, (z, y, x)


def found_in(hu, lungs, spacing, network):
    volume = Volume(hu.astype(np.int16), spacing)
    return (segment_opacities(network, volume, lungs.view(np.uint8)) > 0) & lungs


@pytest.mark.parametrize("spacing", SPACINGS)
def test_what_the_network_finds_lands_where_it_is_in_the_scan(spacing):
    _, lungs, (z, y, x) = chest(spacing)
    lesion = (z - 50) ** 2 + (y - 70) ** 2 + (x - 55) ** 2 < 22**2
    found = found_in(np.where(lesion, -450, -850), lungs, spacing, Threshold(-650))
    assert dice(found, lesion) > 0.97
    offset_mm = (np.argwhere(found).mean(0) - np.argwhere(lesion).mean(0)) * spacing
    assert abs(offset_mm).max() < 0.3


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("noise", [0, 120])
@pytest.mark.parametrize("thickness_mm", [15, 30])
def test_bulk_is_an_opacity_whatever_the_network_says_and_a_vessel_is_not(spacing, noise, thickness_mm):
    hu, lungs, (_, y, x) = chest(spacing)
    bulk = lungs & (y > 105 - thickness_mm)
    vessel = lungs & ((y - 35) ** 2 + (x - 60) ** 2 < 5**2)
    hu = np.where(bulk | vessel, 30, hu) + np.random.default_rng(0).normal(0, noise, hu.shape)

    found = found_in(hu, lungs, spacing, Threshold(5000))

    assert found[bulk & (hu > DENSE_HU)].mean() > 0.95
    assert not found[~bulk].any()
