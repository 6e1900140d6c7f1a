"""What all the objects of one result have in common."""

import textwrap
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property

import highdicom
from pydicom.dataset import Dataset
from pydicom.uid import ExplicitVRLittleEndian, SegmentationStorage

from pulmonode.config.objects import DEFAULT_OPTIONS, ObjectOptions
from pulmonode.dicom_io.concepts import PRIVATE_SCHEME, Code
from pulmonode.dicom_io.encoding import Item, Value, item
from pulmonode.dicom_io.headers import number
from pulmonode.dicom_io.identity import MANUFACTURER, derive_uid
from pulmonode.dicom_io.series import Series
from pulmonode.dicom_io.source import patient_and_study
from pulmonode.dicom_io.succession import Replaced
from pulmonode.findings import Findings

PARTIAL = "The scan does not cover the whole of the lungs. The numbers describe the scanned part only."

MAX_DESCRIPTION = 64

READING_ORDER = (
    *("pictures", "summary_sr", "summary_pdf", "overlays"),
    *("anatomy_seg", "anatomy_sr", "opacities_seg", "opacities_sr", "not_analysed"),
)
"""The order of the series numbers, by which viewers sort: what a person reads comes first."""


@dataclass(frozen=True, eq=False)
class Authoring:
    """One result being written. Every UID in it derives from `uid`."""

    uid: str
    series: Series
    findings: Findings
    time: datetime
    options: ObjectOptions = DEFAULT_OPTIONS
    replaces: Replaced | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings, less the one that pictures show as a banner."""
        return (str(self.replaces), *self.findings.warnings) if self.replaces else self.findings.warnings

    @property
    def warnings(self) -> tuple[str, ...]:
        return (PARTIAL, *self.notes) if self.findings.partial else self.notes

    @property
    def parameters(self) -> dict[str, str]:
        """The provenance, less the version, which has attributes of its own."""
        return {key: value for key, value in asdict(self.findings.provenance).items() if key != "version"}

    @cached_property
    def source_images(self) -> list[Item]:
        images = {piece.dataset.SOPInstanceUID: piece.dataset for piece in self.series.slices}
        return [reference(image) for image in images.values()]

    def uid_of(self, *parts: str) -> str:
        return derive_uid(self.uid, *parts)

    def new_object(self, kind: str, sop_class_uid: str, modality: str, subject: str) -> Dataset:
        """The first object of a series of its own, with the UIDs of the variant that `options` ask for."""
        return new_object(
            patient_and_study(self.series.header),
            kind=kind,
            seed=self.uid_of(self.options.variant(kind)),
            sop_class_uid=sop_class_uid,
            modality=modality,
            description=self._description(kind, subject),
            source_number=number(self.series.header, "SeriesNumber"),
            version=self.findings.provenance.version,
            time=self.time,
        )

    def _description(self, kind: str, subject: str) -> str:
        """The subject first, since viewers list only the start."""
        start = f"{'PARTIAL ' * self.findings.partial}{subject[0].upper()}{subject[1:]}"
        end = f", {MANUFACTURER} (research use)"
        if self.replaces:
            end = f", replaces old {_series_number(self.replaces.series_number, kind)} (research use)"
        return textwrap.shorten(start, MAX_DESCRIPTION - len(end), placeholder="") + end


def _series_number(source_number: float | None, kind: str) -> int:
    return 9001 + 10 * int(min(max(source_number or 0, 0), 10**8)) + READING_ORDER.index(kind)


def new_object(
    identity: Dataset,
    *,
    kind: str,
    seed: str,
    sop_class_uid: str,
    modality: str,
    description: str,
    source_number: float | None,
    version: str,
    time: datetime,
) -> Dataset:
    """The patient, study, series, equipment and SOP Common modules."""
    dataset = highdicom.SOPClass(
        study_instance_uid=identity.StudyInstanceUID,
        series_instance_uid=derive_uid(seed, "series"),
        series_number=_series_number(source_number, kind),
        series_description=description,
        sop_instance_uid=seed,
        sop_class_uid=sop_class_uid,
        instance_number=1,
        modality=modality,
        manufacturer=MANUFACTURER,
        manufacturer_model_name=MANUFACTURER,
        software_versions=version,
        device_serial_number="0",
        content_qualification="RESEARCH",
        content_date=time.date(),
        content_time=time.time(),
        series_date=time.date(),
        series_time=time.time(),
        transfer_syntax_uid=ExplicitVRLittleEndian,
        specific_character_set="ISO_IR 192",
        coding_schemes=[
            highdicom.coding_schemes.CodingSchemeIdentificationItem(
                PRIVATE_SCHEME, name="Pulmonode's own concepts", responsible_organization=MANUFACTURER
            )
        ],
    )
    # highdicom is given no identity, because it refuses the flawed values that real headers hold.
    dataset.update(identity)
    dataset.InstanceCreationDate, dataset.InstanceCreationTime = dataset.ContentDate, dataset.ContentTime
    return dataset


def warm_up() -> None:
    """highdicom reads its tables of the standard when it makes its first object."""
    highdicom.SOPClass("1", "1", 1, "1", SegmentationStorage, 1, "SEG")


def code_item(code: Code) -> list[Item]:
    return [item(CodeValue=code.value, CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning)]


def reference(dataset: Dataset, **more: Value) -> Item:
    return item(
        ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID, **more
    )
