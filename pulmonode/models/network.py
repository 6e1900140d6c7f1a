"""Our networks on disk and in memory: the weights format, and the device and precision they run in."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from pulmonode.analysis.grid import Field
from pulmonode.errors import SettingsError
from pulmonode.models.slice_net import SliceNet
from pulmonode.models.unet import UNet
from pulmonode.volume import Spacing

FORMAT = 1
SHIPPED = Path(__file__).with_name("weights")

Net = UNet | SliceNet


@dataclass(frozen=True, kw_only=True)
class Design:
    """What a network takes and gives. A weights file names its design and holds its own widths."""

    name: str
    inputs: int
    outputs: int
    widths: tuple[int, ...]
    spacing_mm: Spacing
    form: type[Net] = UNet


LUNGS = Design(name="lungs", inputs=3, outputs=3, widths=(32, 64, 96, 128), spacing_mm=(2.0, 1.5, 1.5))
OPACITIES = Design(
    name="opacities", inputs=1, outputs=1, widths=(64, 128, 112), spacing_mm=(2.0, 1.5, 1.5), form=SliceNet
)
LOBES = Design(name="lobes", inputs=3, outputs=3, widths=(32, 48, 64, 96), spacing_mm=(3.0, 3.0, 3.0))


def save_weights(unet: Net, design: Design, path: Path) -> None:
    """Convolution kernels are stored in half precision, which is finer than they are applied in."""
    tensors = {
        key: (value.half() if value.ndim > 1 else value).cpu().contiguous()
        for key, value in unet.state_dict().items()
    }
    header = {"format": FORMAT, "design": design.name, "widths": unet.widths}
    path.write_bytes(safetensors.torch.save(tensors, {"pulmonode": json.dumps(header)}))


def read_weights(design: Design, path: Path) -> Net:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["pulmonode"])
        if header["format"] > FORMAT:
            raise SettingsError(f"{path} was written by a later release of Pulmonode; upgrade to use it")
        if header["design"] != design.name:
            raise SettingsError(
                f"{path} holds a network for {header['design']}, not for {design.name}. "
                f"`pulmonode train segmentation --network {design.name}` makes one."
            )
        unet = design.form(design.inputs, design.outputs, header["widths"])
        unet.load_state_dict(safetensors.torch.load_file(path))
    except (OSError, SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise SettingsError(
            f"{path} is not a weights file from `pulmonode train segmentation`: {error}"
        ) from None
    return unet


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise SettingsError("The device is set to cuda, but torch finds no CUDA GPU. Use auto or cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def fastest_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = features.get("avx512_bf16", False) and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Network:
    """A trained network, ready to apply."""

    def __init__(self, design: Design, path: Path, device: str) -> None:
        unet = read_weights(design, path)
        unet.fuse()
        self.design = design
        self.sha256 = file_sha256(path)
        self.stride = unet.stride
        self.device = choose_device(device)
        self.precision = fastest_precision(self.device)
        self._unet = unet.to(self.device, self.precision, memory_format=unet.layout)  # type: ignore[call-overload]

    @torch.inference_mode()
    def __call__(
        self, image: torch.Tensor, inputs: Callable[[torch.Tensor], torch.Tensor] = torch.asarray
    ) -> Field:
        """Logits (outputs, z, y, x) of `image` (…, z, y, x), whose channels `inputs` makes voxel by voxel."""
        return self._unet.in_parts(image, inputs)


@lru_cache(maxsize=8)
def _load(design: Design, path: Path, device: str, modified_ns: int) -> Network:
    return Network(design, path, device)


def load_network(design: Design, path: Path | None, device: str) -> Network:
    """The network in `path`, or the shipped one. It stays in memory until its file changes."""
    path = path or SHIPPED / f"{design.name}.safetensors"
    if not path.is_file():
        raise SettingsError(f"There is no weights file at {path}")
    return _load(design, path, device, path.stat().st_mtime_ns)
