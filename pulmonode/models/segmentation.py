"""The segmentation step: each part from its engine or from the researcher, cleaned and checked."""

import hashlib
from dataclasses import dataclass

import numpy as np

from pulmonode.analysis import gaps
from pulmonode.analysis import masks as tidy
from pulmonode.analysis.plausibility import Verdict, body_planes, check_lungs, doubt_about_lobes
from pulmonode.config.segmentation import SegmentationSettings
from pulmonode.errors import NothingToAnalyse, UnfitInput
from pulmonode.findings import GivenMasks, Masks, region_name
from pulmonode.models.engines import load_engine
from pulmonode.models.engines.base import Engine, Part
from pulmonode.progress import Progress, quiet
from pulmonode.volume import Labels, Volume

STAGE = "segment"
PARTS: tuple[Part, ...] = ("lungs", "opacities", "lobes")
CUTS = {"bases": "the bases", "apices": "the apices", "side": "the edge of the field of view"}
LOBES_ESTIMATED = "The lobes are estimated; their boundaries may not follow the fissures."


@dataclass(frozen=True, eq=False, kw_only=True)
class Segmentation:
    """`no_lobes` is the reason why `masks.lobes` is None. `partial` means that the lungs are cut off."""

    masks: Masks
    warnings: tuple[str, ...]
    no_lobes: str
    partial: bool
    engine: str
    weights_sha256: str


class _Run:
    """The engines at work on one volume."""

    def __init__(self, volume: Volume, settings: SegmentationSettings) -> None:
        self.volume, self.settings = volume, settings
        self.used: dict[Part, Engine] = {}

    def part(self, part: Part, lungs: Labels | None) -> Labels:
        engine = self.used[part] = load_engine(getattr(self.settings, part), part, self.settings.device)
        return engine.segment(self.volume, lungs)


def segment(
    volume: Volume,
    settings: SegmentationSettings,
    *,
    given: GivenMasks | None = None,
    progress: Progress = quiet,
) -> Segmentation:
    """Raises NothingToAnalyse for no lungs, IncompleteSeries for a gap in them, UnfitInput for a bad mask."""
    load_engines(settings)
    given = given or GivenMasks()
    run = _Run(volume, settings)
    progress(STAGE, 0, 3)
    lungs = _lungs(run, given)
    verdict = _check(volume, lungs)
    warnings = [*_warnings(verdict), *gaps.gap_warnings(volume)]
    if verdict.missing and given.lungs is None:
        lungs[lungs == verdict.missing] = 0
    progress(STAGE, 1, 3)

    if given.opacities is None:
        opacities = run.part("opacities", lungs)
    else:
        opacities = given.opacities.copy()
        lungs = _widen_to(lungs, opacities, volume)
        gaps.require_lungs_clear_of_gaps(volume, lungs)
    tidy.classify_opacities(volume.hu, lungs, opacities, settings.consolidation_hu)
    progress(STAGE, 2, 3)

    lobes, no_lobes = _lobes(run, lungs, verdict)
    if settings.lobes:
        warnings.append(f"The lobes are withheld: {no_lobes}." if no_lobes else LOBES_ESTIMATED)
    progress(STAGE, 3, 3)

    names = {part: engine.name for part, engine in run.used.items()}
    names |= {part: "given mask" for part in PARTS if getattr(given, part, None) is not None}
    digests = [engine.sha256 for engine in run.used.values()]
    return Segmentation(
        masks=Masks(lungs, opacities, lobes),
        warnings=tuple(warnings),
        no_lobes=no_lobes,
        partial=bool(verdict.cut),
        engine="; ".join(f"{part}: {names[part]}" for part in PARTS if part in names)
        if len(set(names.values())) > 1
        else names["lungs"],
        weights_sha256=hashlib.sha256("".join(digests).encode()).hexdigest(),
    )


def load_engines(settings: SegmentationSettings) -> None:
    """Read all weights now, so that a wrong setting shows before any work is done."""
    for part in PARTS:
        if chosen := getattr(settings, part):
            load_engine(chosen, part, settings.device)


def _lungs(run: _Run, given: GivenMasks) -> Labels:
    if given.lungs is None:
        lungs = run.part("lungs", None)
        first, last = body_planes(run.volume)
        lungs[:first] = lungs[last + 1 :] = 0
        return tidy.open_and_close(lungs) if run.settings.cleanup == "open-close" else lungs
    if not given.lungs.any():
        raise UnfitInput("The given lung mask is empty.")
    sides = tidy.sides_by_position(given.lungs)
    if sides is None:
        return tidy.fill_from_nearest(run.part("lungs", None), given.lungs > 0, run.volume.spacing_mm)
    return sides


def _check(volume: Volume, lungs: Labels) -> Verdict:
    """A gap may be why the lungs are absent or implausible, and then more slices may yet put it right."""
    try:
        verdict = check_lungs(volume, lungs)
    except NothingToAnalyse:
        gaps.require_no_hiding_place(volume)
        raise
    except UnfitInput:
        gaps.require_lungs_clear_of_gaps(volume, lungs)
        raise
    gaps.require_lungs_clear_of_gaps(volume, lungs)
    if verdict.missing:
        gaps.require_no_hiding_place(volume, axes=(2,))
    return verdict


def _widen_to(lungs: Labels, opacities: Labels, volume: Volume) -> Labels:
    """A researcher's lesions are measured whole, also where they reach a little beyond the lung mask."""
    marked = opacities > 0
    if marked.any() and (share := np.mean(lungs[marked] == 0)) > 0.5:
        raise UnfitInput(f"The given opacities are implausible: {share:.0%} of them lie outside the lungs.")
    return tidy.fill_from_nearest(lungs, marked | (lungs > 0), volume.spacing_mm)


def _lobes(run: _Run, lungs: Labels, verdict: Verdict) -> tuple[Labels | None, str]:
    if run.settings.lobes is None:
        return None, "the profile leaves the lobes out"
    if verdict.cut:
        return None, "the lungs are cut off"
    if verdict.missing:
        return None, "one lung is missing"
    lobes = tidy.fit_lobes(run.part("lobes", lungs), lungs, run.volume.spacing_mm)
    doubt = doubt_about_lobes(run.volume, lobes)
    return (None, doubt) if doubt else (lobes, "")


def _warnings(verdict: Verdict) -> list[str]:
    warnings = []
    if verdict.cut:
        warnings.append(f"The lungs are cut off at {' and '.join(CUTS[where] for where in verdict.cut)}.")
    if verdict.missing:
        name = region_name(verdict.missing).replace("_", " ")
        warnings.append(f"No aerated {name} was found: it may be removed, collapsed or wholly consolidated.")
    return warnings
