import numpy as np
import pytest
import torch

from pulmonode.training.chance import Chance


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize(("warp", "depth"), [("warp", 24), ("warp_planes", 4)])
def test_on_average_a_patch_lies_around_its_centre_at_the_networks_spacing(warp, depth, mirror):
    spacing, centre = (3.0, 2.0, 2.5), np.array([85.0, 90.0, 130.0])
    places_mm = torch.from_numpy((np.indices((60, 100, 100)).T * spacing).T.copy()).float()
    chances = (Chance([seed], (depth, 32, 32), (2.0, 1.5, 1.5), torch.device("cpu")) for seed in range(60))
    patches = torch.stack(
        [
            getattr(chance, warp)(places_mm, spacing, centre, turn=5, zoom=1, mirror=mirror)
            for chance in chances
        ]
    )
    assert patches.mean((0, 2, 3, 4)).tolist() == pytest.approx(centre, abs=1)
    along_z, along_y, along_x = (patches[:, axis].diff(dim=axis + 1).mean((1, 2, 3)) for axis in range(3))
    steps = [along_z.abs().mean(), along_y.mean(), along_x.mean()]
    assert steps == pytest.approx([2, 1.5, -1.5 if mirror else 1.5], abs=0.1)
