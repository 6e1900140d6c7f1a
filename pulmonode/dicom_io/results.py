"""A result as a folder: its DICOM objects and findings.json, written whole or not at all."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from numbers import Integral
from pathlib import Path

from pydicom.dataset import Dataset

from pulmonode.config.objects import DEFAULT_OPTIONS, KINDS, ObjectKind, ObjectOptions
from pulmonode.dicom_io.disk import sync
from pulmonode.dicom_io.errors import hushed, unfit_if_damaged
from pulmonode.dicom_io.headers import read_file, text
from pulmonode.dicom_io.identity import derive_uid, is_uid
from pulmonode.dicom_io.objects import Authoring
from pulmonode.dicom_io.pictures.capture import Pictures, refusal_series
from pulmonode.dicom_io.seg import Segmentation, build_seg, segmentations
from pulmonode.dicom_io.series import Series
from pulmonode.dicom_io.source import describe_source, patient_and_study
from pulmonode.dicom_io.sr import build_segment_report, build_summary
from pulmonode.dicom_io.succession import FINDINGS_FILE, Digest
from pulmonode.errors import SettingsError, UnfitInput
from pulmonode.findings import RESEARCH_USE, Findings, Measurement
from pulmonode.version import VERSION

FINDINGS_FORMAT = 1
STAMP_FILE = ".inputs"
"""By which `analyze` knows a finished series when it resumes."""

_OBJECT_FILE = re.compile(rf"({'|'.join(KINDS)})(\+[a-z_]+)*(\.\d+)?\.dcm")

Variants = dict[str, tuple[ObjectKind, ObjectOptions]]
"""By each variant's name, in sending order: its kind, and options that ask for it."""
Built = tuple[str, str, Dataset]
"""An object with its kind and file name."""


@dataclass(frozen=True)
class ResultObject:
    kind: str
    path: Path
    sop_class_uid: str
    sop_instance_uid: str


@dataclass(frozen=True, eq=False)
class Result:
    """`uid` is the result's identity, and `objects` are in sending order."""

    findings: Findings
    folder: Path
    uid: str
    objects: tuple[ResultObject, ...]


def write_result(
    series: Series,
    findings: Findings,
    folder: Path,
    wanted: Iterable[ObjectOptions] = (DEFAULT_OPTIONS,),
    standing: Digest | None = None,
) -> Result:
    """Write `folder`, with each object that one of `wanted` asks for and no other.

    If it holds this very result, its bytes are kept; another result is replaced. `standing` is what the
    archive already has: the result is either that one again, byte for byte, or says that it replaces it.
    """
    with hushed():
        with unfit_if_damaged("The patient or study information"):
            source, identity = describe_source(series), patient_and_study(series.header)
        document: dict[str, object] = {
            "source": source,
            "provenance": asdict(findings.provenance),
            "extraction": findings.extraction,
            "partial": findings.partial,
            "warnings": findings.warnings,
            "measurements": [_plain(measurement) for measurement in findings.measurements],
            "inputs": [_plain(measurement) for measurement in findings.inputs],
        }
        masks = segmentations(findings.masks, series)
        content_uid = _content_uid(document, identity, masks)
        replaces, time = None, datetime.now().replace(microsecond=0)
        if standing and standing.content_uid == content_uid:
            replaces, time = standing.replaces, standing.written_at or time
        elif standing:
            replaces = standing.replaced_by(source)
        document |= {"content_uid": content_uid, "replaces": replaces and asdict(replaces)}
        seed = derive_uid(content_uid, ascii(replaces)) if replaces else content_uid
        authoring = Authoring(seed, series, findings, time, replaces=replaces)
        variants = _variants(wanted)
        # An object keeps its UIDs whatever else is asked for, but a folder with other objects is another.
        uid = authoring.uid_of("result", *variants)
        objects = _stored_objects(folder, uid)
        if objects is None:
            objects = _store(folder, uid, _build(authoring, masks, variants), document)
    return Result(findings, folder, uid, objects)


def write_not_analysed(
    files: Iterable[Path], reason: str, folder: Path
) -> tuple[str, tuple[ResultObject, ...]] | None:
    """Write the picture that says why a series has no result, and return the folder's UID and objects.

    None if no file says which study the picture would belong to.
    """
    with hushed():
        if (header := _first_header(files)) is None:
            return None
        series = (
            text(header, keyword) for keyword in ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription")
        )
        facts = ascii([VERSION, reason, *series, _values_of(patient_and_study(header))])
        uid = str(derive_uid("not analysed", facts))
        return uid, _store(folder, uid, _numbered("not_analysed", refusal_series(header, reason, uid)), None)


def require_replaceable(folder: Path) -> None:
    """Only an empty folder or an earlier result may be written over."""
    if not folder.exists():
        return
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else {folder.name}
    if not all(map(_OBJECT_FILE.fullmatch, names - {FINDINGS_FILE, STAMP_FILE})):
        raise SettingsError(f"{folder} holds files that are not a result. Move them, or give another folder.")


def _variants(wanted: Iterable[ObjectOptions]) -> Variants:
    found = {each.variant(kind): (kind, each) for each in wanted for kind in each.objects}
    ordered = sorted(found, key=lambda name: (KINDS.index(found[name][0]), name))
    return {name: found[name] for name in ordered if name != "not_analysed"}


def _build(common: Authoring, masks: list[Segmentation], variants: Variants) -> Iterator[Built]:
    """One object at a time, since the overlays of a long scan would not fit in memory together."""
    by_name = {each.name: each for each in masks}
    pictures = Pictures(common)
    segs: dict[str, Dataset] = {}
    for variant, (kind, options) in variants.items():
        authoring, (name, _, form) = replace(common, options=options), kind.partition("_")
        standard_title = options.sr_title == "standard"
        if kind == "pictures":
            yield from _numbered(kind, pictures.key_series())
        elif kind == "overlays":
            yield from _numbered(kind, pictures.overlay_series())
        elif kind == "summary_pdf":
            yield kind, f"{variant}.dcm", pictures.pdf()
        elif kind == "summary_sr":
            yield kind, f"{variant}.dcm", build_summary(authoring, standard_title=standard_title)
        elif segmentation := by_name.get(name):
            if (key := options.variant(f"{name}_seg")) not in segs:
                labelmap = options.seg_type == "labelmap"
                segs[key] = build_seg(
                    authoring, segmentation, labelmap=labelmap, empty_frames=options.empty_frames
                )
            built = segs[key]
            if form == "sr":
                built = build_segment_report(authoring, segmentation, built, standard_title=standard_title)
            yield kind, f"{variant}.dcm", built


def _numbered(kind: str, datasets: Iterable[Dataset]) -> Iterator[Built]:
    return ((kind, f"{kind}.{each.InstanceNumber:03d}.dcm", each) for each in datasets)


def _first_header(files: Iterable[Path]) -> Dataset | None:
    """Of the first file that says which study it belongs to."""
    for path in sorted(files):
        with suppress(UnfitInput, FileNotFoundError), unfit_if_damaged("A file"):
            header = read_file(path, only=[])
            if is_uid(patient_and_study(header).get("StudyInstanceUID")):
                return header
    return None


def _plain(measurement: Measurement) -> dict[str, object]:
    """NumPy's numbers are not JSON's."""
    value = measurement.value
    if not isinstance(value, str | None):
        value = int(value) if isinstance(value, Integral) else float(value)
    return vars(measurement) | {"value": value}


def _content_uid(document: dict[str, object], identity: Dataset, masks: list[Segmentation]) -> str:
    """A hash of the source and of all that the result says, so that different results never share it."""
    digest = hashlib.sha256(json.dumps(document).encode())
    digest.update(ascii(_values_of(identity)).encode())
    for segment in (segment for segmentation in masks for segment in segmentation.segments):
        digest.update(f"{segment.region} {list(segment.frames)}".encode())
        for frame in segment.frames.values():
            digest.update(frame)
    return str(derive_uid(digest.hexdigest()))


def _values_of(identity: Dataset) -> list[tuple[int, str]]:
    return [(each.tag, str(each.value)) for each in identity.iterall() if each.VR != "SQ"]


def _stored_objects(folder: Path, uid: str) -> tuple[ResultObject, ...] | None:
    """The objects of this very result, if the folder has them all."""
    try:
        stored = json.loads((folder / FINDINGS_FILE).read_bytes())
        objects = tuple(ResultObject(**each | {"path": folder / each["path"]}) for each in stored["objects"])
        return objects if stored["uid"] == uid and all(each.path.is_file() for each in objects) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _store(
    given: Path, uid: str, built: Iterable[Built], document: Mapping[str, object] | None
) -> tuple[ResultObject, ...]:
    folder = given.resolve()
    require_replaceable(folder)
    # Fixed names, so that the next attempt clears what a killed one left.
    draft, old = (folder.with_name(f".{folder.name}.{state}") for state in ("draft", "old"))
    for leftover in (draft, old):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        objects = []
        for kind, name, dataset in built:
            dataset.save_as(draft / name, enforce_file_format=True)
            objects.append(
                ResultObject(kind, given / name, str(dataset.SOPClassUID), str(dataset.SOPInstanceUID))
            )
        if document is not None:
            listed = [vars(each) | {"path": each.path.name} for each in objects]
            whole = {"format": FINDINGS_FORMAT, "uid": uid, "notice": RESEARCH_USE, "objects": listed}
            content = json.dumps({**whole, **document}, indent=1, ensure_ascii=False)
            (draft / FINDINGS_FILE).write_text(content + "\n", "utf-8")
        for path in (*draft.iterdir(), draft):
            sync(path)
        if folder.exists():
            folder.rename(old)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    sync(folder.parent)
    shutil.rmtree(old, ignore_errors=True)
    return tuple(objects)
