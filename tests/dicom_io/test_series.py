import copy
import itertools
import logging
import random
import subprocess

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import get_frame
from pydicom.tag import Tag

from pulmonode.config.objects import KINDS, ObjectOptions
from pulmonode.dicom_io.headers import read_file
from pulmonode.dicom_io.identity import DECODABLE_SYNTAXES
from pulmonode.dicom_io.pixels import is_lossy
from pulmonode.dicom_io.results import write_not_analysed, write_result
from pulmonode.dicom_io.series import find_series, load_series
from pulmonode.dicom_io.slices import read_slice
from pulmonode.errors import NothingToAnalyse, UnfitInput
from tests.dicom_io import scans
from tests.dicom_io.scans import assert_same, change, clone, compress, move, pixels, save, set_pixels
from tests.needs import program


def mapping(unit):
    code = change([pydicom.Dataset()], CodeValue=unit, CodingSchemeDesignator="UCUM", CodeMeaning=unit)
    return change([pydicom.Dataset()], MeasurementUnitsCodeSequence=code)[0]


@pytest.mark.parametrize("name", ["covid-ricord", "tumour-lung1", "partial-lungs"])
def test_real_series_equal_what_simpleitk_reads(data, name):
    (found,) = find_series(data / "series" / name)
    volume = load_series(found.files).volume
    peer = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(data / "series" / name)))
    assert np.array_equal(volume.hu, sitk.GetArrayViewFromImage(peer))
    assert volume.spacing_mm == pytest.approx(peer.GetSpacing()[::-1])
    assert volume.acquisition.contrast == {"covid-ricord": False, "tumour-lung1": True}.get(name)
    assert any("lossily" in warning for warning in volume.warnings) == (name == "partial-lungs")


def test_every_sample_syntax_gives_the_same_slice(data):
    expected = pydicom.dcmread(data / "syntaxes/LittleEndianExplicit.dcm").pixel_array - 1024.0
    paths = list((data / "syntaxes").iterdir())
    assert len(paths) == 15
    for path in paths:
        image = read_file(path)
        assert image.file_meta.TransferSyntaxUID in DECODABLE_SYNTAXES
        error = np.abs(read_slice(image, 0).hu() - expected)
        assert error.mean() <= (2 * image.RescaleSlope if is_lossy(image) else 0), path.name


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEGLosslessSV1, lambda array: imagecodecs.jpeg8_encode(array, lossless=True, bitspersample=13)),
        (
            uid.JPEG2000Lossless,
            lambda array: imagecodecs.jpeg2k_encode(array, codecformat="j2k", bitspersample=13),
        ),
        (uid.HTJ2KLossless, lambda array: imagecodecs.htj2k_encode(array, reversible=True)),
    ],
)
def test_signed_values_in_an_unsigned_stream_keep_their_sign(images, loaded, clean, syntax, encode):
    for image in images:
        compress(image, syntax, encode((pixels(image) - np.uint16(1024)) & 0x1FFF))
    assert_same(
        loaded(change(images, PixelRepresentation=1, BitsStored=13, HighBit=12, RescaleIntercept=0)), clean
    )


@pytest.mark.parametrize("encode", [None, imagecodecs.jpegls_encode])
def test_a_high_bit_that_disagrees_is_refused_only_where_the_values_depend_on_it(
    images, loaded, clean, encode
):
    for image in images if encode else ():
        compress(image, uid.JPEGLSLossless, encode(pixels(image)))
    assert_same(loaded(change(images, BitsStored=12, HighBit=15)), clean)
    assert_same(loaded(change(images, BitsStored=16, HighBit=11)), clean)
    with pytest.raises(UnfitInput, match="BitsStored and HighBit disagree"):
        loaded(change(images, BitsStored=8, HighBit=15))


def test_bits_above_the_high_bit_are_no_part_of_the_values(images, loaded, clean):
    for image in images:
        set_pixels(image, pixels(image) | 0x4000)
    assert_same(loaded(change(images, BitsStored=12, HighBit=11)), clean)


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=3)))
def test_any_way_up_gives_the_same_volume_and_masks_go_back(images, loaded, clean, flags):
    scans.turn(images, **dict(zip(["transpose", "flip_rows", "flip_columns"], flags, strict=True)))
    random.Random(0).shuffle(change(images, SpacingBetweenSlices=-7, InstanceNumber=1))
    series = loaded(images)
    assert_same(series, clean)
    scans.assert_goes_back(series, images)


def test_coronal_slices_give_the_same_volume(images, loaded, clean):
    coronal = clone(images[:1] * 63, ImageOrientationPatient=[1, 0, 0, 0, 0, -1], PixelSpacing=[3, 5.859375])
    for row, image in enumerate(coronal):
        set_pixels(image, clean.volume.hu[::-1, row] + 1024)
        move(image, [0, row * 7.8125, 39 * 3])
    assert_same(loaded(coronal), clean)


def test_enhanced_multi_frame_gives_the_same_volume(images, loaded, clean):
    series = loaded(scans.enhanced(images[::-1]))
    assert_same(series, clean)
    assert series.volume.acquisition == clean.volume.acquisition


def test_enhanced_multi_frame_gets_no_default_spacing(images, loaded):
    (whole,) = scans.enhanced(images)
    del whole.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence
    with pytest.raises(UnfitInput, match="PixelSpacing"):
        loaded([whole])


def test_rescale_may_differ_by_slice(images, loaded, clean):
    for index, image in enumerate(images):
        set_pixels(image, (pixels(image) + index) * 2)
        change([image], RescaleSlope=0.5, RescaleIntercept=-1024 - index, RescaleType="US")
    assert_same(loaded(images), clean)


def test_values_mapped_to_hounsfield_units_are_read(images, loaded, clean):
    mappings = [mapping("mg/ml"), mapping("[hnsf'U]")]
    assert_same(loaded(change(images, RealWorldValueMappingSequence=mappings)), clean)


@pytest.mark.parametrize(
    "coder",
    [
        ["dcmconv", "+tb"],
        ["dcmconv", "+td"],
        ["dcmconv", "+ti"],
        ["dcmcrle"],
        ["dcmcjpls", "-ot", "+fs", "1"],
    ],
)
@pytest.mark.parametrize("multi_frame", [False, True])
def test_a_series_recoded_by_dcmtk_is_the_same(images, tmp_path, coder, multi_frame):
    paths = save(scans.enhanced(images[:5]) if multi_frame else images[:5], tmp_path)
    before = load_series(paths).sha256
    for path in paths:
        subprocess.run([program(coder[0]), *coder[1:], path, path.with_suffix(".new")], check=True)
    assert load_series(tmp_path.glob("*.new")).sha256 == before


def test_overlapping_slices_count_once(images, loaded, clean):
    series = loaded(change(images, SliceThickness=6, SpacingBetweenSlices=6))
    assert_same(series, clean)
    assert not series.volume.warnings


def test_fractions_of_a_unit_are_kept(images, loaded, clean):
    hu = loaded(change(images, RescaleIntercept=-1023.5)).volume.hu
    assert hu.dtype == np.float32
    np.testing.assert_array_equal(hu, clean.volume.hu + 0.5)


@pytest.mark.parametrize("declared", [("US", 63536), ("SS", -2000), None])
def test_padding_at_the_top_of_an_unsigned_range_is_air(images, loaded, declared):
    for image in images:
        set_pixels(image, np.pad(pixels(image), 1, constant_values=63536))
        if declared:
            image.add_new("PixelPaddingValue", *declared)
    assert (loaded(images).volume.hu[:, 0] == -1024).all()


def test_gantry_tilt_keeps_volumes_and_places(images, loaded, clean):
    for image in images:
        set_pixels(image, np.where(np.arange(63)[:, None] == 30, 4000, pixels(image)))
    series = loaded(scans.tilt(images))
    volume = series.volume
    tissue_ml = (volume.hu > -500).sum() * volume.voxel_ml
    expected = sum((pixels(image) > 524).sum() for image in images) * clean.volume.voxel_ml
    assert tissue_ml == pytest.approx(expected * np.cos(np.radians(20)), rel=1e-6)
    # The marked row runs along the table, so it is straight and as long as the table moved.
    planes, rows = np.nonzero(volume.hu[:, :, 0] == 2976)
    assert np.hypot(np.ptp(planes) * volume.spacing_mm[0], np.ptp(rows) * 7.8125) == pytest.approx(117, abs=2)
    assert (np.diff(rows) <= 0).all()
    np.testing.assert_array_equal(series.stack.to_stored(volume.hu) + 1024, [pixels(each) for each in images])


def test_uneven_steps_keep_volumes(images, loaded, clean):
    kept = scans.uneven(images)
    series = loaded(kept)
    lung_ml = [
        ((each.hu > -950) & (each.hu < -500)).sum() * each.voxel_ml for each in (series.volume, clean.volume)
    ]
    assert lung_ml[0] == pytest.approx(lung_ml[1], rel=0.02)
    assert "uneven (3 to 6 mm)" in series.volume.warnings[0]
    np.testing.assert_array_equal(
        series.stack.to_stored(series.volume.hu) + 1024, [pixels(each) for each in kept]
    )


def test_rounded_positions_are_even(images, loaded):
    for index, image in enumerate(images):
        image.ImagePositionPatient = [0, 0, round(index * 0.625, 1)]
    volume = loaded(images).volume
    assert (len(volume.hu), volume.warnings) == (40, ())
    assert volume.spacing_mm[0] == pytest.approx(0.625, rel=0.002)


@pytest.mark.parametrize("upside_down", [False, True])
@pytest.mark.parametrize("lost", [[1], [20], [38], range(10, 25), [10, 12, 14], range(2, 38, 3)])
def test_a_gap_is_named_in_mm_and_every_slice_keeps_its_place(images, loaded, clean, lost, upside_down):
    start = images[lost[0] - 1].ImagePositionPatient[2]
    scans.turn(images, transpose=False, flip_rows=upside_down, flip_columns=False)
    kept = np.delete(np.arange(40), lost)
    series = loaded([images[index] for index in kept])
    gaps = sorted(series.volume.gaps, key=lambda gap: gap.before)
    assert [plane for gap in gaps for plane in range(gap.before + 1, gap.after)] == list(lost)
    length = 3 * (gaps[0].after - gaps[0].before)
    assert gaps[0].words == f"{length} mm between z = {start:g} and {start + length:g} mm"
    assert series.volume.spacing_mm == pytest.approx(clean.volume.spacing_mm)
    np.testing.assert_array_equal(series.volume.hu[kept], clean.volume.hu[kept])
    scans.assert_goes_back(series, images)


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    ("which", "attributes", "cause"),
    [
        (slice(5), {"PatientID": "other"}, "more than one patient"),
        (slice(5), {"StudyInstanceUID": "1.2.3"}, "more than one study"),
        (slice(5), {"FrameOfReferenceUID": "1.2.3"}, "FrameOfReferenceUID"),
        (slice(None), {"SOPInstanceUID": "1.2.3"}, "same SOPInstanceUID"),
        (slice(1), {"SOPInstanceUID": "../../x"}, "not a valid UID"),
        (slice(1), {"ImagePositionPatient": None}, "ImagePositionPatient"),
        (slice(1), {"PixelSpacing": [0, 0]}, "PixelSpacing"),
        (slice(1), {"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "perpendicular"),
        (slice(1), {"RescaleIntercept": None}, "RescaleIntercept"),
        (slice(1), {"PixelData": b"\0\0"}, "pixel data is damaged"),
        (slice(1), {"NumberOfFrames": 20_000}, "limit"),
        (slice(None), {"Rows": 60_000, "Columns": 60_000}, "limit"),
        (slice(None), {"RescaleType": "MGML"}, "not Hounsfield"),
        (slice(None), {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"]}, "MAT_SPECIFIC"),
        (slice(None), {"SeriesDescription": "Thorax_MIP 10mm"}, "MIP"),
        (slice(None), {"RescaleIntercept": 0}, "no air"),
        (slice(None), {"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "DE_IODINE"]}, "IODINE"),
        (slice(None), {"SeriesDescription": "Iodine no Water [mg/ml]"}, "IODINE"),
        (slice(None), {"RealWorldValueMappingSequence": [mapping("mg/ml")]}, "not Hounsfield"),
        (slice(9, 10), {"RescaleIntercept": -800}, "slice at z = .* does not fit"),
        (slice(9, 10), {"PixelData": bytes(2 * 63 * 85)}, "does not fit"),
        (slice(None), {"Columns": 80}, "size that its header states"),
        (slice(None), {"PixelSpacing": [500, 500]}, "over the limit of 1,500 mm"),
        (slice(None), {"PixelSpacing": [1e-9, 1e-9]}, "under the limit"),
        (slice(1), {"ImagePositionPatient": [0, 0, 90_000]}, "over the limit of 3,000 mm"),
    ],
)
def test_unfit_series_are_refused_with_the_cause(images, loaded, which, attributes, cause):
    change(images[which], **attributes)
    with pytest.raises(UnfitInput, match=cause):
        loaded(images)


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("single/localizer.dcm", NothingToAnalyse, "localizer"),
        ("single/screen-capture.dcm", NothingToAnalyse, "SecondaryCapture"),
        ("series/tumour-lung1-rtstruct.dcm", NothingToAnalyse, "RTStructureSet"),
        ("syntaxes/RLELossless.dcm", NothingToAnalyse, "1 position"),
        ("single/enhanced-ct.dcm", UnfitInput, "PERFUSION"),
    ],
)
def test_real_files_that_are_no_ct_volume(data, name, kind, cause):
    with pytest.raises(kind, match=cause):
        load_series([data / name])


def test_a_jpeg_stream_that_ends_early_is_refused(data):
    image = read_file(next((data / "series/covid-ricord").iterdir()))
    compress(image, uid.JPEGLosslessSV1, get_frame(image.PixelData, 0)[:100_000])
    with pytest.raises(UnfitInput, match="cut short"):
        read_slice(image, 0).hu()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("character_set", "codec", "name"),
    [
        (None, "latin-1", "Müller^Jörg"),
        ("ISO IR 100", "latin-1", "Müller^Jörg"),
        ("ISO_IR 144", "iso8859-5", "Иванов^Пётр"),
        ("GB18030", "gb18030", "Wang^XiaoDong=王^小东"),
        (["ISO 2022 IR 6", "ISO 2022 IR 87"], "iso2022-jp", "Yamada^Tarou=山田^太郎"),
    ],
)
def test_a_name_as_a_scanner_encodes_it_is_in_every_kind_of_result(
    images, tmp_path, character_set, codec, name
):
    for image in change(images[:4], SpecificCharacterSet=character_set, PatientBirthDate="1947.03.11"):
        image.PatientName = "#" * 40
    paths = save(images[:4], tmp_path / "ct")
    for path in paths:
        path.write_bytes(path.read_bytes().replace(b"#" * 40, name.encode(codec).ljust(40)))
    series = load_series(paths)
    findings = scans.threshold_findings(series.volume)
    written = write_result(series, findings, tmp_path / "out", [ObjectOptions(objects=KINDS)]).objects
    written += write_not_analysed(paths, "A reason.", tmp_path / "notice")[1]
    assert {each.kind for each in written} == set(KINDS)
    for result in (pydicom.dcmread(each.path) for each in written):
        assert (str(result.PatientName), result.PatientBirthDate) == (name, "19470311")


def test_malformed_identity_is_quoted_nowhere(images, tmp_path, caplog, recwarn):
    planted = {
        "PatientBirthDate": b"19x5-SECRET ",
        "PatientName": b"SECRET\xff" * 12,
        "PatientSex": b"SECRET",
    }
    for image, (keyword, value) in itertools.product(images, planted.items()):
        vr = pydicom.datadict.dictionary_VR(keyword)
        image[keyword] = RawDataElement(Tag(keyword), vr, len(value), value, 0, False, True)
    paths = save(images, tmp_path / "ct")
    caplog.set_level(logging.DEBUG)
    caplog.clear()
    recwarn.clear()
    series = load_series(find_series(tmp_path)[0].files)
    write_result(series, scans.threshold_findings(series.volume), tmp_path / "out")
    assert "SECRET" not in caplog.text + "".join(str(warning.message) for warning in recwarn)
    assert pydicom.dcmread(paths[0]).PatientName
    assert "maximum allowed length" in caplog.text, "outside our calls, pydicom speaks as before"


def test_a_tree_is_grouped_by_series_and_other_files_are_passed_over(images, tmp_path):
    first = save(images[:5], tmp_path / "a/deep")
    second = save(clone(images[:3], SeriesInstanceUID="1.2.3"), tmp_path / "b")
    bare = copy.deepcopy(images[5])
    del bare.file_meta
    bare.preamble = None
    bare.save_as(tmp_path / "a/IM6", implicit_vr=True)
    (tmp_path / "notes.txt").write_text("not DICOM")
    (tmp_path / "empty.dcm").touch()
    found = {series.uid: set(series.files) for series in find_series(tmp_path)}
    assert found == {images[0].SeriesInstanceUID: {*first, tmp_path / "a/IM6"}, "1.2.3": set(second)}
    assert len(load_series(found[images[0].SeriesInstanceUID]).volume.hu) == 6
