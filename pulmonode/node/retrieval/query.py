"""What the source is asked, and which of its answers are answers to it."""

import hashlib
import re
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Self

from pydicom import Dataset

from pulmonode.dicom_io.headers import number, text, values

LONGEST_VALUE, DAY_SECONDS = 64, 86_400
FIRST_CT = date(1971, 1, 1)


def flaw_of(value: str) -> str:
    """Why it cannot be asked for, or "". DICOM has no way to escape a wildcard (PS3.4 C.2.2.2.4)."""
    if not value.strip(' "'):
        return "is empty"
    if set(value) & set("*?\\"):
        return "holds * or ? or \\, which would match other patients' studies"
    if len(value) > LONGEST_VALUE or not value.isprintable():
        return f"is longer than {LONGEST_VALUE} characters, or holds one that cannot be printed"
    return ""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def count_in(answer: Dataset, keyword: str) -> int:
    return min(max(int(number(answer, keyword) or 0), 0), 1 << 30)


@dataclass(frozen=True, kw_only=True)
class Study:
    uid: str
    day: str = ""
    """In ISO 8601, or "" if the source gave none."""
    patient_id: str = ""
    accession: str = ""
    size: int = 0
    """Its instances, or 0 if the source does not say."""
    may_have_ct: bool = True

    @classmethod
    def of(cls, answer: Dataset) -> Self:
        day = re.fullmatch(r"(\d{4})\.?(\d\d)\.?(\d\d)", text(answer, "StudyDate"))
        modalities = re.findall(r"\w+", " ".join(map(str, values(answer, "ModalitiesInStudy"))).upper())
        return cls(
            uid=text(answer, "StudyInstanceUID"),
            day="-".join(day.groups()) if day else "",
            patient_id=text(answer, "PatientID"),
            accession=text(answer, "AccessionNumber"),
            size=count_in(answer, "NumberOfStudyRelatedInstances"),
            may_have_ct=not modalities or "CT" in modalities,
        )


@dataclass(frozen=True, kw_only=True)
class Query:
    """With an accession number or a UID, `patient_id` is not sent: it says whose the study must be."""

    accession: str = ""
    study_uid: str = ""
    patient_id: str = ""
    first: str = ""
    """The first and last day, in ISO 8601. There are both or neither."""
    last: str = ""
    from_second: int = 0
    to_second: int = DAY_SECONDS

    def __post_init__(self) -> None:
        given = [value for value in (self.accession, self.study_uid, self.patient_id) if value]
        if any(map(flaw_of, given)) or not (given or self.first) or bool(self.first) != bool(self.last):
            raise ValueError("A query must not match everything")

    @property
    def names_study(self) -> bool:
        return bool(self.accession or self.study_uid)

    def keys(self) -> dict[str, str | None]:
        days = dict.fromkeys(day.replace("-", "") for day in (self.first, self.last))
        times = f"{_clock(self.from_second)}-{_clock(self.to_second)}"
        return {
            "StudyInstanceUID": self.study_uid,
            "AccessionNumber": self.accession,
            "PatientID": "" if self.names_study else self.patient_id,
            "StudyDate": "-".join(days),
            "StudyTime": "" if times == "-" else times,
            "NumberOfStudyRelatedInstances": None,
        }

    def matches(self, study: Study) -> bool:
        """An archive ignores a key that it does not support, and may match a part or another case."""
        return (
            not flaw_of(study.uid)
            and self.study_uid in ("", study.uid)
            and self.accession in ("", study.accession)
            and (self.names_study or self.patient_id in ("", study.patient_id))
            and (not self.first or self.first <= study.day <= self.last)
        )

    def halves(self) -> list[Self]:
        """Two narrower queries that cover this one, or none."""
        if self.names_study:
            return []
        first = date.fromisoformat(self.first) if self.first else FIRST_CT
        last = date.fromisoformat(self.last) if self.last else date.today() + timedelta(days=1)
        if first < last:
            middle = first + (last - first) // 2
            spans = ((first, middle), (middle + timedelta(days=1), last))
            return [replace(self, first=str(start), last=str(end)) for start, end in spans]
        # They share a second, since a time may have a fraction.
        second = (self.from_second + self.to_second) // 2
        if second == self.from_second:
            return []
        return [replace(self, to_second=second), replace(self, from_second=second)]


def days_from(first: date, last: date) -> list[Query]:
    days = (str(first + timedelta(days=count)) for count in range((last - first).days + 1))
    return [Query(first=day, last=day) for day in days]


def _clock(second: int) -> str:
    return f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}" if 0 < second < DAY_SECONDS else ""
