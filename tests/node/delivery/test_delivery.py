"""The queue of one destination, attempt by attempt, against a real receiver."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from sqlalchemy import update

from pulmonode.config.destinations import DeliverySettings
from pulmonode.config.settings import Settings
from pulmonode.node.admin.history import History
from pulmonode.node.delivery.courier import STALLS_OF_AN_OUTAGE, Courier
from pulmonode.node.delivery.outlets.interface import Verdict
from pulmonode.node.delivery.planning import (
    MAX_DELIVERING_EVENTS,
    MAX_REFUSALS,
    fail_orphans,
    plan_deliveries,
    retry_seconds,
)
from pulmonode.node.delivery.sender import Sender
from pulmonode.node.service import _resume
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Delivery, Job
from tests.node.desk import open_desk
from tests.peers import Receiver, wait_for
from tests.postgres import only_on

UIDS = {"anatomy_seg": "1.2.1", "summary_sr": "1.2.2"}
SOP_CLASSES = {"anatomy_seg": uid.SegmentationStorage, "summary_sr": uid.ComprehensiveSRStorage}


class Queue:
    def __init__(self, stack, folder, backend, receiver, **destination):
        destinations = {"pacs": receiver.destination | destination}
        self.settings = Settings.model_validate({"destinations": destinations, "data_dir": folder} | backend)
        self.data = DataFolder(folder)
        self.database = stack.enter_context(closing(Database.of(self.settings)))
        self.database.migrate()
        (self.data.results / "1.2").mkdir(parents=True)
        self.objects = [self._write(kind) for kind in UIDS]
        self.add_job()

    def _write(self, kind):
        dataset = Dataset()
        dataset.SOPClassUID, dataset.SOPInstanceUID = SOP_CLASSES[kind], UIDS[kind]
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.save_as(self.data.results / "1.2" / kind, enforce_file_format=True)
        return {
            "kind": kind,
            "file": kind,
            "sop_class_uid": SOP_CLASSES[kind],
            "sop_instance_uid": UIDS[kind],
        }

    def add_job(self):
        with self.database.writing() as session:
            job = Job(sender="CT", called="NODE", study_uid="1", series_uid="1.1", received_at=time.time())
            job.result_uid, job.objects, job.destinations = "1.2", self.objects, ["pacs"]
            job.move("analysing", "")
            session.add(job)
            plan_deliveries(session, job, self.settings, job.destinations)
        return self.job(job.id)

    def attempt(self, delivery_id=1):
        with self.database.writing() as session:
            delivery = session.get(Delivery, delivery_id)
            delivery.workflow_id = "current"
        Courier("pacs", self.settings, self.database).attempt(delivery_id, "current")
        return self.job(delivery.job_id)

    def job(self, job_id=1):
        return History(self.data, self.database).details(job_id)


def states(job):
    return job["state"], [sent["state"] for sent in job["objects"]]


@pytest.fixture
def start(tmp_path, backend):
    def start(*, without=(), syntaxes=None, **destination):
        receiver = stack.enter_context(Receiver(without=without, syntaxes=syntaxes))
        return Queue(stack, tmp_path, backend, receiver, **destination), receiver

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("status", [0x0000, 0xB000, 0xB007, 0x0111])
@only_on("sqlite")
def test_success_a_warning_and_a_duplicate_all_count_as_stored(start, status):
    queue, receiver = start()
    receiver.answer = lambda event: status
    assert states(queue.attempt()) == ("delivered", ["delivered", "delivered"])


@only_on("sqlite")
def test_a_destination_that_knows_only_the_default_syntax_is_served(start):
    queue, receiver = start(syntaxes=[uid.ImplicitVRLittleEndian])
    assert queue.attempt()["state"] == "delivered"
    assert [one.dataset.SOPInstanceUID for one in receiver.received] == list(UIDS.values())


def test_a_destination_gets_only_the_objects_that_it_lists(start):
    queue, receiver = start(objects=["summary_sr"])
    assert queue.attempt()["state"] == "delivered"
    assert [one.uid for one in receiver.received] == [UIDS["summary_sr"]]


def test_a_destination_that_refuses_seg_still_gets_the_report(start):
    queue, _ = start(without=[uid.SegmentationStorage])
    job = queue.attempt()
    assert states(job) == ("failed", ["failed", "delivered"])
    assert "does not take Segmentation Storage for anatomy_seg" in job["reason"]


def test_a_destination_that_takes_no_class_fails_the_job(start):
    queue, _ = start(without=SOP_CLASSES.values())
    assert states(queue.attempt()) == ("failed", ["failed", "failed"])


@pytest.mark.parametrize(
    ("status", "end"), [(0xA700, "delivered"), (0x0110, "delivered"), (0xA900, "failed")]
)
def test_a_busy_destination_is_tried_without_end_and_a_refusing_one_a_few_times(start, status, end):
    queue, receiver = start()
    receiver.answer = lambda event: status if event.request.AffectedSOPInstanceUID == "1.2.1" else 0
    for _ in range(MAX_REFUSALS):
        assert queue.job()["state"] == "delivering"
        assert f"0x{status:04X}" in queue.attempt()["reason"]
    receiver.answer = lambda event: 0
    assert states(queue.attempt() if end == "delivered" else queue.job()) == (end, [end, "delivered"])
    assert [one.uid for one in receiver.received].count("1.2.2") == 1


def test_an_object_on_which_the_peer_aborts_holds_up_no_other(start):
    queue, receiver = start()

    def abort_on_seg(event):
        if event.request.AffectedSOPInstanceUID == "1.2.1":
            event.assoc.abort()
        return 0

    receiver.answer = abort_on_seg
    queue.attempt()
    assert states(queue.attempt()) == ("delivering", ["pending", "delivered"])


@only_on("sqlite")
def test_an_answer_is_not_lost_when_the_sending_thread_is_slow(start):
    queue, _ = start()
    settings = queue.settings.model_copy(update={"delivery": DeliverySettings(timeout_seconds=60)})
    with Sender(settings, settings.destinations["pacs"]).link([uid.SegmentationStorage]) as link:
        association = link._association
        send = association.dimse.send_msg

        def send_and_lose_the_race(*message):
            send(*message)
            association._reactor_checkpoint.set()
            time.sleep(0.3)

        association.dimse.send_msg = send_and_lose_the_race
        answer = link.store(queue.data.results / "1.2/anatomy_seg", uid.SegmentationStorage)
    assert answer.verdict is Verdict.STORED


@only_on("sqlite")
def test_a_rejected_association_is_explained_and_tried_again(start):
    queue, _ = start(ae_title="WRONG")
    job = queue.attempt()
    assert states(job) == ("delivering", ["pending", "pending"])
    assert "Called AE title not recognised" in job["reason"]


def test_an_attempt_that_was_replaced_sends_nothing(start):
    queue, receiver = start()
    Courier("pacs", queue.settings, queue.database).attempt(1, "stale")
    assert (queue.job()["state"], receiver.received) == ("delivering", [])


def test_a_second_job_sends_only_what_the_first_could_not(start):
    queue, _ = start(without=[uid.SegmentationStorage])
    assert "same as that of job 1" in queue.add_job()["reason"]
    queue.attempt()
    assert [sent["kind"] for sent in queue.add_job()["objects"]] == ["anatomy_seg"]


def test_a_destination_that_has_left_the_settings_fails_its_jobs(start):
    queue, receiver = start()
    with queue.database.writing() as session:
        fail_orphans(session, Settings.model_validate({"destinations": {"other": receiver.destination}}))
    assert states(queue.job()) == ("failed", ["failed", "failed"])
    assert "no longer in the settings" in queue.job()["reason"]


def test_a_result_that_waits_through_a_restart_is_made_anew_for_the_destinations_as_now_set(start):
    queue, _ = start()
    with queue.database.writing() as session:
        session.get(Job, 1).move("waiting", "The lungs are cut off.")
    _resume(queue.database, queue.settings)
    with queue.database.reading() as session:
        job = session.get(Job, 1)
        assert (job.state, job.result_uid) == ("queued", None)
        assert job.due_at > time.time() + queue.settings.series.quiet_seconds


def test_the_wait_doubles_up_to_its_limit():
    assert [retry_seconds(n, DeliverySettings()) for n in (1, 2, 3, 6, 10**6)] == [2, 4, 8, 60, 60]


@pytest.fixture
def pacs():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def desk(tmp_path, pacs, backend):
    waits = {"first_retry_seconds": 600, "longest_retry_seconds": 600}
    with open_desk(tmp_path, destinations={"pacs": pacs.destination}, delivery=waits, **backend) as desk:
        yield desk


def sit_out_the_wait(desk):
    with desk.database.writing() as session:
        session.execute(update(Delivery).values(due_at=0))


def results_in(receiver):
    return list(dict.fromkeys(one.uid.rpartition(".")[0] for one in receiver.received))


def test_a_queue_waits_as_one_through_an_outage_then_drains_in_one_attempt_by_priority(desk, pacs):
    for number, priority in enumerate([0, 0, 5, 0, 9], 1):
        desk.analysed(result=f"1.{number}", priority=priority)
    pacs.stop()
    for _ in range(MAX_REFUSALS + 1):
        assert (desk.send(), desk.send()) == (True, False)
        sit_out_the_wait(desk)
    pacs.start()
    desk.send()
    assert results_in(pacs) == ["1.5", "1.3", "1.1", "1.2", "1.4"]
    assert set(desk.states().values()) == {"delivered"}


@only_on("sqlite")
def test_a_destination_that_understands_nothing_is_taken_to_be_down(desk, pacs):
    job, pacs.answer = desk.analysed(), lambda event: 0xC000
    for _ in range(2 * MAX_REFUSALS + 1):
        sit_out_the_wait(desk)
        assert desk.send()
    pacs.answer = lambda event: 0
    sit_out_the_wait(desk)
    desk.send()
    assert desk.states() == {job: "delivered"}


@only_on("sqlite")
def test_an_object_that_is_not_understood_while_others_are_stored_fails(desk, pacs):
    pacs.answer = lambda event: 0xC123 if event.request.AffectedSOPInstanceUID == "1.2.1" else 0
    job = desk.analysed(result="1.2")
    for number in range(2 * MAX_REFUSALS):
        assert desk.states()[job] == "delivering"
        desk.analysed(result=f"2.{number}")
        sit_out_the_wait(desk)
        while desk.send():
            pass
    assert states(desk.show(job)) == ("failed", ["failed", "delivered"])


def test_a_full_destination_is_not_offered_the_whole_backlog_at_every_wait(desk, pacs):
    for number in range(STALLS_OF_AN_OUTAGE + 2):
        desk.analysed(result=f"1.{number}", priority=-number)
    pacs.answer = lambda event: 0xA700
    assert sum(desk.send() for _ in range(10)) == STALLS_OF_AN_OUTAGE
    pacs.answer = lambda event: 0
    sit_out_the_wait(desk)
    desk.send()
    assert results_in(pacs) == ["1.3", "1.0", "1.1", "1.2", "1.4"]


def test_results_that_a_destination_never_takes_hold_up_no_later_one(desk, pacs):
    pacs.answer = lambda event: 0 if event.request.AffectedSOPInstanceUID.startswith("2.") else 0xA700
    for number in range(STALLS_OF_AN_OUTAGE):
        desk.analysed(result=f"1.{number}", priority=9)
    last = desk.analysed(result="2.1")
    for _ in range(STALLS_OF_AN_OUTAGE + 1):
        sit_out_the_wait(desk)
        desk.send()
    assert desk.states()[last] == "delivered"


def test_a_destination_that_keeps_changing_its_complaint_does_not_grow_the_timeline(desk, pacs):
    desk.configure(destinations={"pacs": pacs.destination | {"objects": ["summary_sr"]}})
    job = desk.analysed()
    for number in range(MAX_DELIVERING_EVENTS + 5):
        pacs.answer = lambda event, status=0xA700 + number: status
        sit_out_the_wait(desk)
        desk.send()
    timeline = [line["reason"] for line in desk.show(job)["timeline"] if line["state"] == "delivering"]
    assert len(timeline) == MAX_DELIVERING_EVENTS
    assert ("0xA700" in timeline[1], f"0x{0xA700 + number:04X}" in timeline[-1]) == (True, True)


def test_destinations_that_hang_are_down_or_refuse_seg_hold_up_no_other(desk, pacs):
    go_on, reached = threading.Event(), []
    with (
        Receiver() as stuck,
        Receiver(without=[uid.SegmentationStorage]) as old,
        ThreadPoolExecutor() as pool,
    ):
        stuck.answer = lambda event: reached.append(1) or (go_on.wait(60) and 0)
        peers = {"stuck": stuck, "down": Receiver(), "old": old, "pacs": pacs}
        desk.configure(destinations={name: peer.destination for name, peer in peers.items()})
        job = desk.analysed()
        pool.submit(desk.send, "stuck")
        wait_for(lambda: reached, "the stuck destination", 60)
        for name in ("down", "old", "pacs"):
            desk.send(name)
        shown = desk.show(job)
        go_on.set()
    status = {
        name: [sent["state"] for sent in shown["objects"] if sent["destination"] == name] for name in peers
    }
    assert status == {
        "stuck": ["pending", "pending"],
        "down": ["pending", "pending"],
        "old": ["failed", "delivered"],
        "pacs": ["delivered", "delivered"],
    }


def test_a_result_does_not_leave_while_its_series_is_arriving_again(desk):
    desk.analysed("1.1")
    desk.add("receiving", "1.1")
    assert not desk.send()


def test_a_file_that_is_gone_fails_alone_and_says_so(desk):
    job = desk.analysed(result="1.2")
    (desk.data.results / "1.2/anatomy_seg.dcm").unlink()
    desk.send()
    assert states(desk.show(job)) == ("failed", ["failed", "delivered"])
    assert "gone from the data folder" in desk.show(job)["reason"]
