"""A list of studies or patients, as a researcher saves it."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from pulmonode.errors import SettingsError, UnfitInput
from pulmonode.node.retrieval.query import Query, flaw_of
from pulmonode.tables.layout import HEADER_WITHIN, Row, Sheet, name_key, read_sheets
from pulmonode.tables.read import Table

Kind = Literal["study", "accession", "patient"]

MAX_ROWS = 200_000
_NUMBER = "(s|ids?|no|nr|num|numbers?|nummer)"
_HEADINGS = {
    "study": re.compile("study(instance)?uids?"),
    "accession": re.compile(f"accession{_NUMBER}?|accn?{_NUMBER}|accn?"),
    "patient": re.compile("(patient(en)?|pat)(ids?|no|nr|num|numbers?|nummer)|mrns?|medicalrecordnumber"),
    "date": re.compile(
        "(study|exam|examination|scan|ct|acquisition)?date(time)?|dateof(study|exam|examination|scan|ct)"
        "|(untersuchungs|studien)?datum"
    ),
}
_KINDS: dict[Kind, str] = {"study": "study UIDs", "accession": "accession numbers", "patient": "patient IDs"}
_UID = re.compile(r"[012](\.\d+){2,}")


@dataclass(frozen=True)
class Entry:
    label: str
    """It names no patient."""
    text: str
    """What was written, for whoever wrote it."""
    query: Query | None
    flaw: str = ""
    """Why there is no query."""


def read_list(
    path: Path, *, by: Kind | None = None, column: str | None = None, days: tuple[str, str] = ("", "")
) -> tuple[str, list[Entry]]:
    """How the file is understood, and its rows. `days` narrow the rows that have no date of their own."""
    sheets = read_sheets(path, partial(_from_header, column=column))
    sheets = [sheet for sheet in sheets if _is_header(sheet.rows[0], column)] or sheets
    if len(sheets) != 1:
        cause = "has several sheets that could be meant. Save one on its own" if sheets else "is empty"
        raise UnfitInput(f"{path} {cause}.")
    if len(sheets[0].rows) > MAX_ROWS:
        raise UnfitInput(f"{path} has more than {MAX_ROWS} rows. Split it.")
    is_bare = not _is_header(sheets[0].rows[0], column)
    if is_bare and column:
        raise SettingsError(f"{path} has no column {column!r}.")
    header, *rows = _with_header(path, sheets[0], by) if is_bare else sheets[0].rows
    # A table drops a first row that looks like units, so it is given one.
    table = Table(path, Sheet("", [header, (0, []), *rows] if rows else [header]), private=True)
    if not len(table):
        raise UnfitInput(f"{path} holds no rows below its header.")
    kind, key = _key_of(table, by, column)
    patient = None if column or kind == "patient" else _column(table, "patient")
    dated = _column(table, "date") if kind == "patient" else None
    patients = table.ids(patient) if patient else [""] * len(table)
    dates = [str(day.date()) if day else "" for day in table.dates(dated)] if dated else [None] * len(table)
    entries = [
        _entry(line, kind, value, patient_id, day, days)
        for line, value, patient_id, day in zip(table.lines, table.ids(key), patients, dates, strict=True)
    ]
    how = f"{path} is read as {_KINDS[kind]}" + ("" if is_bare else f", from the column {key!r}")
    if patient:
        how += f". Each study must be of the patient in {patient!r}"
    elif kind == "patient":
        how += f", each on the day in {dated!r}" if dated else ", with every CT study of each"
    return f"{how}.", entries


def _entry(
    line: int, kind: Kind, value: str, patient_id: str, day: str | None, days: tuple[str, str]
) -> Entry:
    label, text = f"row {line}", f"{value} {day or ''}".strip()
    if flaw := flaw_of(value):
        return Entry(label, text, None, f"It {flaw}.")
    if patient_id and (flaw := flaw_of(patient_id)):
        return Entry(label, text, None, f"Its patient ID {flaw}.")
    if day == "":
        return Entry(label, text, None, "Its date is empty.")
    if day and days[0] and not days[0] <= day <= days[1]:
        return Entry(label, text, None, "Its date is outside --from and --to.")
    first, last = (day, day) if day else days
    query = Query(
        study_uid=value if kind == "study" else "",
        accession=value if kind == "accession" else "",
        patient_id=value if kind == "patient" else patient_id,
        first=first,
        last=last,
    )
    return Entry(label, text, query)


def _is_kind(name: str, kind: str) -> bool:
    return bool(_HEADINGS[kind].fullmatch(name_key(name)))


def _is_header(row: Row, column: str | None) -> bool:
    if column:
        return name_key(column) in map(name_key, row[1])
    return any(_is_kind(cell, kind) for cell in row[1] for kind in _KINDS)


def _from_header(rows: list[Row], column: str | None) -> list[Row]:
    """A title can be a heading too, so of several the widest counts."""
    headers = [index for index, row in enumerate(rows[:HEADER_WITHIN]) if _is_header(row, column)]
    return rows[max(headers, key=lambda index: len(set(rows[index][1]) - {""}), default=0) :]


def _with_header(path: Path, sheet: Sheet, by: Kind | None) -> list[Row]:
    """For a list without a heading that we know."""
    filled = {index for _, cells in sheet.rows for index, cell in enumerate(cells) if cell}
    if len(filled) > 1:
        raise SettingsError(
            f"{path} has several columns, and none is headed AccessionNumber, StudyInstanceUID or PatientID. "
            "Head one so, or name it with --column."
        )
    rows = [(line, [max(cells)]) for line, cells in sheet.rows]
    if not re.search(r"\d", rows[0][1][0]):
        # Pseudonyms or patient IDs, asked for as accession numbers, could match other patients' studies.
        if not by:
            raise SettingsError(
                f"{path} has a heading that does not say what it lists. Head it AccessionNumber, "
                "StudyInstanceUID or PatientID, or give --by."
            )
        rows = rows[1:]
    are_uids = 2 * sum(bool(_UID.fullmatch(cells[0])) for _, cells in rows) > len(rows)
    heading = {"study": "StudyUID", "accession": "Accession", "patient": "PatientID"}
    return [(0, [heading[by or ("study" if are_uids else "accession")]]), *rows]


def _column(table: Table, kind: str) -> str | None:
    names = [name for name in table.columns if _is_kind(name, kind)]
    if len(names) > 1:
        raise UnfitInput(f"{table.path} has the columns {' and '.join(map(repr, names))}. Rename one.")
    return names[0] if names else None


def _key_of(table: Table, by: Kind | None, column: str | None) -> tuple[Kind, str]:
    """The column to ask by: the one that says most exactly which study is meant."""
    if column:
        if not (by := by or next((kind for kind in _KINDS if _is_kind(column, kind)), None)):
            raise SettingsError(f"Say with --by what the column {column!r} holds.")
        return by, table.require(column)
    present = [(kind, name) for kind in _KINDS if by in (None, kind) and (name := _column(table, kind))]
    if not present:
        raise SettingsError(f"{table.path} has no column of {_KINDS[by or 'accession']}. Give --column.")
    # An empty cell never falls back to all of the patient's studies.
    return max(present, key=lambda each: (each[0] != "patient", sum(map(bool, table.texts(each[1])))))
