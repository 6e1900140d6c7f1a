"""How a result follows another. C-STORE retracts nothing, so the later one says what it replaces.

Light enough for the node's own process.
"""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from pulmonode.dicom_io.errors import hushed
from pulmonode.dicom_io.headers import read_file

FINDINGS_FILE = "findings.json"

Cause = Literal["patient", "series", "images", "analysis"]
_CAUSES: dict[Cause, str] = {
    "patient": "The patient's details have been corrected, so the earlier result may be filed under another.",
    "series": "This series is better suited.",
    "images": "The series' images have changed since.",
    "analysis": "The images are the same, but the software, its settings or its other inputs are not.",
}


@dataclass(frozen=True)
class Replaced:
    """A result that another takes the place of. It says nothing of the patient, who may have been wrong."""

    uid: str
    cause: Cause
    series_number: int | None
    slices: int
    summaries: dict[str, str]
    """The SOP Instance UID of each variant of its summary SR."""

    def __str__(self) -> str:
        series = "an unnumbered series" if self.series_number is None else f"series {self.series_number}"
        return (
            f"This result replaces the one made from {self.slices} slices of {series} (result {self.uid}). "
            + _CAUSES[self.cause]
        )


class Digest(BaseModel):
    """What a later result must know of an earlier one, whose folder may be gone by then."""

    result_uid: str
    content_uid: str
    """Equal for results that say the same of the same images, whatever they replace."""
    replaces: Replaced | None
    written_at: datetime | None
    patient_sha256: str
    series_uid: str
    series_number: int | None
    images_sha256: str
    slices: int
    partial: bool
    lung_ml: float
    summaries: dict[str, str]

    @classmethod
    def of(cls, folder: Path) -> Self:
        document = json.loads((folder / FINDINGS_FILE).read_bytes())
        series, objects = document["source"]["series"], document["objects"]
        volumes = (each for each in document["measurements"] if each["concept"] == "volume")
        return cls(
            result_uid=document["uid"],
            content_uid=document["content_uid"],
            replaces=document["replaces"],
            written_at=_content_time(folder / objects[0]["path"]) if objects else None,
            patient_sha256=_patient_sha256(document["source"]),
            series_uid=series["uid"],
            series_number=int(series["number"]) if series["number"].isdecimal() else None,
            images_sha256=series["sha256"],
            slices=series["slices"],
            partial=document["partial"],
            lung_ml=next((each["value"] for each in volumes if each["region"] == "lungs"), 0) or 0,
            summaries={
                each["path"].removesuffix(".dcm"): each["sop_instance_uid"]
                for each in objects
                if each["kind"] == "summary_sr"
            },
        )

    def replaced_by(self, source: dict) -> Replaced:
        """`source` is that block of the later result's findings.json."""
        cause: Cause = "analysis"
        if _patient_sha256(source) != self.patient_sha256:
            cause = "patient"
        elif source["series"]["uid"] != self.series_uid:
            cause = "series"
        elif source["series"]["sha256"] != self.images_sha256:
            cause = "images"
        summaries = {} if cause == "patient" else self.summaries
        return Replaced(self.result_uid, cause, self.series_number, self.slices, summaries)


def _patient_sha256(source: dict) -> str:
    stated = [source["patient"][key].rstrip("^= ") for key in ("id", "name", "birth_date", "sex")]
    return hashlib.sha256(ascii(stated).encode()).hexdigest()


def _content_time(path: Path) -> datetime:
    with hushed():
        header = read_file(path, only=["ContentDate", "ContentTime"])
        return datetime.strptime(f"{header.ContentDate}{header.ContentTime}"[:14], "%Y%m%d%H%M%S")
