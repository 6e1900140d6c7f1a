"""Entropy of a 50-voxel cube of real lung at ten scales, beside plain NumPy.

    python -m benchmarks.entropy [SERIES]

Plain NumPy would take minutes, so it is timed on a corner of the cube and scaled by the number of pairs.
"""

import numpy as np

from benchmarks.measure import BENCHMARK_CHEST, measured, parser_for
from pulmonode.analysis.compiled import thread_count
from pulmonode.analysis.entropy.cube import place_cube
from pulmonode.analysis.entropy.multiscale import multiscale_entropy
from pulmonode.analysis.entropy.pairs import pair_count
from pulmonode.config.profile import load_profile
from pulmonode.dicom_io.images import read_image
from pulmonode.findings import Lung
from pulmonode.models.segmentation import segment
from tests.analysis.entropy.plain import plain_entropy

PLAIN_EDGE = 22
TARGET_RATIO = 400


def main():
    parser = parser_for(__doc__)
    parser.add_argument("series", nargs="?", default=BENCHMARK_CHEST)
    volume = read_image(parser.parse_args().series).volume
    profile = load_profile()
    settings, edge = profile.entropy, profile.entropy.cube_voxels
    lungs = segment(volume, profile.segmentation).masks.lungs
    corner = place_cube(lungs, volume.spacing_mm, lung=Lung.RIGHT_LUNG, edge=edge)
    if corner is None:
        raise SystemExit("The cube does not fit in this scan's right lung.")
    cube = volume.hu[tuple(slice(first, first + edge) for first in corner)]
    part = cube[:PLAIN_EDGE, :PLAIN_EDGE, :PLAIN_EDGE]

    def pairs(image):
        scales = range(1, settings.scales + 1)
        return sum(pair_count((len(image) // scale,) * 3, settings.m) for scale in scales)

    ours_on_part = multiscale_entropy(part).entropy
    plain_cost, plain = measured(plain_entropy, part, runs=2)
    plain_seconds = plain_cost.seconds
    difference = np.nanmax(np.abs(np.array(ours_on_part, float) - np.array(plain, float)))
    scaled_seconds = plain_seconds * pairs(cube) / pairs(part)
    seconds = measured(multiscale_entropy, cube, runs=5)[0].seconds
    ratio = scaled_seconds / seconds

    print(f"Cube of {edge}, {settings.scales} scales, {pairs(cube):,} pairs")
    print(f"Pulmonode    {seconds:8.2f} s  on {thread_count()} threads")
    print(
        f"Plain NumPy  {scaled_seconds:8.0f} s  scaled from {plain_seconds:.1f} s for a cube of {PLAIN_EDGE}"
    )
    print(f"Ratio        {ratio:8.0f}    target {TARGET_RATIO}")
    print(f"Largest difference in entropy on the cube of {PLAIN_EDGE}: {difference:.1e}")
    if ratio < TARGET_RATIO or not difference <= 1e-5:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
