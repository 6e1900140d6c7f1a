"""What a cell's text means: a number, a yes or no, a date. A ValueError says what is wrong with it."""

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from dateutil import parser

DateOrder = Literal["day-first", "month-first"]

EMPTY = frozenset(
    ("", "-", "--", "–", "—", "?", "na", "n/a", "n.a", "nan", "nat", "<na>", "null", "#n/a", "#nv", "#null!")
) | {"unknown", "missing", "not available", "n.d", "k.a"}
_YES = "yes y true t positive pos ja j wahr waar oui vrai si sí sì sim verdadero vero dead deceased died"
_NO = "no n false f negative neg nein nee falsch onwaar non faux não falso alive living survived censored"
_FLAGS = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)

_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)"
        rf"(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
_DAY_AND_MONTH = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


class Exact(str):
    """A number that its file stored as one, so that its point is a decimal point."""

    __slots__ = ()


def label(cell: str) -> str:
    """The form in which "Yes", " yes." and "YES" are one class, and "2" and "2.0" another. Empty is ""."""
    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).rstrip(".")
    return "" if text in EMPTY else re.sub(r"^(-?\d+)[.,]00?$", r"\1", text)


def readings(cell: str) -> dict[str, float]:
    """The cell's number, for each decimal mark under which it is one."""
    if isinstance(cell, Exact):
        return dict.fromkeys(_NUMBER, float(cell))
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    return {
        mark: float(re.sub(f"[{_OTHER_MARK[mark]} '’]", "", text).replace(mark, "."))
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell proves to be decimal: "12,5" does, and "1,250" does not."""
    return {mark for found in map(readings, cells) if len(found) == 1 for mark in found}


def to_flag(cell: str) -> float:
    text = label(cell)
    if not text:
        return math.nan
    if text in ("0", "1"):
        return float(text)
    if text not in _FLAGS:
        raise ValueError("is neither yes nor no. Write yes or no, or 1 or 0")
    return _FLAGS[text]


def date_orders(cells: Iterable[str]) -> set[DateOrder]:
    """The orders that some cell proves, by a day above 12."""
    found = [match for cell in cells if (match := _DAY_AND_MONTH.match(cell))]
    orders: dict[DateOrder, int] = {"day-first": 1, "month-first": 3}
    return {order for order, day in orders.items() if any(int(match[day]) > 12 for match in found)}


def to_date(cell: str, order: DateOrder | None) -> datetime | None:
    """The time on the wall clock, which is what DICOM holds too."""
    if not label(cell):
        return None
    if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", cell):
        return _SPREADSHEET_EPOCH + timedelta(days=float(cell.replace(",", ".")))
    wrong = ValueError("is not a whole date. Write dates as 2024-01-31")
    day_first = False
    if parts := _DAY_AND_MONTH.match(cell):
        order = order or ("day-first" if parts[2] == "." or parts[1] == parts[3] else None)
        if order is None or (parts[2] == "-" and len(parts[4]) == 2):
            raise ValueError("does not show which part is the day. Write dates as 2024-01-31")
        day_first = order == "day-first"
        if int(parts[3 if day_first else 1]) > 12:
            raise ValueError(f"is not {order}, as the other dates are. Write dates as 2024-01-31")
        cell = f"{parts[1]}/{parts[3]}/{parts[4]} {cell[parts.end() :]}"
    elif not re.match(r"(19|20)\d\d(\d{4}|[./-])|.*[A-Za-z]{3}", cell):
        raise wrong
    try:
        # The parser fills what is missing from a default, so two defaults show whether anything was.
        first, second = (
            parser.parse(cell, default=default, dayfirst=day_first, ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (ValueError, OverflowError):
        raise wrong from None
    if first != second:
        raise wrong
    return first
