import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from pulmonode.config.objects import ObjectOptions
from pulmonode.config.profile import load_profile
from pulmonode.dicom_io.images import read_image
from pulmonode.dicom_io.results import write_result
from pulmonode.findings import GivenMasks
from pulmonode.models import extraction
from tests.dicom_io import scans
from tests.dicom_io.scans import threshold_findings

VARIANTS = pytest.mark.parametrize(
    "options",
    [{}, {"empty_frames": True}, {"seg_type": "labelmap"}, {"seg_type": "labelmap", "empty_frames": True}],
    ids=["binary", "binary with empty frames", "labelmap", "labelmap with empty frames"],
)


def write(series, folder, findings=None, kind="anatomy_seg", **options):
    """The SEG's path, and the lobes that it should hold. Some slices have none."""
    findings = findings or threshold_findings(series.volume)
    findings.masks.lobes[[0, 1, 17, -1]] = 0
    (written,) = write_result(series, findings, folder, [ObjectOptions(objects=[kind], **options)]).objects
    return written.path, findings.masks.lobes


@VARIANTS
@pytest.mark.parametrize("flip", [False, True])
def test_dcmqi_reads_the_same_voxels(images, loaded, small_files, tmp_path, flip, options):
    series = loaded(scans.turn(images, transpose=flip, flip_rows=flip, flip_columns=flip))
    path, lobes = write(series, tmp_path / "out", **options)
    labels = scans.read_with_dcmqi(path, tmp_path / "read")
    np.testing.assert_array_equal(scans.on_source_grid(labels, small_files[0].parent), lobes)


@VARIANTS
def test_a_seg_can_be_given_back_as_a_mask(clean, small_files, tmp_path, options):
    path, lobes = write(clean, tmp_path, **options)
    np.testing.assert_array_equal(read_image(small_files[0].parent).read_labels(path), lobes)


@VARIANTS
def test_frames_refer_to_the_frames_of_an_enhanced_source(images, loaded, tmp_path, options):
    series = loaded(scans.enhanced(images[::-1]))
    path, lobes = write(series, tmp_path / "out", **options)
    labels = highdicom.seg.segread(path).get_pixels_by_source_frame(
        series.header.SOPInstanceUID,
        range(40, 0, -1),
        combine_segments=True,
        assert_missing_frames_are_empty=not options.get("empty_frames"),
    )
    np.testing.assert_array_equal(labels, lobes)
    if "seg_type" not in options:
        assert scans.dciodvfy_errors(path) == []


@VARIANTS
def test_empty_frames_are_kept_only_on_request(clean, tmp_path, options):
    path, _ = write(clean, tmp_path, **options)
    used = pydicom.dcmread(path).pixel_array.any(axis=(1, 2))
    if options.get("empty_frames"):
        assert len(used) == 40 * (1 if "seg_type" in options else 5)
    else:
        assert used.all()


@pytest.mark.filterwarnings("ignore:The string")
def test_a_label_map_has_the_attributes_that_highdicom_writes(clean, images, tmp_path):
    """The dciodvfy that Debian ships is older than this SOP class."""
    ours = highdicom.seg.segread(write(clean, tmp_path, seg_type="labelmap")[0])
    theirs = highdicom.seg.Segmentation(
        images,
        threshold_findings(clean.volume).masks.lobes,
        "LABELMAP",
        [ours.get_segment_description(number) for number in ours.segment_numbers],
        *("1.2", 1, "1.3", 1, "maker", "model", "1", "1"),
    )
    for keyword in (
        *("SOPClassUID", "SegmentationType", "SegmentsOverlap", "PhotometricInterpretation", "ImageType"),
        *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelPaddingValue"),
    ):
        assert ours[keyword].value == theirs[keyword].value
    for keyword in ("SegmentNumber", "SegmentLabel", "SegmentedPropertyTypeCodeSequence"):
        assert ours.SegmentSequence[0][keyword] == theirs.SegmentSequence[0][keyword]
    first_frames = [each.PerFrameFunctionalGroupsSequence[0].dir() for each in (ours, theirs)]
    assert first_frames[0] == first_frames[1]


def test_uneven_frames_state_their_own_thickness(images, loaded, tmp_path):
    series = loaded(scans.uneven(images))
    path, lobes = write(series, tmp_path / "out")
    seg = pydicom.dcmread(path)
    measures = [frame.PixelMeasuresSequence[0] for frame in seg.PerFrameFunctionalGroupsSequence]
    voxel_ml = [np.prod([*each.PixelSpacing, each.SliceThickness]) / 1000 for each in measures]
    assert seg.pixel_array.sum(axis=(1, 2)) @ voxel_ml == pytest.approx(
        np.count_nonzero(lobes) * series.volume.voxel_ml, rel=0.02
    )


@pytest.mark.parametrize(
    ("flag", "ratio", "method", "expected"),
    [
        ("01", rb"7.239\2 ", rb"ISO_10918_1\ISO_15444_1 ", [[7.239, 2], ["ISO_10918_1", "ISO_15444_1"]]),
        ("01", b"3.80558620289182", b"", [3.80558620289182, None]),
        ("01", b"10:1", b"jpeg", [None, None]),
        ("00", b"2.5 ", b"ISO_15444_1 ", [None, None]),
    ],
    ids=["twice", "ratio alone", "flawed", "lossless"],
)
def test_a_seg_says_how_its_source_was_compressed(images, loaded, tmp_path, flag, ratio, method, expected):
    stated = {"LossyImageCompressionRatio": ("DS", ratio), "LossyImageCompressionMethod": ("CS", method)}
    for image in scans.change(images[5:], LossyImageCompression=flag):
        for keyword, (vr, value) in stated.items():
            image[keyword] = RawDataElement(Tag(keyword), vr, len(value), value, 0, False, True)
    path, _ = write(loaded(images), tmp_path / "out")
    seg = pydicom.dcmread(path)
    assert [seg.LossyImageCompression, *map(seg.get, stated)] == [flag, *expected]
    assert scans.dciodvfy_errors(path) == []


@pytest.mark.parametrize("kind", ["anatomy_seg", "opacities_seg"])
@pytest.mark.parametrize("part", [None, "lungs", "opacities"])
def test_only_our_own_masks_claim_to_be_automatic(clean, tmp_path, part, kind):
    given = part and GivenMasks(**{part: np.ones(clean.volume.hu.shape, np.uint8)})
    findings = threshold_findings(
        clean.volume, extraction=extraction.describe(load_profile("default"), given)
    )
    path, _ = write(clean, tmp_path, findings, kind)
    assert scans.dciodvfy_errors(path) == []
    assert {each.SegmentAlgorithmType for each in pydicom.dcmread(path).SegmentSequence} == {
        "SEMIAUTOMATIC" if part else "AUTOMATIC"
    }
    assert (b"Artificial Intelligence" in path.read_bytes()) == (not part)
