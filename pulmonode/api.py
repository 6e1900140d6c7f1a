"""The whole job without a network. The node, the `analyze` command and Python programs all call this.

The pipeline is imported on first use, so that unfit input is refused before torch has loaded.
"""

from collections.abc import Iterable
from pathlib import Path

from pulmonode.config.objects import DEFAULT_OPTIONS, ObjectOptions
from pulmonode.config.profile import Profile, load_profile
from pulmonode.context import gather
from pulmonode.dicom_io import objects
from pulmonode.dicom_io.images import Image, read_image
from pulmonode.dicom_io.results import Result, ResultObject, require_replaceable, write_result
from pulmonode.dicom_io.series import Series, load_series
from pulmonode.dicom_io.succession import Digest
from pulmonode.findings import Findings, GivenMasks
from pulmonode.memory import give_back_memory
from pulmonode.progress import Progress, quiet
from pulmonode.volume import Volume

__all__ = ["Result", "ResultObject", "analyze", "analyze_series", "warm_up"]


def warm_up(profile: Profile) -> None:
    """Load and compile what the first analysis would otherwise wait for."""
    from pulmonode import pipeline

    pipeline.warm_up(profile)
    objects.warm_up()
    give_back_memory()


def analyze(
    image: Image | Volume | Path | str,
    profile: Profile | Path | str = "default",
    *,
    masks: GivenMasks | None = None,
    progress: Progress = quiet,
) -> Findings:
    """Analyse one CT and write nothing. A path is a DICOM folder or any file that SimpleITK reads.

    It knows no patient, so the scores that need the clinical table are withheld.
    """
    profile = as_profile(profile)
    if isinstance(image, Path | str):
        image = read_image(image, progress=progress)
    from pulmonode import pipeline

    volume = image.volume if isinstance(image, Image) else image
    return pipeline.analyze(volume, profile, masks=masks, progress=progress)


def analyze_series(
    files: Iterable[Path],
    out: Path | str,
    profile: Profile | Path | str,
    *,
    earlier: Iterable[Path] = (),
    wanted: Iterable[ObjectOptions] = (DEFAULT_OPTIONS,),
    progress: Progress = quiet,
) -> Result:
    """Analyse the files of one series, and write the folder `out` whole or not at all.

    `earlier` are folders of results from the same site: the patient's earlier studies, for the change over
    time, and the study's other reconstructions, for a score. `wanted` says which objects are written.
    """
    profile = as_profile(profile)
    series = load_series(files, progress=progress)
    return analyze_loaded(series, Path(out), profile, None, progress, earlier, wanted)


def as_profile(profile: Profile | Path | str) -> Profile:
    return profile if isinstance(profile, Profile) else load_profile(profile)


def analyze_loaded(
    series: Series,
    out: Path,
    profile: Profile,
    masks: GivenMasks | None,
    progress: Progress,
    earlier: Iterable[Path] = (),
    wanted: Iterable[ObjectOptions] = (DEFAULT_OPTIONS,),
    standing: Digest | None = None,
) -> Result:
    require_replaceable(out)
    context = gather(series, profile, earlier)
    from pulmonode import pipeline

    findings = pipeline.analyze(series.volume, profile, masks=masks, context=context, progress=progress)
    progress("write", 0, 1)
    result = write_result(series, findings, out, wanted, standing)
    give_back_memory()
    progress("write", 1, 1)
    return result
