import json

import pytest
import safetensors.torch
import torch

from pulmonode.errors import SettingsError
from pulmonode.models.network import LOBES, LUNGS, SHIPPED, Design, Network, load_network, save_weights
from pulmonode.models.unet import UNet


def test_saved_and_fused_weights_give_what_the_trained_network_gave(tmp_path):
    torch.manual_seed(0)
    design = Design(name="toy", inputs=2, outputs=3, widths=(4, 4), spacing_mm=(1, 1, 1))
    unet, image = UNet(2, 3, (8, 16)), torch.randn(2, 8, 12, 16)
    for _ in range(20):
        unet(3 * torch.randn(2, 2, 8, 12, 16))
    save_weights(unet, design, tmp_path / "toy.safetensors")
    found = Network(design, tmp_path / "toy.safetensors", "cpu")(image)
    torch.testing.assert_close(torch.from_numpy(found), unet.eval()(image[None])[0], atol=0.02, rtol=0)


def test_the_shipped_weights_are_under_10_mb():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 10_000_000


def test_wrong_weights_are_a_settings_error(tmp_path):
    (tmp_path / "text").write_text("not weights")
    safetensors.torch.save_file({}, tmp_path / "later", {"pulmonode": json.dumps({"format": 99})})
    causes = {
        tmp_path / "absent": "no weights file",
        tmp_path / "text": "not a weights file",
        tmp_path / "later": "later release",
        SHIPPED / f"{LOBES.name}.safetensors": "holds a network for lobes, not for lungs",
    }
    for path, cause in causes.items():
        with pytest.raises(SettingsError, match=cause):
            load_network(LUNGS, path, "cpu")
