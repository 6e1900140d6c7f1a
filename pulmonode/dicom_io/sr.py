"""Measurements as TID 1500 reports (PS3.16): one for each SEG, and a summary of everything."""

from collections.abc import Iterable

from pydicom.dataset import Dataset
from pydicom.uid import ComprehensiveSRStorage

from pulmonode.dicom_io import content
from pulmonode.dicom_io.concepts import REGIONS, Code, is_radiomics, private_code, region_of
from pulmonode.dicom_io.content import CONTAINS, CONTEXT, MODIFIER
from pulmonode.dicom_io.encoding import Item, add_sequence, assign, item
from pulmonode.dicom_io.identity import MANUFACTURER, derive_uid
from pulmonode.dicom_io.objects import Authoring, code_item, reference
from pulmonode.dicom_io.seg import Segmentation
from pulmonode.dicom_io.words import in_words
from pulmonode.findings import RESEARCH_USE, Measurement

# OHIF takes the usual title, DCM 126000, for its own annotations, and shows a black viewport.
_SEGMENTS_TITLE = private_code("segment_report", "Lung segment measurements")
_SUMMARY_TITLE = private_code("summary_report", "Lung analysis summary")
_STANDARD_TITLE = Code("126000", "DCM", "Imaging Measurement Report")
_NOTICE = private_code("notice", "Notice")
_WARNING = private_code("warning", "Warning")

_LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
_ENGLISH = Code("en", "RFC5646", "English")
_OBSERVER_TYPE = Code("121005", "DCM", "Observer Type")
_DEVICE = Code("121007", "DCM", "Device")
_DEVICE_UID = Code("121012", "DCM", "Device Observer UID")
_DEVICE_NAME = Code("121013", "DCM", "Device Observer Name")
_PROCEDURE = Code("121058", "DCM", "Procedure reported")
_CHEST_CT = Code("24627-2", "LN", "CT Chest")
_FINDINGS = Code("121070", "DCM", "Findings")
_MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
_ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
_ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
_ALGORITHM_PARAMETERS = Code("111002", "DCM", "Algorithm Parameters")
_GROUP = Code("125007", "DCM", "Measurement Group")
_TRACKING_ID = Code("112039", "DCM", "Tracking Identifier")
_TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
_FINDING = Code("121071", "DCM", "Finding")
_FINDING_SITE = Code("363698007", "SCT", "Finding Site")
_LATERALITY = Code("272741003", "SCT", "Laterality")
_SEGMENT = Code("121191", "DCM", "Referenced Segment")
_SOURCE_SERIES = Code("121232", "DCM", "Source series for segmentation")


def build_segment_report(
    authoring: Authoring, segmentation: Segmentation, seg: Dataset, *, standard_title: bool = False
) -> Dataset:
    """A TID 1411 group per segment, in the segments' order.

    3D Slicer pairs groups with segments by position and takes its columns from the first group, so the
    numbers that every segment has come first, in one order.
    """
    by_region = _by_region(authoring.findings.measurements)
    rows = [by_region.get(segment.region, []) for segment in segmentation.segments]
    numbers = [[each.concept for each in row if not isinstance(each.value, str | None)] for row in rows]
    shared = [concept for concept in numbers[0] if all(concept in own for own in numbers)]
    column = {concept: place for place, concept in enumerate(shared)}
    groups = []
    for number, (segment, row) in enumerate(zip(segmentation.segments, rows, strict=True), 1):
        references = [
            content.image(_SEGMENT, reference(seg, ReferencedSegmentNumber=number)),
            content.uid(CONTAINS, _SOURCE_SERIES, authoring.series.header.SeriesInstanceUID),
        ]
        ordered = sorted(row, key=lambda each: column.get(each.concept, len(column)))
        values = [content.measured(each, for_readers=False) for each in ordered]
        groups.append(_group(segment.region, authoring.uid_of("segment", segment.region), values, references))
    kind, subject = f"{segmentation.name}_sr", f"{segmentation.subject} table"
    title = _STANDARD_TITLE if standard_title else _SEGMENTS_TITLE
    return _report(authoring, kind, subject, title, [], groups, [seg])


def build_summary(authoring: Authoring, *, standard_title: bool = False) -> Dataset:
    """The findings in words, then a TID 1501 group per region: the whole, its parts, and radiomics last."""
    measurements = authoring.findings.measurements
    plain = _by_region(each for each in measurements if not _describes_radiomics(each))
    radiomics = _by_region(filter(_describes_radiomics, measurements))
    groups = [
        _group(
            region,
            authoring.uid_of("summary", region, suffix),
            [content.measured(each, for_readers=True) for each in row],
            [],
            suffix,
        )
        for suffix, by_region in (("", plain), (", radiomics", radiomics))
        for region, row in by_region.items()
    ]
    paragraphs = [
        content.text(CONTAINS, private_code(region, region_of(region).name), *lines)
        for region, row in plain.items()
        if (lines := in_words(region, row))
    ]
    findings = [content.container(_FINDINGS, paragraphs)] if paragraphs else []
    title = _STANDARD_TITLE if standard_title else _SUMMARY_TITLE
    report = _report(authoring, "summary_sr", "summary", title, findings, groups, [])
    earlier = authoring.replaces.summaries if authoring.replaces else {}
    if uid := earlier.get(authoring.options.variant("summary_sr")):
        document = item(ReferencedSOPClassUID=ComprehensiveSRStorage, ReferencedSOPInstanceUID=uid)
        series = item(SeriesInstanceUID=derive_uid(uid, "series"), ReferencedSOPSequence=[document])
        study = item(StudyInstanceUID=report.StudyInstanceUID, ReferencedSeriesSequence=[series])
        add_sequence(report, "PredecessorDocumentsSequence", [study])
    return report


def _describes_radiomics(measurement: Measurement) -> bool:
    is_grid = measurement.concept == "voxel_size" and measurement.region != "entropy_cube"
    return is_grid or is_radiomics(measurement.concept)


def _by_region(measurements: Iterable[Measurement]) -> dict[str, list[Measurement]]:
    """The reported ones, with the regions in the order of reading."""
    by_region: dict[str, list[Measurement]] = {region: [] for region in REGIONS}
    for measurement in measurements:
        if measurement.reported:
            by_region.setdefault(measurement.region, []).append(measurement)
    return {region: row for region, row in by_region.items() if row}


def _group(key: str, uid: str, values: list[Item], references: list[Item], suffix: str = "") -> Item:
    region = region_of(key)
    side = [content.code(MODIFIER, _LATERALITY, region.side)] if region.side else []
    children = [
        content.text(CONTEXT, _TRACKING_ID, region.name + suffix),
        content.uid(CONTEXT, _TRACKING_UID, uid),
        content.code(CONTAINS, _FINDING, region.finding or region.site),
        *references,
        content.code(MODIFIER, _FINDING_SITE, region.site, *side),
        *values,
    ]
    return content.container(
        _GROUP, children, ContentTemplateSequence=_template("1411" if references else "1501")
    )


def _report(
    authoring: Authoring,
    kind: str,
    subject: str,
    title: Code,
    findings: list[Item],
    groups: list[Item],
    segs: list[Dataset],
) -> Dataset:
    report = authoring.new_object(kind, ComprehensiveSRStorage, "SR", subject)
    assign(
        report,
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
        CompletionFlag="COMPLETE",
        VerificationFlag="UNVERIFIED",
        ValueType="CONTAINER",
        ContinuityOfContent="SEPARATE",
    )
    algorithm = [
        content.text(MODIFIER, _ALGORITHM_NAME, MANUFACTURER),
        content.text(MODIFIER, _ALGORITHM_VERSION, authoring.findings.provenance.version),
        *(
            content.text(MODIFIER, _ALGORITHM_PARAMETERS, f"{key}={value}")
            for key, value in authoring.parameters.items()
        ),
    ]
    root = [
        content.code(MODIFIER, _LANGUAGE, _ENGLISH),
        content.code(CONTEXT, _OBSERVER_TYPE, _DEVICE),
        content.uid(CONTEXT, _DEVICE_UID, derive_uid(MANUFACTURER)),
        content.text(CONTEXT, _DEVICE_NAME, MANUFACTURER),
        content.code(MODIFIER, _PROCEDURE, _CHEST_CT),
        content.text(CONTAINS, _NOTICE, RESEARCH_USE),
        *(content.text(CONTAINS, _WARNING, warning) for warning in authoring.warnings),
        *findings,
        content.container(_MEASUREMENTS, [*algorithm, *groups]),
    ]
    add_sequence(report, "ConceptNameCodeSequence", code_item(title))
    add_sequence(report, "ContentTemplateSequence", _template("1500"))
    add_sequence(report, "ContentSequence", root)
    add_sequence(report, "CurrentRequestedProcedureEvidenceSequence", [_evidence(authoring, segs)])
    return report


def _template(number: str) -> list[Item]:
    return [item(MappingResource="DCMR", TemplateIdentifier=number)]


def _evidence(authoring: Authoring, segs: list[Dataset]) -> Item:
    header = authoring.series.header
    series = [
        item(SeriesInstanceUID=header.SeriesInstanceUID, ReferencedSOPSequence=authoring.source_images),
        *(
            item(SeriesInstanceUID=seg.SeriesInstanceUID, ReferencedSOPSequence=[reference(seg)])
            for seg in segs
        ),
    ]
    return item(StudyInstanceUID=header.StudyInstanceUID, ReferencedSeriesSequence=series)
