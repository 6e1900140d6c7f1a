"""Random numbers, fields and warps for making training patches.

Scalars come from NumPy and fields from torch, so that making a patch never waits for the GPU.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from pulmonode.volume import Spacing

Item = TypeVar("Item")


class Chance:
    """Everything random about patches of one shape."""

    def __init__(
        self, seed: Sequence[int], shape: Sequence[int], spacing_mm: Spacing, device: torch.device
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self.shape, self.spacing_mm, self.device = tuple(shape), spacing_mm, device
        self._generator = torch.Generator(device).manual_seed(int(self.rng.integers(2**62)))
        # Millimetres from the patch's centre along z, y and x, shaped to broadcast.
        self.axes = [
            ((torch.arange(size, device=device) - (size - 1) / 2) * step).reshape(form)
            for size, step, form in zip(shape, spacing_mm, ((-1, 1, 1), (1, -1, 1), (1, 1, -1)), strict=True)
        ]

    def happens(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        return self.rng.uniform(low, high)

    def pick(self, items: Sequence[Item]) -> Item:
        return items[int(self.rng.integers(len(items)))]

    def white(self, shape: Sequence[int] | None = None) -> Tensor:
        return torch.randn(tuple(shape or self.shape), generator=self._generator, device=self.device)

    def field(self, scale_mm: float) -> Tensor:
        """Smooth noise with blobs of about `scale_mm`, and an SD near 1."""
        knots = [
            int(size * step / scale_mm) + 2 for size, step in zip(self.shape, self.spacing_mm, strict=True)
        ]
        return 1.8 * functional.interpolate(self.white([1, 1, *knots]), self.shape, mode="trilinear")[0, 0]

    def around(self, weight: Tensor) -> list[Tensor]:
        """`axes`, measured from a random voxel at which `weight` is high."""
        sparse = weight[::4, ::4, ::4]
        index = (sparse * (10 + self.white(sparse.shape))).argmax()[None]
        return [axis - axis[::4, ::4, ::4].expand_as(sparse).flatten()[index] for axis in self.axes]

    def along(self, axes: list[Tensor], direction: Sequence[float] | None = None) -> Tensor:
        """Millimetres along a direction, random unless given."""
        a, b, c = map(
            float, Rotation.random(rng=self.rng).apply([1, 0, 0]) if direction is None else direction
        )
        return a * axes[0] + b * axes[1] + c * axes[2]

    def ellipsoid(self, axes: list[Tensor], radius_mm: float) -> Tensor:
        """Roughly the depth in mm inside an ellipsoid of random proportions; negative outside."""
        z, y, x = (axis * self.between(0.7, 1.4) for axis in axes)
        return radius_mm - (z * z + y * y + x * x).sqrt()

    def warp(
        self,
        fields: Tensor,
        spacing_mm: Spacing,
        centre_mm: np.ndarray,
        *,
        turn: float,
        zoom: float,
        mirror: bool,
    ) -> Tensor:
        """A patch of `fields` (channels, z, y, x) around `centre_mm`, turned, stretched and bent.

        `turn` is the SD in degrees about the body's long axis, and a third of it tilts that axis.
        """
        angles = self.rng.normal(0, [turn, turn / 3, turn / 3])
        stretch = zoom * np.exp(self.rng.normal(0, 0.07, 3)) * (1, 1, -1 if mirror else 1)
        matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() / stretch
        bend = self.between(0, 5)
        grid = [
            (self.along(self.axes, row) + bend * self.field(70) + float(centre + step / 2))
            * (2 / (size * step))
            - 1
            for row, centre, size, step in zip(matrix, centre_mm, fields.shape[1:], spacing_mm, strict=True)
        ]
        where = torch.stack(grid[::-1], dim=-1)[None]
        return functional.grid_sample(fields[None], where, padding_mode="border", align_corners=False)[0]

    def warp_planes(
        self,
        fields: Tensor,
        spacing_mm: Spacing,
        centre_mm: np.ndarray,
        *,
        turn: float,
        zoom: float,
        mirror: bool,
    ) -> Tensor:
        """Like `warp`, but every slice moves alike and stays flat, which is many times as fast."""
        count, rows, columns = fields.shape[1:]
        heights = (self.pick([-1, 1]) * self.axes[0][:, 0] / zoom + float(centre_mm[0])) / spacing_mm[0]
        shares = (1 - (heights.clamp(0, count - 1) - torch.arange(count, device=self.device)).abs()).clamp(
            min=0
        )
        planes = shares @ fields.flatten(2)
        angle = np.radians(self.rng.normal(0, turn))
        stretch = zoom * np.exp(self.rng.normal(0, 0.07, 2)) * (1, -1 if mirror else 1)
        matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / stretch
        bends = (
            self.between(0, 9)
            * functional.interpolate(self.white([1, 2, 5, 4]), self.shape[1:], mode="bilinear")[0]
        )
        grid = [
            (float(a) * self.axes[1][0] + float(b) * self.axes[2][0] + bend + float(centre + step / 2))
            * (2 / (size * step))
            - 1
            for (a, b), bend, centre, size, step in zip(
                matrix, bends, centre_mm[1:], (rows, columns), spacing_mm[1:], strict=True
            )
        ]
        where = torch.stack(grid[::-1], dim=-1)[None]
        warped = functional.grid_sample(
            planes.reshape(1, -1, rows, columns), where, padding_mode="border", align_corners=False
        )
        return warped.reshape(len(fields), *self.shape)
