"""TotalSegmentator (Wasserthal et al.) for lobes.

Its own entry point downloads weights, reports usage, writes the scan to a temporary folder and starts
processes outside the node's limits. So we take only its tables and its resampling, and run its network
through nnU-Net in this process, the way that it does for a subset of structures.
"""

import hashlib
import io
import json
import warnings
import zipfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import numpy as np
import torch

from pulmonode.analysis.grid import bounding_box
from pulmonode.config.engines import TotalSegmentatorEngine
from pulmonode.errors import SettingsError, TryLater
from pulmonode.findings import Lobe
from pulmonode.models.engines.outside import download, import_extra, unusable, weights_folder
from pulmonode.models.network import choose_device, file_sha256
from pulmonode.progress import Progress
from pulmonode.volume import Labels, Volume

RELEASES = "https://github.com/wasserth/TotalSegmentator/releases/download"
CONFIGURATION = "3d_fullres"
FILES = ("dataset.json", "plans.json", "fold_0/checkpoint_final.pth")
# Of the five networks of the full model, the one that holds the lobes.
ORGANS_TASK = 291
MARGIN_MM = 20
TILE_STEP = 0.8
LOBE_NAMES = {
    "lung_upper_lobe_left": Lobe.LEFT_UPPER_LOBE,
    "lung_lower_lobe_left": Lobe.LEFT_LOWER_LOBE,
    "lung_upper_lobe_right": Lobe.RIGHT_UPPER_LOBE,
    "lung_middle_lobe_right": Lobe.RIGHT_MIDDLE_LOBE,
    "lung_lower_lobe_right": Lobe.RIGHT_LOWER_LOBE,
}


def _module(name: str) -> ModuleType:
    return import_extra(name, "totalsegmentator")


@dataclass(frozen=True, kw_only=True)
class Task:
    """One network, as the package describes it. `files` are those it needs, inside the weights folder."""

    dataset: str
    url: str
    files: tuple[Path, ...]
    voxel_mm: float
    classes: dict[int, str]


def task_of(model: str) -> Task:
    tasks, labels = _module("totalsegmentator.map_tasks_config"), _module("totalsegmentator.map_to_binary")
    fast = model == "total_fast"
    mode = tasks.TASK_CONFIGS["total"]["sub_modes"]["fast" if fast else "default"]
    release = tasks.TASK_ID_WEIGHTS_CONFIGS[mode["task_id"] if fast else ORGANS_TASK]
    dataset = release["foldername"]
    return Task(
        dataset=dataset,
        url=f"{RELEASES}/{release['version']}/{dataset}.zip",
        files=tuple(
            Path(dataset, f"{mode['trainer']}__nnUNetPlans__{CONFIGURATION}", name) for name in FILES
        ),
        voxel_mm=mode["resample"],
        classes=labels.class_map["total"]
        if fast
        else labels.class_map_5_parts[labels.map_taskid_to_partname_ct[ORGANS_TASK]],
    )


def fetch(model: str, folder: Path, mirror: str | None, progress: Progress) -> Path:
    """No hash is published, so files that are there already cannot be trusted, and are replaced."""
    task = task_of(model)
    with TemporaryDirectory(dir=folder, prefix=".download-") as work:
        download(task.url, mirror, Path(work, "weights.zip"), progress)
        try:
            with zipfile.ZipFile(Path(work, "weights.zip")) as archive:
                archive.extractall(work, [file.as_posix() for file in task.files])
        except (zipfile.BadZipFile, KeyError) as error:
            raise TryLater(f"The download is not the archive of {model}, and was dropped: {error}") from None
        for file in task.files:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            Path(work, file).replace(folder / file)
    return folder / task.dataset


def _predictor(dataset_file: Path, plans_file: Path, checkpoint: Path, device: torch.device) -> Any:
    """Put together here, since nnU-Net's loader imports all of its trainers, and torchvision with them."""
    nnunet = _module("nnunetv2.inference.predict_from_raw_data")
    dataset, plans = json.loads(dataset_file.read_bytes()), nnunet.PlansManager(str(plans_file))
    setup = plans.get_configuration(CONFIGURATION)
    network = _module("nnunetv2.utilities.get_network_from_plans").get_network_from_plans(
        setup.network_arch_class_name,
        setup.network_arch_init_kwargs,
        setup.network_arch_init_kwargs_req_import,
        input_channels=1,
        output_channels=plans.get_label_manager(dataset).num_segmentation_heads,
        deep_supervision=False,
    )
    # nnU-Net's checkpoints hold more than tensors.
    weights = torch.load(checkpoint, "cpu", weights_only=False)["network_weights"]
    network.load_state_dict(weights)
    predictor = nnunet.nnUNetPredictor(TILE_STEP, use_mirroring=False, device=device, allow_tqdm=False)
    predictor.manual_initialization(network, plans, setup, [weights], dataset, "", None)
    return predictor


@lru_cache(maxsize=2)
def _load(model: str, folder: Path, device: torch.device, modified_ns: tuple[int, ...]) -> tuple[Any, str]:
    dataset_file, plans_file, checkpoint = paths = [folder / file for file in task_of(model).files]
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            predictor = _predictor(dataset_file, plans_file, checkpoint, device)
    except SettingsError:
        raise
    except Exception as error:  # noqa: BLE001 (a damaged pickle can raise anything)
        raise unusable(f"The weights in {plans_file.parent} do not load ({error})", model, folder) from None
    return predictor, hashlib.sha256("".join(map(file_sha256, paths)).encode()).hexdigest()


class TotalSegmentator:
    def __init__(self, settings: TotalSegmentatorEngine, device: str) -> None:
        self._task = task_of(settings.model)
        self._change_spacing = _module("totalsegmentator.resampling").change_spacing
        folder = weights_folder(settings.weights)
        paths = [folder / file for file in self._task.files]
        for path in paths:
            if not path.is_file():
                raise unusable(f"There are no weights at {path}", settings.model, folder)
        self._predictor, self.sha256 = _load(
            settings.model, folder, choose_device(device), tuple(path.stat().st_mtime_ns for path in paths)
        )
        self.name = f"TotalSegmentator {version('totalsegmentator')} {settings.model}"

    def segment(self, volume: Volume, lungs: Labels | None) -> Labels:
        assert lungs is not None
        box = bounding_box(lungs, tuple(int(MARGIN_MM / step) for step in volume.spacing_mm))
        assert box is not None
        image_class = _module("nibabel").Nifti1Image
        # It works in RAS, which is our y and x reversed. nibabel's axes are (x, y, z), nnU-Net's (z, y, x).
        hu = volume.hu[box][:, ::-1, ::-1].T.astype(np.int32)
        scan = image_class(hu, np.diag([*volume.spacing_mm[::-1], 1]))
        voxel_mm = [self._task.voxel_mm] * 3
        coarse = self._change_spacing(scan, voxel_mm, order=1, dtype=np.int32)
        with redirect_stdout(io.StringIO()):
            classes = self._predictor.predict_single_npy_array(
                np.asarray(coarse.dataobj, np.float32).T[None], {"spacing": voxel_mm}
            )
        table = np.zeros(256, np.uint8)
        for value, name in self._task.classes.items():
            table[value] = LOBE_NAMES.get(name, 0)
        found = image_class(table[classes].T, coarse.affine)
        fine = self._change_spacing(found, voxel_mm, hu.shape, order=0, dtype=np.uint8)
        lobes = np.zeros_like(lungs)
        lobes[box] = np.asarray(fine.dataobj).T[:, ::-1, ::-1]
        return lobes
