"""The training loop, which can be stopped at any moment and resumed."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import safetensors.torch
import torch
from torch import Tensor

from pulmonode.models.network import Design, Net, fastest_precision
from pulmonode.progress import Progress
from pulmonode.training.chance import Chance

CHECKPOINT_SECONDS = 30
WARM_UP_SHARE = 0.03
WEIGHT_DECAY = 0.05


class Task(Protocol):
    design: Design

    def example(self, chance: Chance) -> tuple[Tensor, Tensor]: ...
    def loss(self, logits: Tensor, targets: Tensor) -> Tensor: ...


def fit(
    unet: Net,
    task: Task,
    *,
    patch: Sequence[int],
    batch: int,
    steps: int,
    rate: float,
    keep_statistics: bool,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    progress: Progress,
) -> None:
    """Train `unet` in place. Each step's patches depend on the seed and the step's number only.

    Fine-tuning should `keep_statistics`: small batches of a site's few scans would spoil the normalisation.
    """
    unet.to(device, memory_format=unet.layout).train(not keep_statistics)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(
        unet.parameters(), rate, weight_decay=WEIGHT_DECAY, fused=device.type == "cuda"
    )
    first = _resume(unet, optimizer, checkpoint) if checkpoint.exists() else 0
    precision = fastest_precision(device)
    saved_at = time.monotonic()
    progress("train", first, steps)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for step in range(first, steps):
            done = (step + 0.5) / steps
            optimizer.param_groups[0]["lr"] = (
                rate * min(done / WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * done)) / 2
            )
            chance = Chance((seed, step), patch, task.design.spacing_mm, device)
            inputs, targets = map(
                torch.stack, zip(*(task.example(chance) for _ in range(batch)), strict=True)
            )
            with torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16):
                logits = unet(inputs.to(precision))
            optimizer.zero_grad()
            task.loss(logits.to(torch.float32, memory_format=torch.contiguous_format), targets).backward()
            torch.nn.utils.clip_grad_norm_(unet.parameters(), 2.0)
            optimizer.step()
            if step + 1 == steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                _save(unet, optimizer, step + 1, checkpoint)
                saved_at = time.monotonic()
            progress("train", step + 1, steps)


def _save(unet: Net, optimizer: torch.optim.Optimizer, step: int, path: Path) -> None:
    tensors = {"step": torch.tensor(step)} | {
        f"unet/{key}": value for key, value in unet.state_dict().items()
    }
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{key}": value for key, value in state.items()}
    partial = path.with_suffix(".partial")
    safetensors.torch.save_file({key: value.cpu().contiguous() for key, value in tensors.items()}, partial)
    partial.replace(path)


def _resume(unet: Net, optimizer: torch.optim.Optimizer, path: Path) -> int:
    tensors = safetensors.torch.load_file(path)
    unet.load_state_dict({key: tensors[f"unet/{key}"] for key in unet.state_dict()})
    state = {
        index: {
            # The fused optimizer needs each moment laid out in memory as its parameter is.
            key: torch.empty_like(parameter).copy_(tensors[f"optimizer/{index}/{key}"])
            for key in ("exp_avg", "exp_avg_sq")
        }
        | {"step": tensors[f"optimizer/{index}/step"]}
        for index, parameter in enumerate(unet.parameters())
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return int(tensors["step"])
