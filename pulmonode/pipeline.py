"""Volume + profile → Findings: the one path that the node, the commands and the Python API share."""

from dataclasses import replace

import numpy as np

from pulmonode.analysis import change, densitometry
from pulmonode.analysis.entropy import step as entropy
from pulmonode.analysis.lesions import step as lesion_table
from pulmonode.analysis.lesions.find import find_lesions
from pulmonode.analysis.masks import classify_opacities
from pulmonode.analysis.radiomics import step as radiomics
from pulmonode.config.profile import Profile
from pulmonode.config.segmentation import SegmentationSettings
from pulmonode.findings import Context, Findings, GivenMasks, Measured, Provenance
from pulmonode.memory import give_back_memory
from pulmonode.models import extraction, lesion_scores, prognosis
from pulmonode.models.segmentation import load_engines, segment
from pulmonode.phantom import make_phantom
from pulmonode.progress import Progress, quiet
from pulmonode.version import VERSION
from pulmonode.volume import Volume


def analyze(
    volume: Volume,
    profile: Profile,
    *,
    masks: GivenMasks | None = None,
    context: Context | None = None,
    progress: Progress = quiet,
) -> Findings:
    """Raises NothingToAnalyse if the scan shows no lungs, and UnfitInput if its masks cannot be trusted."""
    found = segment(volume, profile.segmentation, given=masks, progress=progress)
    give_back_memory()
    steps = [
        densitometry.measure(volume, found.masks, profile.densitometry, progress, no_lobes=found.no_lobes)
    ]
    if profile.lesions:
        lesions = find_lesions(volume, found.masks, profile.lesions)
        steps.append(lesion_table.measure(volume, found.masks, profile.lesions, progress, lesions=lesions))
        if profile.lesions.pneumonia_scores:
            steps.append(
                lesion_scores.measure(volume, lesions, profile.lesions, progress, partial=found.partial)
            )
    if profile.entropy:
        steps.append(entropy.measure(volume, found.masks, profile.entropy, progress))
    if profile.radiomics:
        steps.append(radiomics.measure(volume, found.masks, profile.radiomics, progress))
    scan = Measured(
        acquisition=volume.acquisition,
        measurements=tuple(measurement for step in steps for measurement in step.measurements),
        extraction=extraction.describe(profile, masks),
        partial=found.partial,
    )
    context = context or Context()
    scores, inputs = prognosis.measure(scan, context, profile)
    return Findings(
        masks=found.masks,
        measurements=(*scan.measurements, *change.measure(scan, context), *scores),
        warnings=(
            *volume.warnings,
            *found.warnings,
            *(warning for step in steps for warning in step.warnings),
        ),
        partial=found.partial,
        extraction=scan.extraction,
        inputs=tuple(inputs),
        provenance=Provenance(
            version=VERSION,
            engine=found.engine,
            weights_sha256=found.weights_sha256,
            profile=profile.name,
            profile_sha256=profile.sha256,
        ),
    )


def warm_up(profile: Profile) -> None:
    """Load the weights and compile the kernels, so that the first scan is as quick as the next."""
    load_engines(profile.segmentation)
    prognosis.warm_up(profile)
    # On a coarser grid the lobes would be withheld, and their kernels left for the first scan to compile.
    phantom = make_phantom(spacing_mm=(2.0, 3.0, 3.0))
    found = segment(phantom, SegmentationSettings(device=profile.segmentation.device))
    for volume in (phantom, replace(phantom, hu=phantom.hu.astype(np.float32))):
        classify_opacities(
            volume.hu, found.masks.lungs, found.masks.opacities, profile.segmentation.consolidation_hu
        )
        densitometry.measure(volume, found.masks, profile.densitometry, quiet, no_lobes=found.no_lobes)
    if profile.lesions:
        lesion_table.warm_up(profile.lesions)
    if profile.entropy:
        entropy.warm_up(profile.entropy)
    if profile.radiomics:
        radiomics.warm_up(profile.radiomics)
