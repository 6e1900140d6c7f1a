"""The Python API. The first call of each function pays for what it imports, and the second is warm."""

import tempfile
import time
from collections import Counter
from pathlib import Path

import pulmonode
from benchmarks.measure import measured, show


def analyze_series(sample):
    """The number of voxels, and the seconds of each stage."""
    stages, last = Counter(), ["read", time.perf_counter()]

    def progress(stage, *_):
        now = time.perf_counter()
        stages[last[0]] += now - last[1]
        last[:] = stage, now

    with tempfile.TemporaryDirectory() as out:
        result = pulmonode.analyze_series(
            sample.series.iterdir(), Path(out) / "out", "pneumonia", progress=progress
        )
    return result.findings.masks.lungs.size, stages


def on_a_scan(sample):
    """For a process of its own. Gives the warm Cost of the whole job, and the number of voxels."""
    show("analyze_series, cold", measured(analyze_series, sample)[0])
    whole, (voxels, stages) = measured(analyze_series, sample)
    show("analyze_series", whole)
    print("   ", ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in stages.items()))

    import SimpleITK as sitk

    from pulmonode.analysis.entropy.multiscale import multiscale_entropy
    from pulmonode.analysis.radiomics import extract_arrays

    cost, image = measured(pulmonode.read_image, sample.series)
    show("read_image", cost)
    volume, lungs = image.volume, image.read_labels(sample.lungs) > 0
    show("extract_arrays", measured(extract_arrays, volume.hu, lungs, volume.spacing_mm)[0])
    cube = sitk.GetArrayFromImage(sitk.ReadImage(sample.cube))
    show("multiscale_entropy of a cube", measured(multiscale_entropy, cube)[0])
    return whole, voxels
