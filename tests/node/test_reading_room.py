"""What a radiologist finds in the archive: the change over time, and "Not analysed"."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread, uid

from pulmonode.config.profile import load_profile
from pulmonode.context import gather
from pulmonode.dicom_io.concepts import concept_code
from pulmonode.dicom_io.series import load_series
from pulmonode.dicom_io.synthetic import write_ct_series
from pulmonode.node.demo.reading import read_report
from pulmonode.node.work.glance import is_awaited
from pulmonode.phantom import make_phantom
from tests.node.mishaps import LIGHT, sabotaged
from tests.peers import Node, Receiver, Scan, storescu, wait_for

ADA = {"PatientID": "70412", "PatientName": "Okafor^Ada", "PatientBirthDate": "19560302"}


@pytest.fixture(scope="module")
def make_scan(tmp_path_factory):
    phantom = make_phantom(spacing_mm=(5.0, 4.0, 4.0))

    def make(*, stretch=1.0, **attributes):
        volume = replace(phantom, spacing_mm=(5.0 * stretch, 4.0, 4.0))
        files = write_ct_series(volume, tmp_path_factory.mktemp("slices"))
        return Scan.copy_of(files, tmp_path_factory.mktemp("scan"), **attributes)

    return make


@pytest.fixture(scope="module")
def pacs():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def research():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs, research, spare):
    folder = tmp_path_factory.mktemp("node")
    (folder / "quick.yaml").write_text(LIGHT)
    options = {"objects": ["anatomy_seg", "summary_pdf"], "empty_frames": True}
    destinations = {
        "pacs": pacs.destination,
        "research": research.destination | options,
        "spare": spare.destination,
    }
    rules = [
        {"name": "both", "called": "BOTH", "destinations": ["pacs", "research"]},
        {"name": "spare", "called": "SPARE", "destinations": "spare"},
        {"name": "the rest", "destinations": "pacs"},
    ]
    series = {"quiet_seconds": 0.2, "patience_seconds": 1}
    with sabotaged(), Node(folder, destinations, profile="quick.yaml", rules=rules, series=series) as node:
        yield node


def send(node, scan, files=None, *, number=1, **how):
    storescu(node.port, *(files or scan.files), **how)
    return node.wait_for_job(scan.series_uid, number=number)


def values(folder, region):
    measurements = json.loads((folder / "findings.json").read_text())["measurements"]
    return {each["concept"]: each["value"] for each in measurements if each["region"] == region}


def folder_of(node, job):
    return node.data / "results" / job["result_uid"]


def change(node, job):
    return values(folder_of(node, job), "change")


def relabel(files, **attributes):
    for path in files:
        image = dcmread(path)
        image.update(attributes)
        image.save_as(path)


def with_gap(files):
    return [*files[: len(files) // 2], *files[len(files) // 2 + 5 :]]


def test_a_follow_up_shows_the_change_until_the_earlier_study_proves_to_be_anothers(node, pacs, make_scan):
    march = make_scan(**ADA, StudyDate="20240301", ConvolutionKernel="B30f")
    may = make_scan(**ADA, StudyDate="20240501", ConvolutionKernel="B70f", stretch=1.1)
    first, second = send(node, march), send(node, may)
    then, now = (values(folder_of(node, job), "lungs") for job in (first, second))
    found = change(node, second)
    assert (change(node, first), found["earlier_study_date"]) == ({}, "2024-03-01")
    assert found["volume_change"] == now["volume"] - then["volume"] > 0
    assert found["opacity_percent_change"] == now["opacity_percent"] - then["opacity_percent"]
    assert "kernel B30f then, B70f now" in found["protocol_difference"]
    (summary,) = (sent["sop_instance_uid"] for sent in second["objects"] if sent["kind"] == "summary_sr")
    (report,) = (read_report(one.dataset) for one in pacs.received if one.uid == summary)
    name = concept_code("volume_change").meaning
    assert [group[name].number for group in report.groups.values() if name in group] == [
        found["volume_change"]
    ]

    # A study that arrives late is compared with what went before it, and gives May no second result.
    april = send(node, make_scan(**ADA, StudyDate="20240401"))
    assert change(node, april)["earlier_study_date"] == "2024-03-01"
    again = send(node, may, number=2, options=["--propose-implicit"])
    assert (again["state"], again["result_uid"]) == ("skipped", second["result_uid"])

    relabel(march.files, PatientID="88110", PatientName="Berg^Liv")
    send(node, march, number=2)
    assert change(node, send(node, make_scan(**ADA, StudyDate="20240315"))) == {}
    assert [text for text in ("2024-03", "20240301", "Okafor") if text in node.log] == []


def test_results_that_a_program_hands_over_are_checked_too(node, make_scan, tmp_path):
    patient = ADA | {"PatientID": "5", "IssuerOfPatientID": "NORTH"}
    earlier = folder_of(node, send(node, make_scan(**patient, StudyDate="20240301")))
    (tmp_path / "findings.json").write_text("{")

    def history(**changes):
        series = load_series(make_scan(**patient | {"StudyDate": "20240501"} | changes).files)
        return len(gather(series, load_profile(), [earlier, tmp_path, tmp_path / "gone"]).history)

    assert history() == 1
    others = {"IssuerOfPatientID": "SOUTH", "PatientName": "Berg^Liv", "StudyDate": "20240201"}
    assert [history(**{keyword: value}) for keyword, value in others.items()] == [0, 0, 0]


@pytest.mark.parametrize(
    "patient",
    [
        dict.fromkeys(ADA, ""),
        {"PatientID": "1", "PatientName": "Anonymous", "PatientBirthDate": "19000101"},
    ],
)
def test_two_anonymised_patients_are_never_compared(node, make_scan, patient):
    first, second = (make_scan(**patient, StudyDate=day) for day in ("20240101", "20240201"))
    earlier = folder_of(node, send(node, first))
    assert change(node, send(node, second)) == {}
    # Nor where a program hands over the other's result.
    assert gather(load_series(second.files), load_profile(), [earlier]).history == ()


def test_each_destination_gets_its_own_objects_in_its_own_form(node, pacs, research, make_scan):
    scan = make_scan()
    assert send(node, scan, called="BOTH")["state"] == "delivered"
    seg, pdf = (one.dataset for one in research.of_study(scan.study_uid))
    usual = [one.dataset for one in pacs.of_study(scan.study_uid)]
    assert pdf.SOPClassUID == uid.EncapsulatedPDFStorage
    assert seg.NumberOfFrames == len(scan.files) * len(seg.SegmentSequence) > usual[0].NumberOfFrames
    assert {one.SOPInstanceUID for one in usual}.isdisjoint({seg.SOPInstanceUID, pdf.SOPInstanceUID})


def test_a_refused_chest_is_said_once_to_be_not_analysed(node, pacs, research, make_scan):
    scan = make_scan(**ADA)
    job = send(node, scan, with_gap(scan.files)[:-1], called="BOTH")
    (notice,) = wait_for(lambda: pacs.of_study(scan.study_uid), "the notice")
    assert (job["state"], job["result_uid"]) == ("refused", None)
    assert job["reason"] in notice.dataset.ImageComments
    assert notice.dataset.PatientID == ADA["PatientID"]

    wait_for(lambda: node.wait_for_job(scan.series_uid)["objects"][0]["state"] != "pending", "its record")
    relabel(scan.files[-1:], RescaleType="MGML")
    again = send(node, scan, scan.files[-1:], number=2, called="BOTH")
    assert (again["state"], again["objects"]) == ("refused", [])
    assert again["reason"] != job["reason"]
    first = node.wait_for_job(scan.series_uid)
    assert (first["state"], [sent["state"] for sent in first["objects"]]) == ("refused", ["delivered"])
    assert research.of_study(scan.study_uid) == []


def test_no_notice_goes_into_a_study_whose_patient_is_in_doubt(node, make_scan):
    mixed = make_scan(**ADA)
    relabel(mixed.files[-3:], PatientName="Berg^Liv")
    beside = make_scan(PatientID="88110", StudyInstanceUID=mixed.study_uid)
    for job in (send(node, mixed), send(node, beside, with_gap(beside.files))):
        assert (job["state"], job["objects"]) == ("refused", [])


def test_a_notice_that_has_not_left_is_taken_back_when_the_series_is_mended(node, spare, make_scan):
    scan = make_scan()
    assert len(send(node, scan, with_gap(scan.files), called="SPARE")["objects"]) == 1
    storescu(node.port, *scan.files, called="SPARE")
    spare.start()
    mended = node.wait_for_job(scan.series_uid, number=2)
    assert [one.uid for one in spare.received] == [sent["sop_instance_uid"] for sent in mended["objects"]]


@pytest.mark.parametrize(
    ("path", "by_pixels", "by_header"),
    [
        ("series/covid-ricord", True, True),
        ("series/partial-lungs", True, False),
        ("series/tilted-head", False, False),
        ("single/localizer.dcm", False, False),
    ],
)
def test_only_a_chest_is_waited_for(data, path, by_pixels, by_header):
    files = sorted((data / path).glob("*.dcm")) or [data / path]
    assert [is_awaited(files, decode=decode) for decode in (True, False)] == [by_pixels, by_header]


def test_pixels_overrule_a_header_that_says_chest_and_a_projection_is_not_waited_for(make_scan):
    solid = make_scan(PixelData=np.zeros((80, 80), "<i2").tobytes())
    assert [is_awaited(solid.files, decode=decode) for decode in (True, False)] == [False, True]
    assert not is_awaited(make_scan(ImageType=["DERIVED", "SECONDARY", "MIP"]).files, decode=True)
    assert is_awaited(make_scan(RescaleSlope=None).files, decode=True)
