"""The scans that the benchmarks run on, and the files that go with each. They are made when first needed."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.measure import BENCHMARK_CHEST, in_own_process

USUAL = BENCHMARK_CHEST.name
# A real series, or the function of `inputs` that makes one from the benchmark chest, and its argument.
SIZES = {
    USUAL: BENCHMARK_CHEST,
    "tumour-lung1": BENCHMARK_CHEST.with_name("tumour-lung1"),
    "30-slices": ("with_slices", 30),
    "1000-slices": ("with_slices", 1000),
    "1024-matrix": ("with_matrix", 1024),
    "2500-slices": ("with_slices", 2500),
    "2500-enhanced": ("with_slices", 2500),
    "2500-head-to-toe": ("head_to_toe", 2500),
}
DEFAULT_SIZES = [name for name in SIZES if not name.startswith("2500")]
CUBE_EDGE = 50


@dataclass(frozen=True)
class Sample:
    """`lungs` has both lungs as label 1, `moved` is that mask two voxels aside, and `cube` is of lung."""

    name: str
    series: Path
    lungs: Path
    moved: Path
    cube: Path


@cache
def sample(name, scratch):
    (folder := scratch / "inputs" / name).mkdir(parents=True)
    series = SIZES[name] if isinstance(SIZES[name], Path) else folder / "series"
    made = Sample(name, series, *(folder / f"{part}.nii.gz" for part in ("lungs", "moved", "cube")))
    in_own_process("sizes.make", made)
    return made


def make(made):
    import numpy as np
    import SimpleITK as sitk

    from benchmarks import inputs
    from pulmonode.config.profile import load_profile
    from pulmonode.dicom_io.images import read_image
    from pulmonode.findings import Lung
    from pulmonode.models.segmentation import segment

    if not made.series.exists():
        maker, size = SIZES[made.name]
        volume = getattr(inputs, maker)(read_image(BENCHMARK_CHEST).volume, size)
        inputs.write(volume, made.series, enhanced="enhanced" in made.name)
    image = read_image(made.series)
    lungs = segment(image.volume, load_profile().segmentation).masks.lungs
    image.write_labels(np.minimum(lungs, 1), made.lungs)
    image.write_labels(np.roll(np.minimum(lungs, 1), 2, axis=2), made.moved)
    centre = 4 * np.argwhere(lungs[::4, ::4, ::4] == Lung.RIGHT_LUNG).mean(axis=0).astype(int)
    corner = np.maximum(centre - CUBE_EDGE // 2, 0)
    cube = image.volume.hu[tuple(slice(first, first + CUBE_EDGE) for first in corner)]
    sitk.WriteImage(sitk.GetImageFromArray(np.ascontiguousarray(cube)), made.cube)
