"""One node that keeps running, between Orthanc, DCMTK and a recording receiver."""

import json
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from pydicom import dcmread

from pulmonode.config.objects import DEFAULT_KINDS, DEFAULT_OPTIONS
from pulmonode.config.settings import TEMPLATE
from pulmonode.node.demo.reading import read_report
from tests.needs import pulmonode
from tests.node.mishaps import LIGHT, small_chest, unhurried
from tests.peers import Node, Orthanc, Receiver, free_port, storescu, wait_for

RESULT_KINDS = [kind for kind in DEFAULT_KINDS if kind != "not_analysed"]


@pytest.fixture(scope="module")
def phantom_files(tmp_path_factory):
    return small_chest(tmp_path_factory.mktemp("chest"))


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory, port):
    with Orthanc(tmp_path_factory.mktemp("pacs") / "orthanc", port) as orthanc:
        yield orthanc


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def node(tmp_path_factory, port, orthanc, receiver, spare):
    destinations = {"orthanc": orthanc.destination, "pacs": receiver.destination, "spare": spare.destination}
    (pneumonia,) = yaml.safe_load(TEMPLATE.read_text())["rules"]
    rules = [
        {"name": "from Orthanc", "sender": "ORTHANC", "profile": "pneumonia", "destinations": "orthanc"},
        {"name": "both", "called": "BOTH", "destinations": ["spare", "pacs"]},
        pneumonia | {"destinations": "pacs"},
        {"name": "the rest", "destinations": "pacs"},
    ]
    folder = tmp_path_factory.mktemp("node")
    (folder / "light.yaml").write_text(LIGHT)
    settings = {"rules": rules, "senders": ["ORTHANC", "SCANNER"], "profile": "light.yaml"}
    series = {"quiet_seconds": 0.5, "patience_seconds": 2}
    with unhurried(), Node(folder, destinations, port=port, series=series, **settings) as node:
        node.wait_until_warm()
        yield node


def test_orthanc_sends_a_real_chest_and_gets_segs_and_srs_back_in_that_study(data, node, orthanc):
    folder = data / "series/covid-ricord"
    source = dcmread(next(folder.iterdir()))
    study = orthanc.upload(folder)
    orthanc.send_to_node(study)
    job = node.wait_for_job(source.SeriesInstanceUID)
    assert (job["state"], job["images"], job["profile"]) == ("delivered", 255, "pneumonia"), job["reason"]

    results = {
        one.SOPInstanceUID: one for kind in ("SEG", "SR", "OT") for one in orthanc.datasets(study, kind)
    }
    by_kind = {sent["kind"]: results.pop(sent["sop_instance_uid"]) for sent in job["objects"]}
    assert (list(by_kind), results) == (RESULT_KINDS, {})
    assert [one.SOPClassUID for one in by_kind.values()] == list(map(DEFAULT_OPTIONS.sop_class_uid, by_kind))

    groups = read_report(by_kind["summary_sr"]).groups
    right, left = (groups[side]["Volume"].number for side in ("Right lung", "Left lung"))
    assert 1000 < right < 4000
    assert groups["Both lungs"]["Volume"].number == pytest.approx(right + left)
    assert len(groups["Both lungs, radiomics"]) >= 107
    assert len(groups["Opacities, radiomics"]) >= 107
    entropy = groups["Entropy cube"]
    assert sum(value.number is not None for name, value in entropy.items() if "scale" in name) == 10
    lesions = [group for name, group in groups.items() if re.fullmatch(r"Lesion \d+", name)]
    assert lesions
    for lesion in lesions:
        (score,) = (value for name, value in lesion.items() if re.search("PSG|NSG", name))
        assert re.match(r"Withheld: \w", score.text) if score.number is None else 0 <= score.number <= 1

    # Orthanc forwards the changed study, results and all. Nothing may come of it.
    before = len(node.jobs())
    orthanc.send_to_node(study)
    wait_for(lambda: all(job["state"] == "skipped" for job in node.jobs()[before:]), "the echo to die")
    reasons = [job["reason"] for job in node.jobs()[before:]]
    assert (len(reasons), sum("our own results" in reason for reason in reasons)) == (7, 6)
    assert len(orthanc.datasets(study, "SEG")) == 2
    assert node.wait_for_job(source.SeriesInstanceUID, number=2)["stages"] == []


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [("series/tilted-head", ["--propose-j2k-lossless"], "lung"), ("single/localizer.dcm", [], "localizer")],
)
def test_what_is_no_chest_gives_no_result_and_a_recorded_reason(data, node, receiver, path, options, cause):
    files = sorted((data / path).glob("*.dcm")) or [data / path]
    source = dcmread(files[0])
    storescu(node.port, *files, options=options)
    job = node.wait_for_job(source.SeriesInstanceUID)
    assert (job["state"], job["result_uid"]) == ("skipped", None)
    assert cause in job["reason"].lower()
    assert receiver.of_study(source.StudyInstanceUID) == []
    assert job["reason"] in pulmonode("jobs", "list", "--config", node.config).stdout


def test_storescu_gets_one_set_of_results_however_often_it_sends(node, receiver, new_scan):
    scan = new_scan(StudyDescription="CT chest, COVID-19 pneumonia")
    storescu(node.port, *scan.files)
    first = node.wait_for_job(scan.series_uid)
    assert (first["state"], first["profile"]) == ("delivered", "pneumonia")
    storescu(node.port, *reversed(scan.files), options=["--propose-implicit"])
    second = node.wait_for_job(scan.series_uid, number=2)
    assert (second["state"], second["result_uid"]) == ("skipped", first["result_uid"])
    assert f"job {first['id']}" in second["reason"]
    assert [one.uid for one in receiver.of_study(scan.study_uid)] == [
        sent["sop_instance_uid"] for sent in first["objects"]
    ]
    shown = json.loads(pulmonode("jobs", "show", first["id"], "--json", "--config", node.config).stdout)
    assert list(dict.fromkeys(sent["kind"] for sent in shown["objects"])) == RESULT_KINDS


def test_a_destination_that_is_down_holds_up_no_other_and_is_served_when_back(
    node, receiver, spare, new_scan
):
    scan = new_scan()
    storescu(node.port, *scan.files, called="BOTH")
    count = len(node.wait_for_job(scan.series_uid, ["delivering"])["objects"]) // 2
    node.wait_for_job(scan.series_uid, ["delivering"], reason=f"pacs has {count} of {count}")
    node.wait_for_job(
        scan.series_uid, ["delivering"], reason=f"spare has 0 of {count} objects: it cannot be reached"
    )
    spare.start()
    assert node.wait_for_job(scan.series_uid)["state"] == "delivered"
    assert spare.received == receiver.of_study(scan.study_uid)


def test_a_gap_is_waited_on_then_refused_and_the_missing_slices_mend_it(node, receiver, new_scan):
    scan = new_scan()
    middle = len(scan.files) // 2
    storescu(node.port, *scan.files[:middle], *scan.files[middle + 5 :])
    job = node.wait_for_job(scan.series_uid)
    assert [line["state"] for line in job["timeline"][-2:]] == ["waiting", "refused"]
    assert "mm" in job["reason"]
    (notice,) = wait_for(lambda: receiver.of_study(scan.study_uid), "the notice")
    assert [(sent["kind"], sent["sop_instance_uid"]) for sent in job["objects"]] == [
        ("not_analysed", notice.uid)
    ]
    storescu(node.port, *scan.files[middle : middle + 5])
    job = node.wait_for_job(scan.series_uid, number=2)
    assert (job["state"], job["images"]) == ("delivered", len(scan.files))


def test_cut_lungs_are_waited_on_then_flagged_and_late_slices_give_a_new_result(node, receiver, new_scan):
    scan = new_scan()
    cut = len(scan.files) * 2 // 3
    storescu(node.port, *scan.files[:cut])
    assert "waiting" in [line["state"] for line in node.wait_for_job(scan.series_uid)["timeline"]]
    storescu(node.port, *scan.files[cut:])
    whole = node.wait_for_job(scan.series_uid, number=2)
    assert whole["state"] == "delivered"
    received = receiver.of_study(scan.study_uid)
    assert len({one.uid for one in received}) == len(received)
    flagged = ["PARTIAL" in one.dataset.SeriesDescription for one in received]
    assert flagged[0]
    assert flagged[-len(whole["objects"]) :] == [False] * len(whole["objects"])


def test_only_the_child_loads_the_heavy_libraries(node):
    def heavy(process):
        return {
            name for name in ("torch", "numba") for one in process.memory_maps() if f"/{name}/" in one.path
        }

    assert heavy(psutil.Process(node.process.pid)) == set()
    assert [heavy(child) for child in node.children] == [{"torch", "numba"}]


def test_the_serving_process_imports_nothing_that_writes_results():
    program = "import sys, pulmonode.cli.main, pulmonode.node.service; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert {"torch", "matplotlib", "highdicom", "scipy"}.isdisjoint(imported.stdout.split())


def test_a_second_node_on_the_same_data_folder_is_refused(node, receiver, tmp_path):
    second = Node(tmp_path, {"pacs": receiver.destination}, data_dir=str(node.data))
    done = pulmonode("serve", "--config", second.config)
    assert done.returncode == 2
    assert "another node is running" in done.stderr


def test_the_data_is_for_the_nodes_user_alone(node):
    assert [path for path in Path(node.data).glob("*") if path.stat().st_mode & 0o077] == []
    assert node.data.stat().st_mode & 0o077 == 0
