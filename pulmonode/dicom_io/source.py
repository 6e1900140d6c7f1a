"""What results take over from their source: the patient, the study, and references to the images."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict

from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset

from pulmonode.dicom_io.errors import unfit_if_damaged
from pulmonode.dicom_io.headers import text
from pulmonode.dicom_io.limits import MAX_NESTING
from pulmonode.dicom_io.pixels import is_lossy
from pulmonode.dicom_io.series import Series
from pulmonode.errors import UnfitInput

# Of the Patient, General Study and Patient Study modules (PS3.3 C.7.1.1, C.7.2.1 and C.7.2.2).
_COPIED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientBirthTime", "PatientSex"),
    *("IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence", "OtherPatientIDsSequence"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "StudyDescription"),
    *("AccessionNumber", "IssuerOfAccessionNumberSequence", "ReferringPhysicianName"),
    *("PatientAge", "PatientSize", "PatientWeight", "AdmissionID"),
)

# The forms of ACR-NEMA, which PS3.5 6.2 no longer allows.
_DOTTED = {"DA": r"\d{4}[.-]\d\d[.-]\d\d", "TM": r"\d\d:\d\d(:\d\d(\.\d+)?)?"}
_LOSSY_FORMS = {
    "LossyImageCompressionRatio": r"[0-9]+\.?[0-9]*",
    "LossyImageCompressionMethod": r"[A-Z0-9_ ]+",
}


def patient_and_study(header: Dataset) -> Dataset:
    """Decoded from the source's character set, so that it can be written in any."""
    copied = _copy(header[keyword] for keyword in _COPIED if text(header, keyword))
    has_method = "DeidentificationMethod" in copied or "DeidentificationMethodCodeSequence" in copied
    if copied.get("PatientIdentityRemoved") == "YES" and not has_method:
        copied.DeidentificationMethod = "Not stated in the source images"
    return copied


def _copy(elements: Iterable[DataElement], depth: int = 0) -> Dataset:
    if depth > MAX_NESTING:
        raise UnfitInput(f"An image is over the limit of {MAX_NESTING} sequences within each other.")
    copied = Dataset()
    for element in elements:
        value = element.value
        if element.is_private:
            continue
        if element.VR == "SQ":
            value = [_copy(inner, depth + 1) for inner in value]
        elif element.VR == "PN" and element.VM == 1:
            value = str(value)
        elif element.VR in _DOTTED and re.fullmatch(_DOTTED[element.VR], str(value)):
            value = re.sub("[.-]" if element.VR == "DA" else ":", "", str(value))
        copied.add_new(element.tag, element.VR, value)
    return copied


def lossy_history(series: Series) -> dict[str, object]:
    """With the ratio and method of the first lossy image that states them validly (PS3.3 C.8.20.2)."""
    images = [piece.dataset for piece in series.slices if is_lossy(piece.dataset)]
    history: dict[str, object] = {"LossyImageCompression": "01" if images else "00"}
    for image in images:
        for keyword, form in _LOSSY_FORMS.items():
            # These only inform, so a damaged one must not cost the result.
            with suppress(UnfitInput), unfit_if_damaged(keyword):
                stated = text(image, keyword).split("\\")
                if all(len(each) <= 16 and re.fullmatch(form, each) for each in stated):
                    history.setdefault(keyword, stated)
    return history


def describe_source(series: Series) -> dict[str, object]:
    """The "source" block of findings.json."""
    copied, header, volume = patient_and_study(series.header), series.header, series.volume
    return {
        "patient": {
            "id": text(copied, "PatientID"),
            "issuer": text(copied, "IssuerOfPatientID"),
            "name": text(copied, "PatientName"),
            "birth_date": text(copied, "PatientBirthDate"),
            "sex": text(copied, "PatientSex"),
        },
        "study": {
            "uid": text(copied, "StudyInstanceUID"),
            "date": text(copied, "StudyDate"),
            "time": text(copied, "StudyTime"),
            "description": text(copied, "StudyDescription"),
            "accession_number": text(copied, "AccessionNumber"),
        },
        "series": {
            "uid": text(header, "SeriesInstanceUID"),
            "number": text(header, "SeriesNumber"),
            "description": text(header, "SeriesDescription"),
            "frame_of_reference_uid": text(header, "FrameOfReferenceUID"),
            "slices": len(series.slices),
            "sha256": series.sha256,
        },
        "acquisition": asdict(volume.acquisition) | {"lossy": series.lossy},
        "grid": {"shape": list(volume.hu.shape), "spacing_mm": list(volume.spacing_mm)},
    }
