import dataclasses

import numpy as np
import pydicom
import pytest

from pulmonode.config.objects import ObjectOptions
from pulmonode.dicom_io.identity import is_own_result
from pulmonode.dicom_io.results import write_not_analysed, write_result
from tests.dicom_io import scans
from tests.dicom_io.pictures.reading import assert_tidy, said
from tests.needs import module

REASON = "Slices are missing. Gaps: 12 mm between z = -100 and -88 mm."


def test_the_pdf_shows_the_pages_of_the_series(clean, findings, tmp_path):
    many = dataclasses.replace(findings, warnings=("Take care.",) * 20)
    write_result(clean, many, tmp_path, [ObjectOptions(objects=["pictures", "summary_pdf"])])
    dataset = pydicom.dcmread(tmp_path / "summary_pdf.dcm")
    assert [each.ReferencedSOPInstanceUID for each in dataset.SourceInstanceSequence] == [
        piece.dataset.SOPInstanceUID for piece in clean.slices
    ]
    document = module("pypdfium2").PdfDocument(
        dataset.EncapsulatedDocument[: dataset.EncapsulatedDocumentLength]
    )
    assert len(document) == 2
    for number, page in enumerate(document, 1):
        picture = pydicom.dcmread(tmp_path / f"pictures.{number:03d}.dcm").pixel_array
        (image,) = page.get_objects()
        assert np.abs(np.asarray(image.get_bitmap().to_pil().convert("RGB"), int) - picture).mean() < 1


def test_pictures_form_one_series_and_refer_to_their_source_frames(images, loaded, tmp_path):
    series = loaded(scans.enhanced(images))
    result = write_result(
        series, scans.threshold_findings(series.volume), tmp_path / "out", [ObjectOptions(objects="pictures")]
    )
    page, *slices = pictures = [pydicom.dcmread(each.path) for each in result.objects]
    assert [each.InstanceNumber for each in pictures] == list(range(1, 8))
    assert len({(each.SeriesInstanceUID, each.Rows, each.Columns) for each in pictures}) == 1
    assert "SourceImageSequence" not in page
    frames = [each.SourceImageSequence[0].ReferencedFrameNumber for each in slices]
    assert frames == sorted(set(frames), reverse=True)
    assert scans.dciodvfy_errors(result.objects[1].path) == []


def test_a_refused_series_gets_one_valid_picture_with_the_reason(images, texts, tmp_path):
    files = scans.save(scans.change(images[:3], SeriesNumber=4, PixelSpacing=None), tmp_path / "ct")
    files[0].write_bytes(files[0].read_bytes()[:200])
    uid, (made,) = write_not_analysed([*files, tmp_path / "a.dcm"], REASON, tmp_path / "out")
    dataset = pydicom.dcmread(made.path)
    assert (made.kind, made.sop_instance_uid) == ("not_analysed", dataset.SOPInstanceUID)
    assert (dataset.StudyInstanceUID, dataset.PatientID) == (images[0].StudyInstanceUID, "LUNG1-001")
    assert (dataset.SeriesNumber, dataset.SeriesDescription[:12]) == (9049, "NOT ANALYSED")
    assert is_own_result(dataset)
    assert scans.dciodvfy_errors(made.path) == []
    assert ObjectOptions().takes_file(made.path.name)
    (sheet,) = (each for each in texts if each.image.tobytes() == dataset.PixelData)
    assert f"Not analysed {REASON}" in said(texts, sheet)
    assert_tidy(texts, sheet)

    assert write_not_analysed(files[::-1], REASON, tmp_path / "out") == (uid, (made,))
    renamed = scans.save(scans.change(images[:1], PatientName="Other"), tmp_path / "other")
    others = [write_not_analysed(*each, tmp_path / "out") for each in ((files, "Else."), (renamed, REASON))]
    assert len({made.sop_instance_uid, *(objects[0].sop_instance_uid for _, objects in others)}) == 3


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize("study", ["", "../etc"])
def test_without_a_study_there_is_nowhere_to_file_the_picture(images, tmp_path, study):
    files = scans.save(scans.change(images[:2], StudyInstanceUID=study), tmp_path / "ct")
    assert write_not_analysed(files, REASON, tmp_path / "out") is None
    assert not (tmp_path / "out").exists()
