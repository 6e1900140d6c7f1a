"""Writing every default object of a result, beside dcmqi writing the SEG of its lobes alone.

    python -m benchmarks.results [SERIES]

Our time includes syncing to disk. Each figure is the best of three.
"""

import tempfile
from pathlib import Path

import SimpleITK as sitk

from benchmarks.chain import dcmqi_cost
from benchmarks.measure import BENCHMARK_CHEST, measured, parser_for
from pulmonode import pipeline
from pulmonode.config.objects import DEFAULT_KINDS, KINDS, ObjectOptions
from pulmonode.config.profile import load_profile
from pulmonode.dicom_io.images import Image
from pulmonode.dicom_io.results import write_result
from pulmonode.dicom_io.series import find_series, load_series

RUNS = 3
CHOICES = {
    "default objects": DEFAULT_KINDS,
    "the same without pictures": [kind for kind in DEFAULT_KINDS if kind != "pictures"],
    "with PDF and all overlays": KINDS,
}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("series", nargs="?", type=Path, default=BENCHMARK_CHEST)
    files = find_series(parser.parse_args().series)[0].files
    series = load_series(files)
    findings = pipeline.analyze(series.volume, load_profile("pneumonia"))
    labels = findings.masks.lungs if findings.masks.lobes is None else findings.masks.lobes
    with tempfile.TemporaryDirectory() as scratch:
        Image.of_series(series).write_labels(labels, mask := Path(scratch, "labels.nii.gz"))
        peer = dcmqi_cost(files[0].parent, sitk.ReadImage(mask), RUNS).seconds
        print(f"{'dcmqi, one SEG':38} {peer:5.2f} s")

        def write(kinds):
            return write_result(
                series, findings, Path(tempfile.mkdtemp(dir=scratch)), [ObjectOptions(objects=kinds)]
            )

        for name, kinds in CHOICES.items():
            cost, result = measured(write, kinds, runs=RUNS)
            ours, megabytes = cost.seconds, sum(path.stat().st_size for path in result.folder.iterdir()) / 1e6
            print(f"Pulmonode, {name:27} {ours:5.2f} s  {ours / peer:4.2f} of dcmqi's  {megabytes:4.0f} MB")


if __name__ == "__main__":
    main()
