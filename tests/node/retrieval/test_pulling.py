import threading
import time
from datetime import date, timedelta

import pytest
from pydicom import uid
from pynetdicom import AE, build_context, evt

from pulmonode.config.retrieval import Schedule
from pulmonode.node.housekeeping.purge import Purger, _ask
from pulmonode.node.housekeeping.traces import Patient
from pulmonode.node.retrieval import schedule
from pulmonode.node.retrieval.fetching import MOVE, why_no_move
from pulmonode.node.retrieval.finding import FIND
from pulmonode.node.retrieval.source import Source
from pulmonode.node.store.audit import Actor
from pulmonode.node.store.tables import AuditEntry, JobState, Pull, PullState, Retrieval, Search
from pulmonode.node.wire.sockets import guard_answers
from tests.node.planted import VALID, leaks
from tests.node.retrieval.archive import Archive, series
from tests.peers import wait_for
from tests.postgres import only_on

DAY = ("--date", "2026-01-05")
BOTH_METHODS = pytest.mark.parametrize(
    ("method", "backend"), [("get", "sqlite"), ("move", "postgresql")], indirect=["backend"]
)
OFTEN = {"schedule": {"every_minutes": 0.002}}


def today(minus=0):
    return f"{date.today() - timedelta(days=minus):%Y%m%d}"


def send(port, images, sender="SCANNER"):
    """The statuses, or None if the association is rejected."""
    context, handlers = build_context(uid.CTImageStorage), [(evt.EVT_CONN_OPEN, guard_answers)]
    link = AE(sender).associate("127.0.0.1", port, [context], "PULMONODE", evt_handlers=handlers)
    statuses = [link.send_c_store(each).Status for each in images] if link.is_established else None
    link.release()
    return statuses


def closed(node):
    wait_for(lambda: all(job.state is not JobState.RECEIVING for job in node.rows()), "quiet studies", 30)
    return node.rows()


def rounds(pacs, count=3):
    """Wait until the schedule has asked a few more times."""
    goal = len(pacs.queries) + 2 * count
    wait_for(lambda: len(pacs.queries) > goal, "the schedule", 30)


@BOTH_METHODS
def test_only_the_ct_series_are_pulled_once_and_below_live_work(pacs, station, backend, method):
    wanted = pacs.add("1.1") + pacs.add("1.1", 3)
    pacs.add("1.1", 1, "SR"), pacs.add("1.2", 1, "MR"), pacs.add("1.3", StudyDate="20260106")
    pacs.repeats, pacs.lacks = 2, {"ModalitiesInStudy"}
    node = station(
        pacs, **backend, retrieval={"method": method}, rules=[{"name": "urgent", "priority": 1000}]
    )
    ran = node.retrieve(*DAY)
    assert (ran.status, "1 pulled, 1 without CT" in ran.text) == (0, True), ran.text
    assert (pacs.sent, node.stored) == (wanted, 5)
    assert [(job.sender, job.priority < -1000) for job in closed(node)] == [("PACS", True)] * 2

    pacs.add("1.1", 1, "SR")
    assert "1 pulled before, 1 without CT" in node.retrieve(*DAY).text
    assert pacs.sent == wanted
    pulled = [entry.detail for entry in node.rows(AuditEntry) if entry.act == "retrieved" and entry.job_id]
    assert pulled == ["request 1: jobs 1-2"]


def test_what_was_sent_to_us_is_not_pulled_and_a_dry_run_pulls_nothing(pacs, station):
    node = station(pacs)
    assert send(node.port, pacs.add("1.1", AccessionNumber="A1")) == [0, 0]
    wanted = pacs.add("1.2", 3, AccessionNumber="A2")
    assert closed(node)[0].priority == 0
    text = node.retrieve(*DAY, "--dry-run").text
    assert "A1 P1 received before 2026-01-05 A2 P1 to pull 1 CT series, 3 images" in text
    assert (pacs.sent, node.rows(Retrieval)) == ([], [])
    assert "1 pulled, 1 received before" in node.retrieve(*DAY).text
    assert pacs.sent == wanted


def test_no_text_and_no_ignored_key_brings_another_patient(pacs, station, tmp_path):
    for study, accession, patient in (("1.1", "007", "P1"), ("1.2", "7", "P2"), ("1.3", "X", "P3")):
        pacs.add(study, 1, AccessionNumber=accession, PatientID=patient)
    pacs.add("1.4", 1, AccessionNumber="X", PatientID="P4")
    pacs.ignores = {"AccessionNumber", "StudyDate"}
    node = station(pacs)
    (listed := tmp_path / "list.csv").write_text("Accession;PatientID\n007;P1\n*;P2\n;P2\n7;P9\nX;\n8;P2\n")
    ran = node.retrieve("--list", listed)
    assert node.studies == {"1.1"}
    assert {query.AccessionNumber for query in pacs.queries if "AccessionNumber" in query} == {*"7X8", "007"}
    for line in (
        "row 3 * not asked for It holds *",
        "row 4 not asked for It is empty",
        "row 5 7 failed The source has it under another patient ID",
        "row 6 X failed The source has it for several patients",
        "row 7 8 failed The source answered only with other studies",
    ):
        assert line in ran.text
    for wide in ("*", "0?7", "7\\X", "", " "):
        assert node.retrieve("--accession", wide).status == 2
    assert "no CT study was found" in node.retrieve("--date", "2026-01-06").text
    pacs.ignores = set()
    ran = node.retrieve("--accession", "07")
    assert (ran.status, "07 not found" in ran.text, node.studies) == (3, True, {"1.1"})


@pytest.mark.parametrize("cap_status", [0, 0xA700])
def test_a_capped_answer_is_narrowed_until_it_is_whole(pacs, station, cap_status):
    for hour in range(0, 24, 3):
        pacs.add(f"1.{hour}", 1, StudyTime=f"{hour:02}0000.5")
    pacs.cap, pacs.cap_status = 3, cap_status
    node = station(pacs)
    assert "dry run: 8 to pull." in node.retrieve(*DAY, "--dry-run").text
    if cap_status:
        pacs.ignores = {"StudyTime"}
        ran = node.retrieve(*DAY, "--dry-run")
        assert (ran.status, "caps its answers" in ran.text) == (1, True)


@BOTH_METHODS
def test_a_partial_pull_fails_plainly_and_only_its_rest_is_pulled_later(pacs, station, backend, method):
    whole, flawed = pacs.add("1.1"), pacs.add("1.1", 3)
    pacs.loses, pacs.lacks = {flawed[1].SOPInstanceUID}, {"NumberOfSeriesRelatedInstances"}
    node = station(pacs, **backend, retrieval={"method": method})
    ran = node.retrieve(*DAY)
    assert (ran.status, "failed The source brought only 2 of 3 images" in ran.text) == (1, True), ran.text
    pacs.loses = set()
    assert "1 pulled." in node.retrieve(*DAY).text
    assert (node.stored, pacs.sent.count(whole[0])) == (5, 1)


@pytest.mark.parametrize(
    "mishap", [lambda event: event.assoc.abort(), lambda _: 0xC000], ids=["abort", "C000"]
)
def test_a_query_that_always_fails_is_given_up_and_holds_up_no_other(pacs, station, mishap):
    pacs.add("1.1", 1, AccessionNumber="A1"), pacs.add("1.2", 1, AccessionNumber="A2")
    pacs.before_answering = lambda event: event.identifier.get("AccessionNumber") == "A1" and mishap(event)
    node = station(pacs)
    ran = node.retrieve("--accession", "A1", "--accession", "A2")
    assert (ran.status, "A1 failed" in ran.text, node.studies) == (1, True, {"1.2"}), ran.text


@pytest.mark.parametrize(
    "mishap", [lambda event: event.assoc.abort(), lambda _: 0xC000], ids=["abort", "C000"]
)
def test_a_source_that_fails_every_query_for_a_while_costs_no_try(pacs, station, mishap):
    pacs.add("1.1", 1, AccessionNumber="A1")
    pacs.before_answering, node = mishap, station(pacs)
    node.retrieve("--accession", "A1", "--no-wait")
    wait_for(lambda: node.rows(Retrieval)[0].setbacks > node.settings.retrieval.tries, "several tries", 30)
    pacs.before_answering = lambda _: None
    wait_for(lambda: node.stored, "the study", 30)


def test_pulled_images_meet_the_listeners_limits(pacs, station):
    pacs.add("1.1", 1, Rows=60_000, Columns=60_000, BitsAllocated=16)[0].add_new("PixelData", "OW", b"00")
    node = station(pacs, retrieval={"method": "get", "tries": 1})
    assert "We refused some: The image has more than" in node.retrieve(*DAY).text
    assert node.stored == 0


def test_the_source_is_let_in_only_during_the_move_and_only_with_that_study(station):
    pacs, seen = Archive([FIND, MOVE]).start(), []
    pacs.add("1.1", 1)
    node = station(pacs, senders=["SCANNER"])
    pacs.before_sending = lambda _: seen.extend(
        [send(node.port, series("1.9", 1), "PACS"), send(node.port, series("1.1", 1), "OTHER")]
    )
    pacs.node_port = None
    ran = node.retrieve(*DAY)
    assert (ran.status, "does not know our AE title as a C-MOVE destination" in ran.text) == (1, True)
    pacs.node_port = node.port
    wait_for(lambda: node.rows(Pull)[0].state is PullState.PULLED, "the pull", 30)
    pacs.stop()
    assert (seen, node.studies) == ([[0x0124], None], {"1.1"})
    assert send(node.port, series("1.1", 1), "PACS") is None


def test_a_move_from_elsewhere_to_a_node_on_loopback_is_explained(pacs, station):
    node = station(pacs)
    source = Source(node.settings)
    assert why_no_move(node.settings, source) == ""
    source.peer = source.peer.model_copy(update={"host": "192.0.2.1"})
    assert "List PACS under `senders`" in why_no_move(node.settings, source)


def test_a_half_pulled_study_stays_open_through_an_outage_and_a_restart(pacs, station):
    first, second = pacs.add("1.1"), pacs.add("1.1")
    reached, go = threading.Event(), threading.Event()
    pacs.before_sending = lambda each: each is second[1] and (reached.set(), go.wait(30))
    node = station(pacs, series={"quiet_seconds": 0.05, "patience_seconds": 0.05})
    node.retrieve(*DAY, "--no-wait")
    assert reached.wait(30)
    node.stop(), go.set(), pacs.stop()
    ran = node.retrieve("--follow", 1)
    assert (ran.status, "The node is not running" in ran.text) == (1, True)
    node.start()
    wait_for(lambda: node.rows(Retrieval)[0].setbacks > 3, "several tries", 30)
    assert "cannot be reached" in node.retrieve("--status").text
    assert {job.state for job in node.rows()} == {JobState.RECEIVING}
    pacs.start()
    assert "1 pulled." in node.retrieve("--follow", 1).text
    assert ([job.images for job in closed(node)], pacs.sent.count(first[0])) == ([2, 2], 1)


@pytest.mark.parametrize(
    ("limit", "pulled", "cause", "backend"),
    [
        ({"max_backlog": 2}, 2, "pace of the analysis", "postgresql"),
        ({"keep_free_gib": 1e6}, 0, "less room", "sqlite"),
    ],
    indirect=["backend"],
)
def test_pulling_waits_for_the_queue_and_the_disk_and_can_be_cancelled(
    pacs, station, backend, limit, pulled, cause
):
    for number in range(4):
        pacs.add(f"1.{number}", 1, StudyTime=f"{5 * number:02}0101")
    node = station(pacs, **backend, retrieval=limit)
    node.retrieve(*DAY, "--no-wait")
    wait_for(lambda: cause in node.rows(Retrieval)[0].obstacle, "the limit", 30)
    node.retrieve("--cancel", 1)
    assert (len(node.studies), f"{4 - pulled} cancelled" in node.retrieve("--status").text) == (pulled, True)


def test_the_rate_is_limited(pacs, station):
    pacs.add("1.1", 1), pacs.add("1.2", 1, StudyTime="010101")
    node = station(pacs, retrieval={"studies_per_minute": 0.01})
    node.retrieve("--from", "2026-01-05", "--to", "2026-01-09", "--no-wait")
    wait_for(lambda: not any(search.query for search in node.rows(Search)), "the later searches", 30)
    assert len(node.studies) == 1


def test_the_schedule_waits_for_a_study_to_settle_and_then_takes_only_new_series(pacs, station):
    growing = series("1.1", 6, StudyDate=today())
    pacs.images, waiting, find = growing[:1], growing[1:], pacs._matching

    def grow(request):
        if request.QueryRetrieveLevel == "SERIES" and "Modality" in request and waiting:
            pacs.images.append(waiting.pop(0))
        return find(request)

    pacs._matching = grow
    node = station(pacs, retrieval=OFTEN | {"settle_seconds": 0.05})
    wait_for(lambda: node.stored == 6, "the study", 30)
    pacs.add("1.1", 1, "SR", StudyDate=today())
    rounds(pacs)
    late = pacs.add("1.1", StudyDate=today())
    wait_for(lambda: node.stored == 8, "the late series", 30)
    rounds(pacs)
    assert pacs.sent == growing + late


def test_a_schedule_that_keeps_the_source_busy_lets_a_request_through(pacs, station):
    pacs.add("1.1", 1, AccessionNumber="A1")
    pacs.before_answering = lambda _: time.sleep(0.15)
    node = station(pacs, retrieval=OFTEN)
    node.retrieve("--accession", "A1", "--no-wait")
    wait_for(lambda: node.stored, "the study", 30)


@only_on("postgresql")
def test_the_schedule_catches_up_after_downtime(pacs, station, backend):
    node = station(pacs, **backend)
    node.stop()
    with node.database.writing() as session:
        schedule.renew(session, Schedule(), date.today() - timedelta(days=6))
    for minus in (8, 7, 3):
        pacs.add(f"1.{minus}", 1, StudyDate=today(minus))
    node = station(pacs, **backend, retrieval=OFTEN)
    wait_for(lambda: len(node.rows(Search)) == 2 and node.stored == 2, "the missed days", 30)
    assert node.studies == {"1.7", "1.3"}


def test_a_purged_patient_leaves_no_identity_and_does_not_come_back(pacs, station, backend):
    planted = {key: VALID[key] for key in ("PatientID", "PatientName", "AccessionNumber")}
    uids = [uid.generate_uid() for _ in range(3)]
    sent, under_way, _ = (
        pacs.add(each, StudyDate=today(), StudyTime=f"{7 * n:02}0101", **planted)
        for n, each in enumerate(uids)
    )
    node = station(pacs, **backend)
    send(node.port, sent), closed(node), node.stop()
    reached, go = threading.Event(), threading.Event()
    pacs.before_sending = lambda _: (reached.set(), go.wait(30))
    node = station(pacs, **backend, retrieval=OFTEN)
    assert reached.wait(30)
    request = _ask(node.data, Patient(VALID["PatientID"]), Actor("admin"))
    purger = Purger(node.data, node.database, is_listening=True)
    purger.run()
    assert request.exists()
    go.set()
    wait_for(lambda: purger.run() or not request.exists(), "the purge", 30)
    rounds(pacs)
    assert "3 purged" in node.retrieve("--date", today()).text
    assert (node.rows(), node.stored, pacs.sent) == ([], 0, under_way)
    rows = [vars(row) for table in (Pull, Search, Retrieval, AuditEntry) for row in node.rows(table)]
    files = [path.read_bytes() for path in node.data.root.glob("jobs.sqlite*")]
    assert leaks(b"\n".join([repr(rows).encode(), *files]), *uids) == []


def test_a_study_whose_series_are_not_listed_is_pulled_whole_and_once(pacs, station):
    wanted = pacs.add("1.1")
    pacs.lacks = {"SeriesInstanceUID", "NumberOfStudyRelatedInstances"}
    node = station(pacs)
    assert "1 pulled." in node.retrieve(*DAY).text
    assert ("1 pulled before." in node.retrieve(*DAY).text, pacs.sent) == (True, wanted)


def test_a_purge_wipes_a_patient_who_is_only_asked_for(pacs, station, tmp_path):
    node = station(pacs)
    node.stop()
    (listed := tmp_path / "list.csv").write_text(f"PatientID\n{VALID['PatientID']}\nP2\n")
    assert "The node is not running" in node.retrieve("--list", listed).text
    assert node.run("jobs", "purge", VALID["PatientID"], "--yes").status == 0
    assert "1 waiting, 1 purged" in node.retrieve("--status").text
    assert leaks(node.data.database.read_bytes()) == []
