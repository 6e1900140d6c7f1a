"""Pictures as Secondary Capture images (PS3.3 A.8.1) and as an Encapsulated PDF (A.45.1)."""

import io
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from itertools import chain

from pydicom.dataset import Dataset
from pydicom.uid import CTImageStorage, EncapsulatedPDFStorage, SecondaryCaptureImageStorage

from pulmonode.dicom_io.encoding import add_sequence, assign
from pulmonode.dicom_io.headers import number
from pulmonode.dicom_io.identity import MANUFACTURER, derive_uid
from pulmonode.dicom_io.objects import Authoring, new_object
from pulmonode.dicom_io.pictures.frame import WIDTH, Frame
from pulmonode.dicom_io.pictures.refusal import TITLE, refusal_pages
from pulmonode.dicom_io.pictures.sheet import Sheet
from pulmonode.dicom_io.pictures.slices import Drawn, key_slices, overlays
from pulmonode.dicom_io.pictures.summary import result_frame, summary_pages
from pulmonode.dicom_io.pictures.views import Scene
from pulmonode.dicom_io.slices import Slice
from pulmonode.dicom_io.source import patient_and_study
from pulmonode.findings import RESEARCH_USE
from pulmonode.version import VERSION

MAX_COMMENT_BYTES = 10240
PDF_WIDTH_INCHES = 11
PDF_TITLE = "Lung analysis summary"


class Pictures:
    """The pictures of one result. Each is drawn when it is first asked for, and the pages only once."""

    def __init__(self, authoring: Authoring) -> None:
        self._authoring = authoring
        self._scene = Scene(authoring.series.volume, authoring.findings.masks)
        provenance = ", ".join(f"{key} {value}" for key, value in authoring.parameters.items())
        self._comments = _comments(f"Made by {provenance}.", *authoring.warnings)

    @cached_property
    def _frame(self) -> Frame:
        return result_frame(self._authoring)

    @cached_property
    def _pages(self) -> list[Sheet]:
        return summary_pages(self._authoring, self._scene, self._frame)

    def key_series(self) -> Iterator[Dataset]:
        pages = [(page, None) for page in self._pages]
        drawn = chain(pages, key_slices(self._authoring, self._scene, self._frame))
        return self._series("pictures", "summary and key slices", drawn, names_patient=True)

    def overlay_series(self) -> Iterator[Dataset]:
        drawn = overlays(self._authoring, self._scene)
        return self._series("overlays", "outlines on every slice", drawn, names_patient=False)

    def pdf(self) -> Dataset:
        first, *others = (page.image for page in self._pages)
        stream = io.BytesIO()
        first.save(
            stream,
            "PDF",
            save_all=True,
            append_images=others,
            resolution=WIDTH / PDF_WIDTH_INCHES,
            quality=95,
            subsampling=0,
            title=PDF_TITLE,
            creationDate=None,
            modDate=None,
        )
        content = stream.getvalue()
        dataset = self._authoring.new_object("summary_pdf", EncapsulatedPDFStorage, "DOC", "summary as PDF")
        assign(
            dataset,
            ConversionType="SYN",
            AcquisitionDateTime=None,
            BurnedInAnnotation="YES",
            DocumentTitle=PDF_TITLE,
            ConceptNameCodeSequence=[],
            VerificationFlag="UNVERIFIED",
            MIMETypeOfEncapsulatedDocument="application/pdf",
            EncapsulatedDocument=content + b"\0" * (len(content) % 2),
            EncapsulatedDocumentLength=len(content),
            ImageComments=self._comments,
        )
        add_sequence(dataset, "SourceInstanceSequence", self._authoring.source_images)
        return dataset

    def _series(
        self, kind: str, subject: str, drawn: Iterable[Drawn], *, names_patient: bool
    ) -> Iterator[Dataset]:
        for place, (sheet, source) in enumerate(drawn, 1):
            dataset = self._authoring.new_object(kind, SecondaryCaptureImageStorage, "OT", subject)
            _capture(dataset, place, sheet, self._comments, names_patient=names_patient)
            if source:
                dataset.SourceImageSequence = [_reference(source)]
            yield dataset


def refusal_series(header: Dataset, reason: str, uid: str) -> Iterator[Dataset]:
    time = datetime.now()
    for place, sheet in enumerate(refusal_pages(header, reason), 1):
        dataset = new_object(
            patient_and_study(header),
            kind="not_analysed",
            seed=uid,
            sop_class_uid=SecondaryCaptureImageStorage,
            modality="OT",
            description=f"{TITLE.upper()} by {MANUFACTURER} (research use)",
            source_number=number(header, "SeriesNumber"),
            version=VERSION,
            time=time,
        )
        _capture(dataset, place, sheet, _comments(f"{TITLE}. {reason}"), names_patient=True)
        yield dataset


def _comments(*lines: str) -> str:
    plain = (" ".join(line.split()) for line in (RESEARCH_USE, *lines))
    return "\r\n".join(plain).encode(errors="replace")[:MAX_COMMENT_BYTES].decode(errors="ignore")


def _capture(dataset: Dataset, place: int, sheet: Sheet, comments: str, *, names_patient: bool) -> None:
    uid = derive_uid(dataset.SOPInstanceUID, str(place))
    dataset.file_meta.MediaStorageSOPInstanceUID = uid
    assign(
        dataset,
        SOPInstanceUID=uid,
        InstanceNumber=place,
        ConversionType="SYN",
        ImageType=["DERIVED", "SECONDARY"],
        BodyPartExamined="CHEST",
        PatientOrientation=None,
        BurnedInAnnotation="YES" if names_patient else "NO",
        ImageComments=comments,
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
        Rows=sheet.image.height,
        Columns=sheet.image.width,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
    )
    dataset.add_new("PixelData", "OB", sheet.image.tobytes())


def _reference(source: Slice) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.dataset.SOPClassUID
    reference.ReferencedSOPInstanceUID = source.dataset.SOPInstanceUID
    if source.dataset.SOPClassUID != CTImageStorage:
        reference.ReferencedFrameNumber = source.frame + 1
    return reference
