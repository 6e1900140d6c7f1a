"""A real chest's results, as OHIF shows them. Each test leaves a screenshot in its temporary folder."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image

from pulmonode import api
from pulmonode.config.objects import ObjectOptions
from pulmonode.dicom_io.concepts import concept_code, region_of
from pulmonode.dicom_io.results import write_result
from pulmonode.dicom_io.rounding import rounded, significant
from pulmonode.dicom_io.series import load_series
from pulmonode.findings import RESEARCH_USE, Lobe, Opacity, region_name
from tests.peers import Orthanc, free_port, wait_for
from tests.viewer import ohif

WANTED = [
    ObjectOptions(),
    ObjectOptions(objects=["opacities_seg"], empty_frames=True),
    ObjectOptions(objects=["opacities_seg"], seg_type="labelmap"),
    ObjectOptions(objects=["summary_sr"], sr_title="standard"),
]


@pytest.fixture(scope="module")
def ct(data):
    ohif.require()
    return data / "series/covid-ricord"


@pytest.fixture(scope="module")
def result(ct, tmp_path_factory):
    series = load_series(ct.iterdir())
    findings = api.analyze(series.volume, "pneumonia")
    return write_result(series, findings, tmp_path_factory.mktemp("result"), wanted=WANTED)


@pytest.fixture(scope="module")
def source(ct):
    """The geometry, by a reader other than ours."""
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(ct)))


@pytest.fixture(scope="module")
def tab(ct, result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ohif") / "orthanc"
    with Orthanc(folder, free_port(), Plugins=[str(ohif.DICOMWEB_PLUGIN)], SyncStorageArea=False) as archive:
        archive.upload(ct)
        archive.upload(result.folder, "*.dcm")
        with ohif.browsing(archive.http_port) as open_study:
            yield open_study(header(result, "summary_sr").StudyInstanceUID)


@pytest.fixture
def viewer(tab, tmp_path):
    yield tab
    tab.page.screenshot(path=tmp_path / "ohif.png")
    assert tab.take_errors() == []


def header(result, name):
    return pydicom.dcmread(result.folder / f"{name}.dcm", stop_before_pixels=True)


@pytest.mark.parametrize(
    "name", ["anatomy_seg", "opacities_seg", "opacities_seg+empty_frames", "opacities_seg+labelmap"]
)
def test_each_seg_loads_with_the_right_voxel_counts_and_centroids(viewer, result, source, name):
    shown = viewer.load_segments(header(result, name).SeriesInstanceUID)
    regions = [region_name(label) for label in (Lobe if name == "anatomy_seg" else Opacity)]
    assert list(shown) == [region_of(region).name for region in regions]
    for region, (count, centroid) in zip(regions, shown.values(), strict=True):
        voxels = np.argwhere(result.findings.masks.region(region))
        assert count == len(voxels)
        assert centroid == pytest.approx(
            source.TransformContinuousIndexToPhysicalPoint(voxels.mean(axis=0)[::-1]), abs=0.05
        )


@pytest.mark.parametrize(
    ("name", "labels"), [("anatomy_sr", Lobe), ("opacities_sr", Opacity), ("summary_sr", None)]
)
def test_each_sr_shows_its_numbers(viewer, result, name, labels):
    regions = labels and [region_name(label) for label in labels]
    first = f"Tracking Identifier: {region_of(regions[0] if regions else 'lungs').name}"
    text = viewer.read_report(header(result, name).SeriesInstanceUID, first)
    assert RESEARCH_USE in text
    assert "[empty]" not in text
    assert "undefined" not in text
    shown = {}
    for group in text.split("Tracking Identifier: ")[1:]:
        title, *lines = group.splitlines()
        values = dict(line.split(": ", 1) for line in lines if ": " in line)
        shown.setdefault(title.removesuffix(", radiomics"), {}).update(values)
    expected = [
        each
        for each in result.findings.measurements
        if each.reported
        and not isinstance(each.value, str | None)
        and each.region in (regions or [each.region])
    ]
    assert len(expected) >= 4
    for each in expected:
        digits = significant(each.value, 6) if regions else rounded(each.value, each.unit, each.concept)
        number, _ = shown[region_of(each.region).name][concept_code(each.concept).meaning].split()
        # Past 32 bits a number has all its digits and a fraction, for Orthanc's sake.
        assert float(number) == (float(digits) if abs(each.value) < 2**31 else int(each.value) + 0.5), each


def test_the_summary_opens_on_the_findings(viewer, result):
    viewer.read_report(header(result, "summary_sr").SeriesInstanceUID, "Lung analysis summary")
    line = viewer.viewport.get_by_text(f"{result.findings.value('severity_score')} of 25")
    box = line.bounding_box()
    assert box["y"] + box["height"] < viewer.page.viewport_size["height"]


def test_every_picture_is_drawn_as_it_was_written(viewer, result):
    pictures = [pydicom.dcmread(each.path) for each in result.objects if each.kind == "pictures"]
    assert len(pictures) > 1
    small = [thumbnail(Image.fromarray(each.pixel_array)) for each in pictures]
    viewer.show(pictures[0].SeriesInstanceUID)
    for picture, expected in reversed(list(zip(pictures, small, strict=True))):
        viewer.go_to_image(picture.SOPInstanceUID)
        wait_for(
            lambda expected=expected: np.abs(thumbnail(viewer.drawn()) - expected).mean() < 2,
            f"picture {picture.InstanceNumber} on the canvas",
            seconds=120,
        )
    # The comparison is fine enough to tell a picture from its neighbour, or from a black canvas.
    assert np.abs(np.diff([0 * small[0], *small], axis=0)).mean(axis=(1, 2, 3)).min() > 4


def test_the_standard_title_is_why_ours_is_private(tab, result):
    """Last, since it leaves an error on the page. It also shows that the other tests would see one."""
    tab.show(header(result, "summary_sr+standard_title").SeriesInstanceUID)
    wait_for(tab.take_errors, "OHIF's error", seconds=120)
    assert "Findings" not in tab.viewport.inner_text()


def thumbnail(image):
    return np.asarray(image.resize((64, 64), Image.Resampling.BOX), float)
