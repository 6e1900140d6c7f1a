"""A 3D U-Net that is cheap on a CPU.

Each 2 × 2 × 2 block of voxels is folded into channels on the way in and unfolded on the way out, so
no convolution runs at full resolution, yet every voxel has its own input and its own output.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pulmonode.analysis.grid import Field

# What works voxel by voxel takes so many slices at a time. They stay in the cache and reuse their memory,
# where the whole would cost as much in page faults as the convolutions do in arithmetic.
SLICES_AT_ONCE = 4


class _Layer(nn.Module):
    """Convolution, batch normalisation, ReLU."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv3d(inputs, outputs, size, stride, padding=(size - 1) // 2, bias=False)
        self.norm: nn.Module = nn.BatchNorm3d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x)).relu_()


class _Residual(_Layer):
    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x)).add_(x).relu_()


class UNet(nn.Module):
    """Maps (batch, inputs, z, y, x) to logits (batch, outputs, z, y, x). Sizes are multiples of `stride`."""

    layout = torch.channels_last_3d

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.inputs, self.outputs, self.widths = inputs, outputs, list(widths)
        self.stride = 2 ** len(widths)
        self.stem = nn.Sequential(_Layer(8 * inputs, widths[0]), _Residual(widths[0], widths[0]))
        self.down = nn.ModuleList(
            nn.Sequential(_Layer(fine, coarse, 2, 2), _Residual(coarse, coarse), _Residual(coarse, coarse))
            for fine, coarse in pairwise(widths)
        )
        self.narrow = nn.ModuleList(_Layer(coarse, 8 * fine, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(_Residual(width, width) for width in widths[:-1])
        self.head = nn.Sequential(_Layer(widths[0] + 8 * inputs, 48, 1), nn.Conv3d(48, 8 * outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        folded = _fold(x)
        return self.logits(self.features(folded), folded)

    def features(self, folded: Tensor) -> Tensor:
        x = self.stem(folded)
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            x = _join(narrow, x, skips.pop())
            x = up(x)
        return x

    def logits(self, features: Tensor, folded: Tensor) -> Tensor:
        """Each block's logits come from that block alone, so any part may be given."""
        return _unfold(self.head(torch.cat([features, folded], dim=1)))

    def in_parts(self, image: Tensor, inputs: Callable[[Tensor], Tensor]) -> Field:
        """What `forward` gives for `inputs(image)`, with a fraction of its memory."""
        shape, like = image.shape[-3:], next(self.parameters())
        folded = torch.empty(
            (1, 8 * self.inputs, *(size // 2 for size in shape)),
            dtype=like.dtype,
            device=like.device,
            memory_format=self.layout,
        )
        for part, target in zip(image.split(SLICES_AT_ONCE, -3), _split(folded), strict=True):
            target.copy_(_fold(inputs(part)[None]))
        features = self.features(folded)
        logits = np.empty((self.outputs, *shape), np.float32)
        targets = torch.from_numpy(logits).split(SLICES_AT_ONCE, -3)
        for target, deep, plain in zip(targets, _split(features), _split(folded), strict=True):
            target.copy_(self.logits(deep, plain)[0])
        return logits

    def fuse(self) -> None:
        """Merge each normalisation into its convolution. The network can then only be applied."""
        self.eval()
        for layer in self.modules():
            if isinstance(layer, _Layer) and isinstance(layer.norm, nn.BatchNorm3d):
                layer.conv, layer.norm = fuse_conv_bn_eval(layer.conv, layer.norm), nn.Identity()


def _split(folded: Tensor) -> tuple[Tensor, ...]:
    return folded.split(SLICES_AT_ONCE // 2, -3)


def _join(narrow: nn.Module, coarse: Tensor, skip: Tensor) -> Tensor:
    """Where no gradient needs `skip`, it takes the sum slice by slice, which spares two of its size."""
    if not torch.is_inference_mode_enabled():
        return _unfold(narrow(coarse)) + skip
    for part, target in zip(coarse.split(2, dim=2), skip.split(4, dim=2), strict=True):
        target.add_(_unfold(narrow(part)))
    return skip


def _fold(x: Tensor) -> Tensor:
    n, c, d, h, w = x.shape
    blocks = x.reshape(n, c, d // 2, 2, h // 2, 2, w // 2, 2).permute(0, 2, 4, 6, 3, 5, 7, 1)
    return blocks.reshape(n, d // 2, h // 2, w // 2, 8 * c).permute(0, 4, 1, 2, 3)


def _unfold(x: Tensor) -> Tensor:
    n, c, d, h, w = x.shape
    blocks = x.permute(0, 2, 3, 4, 1).reshape(n, d, h, w, 2, 2, 2, c // 8).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return blocks.reshape(n, 2 * d, 2 * h, 2 * w, c // 8).permute(0, 4, 1, 2, 3)
