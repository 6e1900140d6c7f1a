"""A 2D U-Net that reads four adjacent slices and labels the middle two.

Its encoder has the form and the names of a ResNet-18's first three stages, so that it can start from what
one learned on photographs. With few labelled scans, that start is worth more than a third dimension.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pulmonode.analysis.grid import Field

SEEN, LABELLED = 4, 2
# Fewer cost time, and more cost memory.
SLICES_AT_ONCE = 32
# The share of red, green and blue that each slice stands for at the start.
COLOURS = ((1.0, 0.0, 0.0), (0.0, 0.5, 0.0), (0.0, 0.5, 0.0), (0.0, 0.0, 1.0))
# Little of a chest is lesion.
FIRST_LOGIT = -3.0


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def _layer(inputs: int, outputs: int, size: int) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, outputs, size), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        shortcut = [_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


def _stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    return nn.Sequential(_Block(inputs, outputs, stride), _Block(outputs, outputs, 1))


class SliceNet(nn.Module):
    """Maps (batch, inputs, z + 2, y, x) to logits (batch, outputs, z, y, x). `stride` divides z, y and x."""

    layout = torch.channels_last
    stride = (LABELLED, 16, 16)

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)
        fine, middle, coarse = widths
        self.conv1, self.bn1 = _conv(SEEN * inputs, fine, 7, 2), nn.BatchNorm2d(fine)
        self.layer1, self.layer2 = _stage(fine, fine, 1), _stage(fine, middle, 2)
        self.layer3 = _stage(middle, coarse, 2)
        self.from3, self.from2 = _layer(coarse, fine, 1), _layer(middle, fine, 1)
        self.from0 = _conv(fine, fine // 2, 1)
        self.up2, self.up1 = _layer(fine, fine, 3), _layer(fine, fine // 2, 3)
        self.up0 = _layer(fine // 2, fine // 4, 3)
        self.head = nn.Conv2d(fine // 4, LABELLED * outputs, 1)
        nn.init.constant_(self.head.get_parameter("bias"), FIRST_LOGIT)

    def forward(self, x: Tensor) -> Tensor:
        stacks = x.unfold(2, SEEN, LABELLED).permute(0, 2, 3, 4, 1, 5).flatten(4).flatten(0, 1)
        half = self.bn1(self.conv1(stacks.contiguous().permute(0, 3, 1, 2))).relu_()
        quarter = self.layer1(functional.max_pool2d(half, 3, 2, 1))
        eighth = self.layer2(quarter)
        y = self.up2(_doubled(self.from3(self.layer3(eighth))).add_(self.from2(eighth)))
        y = self.up1(_doubled(y).add_(quarter))
        y = self.up0(_doubled(y).add_(self.from0(half)))
        logits = functional.interpolate(self.head(y).float().contiguous(), scale_factor=2, mode="bilinear")
        return logits.unflatten(1, (LABELLED, -1)).unflatten(0, (len(x), -1)).flatten(1, 2).transpose(1, 2)

    def in_parts(self, image: Tensor, inputs: Callable[[Tensor], Tensor]) -> Field:
        """Logits of every slice of `image`. Its first and last slice stand in for what lies beyond them."""
        count, parts = image.shape[-3], []
        for start in range(0, count, SLICES_AT_ONCE):
            slices = torch.arange(start - 1, min(start + SLICES_AT_ONCE, count) + 1).clamp(0, count - 1)
            part = inputs(image.index_select(-3, slices))[None]
            parts.append(self(part.to(self.head.weight))[0].cpu().numpy())
        return np.concatenate(parts, axis=1)

    def start_from(self, resnet: Mapping[str, Tensor]) -> None:
        """Take a ResNet-18's weights for the encoder. A narrower stage takes its first channels."""
        for key, ours in self.state_dict().items():
            if key == "conv1.weight":
                ours.copy_(torch.einsum("sc,ocyx->osyx", torch.tensor(COLOURS), resnet[key].float()))
            elif key.startswith(("bn1", "layer")):
                ours.copy_(resnet[key][tuple(slice(size) for size in ours.shape)])

    def fuse(self) -> None:
        """Merge each normalisation into the convolution before it. The network can then only be applied."""
        self.eval()
        for parent in list(self.modules()):
            for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, second, nn.Identity())
