"""lungmask (Hofmanninger et al.) for lungs or lobes. Its axis order and its labels are the same as ours."""

import logging
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from pulmonode.config.engines import LungmaskLobes, LungmaskLungs
from pulmonode.errors import TryLater
from pulmonode.models.engines.outside import download, import_extra, unusable, weights_folder
from pulmonode.models.network import choose_device, file_sha256
from pulmonode.progress import Progress
from pulmonode.volume import Labels, Volume

# Its default of 20 slices takes over 3 GB, and pays only on a GPU.
SLICES_PER_BATCH = {"cpu": 1, "cuda": 20}


def _package() -> ModuleType:
    package = import_extra("lungmask.mask", "lungmask")
    # It logs to standard output, which is for results.
    package.logger.handlers.clear()
    package.logger.setLevel(logging.WARNING)
    package.logger.propagate = True
    return package


def _source(model: str) -> tuple[str, str, str]:
    """The address, the file's name, and the start of its SHA-256, which the name ends in."""
    url = _package().MODEL_URLS[model][0]
    name = url.rpartition("/")[2]
    return url, name, Path(name).stem.rpartition("-")[2]


def fetch(model: str, folder: Path, mirror: str | None, progress: Progress) -> Path:
    url, name, expected = _source(model)
    path = folder / name
    if path.is_file() and file_sha256(path).startswith(expected):
        return path
    with TemporaryDirectory(dir=folder, prefix=".download-") as work:
        draft = Path(work, name)
        if not download(url, mirror, draft, progress).startswith(expected):
            raise TryLater(f"The download does not match the hash in the name {name}, and was dropped")
        return draft.replace(path)


@lru_cache(maxsize=4)
def _load(model: str, path: Path, expected: str, device: str, modified_ns: int) -> tuple[Any, str]:
    sha256 = file_sha256(path)
    if not sha256.startswith(expected):
        raise unusable(f"{path} is damaged: it does not match the hash in its name", model, path.parent)
    # With a path, lungmask downloads nothing.
    inferer = _package().LMInferer(
        modelpath=str(path), force_cpu=device == "cpu", batch_size=SLICES_PER_BATCH[device], tqdm_disable=True
    )
    return inferer, sha256


class Lungmask:
    def __init__(self, settings: LungmaskLungs | LungmaskLobes, device: str) -> None:
        _, name, expected = _source(settings.model)
        path = weights_folder(settings.weights) / name
        if not path.is_file():
            raise unusable(f"There are no weights at {path}", settings.model, path.parent)
        self._inferer, self.sha256 = _load(
            settings.model, path, expected, choose_device(device).type, path.stat().st_mtime_ns
        )
        self.name = f"lungmask {version('lungmask')} {settings.model}"

    def segment(self, volume: Volume, lungs: Labels | None) -> Labels:
        return self._inferer.apply(volume.hu)
