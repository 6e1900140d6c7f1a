"""Finding the table in a file: its sheets, its separator, and its header below any title."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from pulmonode.errors import SettingsError, UnfitInput
from pulmonode.tables.cells import Exact, readings
from pulmonode.tables.write import unescape

MAX_BYTES = 500_000_000
HEADER_WITHIN = 40
SAVE_AS_UTF8 = 'Save it as "CSV UTF-8" or as an Excel workbook'
SEPARATORS = "\t;,|"

Row = tuple[int, list[str]]
"""The number that an editor or spreadsheet shows for the row, and its cells."""
FromHeader = Callable[[list[Row]], list[Row]]
"""Drops the rows above the header."""

_ID_NAME = re.compile(
    r"(patient(en)?|pat|pt|subject|subj|participant|case|record)(id|identifier|no|nr|num|number|nummer|code)?"
    r"|id|idpatient|pid|mrn|medicalrecordnumber|pseudonym"
)


@dataclass(frozen=True)
class Sheet:
    """`rows` start with the header, and none is empty. `separator` is "" where the file is not text."""

    name: str
    rows: list[Row]
    separator: str = ""


def name_key(name: str) -> str:
    """The form in which "PatientID", "patient_id" and "Patient ID" are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def names_patients(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name_key(name)))


def read_sheets(path: Path, from_header: FromHeader | None = None) -> list[Sheet]:
    """The sheets that hold anything. The kind of file is known by its content."""
    from_header = from_header or _from_header
    if not path.is_file():
        raise SettingsError(f"There is no file {path}.")
    _require_within_limit(path, path.stat().st_size)
    content = path.read_bytes()
    if content.startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        sheets = _typed_sheets(path, content, from_header)
    else:
        sheets = [_text_sheet(path, content, from_header)]
    return [sheet for sheet in sheets if sheet.rows]


def _require_within_limit(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UnfitInput(f"{path} is over the limit of {MAX_BYTES // 10**6} MB for a table.")


def _text_sheet(path: Path, content: bytes, from_header: FromHeader) -> Sheet:
    # A letter in another encoding matters only in a cell that is read, and is refused there.
    text = content.decode("utf-8-sig", errors="replace")
    if text.count("\0", 0, 1000) > 0.25 * len(text[:1000]):
        raise UnfitInput(f"{path} is not UTF-8 text. {SAVE_AS_UTF8}.")
    separator = max(SEPARATORS, key=lambda each: _agreement(path, text, each))
    rows = from_header(list(_split(path, text, separator, strict=True)))
    width = len(rows[0][1]) if rows else 0
    ragged = len({len(cells) for _, cells in rows[1:]}) > 1
    for line, cells in rows:
        if any(cells[width:]) or (ragged and len(cells) > width):
            raise UnfitInput(
                f"{path}, row {line} has {len(cells)} cells under a header of {width}. "
                f"Name every column, and put quotes around a value that holds {separator!r}."
            )
    return Sheet("", rows, separator)


def _split(path: Path, text: str, separator: str, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for row in reader:
            if any(cells := row if _is_clean("".join(row)) else list(map(_clean, row))):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        if strict:
            raise UnfitInput(f"{path}, row {line} has a stray quote, or a cell that is too long.") from None


def _agreement(path: Path, text: str, separator: str) -> int:
    """How many of the first rows this separator makes as wide as their header."""
    sample = _split(path, text[:2_000_000], separator, strict=False)
    widths = [len(cells) for _, cells in _from_header(list(islice(sample, HEADER_WITHIN)))]
    return widths.count(widths[0]) if widths and widths[0] > 1 else 0


def _is_clean(text: str) -> bool:
    """Whether `_clean` would change no part of it. One look at a whole row spares one at each cell."""
    return text.isascii() and text.isprintable() and not any(sign in text for sign in " '=")


def _clean(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).strip("\ufeff\u200b")
    cell = cell.strip().strip("\0")
    # ="007" is how exports keep a spreadsheet from dropping the zeros.
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    return unescape(cell) if "'" in cell else cell


def _from_header(rows: list[Row]) -> list[Row]:
    """The header has the most distinct words. Naming the patient counts for more than a stray note."""

    def merit(index: int) -> tuple[float, int]:
        words = {cell for cell in rows[index][1] if re.search(r"[^\W\d]", cell) and not readings(cell)}
        if any(map(names_patients, words)):
            return len(words) + 1.5, index
        return len(words), -index

    return rows[max(range(min(len(rows), HEADER_WITHIN)), key=merit, default=0) :]


def _typed_sheets(path: Path, content: bytes, from_header: FromHeader) -> list[Sheet]:
    import pandas as pd

    def text(value: object) -> str:
        if isinstance(value, (float, int, Decimal)) and not isinstance(value, bool):
            return Exact(str(value).removesuffix(".0")) if value == value else ""
        return "" if pd.isna(value) is True else _clean(str(value))

    try:
        if content.startswith(b"PAR1"):
            frame = pd.read_parquet(io.BytesIO(content))
            frame = frame.reset_index(drop=not any(frame.index.names))
            grids = {"": [list(frame.columns), *frame.astype(object).to_numpy().tolist()]}
        else:
            if content.startswith(b"PK"):
                members = zipfile.ZipFile(io.BytesIO(content)).infolist()
                _require_within_limit(path, sum(member.file_size for member in members))
            # openpyxl warns of styles that it drops, and quotes cells as it does.
            with warnings.catch_warnings(action="ignore"):
                frames = pd.read_excel(io.BytesIO(content), None, header=None, dtype=object, na_filter=False)
            grids = {name: frame.to_numpy().tolist() for name, frame in frames.items()}
    except UnfitInput:
        raise
    except Exception:  # noqa: BLE001 - each reader has errors of its own for a file that it cannot take
        raise UnfitInput(
            f"{path} is damaged, has a password, or is of another kind. Save it as CSV or Excel (.xlsx)."
        ) from None
    sheets = []
    for name, grid in grids.items():
        rows = [(line, cells) for line, row in enumerate(grid, 1) if any(cells := list(map(text, row)))]
        sheets.append(Sheet(name, from_header(rows) if name else rows))
    return sheets
