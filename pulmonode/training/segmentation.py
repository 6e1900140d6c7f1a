"""One run of `pulmonode train segmentation`: prepare, split, fit, score."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import safetensors.torch
import torch
from safetensors import SafetensorError

from pulmonode.errors import SettingsError
from pulmonode.models.network import SHIPPED, Design, Net, Network, choose_device, read_weights, save_weights
from pulmonode.models.slice_net import SliceNet
from pulmonode.progress import Progress
from pulmonode.training.cases import Arrays, find_cases, held_out_patients, prepared
from pulmonode.training.fit import fit
from pulmonode.training.lobes_task import LobesTask
from pulmonode.training.lungs_task import LungsTask
from pulmonode.training.opacities_task import OpacitiesTask

FORMAT = 1
TASKS: dict[str, type[LungsTask | OpacitiesTask | LobesTask]] = {
    "lungs": LungsTask,
    "opacities": OpacitiesTask,
    "lobes": LobesTask,
}
RATE_FROM_WEIGHTS = 3e-4


def train_segmentation(
    data: Path,
    out: Path,
    *,
    network: str,
    start: str,
    encoder: Path | None,
    steps: int,
    batch: int | None,
    hold_out: Sequence[str],
    seed: int,
    device_name: str,
    progress: Progress,
) -> dict[str, float]:
    """Write the weights and metrics.json to `out`, and return the mean scores of the held-out patients.

    `start` is "scratch", "shipped" or the path of a weights file. `encoder` is a ResNet-18's file.
    """
    task, device = TASKS[network], choose_device(device_name)
    design = task.design
    cases = find_cases(data, needing=task.needs)
    held_out = held_out_patients(cases, hold_out, seed)
    torch.manual_seed(seed)
    unet = _first_weights(design, start, encoder)
    plan = {
        "format": FORMAT,
        "network": network,
        "start": start,
        "encoder": encoder and str(encoder),
        "steps": steps,
        "seed": seed,
        "held_out": held_out,
    }
    _claim(out, plan | {"cases": [case.name for case in cases]})

    arrays: dict[str, Arrays] = {}
    for case in cases:
        progress("prepare", len(arrays), len(cases))
        arrays[case.name] = prepared(case, out / "cases", task.prepare)
    progress("prepare", len(cases), len(cases))
    on_gpu = device.type == "cuda"
    fit(
        unet,
        task([arrays[case.name] for case in cases if case.patient not in held_out], device),
        patch=task.gpu_patch if on_gpu else task.cpu_patch,
        batch=batch or (task.gpu_batch if on_gpu else task.cpu_batch),
        steps=steps,
        rate=task.rate if start == "scratch" else RATE_FROM_WEIGHTS,
        keep_statistics=start != "scratch",
        seed=seed,
        device=device,
        checkpoint=out / "checkpoint.safetensors",
        progress=progress,
    )
    weights = out / f"{network}.safetensors"
    save_weights(unet, design, weights)

    trained = Network(design, weights, device_name)
    scores = {case.name: task.score(trained, arrays[case.name]) for case in cases if case.patient in held_out}
    keys = dict.fromkeys(key for case in scores.values() for key in case)
    means = {key: fmean(case[key] for case in scores.values() if key in case) for key in keys}
    metrics = {"format": FORMAT, "weights_sha256": trained.sha256, "mean": means, "held_out": scores}
    (out / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    return means


def _first_weights(design: Design, start: str, encoder: Path | None) -> Net:
    if start == "scratch":
        unet = design.form(design.inputs, design.outputs, design.widths)
    else:
        unet = read_weights(
            design, SHIPPED / f"{design.name}.safetensors" if start == "shipped" else Path(start)
        )
    if encoder:
        if start != "scratch" or not isinstance(unet, SliceNet):
            raise SettingsError("--encoder goes with --network opacities and --start scratch")
        try:
            unet.start_from(safetensors.torch.load_file(encoder))
        except (OSError, SafetensorError, KeyError, IndexError, RuntimeError) as error:
            raise SettingsError(f"{encoder} is not a safetensors file of a ResNet-18: {error}") from None
    return unet


def _claim(out: Path, plan: dict[str, object]) -> None:
    """A folder belongs to one run. Resuming it with another split would train on held-out patients."""
    path = out / "run.json"
    if not path.exists():
        out.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(plan, indent=2) + "\n")
    earlier = json.loads(path.read_text())
    if changed := [key for key, value in plan.items() if earlier.get(key) != value]:
        raise SettingsError(
            f"{out} holds a run that differs in {', '.join(changed)}. "
            "Repeat that run's command to resume it, or choose another --out."
        )
