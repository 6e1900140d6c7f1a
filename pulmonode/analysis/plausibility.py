"""Whether masks can be those of a chest. Every number rests on them, so doubt is a refusal.

The limits are ours. They are set wide of real anatomy, to catch a failed mask and not an unusual patient.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pulmonode.analysis.grid import bounding_box
from pulmonode.errors import NothingToAnalyse, UnfitInput
from pulmonode.findings import LUNG_OF_LOBE, Lobe, Lung, region_name
from pulmonode.volume import Labels, Mask, Volume

SAMPLE_MM = 3.0
LEAST_LUNGS_ML = 100.0
LEAST_LUNG_ML = 30.0
MOST_LUNGS_ML = 13_000.0
AERATED_HU = -500
LEAST_AERATED_SHARE = 0.04
# The worst emphysema still has walls and vessels, and a mean above this.
EMPTY_HU = -975
# A lung ends at tissue. Where its outline has air beyond it, part of the lung was missed or is collapsed.
MOST_OPEN_OUTLINE_SHARE = 0.2
LEAST_WALL_SHARE = 0.5
# The tip of an apex or of a recess behind the diaphragm: less than 1% of a lung lies beyond such a cut.
HARMLESS_CUT_CM2 = 12.0
ODD_END_HU = 150
LOBE_SHARE_OF_LUNG = {Lobe.RIGHT_MIDDLE_LOBE: (0.02, 0.45)} | dict.fromkeys(
    set(Lobe) - {Lobe.RIGHT_MIDDLE_LOBE}, (0.1, 0.9)
)


@dataclass(frozen=True)
class Verdict:
    """`cut` names where the scan cuts the lungs off. `missing` is a side with no aerated lung."""

    cut: tuple[str, ...]
    missing: Lung | None


def check_lungs(volume: Volume, lungs: Labels) -> Verdict:
    """Raise NothingToAnalyse if there are no lungs, and UnfitInput if the mask cannot be right."""
    every, sample_ml = _sampling(volume)
    hu, sample = np.maximum(volume.hu[every], -1024), np.ascontiguousarray(lungs[every])
    values = {side: hu[sample == side] for side in Lung}
    present = [
        side
        for side, lung in values.items()
        if lung.size * sample_ml >= LEAST_LUNG_ML and np.mean(lung < AERATED_HU) >= LEAST_AERATED_SHARE
    ]
    total_ml = sum(values[side].size for side in present) * sample_ml
    if total_ml < LEAST_LUNGS_ML:
        if np.count_nonzero(sample) * sample_ml > 10 * LEAST_LUNGS_ML:
            raise UnfitInput("The lung mask is implausible: it holds almost no air.")
        raise NothingToAnalyse("The scan shows no lungs.")
    if all(values[side].mean() < EMPTY_HU for side in present):
        raise NothingToAnalyse("The scan shows no lungs, only air with no tissue in it.")
    around = np.asarray(hu[_shell(sample > 0)], float)
    if not around.size or np.mean(around > -300) < LEAST_WALL_SHARE:
        raise NothingToAnalyse("The scan shows no lungs: nothing like them has a chest around it.")
    if total_ml > MOST_LUNGS_ML:
        raise UnfitInput(f"The lung mask is implausible: {total_ml / 1000:.1f} litres. Check the voxel size.")
    if len(present) == len(Lung):
        right, left = (np.nonzero(sample == side)[2].mean() for side in Lung)
        if (left - right) * every[2].step * volume.spacing_mm[2] < 20:
            raise UnfitInput(
                "The lung mask is implausible: the right lung does not lie to the right of the left."
            )
    cut = _cuts(volume, lungs)
    if "side" not in cut and (share := np.mean(around < -700)) > MOST_OPEN_OUTLINE_SHARE:
        raise UnfitInput(
            f"The lung mask is implausible: {share:.0%} of its outline borders on air, not on tissue. "
            "Part of a lung was missed, or a lung has collapsed."
        )
    return Verdict(cut, next((side for side in Lung if side not in present), None))


def body_planes(volume: Volume) -> tuple[int, int]:
    """The first and the last plane that show the body.

    Exports may pad a scan with blank slices, and a reformat may end in one that is partly blank.
    """

    def lead(hu: NDArray) -> int:
        blank = next((z for z, plane in enumerate(hu) if np.ptp(plane)), 0)
        three = np.clip(hu[blank : blank + 3, ::4, ::4], -1024, 1000).astype(np.float32)
        changes = np.abs(np.diff(three, axis=0)).mean(axis=(1, 2))
        return blank + int(len(changes) == 2 and changes[0] > 2 * changes[1] + ODD_END_HU)

    return lead(volume.hu), len(volume.hu) - 1 - lead(volume.hu[::-1])


def doubt_about_lobes(volume: Volume, lobes: Labels) -> str | None:
    """Why these cannot be five lobes, if they cannot."""
    sample = lobes[_sampling(volume)[0]]
    sample = np.ascontiguousarray(sample[bounding_box(sample) or ()])
    sizes = np.bincount(sample.ravel(), minlength=len(Lobe) + 1)
    lung_sizes = {side: sum(sizes[lobe] for lobe in Lobe if LUNG_OF_LOBE[lobe] == side) for side in Lung}
    if min(lung_sizes.values()) <= 0.3 * max(lung_sizes.values()):
        return "one lung is less than a third the size of the other"
    for lobe in Lobe:
        name, (least, most) = region_name(lobe).replace("_", " "), LOBE_SHARE_OF_LUNG[lobe]
        if not least <= (share := sizes[lobe] / lung_sizes[LUNG_OF_LOBE[lobe]]) <= most:
            return f"the {name} would be {share:.0%} of its lung"
        inside = sample == lobe
        parts, _ = ndimage.label(inside[bounding_box(inside)], np.ones((3, 3, 3)))
        if np.bincount(parts[parts > 0]).max() < 0.85 * sizes[lobe]:
            return f"the {name} would be in pieces"
    return None


def _sampling(volume: Volume) -> tuple[tuple[slice, ...], float]:
    """Every few voxels is enough to judge by. Also the volume that each of them stands for."""
    steps = [max(int(SAMPLE_MM / step), 1) for step in volume.spacing_mm]
    return tuple(slice(None, None, step) for step in steps), volume.voxel_ml * float(np.prod(steps))


def _shell(inside: Mask) -> Mask:
    """What lies two samples outside the mask, in each slice."""
    near = ndimage.maximum_filter(inside, (1, 3, 3))
    return ndimage.maximum_filter(near, (1, 3, 3)) & ~near


def _cuts(volume: Volume, lungs: Labels) -> tuple[str, ...]:
    dz, dy, dx = volume.spacing_mm
    first, last = body_planes(volume)
    areas_mm2 = {
        "bases": np.count_nonzero(lungs[first]) * dy * dx,
        "apices": np.count_nonzero(lungs[last]) * dy * dx,
        "side": dz * (np.count_nonzero(lungs[:, (1, -2)]) * dx + np.count_nonzero(lungs[:, :, (1, -2)]) * dy)
        + _on_circle_mm2(volume, lungs),
    }
    return tuple(where for where, area in areas_mm2.items() if area > 100 * HARMLESS_CUT_CM2)


def _on_circle_mm2(volume: Volume, lungs: Labels) -> float:
    """How much lung meets the rim of the reconstruction circle, if the image is blank beyond it."""
    _, rows, columns = lungs.shape
    corners = volume.hu[:, (0, 0, -1, -1), (0, -1, 0, -1)]
    if np.unique(corners).size > 1:
        return 0.0
    dz, dy, dx = volume.spacing_mm
    radius_mm = max(rows * dy, columns * dx) / 2 - 4
    angles = np.arange(0, 2 * np.pi, 1 / radius_mm)
    y = np.round((rows - 1) / 2 + radius_mm / dy * np.sin(angles)).astype(int)
    x = np.round((columns - 1) / 2 + radius_mm / dx * np.cos(angles)).astype(int)
    shown = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
    return np.count_nonzero(lungs[:, y[shown], x[shown]]) * dz
