"""Storage Commitment, against an archive whose reports are scripted."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from pydicom import Dataset
from pynetdicom import AE, build_context, build_role, evt
from pynetdicom.pdu import P_DATA_TF
from sqlalchemy import update

from pulmonode.node.admin import actions
from pulmonode.node.delivery.outlets import outlet_of
from pulmonode.node.delivery.planning import MAX_REFUSALS
from pulmonode.node.service import _resume
from pulmonode.node.store import audit
from pulmonode.node.store.tables import Delivery
from pulmonode.node.wire.protocol import COMMITMENT, COMMITMENT_INSTANCE
from pulmonode.node.wire.sockets import guard_answers
from tests.node.desk import open_desk
from tests.node.doorway import opened, trail
from tests.peers import Receiver, free_port, serve, storescu, wait_for


class Archive(Receiver):
    """Takes requests, and reports only when a test says so."""

    def __init__(self, node_port):
        super().__init__()
        self._entity.add_supported_context(COMMITMENT)
        self._node_port, self.requests, self.status = node_port, [], 0
        self._unanswered = {}

    def start(self):
        handlers = [(evt.EVT_C_STORE, self._store), (evt.EVT_N_ACTION, self._note)]
        handlers.append((evt.EVT_PDU_SENT, self._after_answer))
        serve(self._entity, self.port, handlers)
        return self

    __enter__ = start

    def _note(self, event):
        self._unanswered[event.assoc], self.association = event.action_information, event.assoc
        return self.status, None

    def _after_answer(self, event):
        """Only now can no report get mixed up with the answer on the wire."""
        if isinstance(event.pdu, P_DATA_TF) and event.assoc in self._unanswered:
            self.requests.append(self._unanswered.pop(event.assoc))

    def request(self, number):
        return wait_for(lambda: self.requests[number - 1 :], f"request {number}", 30, 0.01)[0]

    def report(
        self, request, failed=(), *, why=0x0112, association=None, title="RECEIVER", address="127.0.0.1"
    ):
        """The node's status, or None if it does not let the report in."""
        report = Dataset()
        report.TransactionUID = request.TransactionUID
        report.ReferencedSOPSequence, report.FailedSOPSequence = [], []
        for asked in request.ReferencedSOPSequence:
            item = Dataset()
            item.update(asked)
            if item.ReferencedSOPInstanceUID in failed:
                item.FailureReason = why
            (report.FailedSOPSequence if "FailureReason" in item else report.ReferencedSOPSequence).append(
                item
            )
        if association:
            guard_answers(SimpleNamespace(assoc=association))
        over = association or AE(title).associate(
            *("127.0.0.1", self._node_port, [build_context(COMMITMENT)], "PULMONODE"),
            ext_neg=[build_role(COMMITMENT, scp_role=True)],
            bind_address=(address, 0),
            evt_handlers=[(evt.EVT_CONN_OPEN, guard_answers)],
        )
        if not over.is_established:
            return None
        assert association or over.accepted_contexts[0].as_scp
        status, _ = over.send_n_event_report(report, 2 if failed else 1, COMMITMENT, COMMITMENT_INSTANCE)
        if not association:
            over.release()
        return status.Status


@pytest.fixture
def both(tmp_path):
    port = free_port()
    with ExitStack() as stack:
        archive = stack.enter_context(Archive(port))
        settings = {
            "destinations": {"pacs": archive.destination | {"commitment": {"open_seconds": 60}}},
            "delivery": {"first_retry_seconds": 600, "longest_retry_seconds": 600},
            "listener": {"host": "127.0.0.1", "port": port},
            "senders": ["SCANNER"],
        }
        desk = stack.enter_context(open_desk(tmp_path, **settings))
        stack.enter_context(opened(desk))
        stack.callback(lambda: [courier.stop() for courier in desk._couriers.values()])
        desk.analysed(result="1.2")
        yield desk, archive


def send_when_due(desk):
    with desk.database.writing() as session:
        session.execute(update(Delivery).values(due_at=0))
    assert desk.send()


def wait_for_reason(desk, words):
    wait_for(lambda: words in desk.show(1)["reason"], f"'{words}'", 30, 0.01)


def stored(archive):
    return [one.uid for one in archive.received]


@pytest.mark.parametrize("is_same_association", [True, False])
def test_a_result_is_delivered_only_once_the_archive_has_reported(both, is_same_association):
    desk, archive = both
    desk.send()
    request = archive.request(1)
    assert [item.ReferencedSOPInstanceUID for item in request.ReferencedSOPSequence] == stored(archive)
    assert (desk.states(), desk.send()) == ({1: "delivering"}, False)
    assert archive.report(request, association=archive.association if is_same_association else None) == 0
    assert desk.states() == {1: "delivered"}
    wait_for(lambda: archive.association.is_released, "the release", 30)
    assert [entry[3] for entry in trail(desk)] == ["2 objects", "committed to 2 objects"]


def test_results_that_wait_for_a_report_hold_up_no_other(both):
    desk, archive = both
    desk.analysed(result="1.3")
    desk.send()
    archive.report(archive.request(2))
    assert desk.states() == {1: "delivering", 2: "delivered"}


def test_what_the_archive_has_lost_is_sent_again_and_its_old_report_no_longer_counts(both):
    desk, archive = both
    desk.send()
    archive.report(archive.request(1), failed=["1.2.1"])
    assert "0x0112 (no such object) for anatomy_seg" in desk.show(1)["reason"]
    send_when_due(desk)
    second = archive.request(2)
    archive.report(archive.request(1))
    assert (desk.states(), stored(archive)) == ({1: "delivering"}, ["1.2.1", "1.2.2", "1.2.1"])
    archive.report(second)
    assert desk.states() == {1: "delivered"}


def test_an_object_that_is_never_committed_to_fails_and_can_be_retried(both):
    desk, archive = both
    for number in range(1, MAX_REFUSALS + 1):
        send_when_due(desk)
        archive.report(archive.request(number), failed=["1.2.1"])
    assert [sent["state"] for sent in desk.show(1)["objects"]] == ["failed", "delivered"]
    assert desk.states() == {1: "failed"}
    with desk.job(1) as (session, job):
        actions.retry(session, job, desk.settings, by=audit.Actor("admin"))
    desk.send()
    archive.report(archive.request(MAX_REFUSALS + 1))
    assert desk.states() == {1: "delivered"}


def test_an_archive_in_trouble_fails_no_object_by_not_committing(both):
    desk, archive = both
    for number in range(1, MAX_REFUSALS + 2):
        send_when_due(desk)
        archive.report(archive.request(number), failed=["1.2.1"] * (number <= MAX_REFUSALS), why=0x0110)
    assert desk.states() == {1: "delivered"}


def test_silence_is_asked_about_again_after_a_restart_and_a_late_report_counts(both):
    desk, archive = both
    desk.send()
    first = archive.request(1)
    desk._couriers.pop("pacs").stop()
    _resume(desk.database, desk.settings)
    desk.send()
    assert archive.request(2).TransactionUID != first.TransactionUID
    wait_for_reason(desk, "has not reported")
    archive.report(first)
    assert (desk.states(), len(archive.received)) == ({1: "delivered"}, 2)


def test_a_request_that_fails_is_explained_and_made_again(both):
    desk, archive = both
    archive.status = 0x0110
    desk.send()
    wait_for_reason(desk, "refused the request for Storage Commitment with status 0x0110")
    archive.status = 0
    send_when_due(desk)
    archive.report(archive.request(2))
    assert (desk.states(), len(archive.received)) == ({1: "delivered"}, 2)


def test_an_archive_without_commitment_is_found_by_check_and_served_once_it_is_switched_off(both):
    desk, _ = both
    assert outlet_of("pacs", desk.settings).probe()[-1][0]
    with Receiver() as plain:
        desk.configure(destinations={"pacs": plain.destination | {"commitment": True}})
        assert not outlet_of("pacs", desk.settings).probe()[-1][0]
        desk.send()
        wait_for_reason(desk, "does not offer it")
        desk.configure(destinations={"pacs": plain.destination})
        send_when_due(desk)
    assert (desk.states(), len(plain.received)) == ({1: "delivered"}, 2)


def test_nobody_else_may_answer_for_the_archive_and_the_archive_may_not_store(both):
    desk, archive = both
    desk.send()
    request = archive.request(1)
    assert archive.report(request, title="SCANNER") is None
    assert archive.report(request, address="127.0.0.2") is None
    forged = Dataset()
    forged.TransactionUID, forged.ReferencedSOPSequence = "2.25.1.1", request.ReferencedSOPSequence
    archive.report(forged)
    assert desk.states() == {1: "delivering"}
    file = desk.data.results / "1.2/summary_sr.dcm"
    assert storescu(desk.settings.listener.port, file, sender="RECEIVER", check=False).returncode != 0
