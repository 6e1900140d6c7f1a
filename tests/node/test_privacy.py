"""No patient data in the log or in DBOS's tables, and no line in the log that a sender wrote."""

import re
import subprocess
import sys

import pytest
from pydicom import Dataset, dcmread

from tests.node.mishaps import LightNode, sabotaged, small_chest
from tests.node.planted import COMMENT, MALFORMED, VALID, leaks, workflow_tables
from tests.peers import Receiver, Scan, storescu, wait_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FORGED = "\n1999-01-01 00:00:00,000 INFO job 99 delivered: forged\r\x1b[2K\u2028"
LINE = re.compile(r"\d{4}-\d\d-\d\d [\d:,]+ (INFO|WARNING|ERROR) .*|  .*")


class Talkative(Receiver):
    """It is busy, then refuses, then warns, and names the patient each time."""

    def __init__(self):
        super().__init__()
        self._codes = iter([0xA700, 0xC000])

    def _store(self, event):
        status = Dataset()
        status.Status, status.ErrorComment = next(self._codes, 0xB000), COMMENT
        return status


def assert_not_forged(log):
    assert [line for line in log.splitlines() if line.startswith("1999") or not LINE.fullmatch(line)] == []
    assert "\x1b" not in log


def raw(files, folder, keyword, value):
    """A copy whose attribute holds a value that pydicom would not write."""
    folder.mkdir()
    scan = Scan.copy_of(files, folder, **VALID)
    for path in scan.files:
        image = dcmread(path)
        image[keyword] = image.get_item(keyword)._replace(value=value, length=len(value))
        image.save_as(path)
    return scan


def test_planted_values_reach_neither_the_log_nor_the_workflow_tables(tmp_path):
    chest = small_chest(tmp_path / "chest")
    settings = {"analysis": {"tries": 1}, "series": {"quiet_seconds": 0.3, "patience_seconds": 0.5}}
    with Talkative() as pacs, sabotaged(), LightNode(tmp_path / "node", pacs, **settings) as node:
        scans = [
            node.send(chest, **VALID),
            node.send(chest, **MALFORMED),
            node.send(chest[:25] + chest[30:], **MALFORMED),
            node.send(chest, "raise", **VALID),
            node.send(chest, "abort", **MALFORMED),
        ]
        # A lesser series of the first study, and its correction, which would stop an unfinished job.
        node.wait_for_job(scans[0].series_uid)
        scans.append(node.send(chest[::2], StudyInstanceUID=scans[0].study_uid, **VALID))
        scans.append(node.send(chest[::2], StudyInstanceUID=scans[0].study_uid, **MALFORMED))
        # A name in a field that a refusal might quote.
        for keyword in (
            "ImageType",
            "Modality",
            "PhotometricInterpretation",
            "RescaleSlope",
            "PixelSpacing",
        ):
            scans.append(raw(chest[:30], tmp_path / keyword, keyword, f"Zebulon {FORGED}".encode()[:62]))
            storescu(node.port, *scans[-1].files, sender="A%s%n{0}")
        jobs = [node.wait_for_job(scan.series_uid) for scan in scans]
        wait_for(lambda: "0xC000" in node.log, "the peer's refusal in the log")
        tables = workflow_tables(node.data)

    assert [job["state"] for job in jobs[2:5]] == ["refused", "failed", "failed"]
    assert all(job["result_uid"] for job in jobs[:2])
    assert leaks(jobs[0]["patient_id"])
    assert "ValueError" in node.log
    assert b"attempt" in tables
    uids = [uid for scan in scans for uid in (scan.study_uid, scan.series_uid)]
    assert leaks(node.log, *uids) == []
    assert leaks(tables, *uids) == []
    assert_not_forged(node.log)


def test_no_library_thread_or_uncaught_exception_can_quote_a_value_or_forge_a_line():
    program = """if True:
        import logging, sys, threading, warnings
        from pulmonode.node.logs import start_logging
        start_logging()
        secret, forged = sys.argv[1:]
        def fail(*_):
            raise ValueError(secret) from KeyError(secret)
        logging.getLogger("pulmonode.node").info("from %s", forged)
        logging.getLogger("pulmonode.node").info("%d", secret)
        for name in ("dbos", "apscheduler.executors", "sqlalchemy.pool", "pydicom", "pynetdicom.dul"):
            logging.getLogger(name).error(secret)
        warnings.warn(secret)
        (thread := threading.Thread(target=fail)).start()
        thread.join()
        type("Doomed", (), {"__del__": fail})()
        fail()
    """
    done = subprocess.run([sys.executable, "-c", program, COMMENT, FORGED], capture_output=True, check=False)
    log = (done.stdout + done.stderr).decode()
    assert (log.count("ValueError"), log.count("forged"), leaks(log)) == (3, 1, [])
    assert_not_forged(log)
