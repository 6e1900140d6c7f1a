"""Radiomics as a step of the pipeline."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from pulmonode.analysis.compiled import in_threads
from pulmonode.analysis.grid import bounding_box
from pulmonode.analysis.radiomics import engine, reference
from pulmonode.analysis.radiomics.engine import STAGE, Outcome
from pulmonode.analysis.radiomics.scan import Scan
from pulmonode.analysis.radiomics.units import unit_of
from pulmonode.config.radiomics import Parameters, RadiomicsSettings
from pulmonode.errors import UnfitInput
from pulmonode.findings import Masks, Measurement, StepResult
from pulmonode.progress import Progress, quiet
from pulmonode.volume import Mask, Volume

Evaluate = Callable[[Scan, Scan, Parameters, Progress], Outcome]
ENGINES: dict[str, Evaluate] = {"numba": engine.evaluate, "pyradiomics": reference.evaluate}


def measure(
    volume: Volume, masks: Masks, settings: RadiomicsSettings, progress: Progress = quiet
) -> StepResult:
    """Every feature of every region, or of its largest slices."""
    columns = _columns(settings)
    volume, masks = _cropped(volume, masks, settings)
    measurements: list[Measurement] = []
    warnings: list[str] = []
    for number, region in enumerate(settings.regions):

        def share(stage: str, done: int, total: int, number: int = number) -> None:
            if done or not number:
                progress(stage, number * total + done, len(settings.regions) * total)

        try:
            outcomes = _outcomes(volume, _mask_of(masks, region), region, settings, share)
        except UnfitInput as error:
            outcomes = {region: str(error)}
        if settings.slices and len(outcomes) < settings.slices:
            measured = sum(not isinstance(outcome, str) for outcome in outcomes.values())
            warnings.append(f"Radiomics covers {measured} slices, not the profile's {settings.slices}.")
        if any(isinstance(outcome, dict) for outcome in outcomes.values()):
            measurements.append(_voxel_size(volume, settings, region))
        for name, outcome in outcomes.items():
            measurements += _measurements(name, outcome, columns)
    progress(STAGE, 1, 1)
    return StepResult(tuple(measurements), tuple(warnings))


def warm_up(settings: RadiomicsSettings) -> None:
    """Compile, or load from the cache, every kernel that `measure` will use."""
    if settings.engine == "pyradiomics":
        reference.extractor(settings.parameters)
        return
    # The profile's own widths and limits could stop so small an image before it reaches a kernel.
    profile, dimensions = settings.parameters, settings.dimensions
    parameters = Parameters.model_validate(
        {
            "imageType": {kind: {"sigma": [1.0]} for kind in profile.imageType},
            "setting": {
                "normalize": profile.setting.normalize,
                "resampledPixelSpacing": [0.93] * dimensions if profile.setting.resamples else None,
            },
        }
    )
    noise = np.random.default_rng(0).normal(-500, 50, (8,) * dimensions)
    for dtype in (np.int16, np.float32):
        image, mask = (
            Scan.from_array(part, (1.0,) * dimensions) for part in (noise.astype(dtype), noise < -450)
        )
        engine.evaluate(image, mask, parameters)


def _cropped(volume: Volume, masks: Masks, settings: RadiomicsSettings) -> tuple[Volume, Masks]:
    """To the lungs, if no feature looks beyond its region. That spares a mask of the scan's size."""
    parameters = settings.parameters
    looks_beyond = (
        parameters.setting.normalize
        or parameters.setting.resamples
        or set(parameters.imageType) != {"Original"}
    )
    if looks_beyond or settings.slices or not (box := bounding_box(masks.lungs)):
        return volume, masks
    lobes = None if masks.lobes is None else masks.lobes[box]
    return replace(volume, hu=volume.hu[box]), Masks(masks.lungs[box], masks.opacities[box], lobes)


def _mask_of(masks: Masks, region: str) -> Mask:
    try:
        mask = masks.region(region)
    except KeyError:
        raise UnfitInput("The lobes are withheld.") from None
    if not mask.any():
        raise UnfitInput("The region is empty.")
    return mask


def _outcomes(
    volume: Volume, mask: Mask, region: str, settings: RadiomicsSettings, progress: Progress
) -> dict[str, Outcome | str]:
    """By the name under which they are filed: the features, or why there are none."""

    def outcome_of(hu: NDArray, inside: Mask, progress: Progress) -> Outcome | str:
        spacing_mm = volume.spacing_mm[-hu.ndim :]
        scans = Scan.from_array(hu, spacing_mm), Scan.from_array(inside, spacing_mm)
        try:
            return ENGINES[settings.engine](*scans, settings.parameters, progress)
        except UnfitInput as error:
            return str(error)

    if not settings.slices:
        return {region: outcome_of(volume.hu, mask, progress)}
    areas = np.array([np.count_nonzero(plane) for plane in mask])
    largest = sorted(z for z in np.argsort(-areas, kind="stable")[: settings.slices] if areas[z])
    done, lock = count(1), Lock()

    def slice_outcome(z: int) -> Outcome | str:
        outcome = outcome_of(volume.hu[z], mask[z], quiet)
        with lock:
            progress(STAGE, next(done), len(largest))
        return outcome

    progress(STAGE, 0, len(largest))
    # pyradiomics makes no promise about threads.
    outcomes = (
        in_threads(slice_outcome, largest) if settings.engine == "numba" else map(slice_outcome, largest)
    )
    return {f"slice_{z + 1}": outcome for z, outcome in zip(largest, outcomes, strict=True)}


def _columns(settings: RadiomicsSettings) -> list[tuple[str, str, bool]]:
    """Each feature's name, its unit, and whether it goes into the SR."""
    dimensions, in_hu = settings.dimensions, not settings.parameters.setting.normalize
    return [
        (name, unit_of(name, dimensions=dimensions, in_hu=in_hu), settings.reports(name))
        for name in settings.parameters.names(dimensions)
    ]


def _measurements(
    region: str, outcome: Outcome | str, columns: list[tuple[str, str, bool]]
) -> list[Measurement]:
    if isinstance(outcome, str):
        # The export keeps its columns, while the SR gives the cause once instead of for each feature.
        withheld = [Measurement(name, None, unit, region, outcome, False) for name, unit, _ in columns]
        return [Measurement("radiomics", None, "1", region, outcome), *withheld]
    return [
        Measurement(name, None, unit, region, value, reported)
        if isinstance(value := outcome[name], str)
        else Measurement(name, value, unit, region, reported=reported)
        for name, unit, reported in columns
    ]


def _voxel_size(volume: Volume, settings: RadiomicsSettings, region: str) -> Measurement:
    setting = settings.parameters.setting
    steps = volume.spacing_mm[::-1][: settings.dimensions]
    if setting.resampledPixelSpacing and setting.resamples:
        steps = tuple(asked or own for asked, own in zip(setting.resampledPixelSpacing, steps, strict=True))
    return Measurement("voxel_size", " x ".join(f"{step:.2f}" for step in steps) + " mm", "1", region)
