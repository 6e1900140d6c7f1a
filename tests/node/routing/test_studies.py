"""One node, and whatever a hospital sends it: whole studies, resends, corrections and mix-ups."""

import random
import shutil
import signal

import pytest
from pydicom import dcmread
from pydicom.uid import RLELossless, generate_uid
from pynetdicom import AE, evt
from sqlalchemy import select

from pulmonode.config.settings import load_settings
from pulmonode.node.admin.export import result_folders
from pulmonode.node.store.tables import Delivery
from pulmonode.node.wire.sockets import guard_answers
from tests.dicom_io.scans import dciodvfy_errors
from tests.node.mishaps import LIGHT, kill_orphan, sabotaged
from tests.node.studies import ADA, LIV, Anatomy, Hospital, Series, brighter, lung_ml, notes_of, source_of
from tests.peers import Node, Receiver, storescu, wait_for


@pytest.fixture(scope="module")
def anatomy(data, tmp_path_factory):
    return Anatomy(data, tmp_path_factory.mktemp("anatomy"))


@pytest.fixture(scope="module")
def hospital(tmp_path_factory, spare):
    folder = tmp_path_factory.mktemp("node")
    (folder / "quick.yaml").write_text(LIGHT)
    kernels = {name: {"attribute": "ConvolutionKernel", "contains": name} for name in ("B30", "B70")}
    rules = [
        {"name": "down", "called": "DOWN", "destinations": "spare"},
        {"name": "reader", "called": "READER", "destinations": "reader"},
        {"name": "pair", "called": "PAIR", "destinations": "pacs", "series": kernels, "priority": 3},
        {"name": "the rest", "destinations": "pacs"},
    ]
    with Receiver() as pacs:
        destinations = {
            "pacs": pacs.destination | {"objects": ["summary_sr", "not_analysed"]},
            "reader": pacs.destination,
            "spare": spare.destination | {"objects": ["summary_sr"]},
        }
        series = {"quiet_seconds": 0.3, "patience_seconds": 1}
        with (
            sabotaged(),
            Node(folder, destinations, profile="quick.yaml", rules=rules, series=series) as node,
        ):
            node.wait_until_warm()
            yield Hospital(node, pacs)


@pytest.fixture(scope="module")
def clean_ml(hospital, anatomy):
    chest = anatomy.study()()
    hospital.send(chest)
    (summary,) = hospital.summaries(chest)
    return lung_ml(summary)


def states(jobs):
    return [job["state"] for job in jobs]


def is_sending(hospital, job):
    with hospital.node._history.database.reading() as session:
        return any(session.scalars(select(Delivery.workflow_id).filter_by(job_id=job["id"])))


def exported(hospital):
    return [folder.name for folder in result_folders(load_settings(hospital.node.config))]


def test_six_reconstructions_give_one_result_from_the_best(hospital, anatomy):
    series = anatomy.study()
    six = [
        series(thickness=5, ConvolutionKernel="B30f"),
        series(thickness=1, ConvolutionKernel="B70f"),
        series(thickness=0.6, SeriesDescription="MIP"),
        series(thickness=0.6, ImageOrientationPatient=[1, 0, 0, 0, 0, -1]),
        series("heart", thickness=0.6),
        best := series(thickness=1, ConvolutionKernel="B30f"),
    ]
    *others, chosen = hospital.send(*six)
    assert states([*others, chosen]) == ["skipped"] * 5 + ["delivered"]
    causes = ("thinner", "softer kernel", "no projection", "is axial", "field of view")
    for job, cause in zip(others, causes, strict=True):
        assert f"job {chosen['id']} " in job["reason"]
        assert cause in job["reason"]
    assert [source_of(each) for each in hospital.summaries(best)] == [best.uid]


def test_the_next_series_has_its_turn_when_the_first_are_no_whole_chest(hospital, anatomy, clean_ml):
    series = anatomy.study()
    unfit = series(thickness=0.7, RescaleType="MGML")
    study = [series("head", 0.5), unfit, series("abdomen", 1), chest := series(), series(thickness=8)]
    jobs = hospital.send(*study)
    assert states(jobs) == ["skipped", "refused", "skipped", "delivered", "skipped"]
    assert "lung" in jobs[0]["reason"]
    assert f"job {jobs[3]['id']} was chosen for this study: it shows the whole" in jobs[2]["reason"]
    (only,) = (one.dataset for one in hospital.pacs.of_study(chest.study_uid))
    assert (source_of(only), lung_ml(only)) == (chest.uid, clean_ml)


def test_where_every_series_is_cut_the_one_with_most_lung_is_flagged_and_sent(hospital, anatomy):
    series = anatomy.study()
    abdomen, no_apex = series("abdomen", 1), series()[:-22]
    assert states(hospital.send(abdomen, no_apex)) == ["skipped", "delivered"]
    assert states(hospital.send(no_apex, abdomen)) == ["skipped", "skipped"]
    (summary,) = hospital.summaries(no_apex)
    assert (source_of(summary), summary.SeriesDescription[:7]) == (no_apex.uid, "PARTIAL")


def test_where_every_series_is_unfit_one_picture_says_so(hospital, anatomy):
    series = anatomy.study()
    study = [series(thickness=each, RescaleType="MGML", SeriesNumber=each) for each in (5, 2)]
    assert states(hospital.send(*study, series("head", 7))) == ["refused", "refused", "skipped"]
    (notice,) = wait_for(lambda: hospital.received(study[0], "OT"), "the picture")
    assert notice.SeriesNumber == 9029


def test_a_rule_takes_the_best_of_each_reconstruction_that_it_names(hospital, anatomy):
    series = anatomy.study()
    kernels = [("B30f", 5), ("B70f", 5), ("B70f", 2), ("B45f", 1)]
    study = [series(thickness=thickness, ConvolutionKernel=kernel) for kernel, thickness in kernels]
    jobs = hospital.send(*study, called="PAIR")
    assert states(jobs) == ["delivered", "skipped", "delivered", "skipped"]
    assert "none of the reconstructions" in jobs[3]["reason"]
    assert jobs[0]["priority"] == 3


def test_only_a_better_series_replaces_a_result_and_says_so_and_forwarding_ends(hospital, anatomy, tmp_path):
    series = anatomy.study()
    thick, equal, thin = series(SeriesNumber=3), series(SeriesNumber=2), series(thickness=2, SeriesNumber=4)
    (first,) = hospital.send(thick, called="READER")
    assert states(hospital.send(equal, called="READER")) == ["skipped"]
    before = len(hospital.pacs.of_study(thick.study_uid))
    (second,) = hospital.send(thin, called="READER")
    assert hospital.jobs(thick)[0]["superseded_by"] == second["id"]
    assert (first["result_uid"] in exported(hospital), second["result_uid"] in exported(hospital)) == (
        False,
        True,
    )

    stored = hospital.pacs.of_study(thick.study_uid)
    new = [one.dataset for one in stored[before:]]
    assert all(
        f"replaces old {each.SeriesNumber - 10} (research use)" in each.SeriesDescription for each in new
    )
    old_summary, summary = (each for each in hospital.summaries(thick) if each.SeriesNumber % 10 == 2)
    sentence = f"replaces the one made from 67 slices of series 3 (result {first['result_uid']})"
    assert sentence in notes_of(summary)
    assert all(sentence in each.ImageComments for each in new if each.Modality != "SR")
    (named,) = summary.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert named.SeriesInstanceUID == old_summary.SeriesInstanceUID
    assert named.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old_summary.SOPInstanceUID
    folder = hospital.node.data / "results" / second["result_uid"]
    assert dciodvfy_errors(folder / "summary_sr.dcm") == []

    # The archive forwards the changed study, with our results, after the result's folder has expired.
    written = {path.name: path.read_bytes() for path in folder.iterdir()}
    shutil.rmtree(folder)
    ours = []
    for one in stored:
        (tmp_path / one.uid).write_bytes(one.content)
        ours.append(Series([tmp_path / one.uid], one.dataset.SeriesInstanceUID, thick.study_uid))
    jobs = hospital.send(thin, equal, thick, *ours, called="READER", sender="PACS", options=["--required"])
    assert set(states(jobs)) == {"skipped"}
    assert all("our own results" in job["reason"] for job in jobs[3:])
    assert hospital.pacs.of_study(thick.study_uid) == stored
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == written


def test_an_association_for_each_image_in_any_order_gives_the_same_numbers(hospital, anatomy, clean_ml):
    chest, entity = anatomy.study()(), AE("SCANNER")
    images = [dcmread(path) for path in random.Random(7).sample(chest.files, len(chest.files))]
    entity.add_requested_context(images[0].SOPClassUID, images[0].file_meta.TransferSyntaxUID)
    for image in images:
        association = entity.associate(
            "127.0.0.1",
            hospital.node.port,
            ae_title="PULMONODE",
            evt_handlers=[(evt.EVT_CONN_OPEN, guard_answers)],
        )
        assert association.send_c_store(image).Status == 0
        association.release()
    (job,) = hospital.jobs(chest)
    assert (job["images"], lung_ml(hospital.summaries(chest)[-1])) == (len(images), clean_ml)


def test_cut_lungs_wait_and_late_slices_give_a_result_that_names_the_first(hospital, anatomy, clean_ml):
    chest = anatomy.study()()
    (cut,) = hospital.send(chest[:40])
    assert "waiting" in states(hospital.node.wait_for_job(chest.uid)["timeline"])
    hospital.send(chest[40:])
    hospital.send(chest)
    first, second = hospital.summaries(chest)
    assert first.SeriesDescription.startswith("PARTIAL")
    assert second.SeriesDescription == "Summary, replaces old 9012 (research use)"
    assert f"40 slices of series 1 (result {cut['result_uid']}). The series' images" in notes_of(second)
    assert lung_ml(first) < lung_ml(second) == clean_ml


def test_a_recoded_copy_by_another_route_gives_no_second_result(hospital, anatomy):
    def recode(image):
        image.compress(RLELossless, generate_instance_uid=False)
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid(prefix="1.0.")

    chest = anatomy.study()()
    (first,) = hospital.send(chest)
    copy = chest.again(edit=recode, AccessionNumber="A17", IssuerOfPatientID="PACS")
    (second,) = hospital.send(copy, sender="PACS", options=["--propose-rle"])
    assert (second["state"], second["result_uid"]) == ("skipped", first["result_uid"])
    assert len(hospital.summaries(chest)) == 1


def test_a_correction_stops_the_delivery_and_leaves_the_old_patients_history(hospital, anatomy, spare):
    wrong = anatomy.study(**ADA, StudyDate="20240301")()
    storescu(hospital.node.port, *wrong.files, called="DOWN")
    (first,) = hospital.jobs(wrong, states=["delivering"])
    assert first["result_uid"] in exported(hospital)
    storescu(hospital.node.port, *wrong.again(**LIV).files, called="DOWN")
    wait_for(lambda: not is_sending(hospital, first), "a try from before the correction to end")
    spare.start()
    (second,) = hospital.jobs(wrong)
    (summary,) = (one.dataset for one in spare.received)
    assert summary.PatientID == second["patient_id"] == LIV["PatientID"]
    assert "details have been corrected" in notes_of(summary)
    assert b"Okafor" not in spare.received[0].content
    assert hospital.node.jobs(wrong.uid)[0]["superseded_by"] == second["id"]
    assert {first["result_uid"], second["result_uid"]} & set(exported(hospital)) == {second["result_uid"]}

    for patient, is_compared in ((ADA, False), (LIV, True)):
        (job,) = hospital.send(anatomy.study(**patient, StudyDate="20240501")())
        findings = (hospital.node.data / "results" / job["result_uid"] / "findings.json").read_text()
        assert ("earlier_study_date" in findings) == is_compared


def test_a_correction_may_move_the_series_to_another_study(hospital, anatomy):
    wrong = anatomy.study()()
    right = wrong.again(new_uids=True, **LIV, StudyInstanceUID=generate_uid())
    (first,), (second,) = hospital.send(wrong), hospital.send(right)
    assert hospital.node.jobs(wrong.uid)[0]["superseded_by"] == second["id"]
    assert first["result_uid"] in notes_of(hospital.summaries(right)[0])


@pytest.mark.parametrize(
    ("cause", "other"),
    [
        ("more than one patient", lambda chest: chest.again(edit=brighter, **LIV)),
        ("more than one study", lambda chest: chest.again(StudyInstanceUID=generate_uid())),
        ("same SOPInstanceUID", lambda chest: chest[30:33].again(edit=brighter)),
    ],
)
def test_conflicting_images_are_refused_and_a_clean_copy_mends_it(hospital, anatomy, clean_ml, cause, other):
    chest = anatomy.study()()
    hospital.send(chest, other(chest))
    wait_for(lambda: set(states(hospital.node.jobs(chest.uid))) == {"refused"}, "the refusal", 60)
    assert all(cause in job["reason"] for job in hospital.node.jobs(chest.uid))
    (mended,) = hospital.send(chest)
    assert (mended["state"], mended["images"]) == ("delivered", len(chest.files))
    # What was set aside does not come back with the next image.
    assert hospital.send(chest[:1])[0]["result_uid"] == mended["result_uid"]
    assert [lung_ml(each) for each in hospital.summaries(chest)] == [clean_ml]


def test_another_sop_class_is_taken_and_starts_nothing(data, hospital):
    path = data / "series/tumour-lung1-rtstruct.dcm"
    header = dcmread(path)
    (job,) = hospital.send(Series([path], header.SeriesInstanceUID, header.StudyInstanceUID))
    assert (job["state"], job["reason"]) == ("skipped", "This is not CT but RT Structure Set Storage.")


def test_the_turns_go_on_after_the_node_is_killed(hospital, anatomy):
    series = anatomy.study()
    abdomen, chest, thick = series("abdomen", 1), series(), series(thickness=8)
    # Held, so that the first turn cannot end before it has been seen.
    (child,) = hospital.node.children
    child.suspend()
    storescu(hospital.node.port, *thick.files, *chest.files, *abdomen.files)
    hospital.jobs(chest, thick, states=["standby"])
    hospital.node.stop(signal.SIGKILL)
    kill_orphan(child)
    hospital.node.start()
    assert states(hospital.jobs(abdomen, chest, thick)) == ["skipped", "delivered", "skipped"]
    assert [source_of(each) for each in hospital.summaries(chest)] == [chest.uid]
