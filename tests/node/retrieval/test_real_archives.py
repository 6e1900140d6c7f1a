import signal
import subprocess
import sys
from io import BytesIO
from itertools import islice
from types import SimpleNamespace

import pytest

from pulmonode.node.housekeeping.removal import forget
from pulmonode.node.store.tables import Job, JobState
from tests.certificates import Authority
from tests.needs import program
from tests.node.mishaps import LightNode, sabotaged, small_chest
from tests.node.planted import VALID, leaks, workflow_tables
from tests.node.retrieval.archive import series
from tests.peers import NO_DELAY, Orthanc, Scan, free_port, storescu, wait_for

DAY = ("--date", "2026-01-05")


def upload(orthanc, images):
    for each in images:
        each.save_as(content := BytesIO(), enforce_file_format=True)
        orthanc.call("/instances", content.getvalue())


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    port = free_port()
    with Orthanc(tmp_path_factory.mktemp("pacs") / "orthanc", port, LimitFindResults=3) as running:
        running.port_of_node = port
        for hour in range(5):
            upload(
                running,
                series(f"1.{hour}", 2, StudyTime=f"{4 * hour + 1:02}0101", AccessionNumber=f"0{hour}"),
            )
        upload(running, series("1.0", 1, "SR", StudyTime="010101") + series("1.9", 1, "MR"))
        yield running


@pytest.mark.parametrize("method", ["get", "move"])
def test_orthanc_gives_a_day_although_it_caps_its_answers(orthanc, station, method):
    node = station(orthanc, port=orthanc.port_of_node, retrieval={"method": method}, senders=["SCANNER"])
    checked = node.run("check")
    assert (checked.status, f"ok answers C-FIND ok offers C-{method.upper()}" in checked.text) == (0, True)
    assert "1 pulled." in node.retrieve("--accession", "03").text
    ran = node.retrieve(*DAY)
    assert (ran.status, "4 pulled, 1 pulled before." in ran.text, node.stored) == (0, True, 10), ran.text


def test_orthanc_that_does_not_know_us_is_explained(orthanc, station):
    node = station(orthanc, listener={"ae_title": "STRANGER", "port": free_port(), "host": "127.0.0.1"})
    for ran in (node.retrieve(*DAY), node.retrieve(*DAY, "--dry-run"), node.run("check")):
        assert (ran.status, "Is our AE title" in ran.text) == (1, True), ran.text


@pytest.mark.parametrize("method", ["get", "move"])
def test_orthanc_gives_a_study_over_tls(station, tmp_path, method):
    authority, port = Authority(tmp_path), free_port()
    theirs, ours = authority.issue("pacs"), authority.issue("node")
    files = {"Certificate": theirs.certificate, "PrivateKey": theirs.key, "TrustedCertificates": theirs.ca}
    tls = {f"DicomTls{key}": str(path) for key, path in files.items()}
    known = {"node": {"AET": "PULMONODE", "Host": "127.0.0.1", "Port": port, "UseDicomTls": True}}
    with Orthanc(tmp_path / "orthanc", port, DicomTlsEnabled=True, DicomModalities=known, **tls) as pacs:
        upload(pacs, series("1.1", 3))
        node = station(
            SimpleNamespace(destination=pacs.destination | {"tls": ours.as_client}),
            listener={"port": port, "host": "127.0.0.1", "tls": ours.as_strict_server},
            retrieval={"method": method},
            senders=["SCANNER"],
        )
        assert ("1 pulled." in node.retrieve(*DAY).text, node.stored) == (True, 3)


@pytest.mark.parametrize("method", ["get", "move"])
def test_dcmqrscp_gives_only_the_ct_although_it_names_no_modalities(station, tmp_path, method):
    port, node_port = free_port(), free_port()
    (store := tmp_path / "store").mkdir()
    # It cannot bind to one address, so it turns away every caller but the node on loopback.
    (configuration := tmp_path / "dcmqrscp.cfg").write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 16384\nMaxAssociations = 16\n"
        f"HostTable BEGIN\nnode = (PULMONODE, localhost, {node_port})\nHostTable END\n"
        f"VendorTable BEGIN\nVendorTable END\nAETable BEGIN\nQR {store} RW (100, 10mb) node\nAETable END\n"
    )
    files = []
    for each in series("1.1", 3) + series("1.1", 1, "SR") + series("1.2", 1, "MR"):
        files.append(tmp_path / each.SOPInstanceUID)
        each.save_as(files[-1], enforce_file_format=True)
    with subprocess.Popen([program("dcmqrscp"), "-c", configuration], env=NO_DELAY) as process:
        try:
            how = {"sender": "PULMONODE", "called": "QR", "check": False}
            wait_for(lambda: storescu(port, *files, **how).returncode == 0, "dcmqrscp", 30)
            source = SimpleNamespace(destination={"ae_title": "QR", "host": "127.0.0.1", "port": port})
            node = station(source, port=node_port, retrieval={"method": method})
            ran = node.retrieve(*DAY)
            assert ("1 pulled, 1 without CT." in ran.text, node.stored) == (True, 3), ran.text
        finally:
            process.kill()


@sabotaged()
def test_a_request_outlives_a_kill_and_is_analysed_with_no_patient_in_the_log(orthanc, tmp_path):
    (folder := tmp_path / "scan").mkdir()
    scan = Scan.copy_of(small_chest(tmp_path / "chest"), folder, **VALID)
    study = orthanc.upload(folder)
    node = LightNode(tmp_path / "node", orthanc, port=orthanc.port_of_node)
    (listed := tmp_path / "cohort.txt").write_text(f"{VALID['AccessionNumber']}\nACC-995511-X\n")
    node.configure(series={"quiet_seconds": 0.5, "patience_seconds": 1}, retrieval={"max_backlog": 1})
    node.start()
    # It holds the pull back until the command has seen the node, or it would not wait for a restart.
    with node._history.database.writing() as session:
        backlog = Job(sender="CT", called="PULMONODE", study_uid="9", series_uid="9", received_at=0)
        backlog.move(JobState.RECEIVING, "")
        session.add(backlog)
    arguments = [sys.executable, "-m", "pulmonode", "retrieve", "--list", listed, "-c", node.config]
    command = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        assert any("max_backlog" in line for line in islice(command.stderr, 5))
        with node._history.database.writing() as session:
            forget(session, [backlog.id])
        wait_for(lambda: any(node.data.glob("spool/*/*.dcm")), "the first image", 120, every=0.002)
        node.stop(signal.SIGKILL)
        node.start()
        job = node.wait_for_job(scan.series_uid)
        text, _ = command.communicate(timeout=120)
    finally:
        command.kill()
        node.stop(signal.SIGKILL)
    assert (job["state"], job["images"], len(node.jobs())) == ("delivered", len(scan.files), 1)
    assert (command.returncode, "1 pulled, 1 not found." in text) == (3, True), text
    assert orthanc.datasets(study, "SEG")
    assert leaks(node.log, scan.study_uid) == leaks(workflow_tables(node.data), scan.study_uid) == []
