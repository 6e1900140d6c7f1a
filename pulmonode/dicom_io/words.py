"""The findings as lines of text, for the top of the summary SR.

Viewers show a measurement group as a long list with units in code, and some hide the comment on a number.
"""

from pulmonode.dicom_io.concepts import concept_code
from pulmonode.dicom_io.rounding import rounded
from pulmonode.findings import CHANGE, RISK, SCORES, Measurement

_TOLD_IN_FULL = ("lungs", SCORES, CHANGE)

# What the one line of any other region holds.
_BRIEF = {
    "volume": "",
    "location": "",
    "distribution": "",
    "pattern": "",
    "opacity_percent": "opacity",
    "ground_glass_percent": "ground glass",
    "consolidation_percent": "consolidation",
    "severity_score": "severity",
    "complexity_index": "complexity index",
}

_TOP_OF_SCALE = {"earlier_severity_score": 25, "predico_score": 9, "psg_score": 1, "nsg_score": 1}


def top_of_scale(measurement: Measurement) -> int | None:
    """The highest value of a score that starts at 0. None for anything else, such as a change."""
    if measurement.concept == "severity_score":
        return 25 if measurement.region == "lungs" else 5 if measurement.region.endswith("_lobe") else None
    return 1 if measurement.concept.startswith(RISK) else _TOP_OF_SCALE.get(measurement.concept)


def in_words(region: str, row: list[Measurement]) -> list[str]:
    """A line for each measurement of the whole. A part has one line, and one for each number with a note."""
    if region in _TOLD_IN_FULL:
        return [_in_full(each) for each in row]
    told = [each for each in row if each.concept in _BRIEF or (each.note and each.value is not None)]
    noted = [each for each in told if each.note and not isinstance(each.value, str)]
    brief = ", ".join(_in_brief(each) for each in told if each not in noted)
    return [*([brief] if brief else []), *map(_in_full, noted)]


def _in_brief(measurement: Measurement) -> str:
    note = f" ({measurement.note.removesuffix('.')})" if measurement.note else ""
    return f"{_BRIEF.get(measurement.concept, '')} {amount(measurement)}{note}".strip()


def _in_full(measurement: Measurement) -> str:
    name, said = concept_code(measurement.concept).meaning, amount(measurement).removesuffix(".")
    return f"{name}: {said}. {measurement.note}".strip()


def amount(measurement: Measurement) -> str:
    value, unit = measurement.value, measurement.unit
    if isinstance(value, str | None):
        return "withheld" if value is None else value
    top = top_of_scale(measurement) or 1
    suffix = f"of {top}" if top > 1 else "" if unit == "1" else unit.replace("[hnsf'U]", "HU")
    digits = rounded(value, unit, measurement.concept)
    sign = "+" if measurement.concept.endswith("_change") and float(digits) > 0 else ""
    return f"{sign}{digits} {suffix}".strip()
