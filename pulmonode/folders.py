"""Analysing a tree of many patients: on past a bad series, and without repeating a finished one."""

import hashlib
import json
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pulmonode import context
from pulmonode.api import analyze_loaded, as_profile
from pulmonode.config.profile import Profile
from pulmonode.config.stamps import SHIPPED_WEIGHTS, files_in, statuses
from pulmonode.dicom_io.images import Image
from pulmonode.dicom_io.results import FINDINGS_FILE, STAMP_FILE
from pulmonode.dicom_io.series import FoundSeries, find_series, load_series
from pulmonode.errors import NothingToAnalyse, SettingsError, UnfitInput
from pulmonode.findings import GivenMasks, Lung, Opacity
from pulmonode.progress import Progress, quiet
from pulmonode.version import VERSION

REASON_FORMAT = 1


@dataclass(frozen=True)
class Outcome:
    """What became of one series. `path` is its result's folder, or the file that records the `reason`.

    `resumed` says that an earlier run had finished it.
    """

    series_uid: str
    state: Literal["analysed", "skipped", "refused", "failed"]
    path: Path
    reason: str = ""
    resumed: bool = False


def analyze_folder(
    folder: Path | str,
    out: Path | str,
    profile: Profile | Path | str = "default",
    *,
    masks: Path | str | None = None,
    progress: Progress = quiet,
    report: Callable[[Outcome], None] = lambda outcome: None,
) -> list[Outcome]:
    """Analyse every series under `folder` into a subfolder of `out`, and go on past those that are unfit.

    `masks` is a folder of a researcher's own masks. `report` hears of each series as it is done.
    """
    profile, out = as_profile(profile), Path(out)
    if masks is not None and not Path(masks).is_dir():
        raise SettingsError(f"The folder of masks, {masks}, does not exist.")
    if out.exists() and not out.is_dir():
        raise SettingsError(f"{out} is a file. Give a folder for the results.")
    context.check(profile)
    found = [series for series in find_series(Path(folder)) if not _is_earlier_result(series, out)]
    if not found:
        raise NothingToAnalyse(f"{folder} holds no DICOM files.")
    several = sum(series.is_ct for series in found) > 1
    out.mkdir(parents=True, exist_ok=True)
    method = f"{VERSION} {profile.sha256} {statuses(files_in([SHIPPED_WEIGHTS, profile.model_dump()]))}"
    shelf = context.Shelf(out, profile)
    outcomes = []
    for done, series in enumerate(found):
        if len(found) > 1:
            progress("series", done, len(found))
        own_masks = None if masks is None else Path(masks)
        if own_masks and (several or (own_masks / series.uid).is_dir()):
            own_masks /= series.uid
        mask_files = own_masks and statuses(files_in(own_masks))
        stamp = hashlib.sha256(f"{method} {statuses(series.files)} {mask_files}".encode()).hexdigest()
        outcomes.append(
            _finished(series.uid, out, stamp)
            or _attempt(series, out, profile, own_masks, stamp, shelf, progress)
        )
        report(outcomes[-1])
    if len(found) > 1:
        progress("series", len(found), len(found))
    return outcomes


def _finished(uid: str, out: Path, stamp: str) -> Outcome | None:
    """What an earlier run made of the same files by the same method, if all of it is still there."""
    record, folder = _record_path(out, uid), out / uid
    try:
        if record.exists():
            content = json.loads(record.read_bytes())
            if content["inputs"] == stamp and content["state"] != "failed":
                return Outcome(uid, content["state"], record, content["reason"], resumed=True)
        elif (folder / STAMP_FILE).read_text() == stamp:
            objects = json.loads((folder / FINDINGS_FILE).read_bytes())["objects"]
            if all((folder / each["path"]).is_file() for each in objects):
                return Outcome(uid, "analysed", folder, resumed=True)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
        pass
    return None


def _record_path(out: Path, uid: str) -> Path:
    return out / f"{uid}.not-analysed.json"


def _is_earlier_result(series: FoundSeries, out: Path) -> bool:
    """`out` may lie inside the folder that is searched."""
    return not series.is_ct and series.files[0].resolve().parents[1:2] == (out.resolve(),)


def _attempt(
    found: FoundSeries,
    out: Path,
    profile: Profile,
    masks: Path | None,
    stamp: str,
    shelf: context.Shelf,
    progress: Progress,
) -> Outcome:
    record = _record_path(out, found.uid)
    if (out / found.uid).is_dir():
        (out / found.uid / STAMP_FILE).unlink(missing_ok=True)
    try:
        series = load_series(found.files, progress=progress)
        given = _read_masks(Image.of_series(series), masks) if masks else None
        result = analyze_loaded(series, out / found.uid, profile, given, progress, shelf.beside(series))
    except UnfitInput as cause:
        skipped = isinstance(cause, NothingToAnalyse)
        outcome = Outcome(found.uid, "skipped" if skipped else "refused", record, str(cause))
    except (SettingsError, OSError):
        raise
    except Exception as error:  # noqa: BLE001 - a bug on one scan must not cost a cohort the others
        # Where it was raised, and not its message, which could quote the header.
        place = traceback.extract_tb(error.__traceback__)[-1]
        reason = (
            f"A fault in Pulmonode: {type(error).__name__} at {Path(place.filename).name}:{place.lineno}."
        )
        outcome = Outcome(found.uid, "failed", record, reason)
    else:
        record.unlink(missing_ok=True)
        shelf.add(result.folder)
        (result.folder / STAMP_FILE).write_text(stamp)
        return Outcome(found.uid, "analysed", result.folder)
    content = {
        "format": REASON_FORMAT,
        "series_uid": found.uid,
        "state": outcome.state,
        "reason": outcome.reason,
        "files": len(found.files),
        "first_file": str(found.files[0]),
        "inputs": stamp,
    }
    record.write_text(json.dumps(content, indent=1) + "\n")
    return outcome


def _read_masks(image: Image, folder: Path) -> GivenMasks:
    lungs, opacities = _mask_file(folder, "lungs"), _mask_file(folder, "opacities", "lesions")
    if not (lungs or opacities):
        raise UnfitInput(
            f"{folder} holds no mask named lungs, opacities or lesions (.nii.gz, .nrrd or .dcm)."
        )
    return GivenMasks(
        lungs=image.read_labels(lungs, meaning=Lung) if lungs else None,
        opacities=image.read_labels(opacities, meaning=Opacity) if opacities else None,
    )


def _mask_file(folder: Path, *names: str) -> Path | None:
    files = [
        path
        for path in sorted(folder.glob("*.*"))
        if path.name.lower().partition(".")[0] in names
        and path.name.lower().endswith((".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".dcm"))
    ]
    if len(files) > 1:
        raise UnfitInput(f"{folder} holds both {files[0].name} and {files[1].name}. Keep one.")
    return files[0] if files else None
