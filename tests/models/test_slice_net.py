import pytest
import torch

from pulmonode.models import slice_net
from pulmonode.models.network import Design, Network, save_weights
from pulmonode.models.slice_net import SliceNet


def toy(widths=(8, 8, 8)):
    torch.manual_seed(0)
    net = SliceNet(1, 1, widths)
    for _ in range(20):
        net(3 * torch.randn(2, 1, 4, 32, 32))
    return net.eval()


@pytest.mark.parametrize("at_once", [2, 4, 32])
def test_saved_and_fused_weights_give_in_parts_what_the_trained_network_gave(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(slice_net, "SLICES_AT_ONCE", at_once)
    monkeypatch.setattr("pulmonode.models.network.fastest_precision", lambda device: torch.float32)
    design = Design(name="toy", inputs=1, outputs=1, widths=(4, 4, 4), spacing_mm=(1, 1, 1), form=SliceNet)
    net, image = toy(), 3 * torch.randn(1, 10, 32, 48)
    save_weights(net, design, tmp_path / "toy.safetensors")

    found = Network(design, tmp_path / "toy.safetensors", "cpu")(image)

    expected = net(torch.cat([image[:, :1], image, image[:, -1:]], 1)[None])[0]
    assert expected.std() > 0.05
    torch.testing.assert_close(torch.from_numpy(found), expected, atol=0.005, rtol=0)


@pytest.mark.parametrize(
    ("changed", "reached"), [(0, [0, 1]), (3, [2, 3, 4, 5]), (4, [2, 3, 4, 5]), (7, [6, 7])]
)
def test_a_slice_bears_only_on_the_pairs_that_see_it(changed, reached):
    net, image = toy(), torch.randn(1, 8, 32, 32)
    other = image.clone()
    other[0, changed] += 1
    with torch.no_grad():
        first, second = (net.in_parts(each, torch.asarray)[0] for each in (image, other))
    assert (first != second).any((1, 2)).nonzero()[0].tolist() == reached


def test_from_a_resnet_four_equal_slices_give_what_a_grey_picture_gives():
    resnet = toy((8, 8, 16)).state_dict() | {"conv1.weight": torch.randn(8, 3, 7, 7)}
    net, grey = SliceNet(1, 1, (8, 8, 12)), torch.randn(1, 1, 32, 32)

    net.start_from(resnet)

    expected = torch.conv2d(grey.expand(1, 3, -1, -1), resnet["conv1.weight"], stride=2, padding=3)
    torch.testing.assert_close(net.conv1(grey.expand(1, 4, -1, -1)), expected, atol=1e-4, rtol=0)
    assert torch.equal(net.layer3[1].conv2.weight, resnet["layer3.1.conv2.weight"][:12, :12])
    assert torch.equal(net.layer1[0].bn1.running_var, resnet["layer1.0.bn1.running_var"])
