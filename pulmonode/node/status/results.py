"""A stored result as the page shows it: views of findings.json, and the pictures that the PACS got."""

import io
import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pydicom
from PIL import Image

from pulmonode.dicom_io.concepts import REGIONS, concept_code, is_radiomics, region_of
from pulmonode.dicom_io.errors import hushed
from pulmonode.dicom_io.succession import FINDINGS_FILE
from pulmonode.dicom_io.words import amount
from pulmonode.findings import CHANGE, SCORES, Lobe, Lung, Measurement, Opacity, region_name

_ANATOMY = [name for name in REGIONS if name in ("lungs", *map(region_name, (*Lung, *Lobe)))]
_OPACITIES = ["opacities", *map(region_name, Opacity)]


@dataclass(frozen=True)
class Cell:
    text: str = ""
    note: int | None = None
    """Its number among the table's notes."""


@dataclass
class Table:
    title: str
    columns: list[str]
    is_open: bool
    rows: list[tuple[str, list[Cell]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def cell(self, measurement: Measurement | None) -> Cell:
        if measurement is None:
            return Cell()
        if measurement.note and measurement.note not in self.notes:
            self.notes.append(measurement.note)
        return Cell(amount(measurement), self.notes.index(measurement.note) + 1 if measurement.note else None)


@dataclass(frozen=True)
class Report:
    warnings: list[str]
    provenance: dict[str, str]
    tables: list[Table]


def read_report(folder: Path) -> Report | None:
    """With the values that the SRs hold. None if the file is gone or damaged."""
    try:
        document = json.loads((folder / FINDINGS_FILE).read_bytes())
        measurements = [Measurement(**each) for each in document["measurements"] if each["reported"]]
    except (FileNotFoundError, ValueError, KeyError):
        return None
    of_parts = {
        each.concept
        for each in measurements
        if each.region in _ANATOMY[1:] and not is_radiomics(each.concept)
    }
    groups: dict[tuple[int, str], list[Measurement]] = defaultdict(list)
    for each in measurements:
        groups[_table_of(each, of_parts)].append(each)
    tables = [
        _table(title, groups[place, title], is_open=place < 2)
        for place, title in sorted(groups, key=lambda key: key[0])
    ]
    partial = ["The numbers describe only the scanned part of the lungs."] if document["partial"] else []
    return Report(partial + document["warnings"], document["provenance"], tables)


def _table_of(measurement: Measurement, of_parts: set[str]) -> tuple[int, str]:
    """Its place in the order of reading, and its title."""
    region = measurement.region
    if is_radiomics(measurement.concept):
        return 3, "Radiomics"
    if region in _ANATOMY and measurement.concept in of_parts:
        return 0, "Lungs and lobes"
    if region in _OPACITIES and measurement.concept in of_parts:
        return 0, "Opacities"
    if region.startswith("lesion_"):
        return 2, "Lesions"
    if region in (SCORES, CHANGE):
        return 1, region_of(region).name
    return 2, region_of(region).name + (", in detail" if region in (*_ANATOMY, *_OPACITIES) else "")


def _table(title: str, measurements: list[Measurement], *, is_open: bool) -> Table:
    values = {(each.concept, each.region): each for each in measurements}
    concepts = {each.concept: concept_code(each.concept).meaning for each in measurements}
    present = dict.fromkeys(each.region for each in measurements)
    regions = {key: region_of(key).name for key in (*REGIONS, *present) if key in present}
    if title == "Lesions":
        table = Table(title, list(concepts.values()), is_open)
        table.rows = [
            (name, [table.cell(values.get((c, key))) for c in concepts]) for key, name in regions.items()
        ]
    else:
        table = Table(
            title, list(regions.values()) if len(regions) > 1 or title == "Radiomics" else [], is_open
        )
        table.rows = [
            (name, [table.cell(values.get((key, r))) for r in regions]) for key, name in concepts.items()
        ]
    return table


def as_png(path: Path) -> bytes:
    """Of one of our own Secondary Capture images, which are uncompressed RGB."""
    with hushed():
        picture = pydicom.dcmread(path)
    stream = io.BytesIO()
    Image.frombytes("RGB", (picture.Columns, picture.Rows), picture.PixelData).save(
        stream, "PNG", compress_level=1
    )
    return stream.getvalue()
