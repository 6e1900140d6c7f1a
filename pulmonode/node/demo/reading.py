"""Reading a measurement report back, as any receiver would."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydicom import Dataset

MEASUREMENT_GROUP, TRACKING_IDENTIFIER = "125007", "112039"


@dataclass(frozen=True)
class Value:
    """A number, whose `text` is then its unit, or a text."""

    number: float | None
    text: str


@dataclass(frozen=True)
class Report:
    notes: list[str]
    groups: dict[str, dict[str, Value]]
    """The values by their concept's meaning, in groups by tracking identifier."""


def read_report(report: Dataset) -> Report:
    notes = [f"{name}: {value.text}" for name, value in _values(report)]
    groups = {
        next(_with_code(group, TRACKING_IDENTIFIER)).TextValue: dict(_values(group))
        for section in report.ContentSequence
        for group in _with_code(section, MEASUREMENT_GROUP)
    }
    return Report(notes, groups)


def _with_code(parent: Dataset, code: str) -> Iterator[Dataset]:
    for child in parent.get("ContentSequence", ()):
        if child.ConceptNameCodeSequence[0].get("CodeValue") == code:
            yield child


def _values(parent: Dataset) -> Iterator[tuple[str, Value]]:
    for child in parent.ContentSequence:
        name = child.ConceptNameCodeSequence[0].CodeMeaning
        if child.ValueType == "NUM":
            measured = child.MeasuredValueSequence[0]
            unit = measured.MeasurementUnitsCodeSequence[0].CodeValue
            yield name, Value(measured.FloatingPointValue, unit)
        elif child.ValueType == "TEXT" and child.RelationshipType == "CONTAINS":
            yield name, Value(None, child.TextValue)
