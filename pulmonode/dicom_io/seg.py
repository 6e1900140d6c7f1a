"""Masks as a DICOM Segmentation (PS3.3 A.51): uncompressed, with its frames on the source slices."""

from collections.abc import Iterable
from dataclasses import dataclass

import highdicom
import numpy as np
from highdicom.sr import CodedConcept
from pydicom.dataset import Dataset
from pydicom.tag import Tag
from pydicom.uid import UID, CTImageStorage, SegmentationStorage
from pydicom.valuerep import format_number_as_ds

from pulmonode.dicom_io import concepts
from pulmonode.dicom_io.concepts import Code
from pulmonode.dicom_io.encoding import Item, add_sequence, assign, item
from pulmonode.dicom_io.headers import text
from pulmonode.dicom_io.identity import MANUFACTURER, derive_uid, is_uid
from pulmonode.dicom_io.objects import Authoring, code_item, reference
from pulmonode.dicom_io.series import Series
from pulmonode.dicom_io.slices import Slice
from pulmonode.dicom_io.source import lossy_history
from pulmonode.findings import RESEARCH_USE, Findings, Lobe, Lung, Masks, Opacity, region_name
from pulmonode.volume import Labels

LABEL_MAP_STORAGE = UID("1.2.840.10008.5.1.4.1.1.66.7")

_SEGMENTATION = code_item(Code("113076", "DCM", "Segmentation"))
_SOURCE_IMAGE = code_item(Code("121322", "DCM", "Source image for image processing operation"))
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_BACKGROUND = Code("125040", "DCM", "Background")

Frame = tuple[int | None, int]
"""A segment's number, or None in a label map, and the index of the source slice."""


@dataclass(frozen=True)
class Segment:
    """`frames` holds the packed bits of each source slice that is not empty, by the slice's index."""

    region: str
    frames: dict[int, bytes]


@dataclass(frozen=True)
class Segmentation:
    """`name` is "anatomy" or "opacities"; `subject` says to a reader what the segments are."""

    name: str
    subject: str
    segments: tuple[Segment, ...]


def segmentations(masks: Masks, series: Series) -> list[Segmentation]:
    """The masks on the source slices. Empty segments are left out, since viewers fail on them."""
    if masks.lobes is None:
        anatomy = Segmentation("anatomy", "lungs", _segments(masks.lungs, Lung, series))
    else:
        anatomy = Segmentation("anatomy", "estimated lobes", _segments(masks.lobes, Lobe, series))
    opacities = Segmentation("opacities", "opacities", _segments(masks.opacities, Opacity, series))
    return [each for each in (anatomy, opacities) if each.segments]


def _segments(labels: Labels, kind: Iterable[Lung | Lobe | Opacity], series: Series) -> tuple[Segment, ...]:
    segments = {label.value: Segment(region_name(label), {}) for label in kind}
    for index, plane in enumerate(map(np.ascontiguousarray, series.stack.to_stored(labels))):
        for value in segments if plane.any() else ():
            if (inside := plane == value).any():
                segments[value].frames[index] = np.packbits(inside, bitorder="little").tobytes()
    return tuple(segment for segment in segments.values() if segment.frames)


def build_seg(
    authoring: Authoring, segmentation: Segmentation, *, labelmap: bool = False, empty_frames: bool = False
) -> Dataset:
    """BINARY has a frame for each segment and slice; a label map has one for each slice."""
    series, segments = authoring.series, segmentation.segments
    sop_class, bits = (LABEL_MAP_STORAGE, 8) if labelmap else (SegmentationStorage, 1)
    seg = authoring.new_object(f"{segmentation.name}_seg", sop_class, "SEG", segmentation.subject)
    frame_of_reference = series.header.get("FrameOfReferenceUID")
    if not is_uid(frame_of_reference):
        frame_of_reference = derive_uid(series.header.SeriesInstanceUID, "frame of reference")
    provenance = ", ".join(f"{key} {value}" for key, value in authoring.parameters.items())
    frames = _frames(segments, len(series.slices), labelmap, empty_frames)
    given = _rests_on_given_mask(authoring.findings)
    descriptions = [_describe(authoring, *numbered, given) for numbered in enumerate(segments, 1)]
    assign(
        seg,
        FrameOfReferenceUID=frame_of_reference,
        PositionReferenceIndicator=text(series.header, "PositionReferenceIndicator"),
        BodyPartExamined="CHEST",
        ImageType=["DERIVED", "PRIMARY"],
        ImageComments="\r\n".join([RESEARCH_USE, f"Made by {provenance}.", *authoring.warnings])[:10240],
        ContentLabel=segmentation.name.upper(),
        ContentDescription=RESEARCH_USE,
        ContentCreatorName=None,
        SegmentationType="LABELMAP" if labelmap else "BINARY",
        SegmentsOverlap="NO",
        SegmentSequence=[_background(descriptions[0]), *descriptions] if labelmap else descriptions,
        **lossy_history(series),
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        NumberOfFrames=len(frames),
        Rows=series.stack.shape[1],
        Columns=series.stack.shape[2],
        BitsAllocated=bits,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=0,
    )
    if labelmap:
        seg.add_new("PixelPaddingValue", "US", 0)
    pixels = (_label_map if labelmap else _bit_planes)(segments, frames, seg.Rows * seg.Columns)
    seg.add_new("PixelData", "OB", pixels + b"\0" * (len(pixels) % 2))
    _add_dimensions(seg, derive_uid(seg.SOPInstanceUID, "dimensions"), labelmap)
    source = item(
        SeriesInstanceUID=series.header.SeriesInstanceUID, ReferencedInstanceSequence=authoring.source_images
    )
    add_sequence(seg, "ReferencedSeriesSequence", [source])
    add_sequence(seg, "SharedFunctionalGroupsSequence", [_shared_groups(series)])
    add_sequence(seg, "PerFrameFunctionalGroupsSequence", _per_frame_groups(series, frames))
    return seg


def _frames(segments: tuple[Segment, ...], slices: int, labelmap: bool, empty_frames: bool) -> list[Frame]:
    if labelmap:
        used = {index for segment in segments for index in segment.frames}
        return [(None, index) for index in range(slices) if empty_frames or index in used]
    return [
        (number, index)
        for number, segment in enumerate(segments, 1)
        for index in (range(slices) if empty_frames else segment.frames)
    ]


def _rests_on_given_mask(findings: Findings) -> bool:
    """Given lungs bound the opacities, and given opacities widen the lungs: either shapes every segment."""
    return "a given mask" in findings.extraction.values()


def _describe(authoring: Authoring, number: int, segment: Segment, given: bool) -> Dataset:
    region = concepts.region_of(segment.region)
    description = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=region.name,
        segmented_property_category=CodedConcept(
            *(concepts.ABNORMALITY if region.finding else concepts.ANATOMY)
        ),
        segmented_property_type=CodedConcept(*(region.finding or region.site)),
        anatomic_regions=[CodedConcept(*region.site)] if region.finding else None,
        algorithm_type="SEMIAUTOMATIC" if given else "AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            MANUFACTURER, CodedConcept(*_ARTIFICIAL_INTELLIGENCE), authoring.findings.provenance.version
        ),
        tracking_id=region.name,
        tracking_uid=authoring.uid_of("segment", segment.region),
        display_color=highdicom.color.CIELabColor.from_rgb(*region.rgb),
    )
    if region.side:
        kind = description.SegmentedPropertyTypeCodeSequence[0]
        kind.SegmentedPropertyTypeModifierCodeSequence = [CodedConcept(*region.side)]
    if given:
        # How the researcher made the mask is not known, so no family of algorithm is claimed.
        description.SegmentAlgorithmName = f"{MANUFACTURER}, from a given mask"
        del description.SegmentationAlgorithmIdentificationSequence
    return description


def _background(first: Dataset) -> Dataset:
    """Every value in a label map must be described, 0 too (PS3.3 C.8.20.2.3.3)."""
    description = Dataset()
    assign(
        description,
        SegmentNumber=0,
        SegmentLabel=_BACKGROUND.meaning,
        SegmentedPropertyCategoryCodeSequence=[CodedConcept(*_BACKGROUND)],
        SegmentedPropertyTypeCodeSequence=[CodedConcept(*_BACKGROUND)],
        SegmentAlgorithmType=first.SegmentAlgorithmType,
        SegmentAlgorithmName=first.SegmentAlgorithmName,
        RecommendedDisplayCIELabValue=list(highdicom.color.CIELabColor.from_rgb(0, 0, 0).value),
    )
    return description


def _bit_planes(segments: tuple[Segment, ...], frames: list[Frame], size: int) -> bytes:
    """Frames follow one another bit by bit, with no padding between them (PS3.5 8.1.1)."""
    empty = bytes(-(-size // 8))
    planes = [segments[number - 1].frames.get(index, empty) for number, index in frames if number]
    if size % 8:
        # Eight frames always end on a whole byte.
        packed = np.frombuffer(b"".join(planes), np.uint8).reshape(len(planes), -1)
        planes = [
            np.packbits(np.unpackbits(eight, 1, size, "little"), bitorder="little").tobytes()
            for eight in np.split(packed, range(8, len(packed), 8))
        ]
    return b"".join(planes)


def _label_map(segments: tuple[Segment, ...], frames: list[Frame], size: int) -> bytes:
    labels = np.zeros((len(frames), size), np.uint8)
    for plane, (_, index) in zip(labels, frames, strict=True):
        for number, segment in enumerate(segments, 1):
            if bits := segment.frames.get(index):
                plane += number * np.unpackbits(np.frombuffer(bits, np.uint8), count=size, bitorder="little")
    return labels.tobytes()


def _add_dimensions(seg: Dataset, uid: str, labelmap: bool) -> None:
    organization = Dataset()
    organization.DimensionOrganizationUID = uid
    seg.DimensionOrganizationSequence = [organization]
    seg.DimensionIndexSequence = []
    by_segment = [] if labelmap else [("ReferencedSegmentNumber", "SegmentIdentificationSequence")]
    for keyword, group in (*by_segment, ("ImagePositionPatient", "PlanePositionSequence")):
        index = Dataset()
        index.DimensionOrganizationUID = uid
        index.DimensionIndexPointer = Tag(keyword)
        index.FunctionalGroupPointer = Tag(group)
        index.DimensionDescriptionLabel = keyword
        seg.DimensionIndexSequence.append(index)


def _shared_groups(series: Series) -> Item:
    cosines = _decimals(series.slices[0].group("PlaneOrientationSequence").ImageOrientationPatient)
    measures = _measures(series, series.stack.step_mm) if series.stack.is_even else {}
    return item(PlaneOrientationSequence=[item(ImageOrientationPatient=cosines)], **measures)


def _measures(series: Series, step_mm: float) -> dict[str, list[Item]]:
    """Readers compute volumes from the thickness, so it is the step, even where the slices overlap."""
    step = _decimals([round(step_mm, 9)])
    spacing = _decimals(series.slices[0].group("PixelMeasuresSequence").PixelSpacing)
    return {
        "PixelMeasuresSequence": [item(PixelSpacing=spacing, SliceThickness=step, SpacingBetweenSlices=step)]
    }


def _per_frame_groups(series: Series, frames: list[Frame]) -> Iterable[Item]:
    used = sorted({index for _, index in frames})
    rank = {index: place for place, index in enumerate(used, 1)}
    derivations = {index: _derivation(series.slices[index]) for index in used}
    positions = {index: item(ImagePositionPatient=_decimals(series.slices[index].position)) for index in used}
    steps_mm = np.gradient(series.stack.positions @ series.stack.normal)
    for number, index in frames:
        groups = {} if series.stack.is_even else _measures(series, steps_mm[index])
        if number:
            groups["SegmentIdentificationSequence"] = [item(ReferencedSegmentNumber=number)]
        yield item(
            DerivationImageSequence=[derivations[index]],
            FrameContentSequence=[
                item(DimensionIndexValues=[number, rank[index]] if number else rank[index])
            ],
            PlanePositionSequence=[positions[index]],
            **groups,
        )


def _derivation(piece: Slice) -> Item:
    frame = {} if piece.dataset.SOPClassUID == CTImageStorage else {"ReferencedFrameNumber": piece.frame + 1}
    source = reference(
        piece.dataset, SpatialLocationsPreserved="YES", PurposeOfReferenceCodeSequence=_SOURCE_IMAGE, **frame
    )
    return item(SourceImageSequence=[source], DerivationCodeSequence=_SEGMENTATION)


def _decimals(values: Iterable[float]) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]
