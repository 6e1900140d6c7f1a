"""What the demo prints. Every number is read from the objects that the archive received."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path

import typer
from PIL import Image

from pulmonode.cli.shared import print_table, printable
from pulmonode.dicom_io.concepts import concept_code
from pulmonode.dicom_io.rounding import rounded
from pulmonode.node.demo.reading import Report, Value, read_report
from pulmonode.node.demo.rehearsal import RoundTrip

INDENT = "  "
MAX_LESIONS = 5
MAX_UNSENT = 5
UNITS = {"1": "", "[hnsf'U]": "HU"}
REGION_COLUMNS = {
    "volume": "volume",
    "mean_attenuation": "mean",
    "opacity_percent": "opacity",
    "ground_glass_percent": "ground glass",
    "consolidation_percent": "consolidation",
    "severity_score": "severity",
}


def print_round_trip(trip: RoundTrip) -> None:
    if trip.unsent:
        typer.echo(f"\n{len(trip.unsent)} files were not taken:")
        print_table(([cause] for cause in trip.unsent[:MAX_UNSENT]), indent=INDENT)
    for job in trip.jobs:
        name = printable(job["description"]) or job["series_uid"]
        typer.secho(f"\n{printable(name)} ({job['images']} images): {job['state']}", bold=True)
        if job["state"] != "delivered":
            typer.echo(INDENT + job["reason"])
            continue
        if job["stages"]:
            started = datetime.fromisoformat(job["stages"][0]["started_at"])
            seconds = (datetime.fromisoformat(job["changed_at"]) - started).total_seconds()
            typer.echo(f"{INDENT}Analysed and delivered in {seconds:.1f} s.")
        uids = _uids_by_kind(job["objects"])
        _section("The archive received", [_describe_series(trip, each) for each in uids.values()])
        _print_summary(read_report(trip.dataset(uids["summary_sr"][0])))


def save_page(trip: RoundTrip, job: Mapping, path: Path) -> None:
    picture = trip.dataset(_uids_by_kind(job["objects"])["pictures"][0])
    Image.fromarray(picture.pixel_array).save(path, "PNG", optimize=True)


def _uids_by_kind(objects: Iterable[Mapping]) -> dict[str, list[str]]:
    uids: dict[str, list[str]] = {}
    for sent in objects:
        uids.setdefault(sent["kind"], []).append(sent["sop_instance_uid"])
    return uids


def _describe_series(trip: RoundTrip, uids: list[str]) -> tuple[str, ...]:
    first, size = trip.dataset(uids[0]), sum(len(trip.received[uid]) for uid in uids)
    segments = ", ".join(segment.SegmentLabel.lower() for segment in first.get("SegmentSequence", ()))
    content = f"{len(uids)} pictures" if len(uids) > 1 else segments
    return first.Modality, f"{size / 1000:,.0f} kB", first.SeriesDescription, content


def _print_summary(report: Report) -> None:
    groups = report.groups
    regions = [
        (name, *(_cell(group, key) for key in REGION_COLUMNS))
        for name, group in groups.items()
        if _find(group, "opacity_percent")
    ]
    _section("Its summary SR says", [("", *REGION_COLUMNS.values()), *regions])

    lesions = {name: group for name, group in groups.items() if _find(group, "location")}
    rows = [
        (name, _cell(group, "volume"), _cell(group, "location"), _lesion_score(group))
        for name, group in list(lesions.items())[:MAX_LESIONS]
    ]
    _section(f"{len(rows)} of {len(lesions)} lesions, with scores that hold only if this is pneumonia", rows)

    lines = [
        (concept_code(key).meaning, _show(value))
        for key in ("pneumonia_pattern", "predico_score", "complexity_index")
        for group in groups.values()
        if (value := _find(group, key))
    ]
    lines += [
        (name, f"{sum(value.number is not None for value in group.values())} features")
        for name, group in groups.items()
        if name.endswith("radiomics")
    ]
    _section("Scores, entropy and radiomics", lines)
    _section("Notes", [(note,) for note in report.notes])


def _section(title: str, rows: list) -> None:
    if rows:
        typer.echo(f"\n{INDENT}{title}")
        print_table(rows, indent=2 * INDENT)


def _find(group: dict[str, Value], concept: str) -> Value | None:
    return group.get(concept_code(concept).meaning)


def _cell(group: dict[str, Value], concept: str) -> str:
    value = _find(group, concept)
    return "" if value is None else "withheld" if value.text.startswith("Withheld") else _show(value)


def _lesion_score(group: dict[str, Value]) -> str:
    scores = ((name, _find(group, f"{name.lower()}_score")) for name in ("PSG", "NSG"))
    return " ".join(f"{name} {_show(value)}" for name, value in scores if value)


def _show(value: Value) -> str:
    if value.number is None:
        return value.text
    # A unit in braces is an annotation, such as a score's range.
    unit = "" if value.text.startswith("{") else UNITS.get(value.text, value.text)
    return f"{rounded(value.number, value.text, '')} {unit}".strip()
