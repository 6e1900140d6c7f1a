"""Retry, resend, cancel and release, against real receivers."""

from contextlib import ExitStack

import pytest
from pydicom import uid

from pulmonode.errors import SettingsError
from pulmonode.node.admin import actions
from pulmonode.node.admin.actions import NotPossible
from pulmonode.node.admin.export import result_folders
from pulmonode.node.delivery.planning import abandon
from pulmonode.node.store.audit import Actor
from pulmonode.node.store.tables import JobState
from tests.node.desk import open_desk
from tests.peers import Receiver


@pytest.fixture(scope="module")
def receivers():
    with ExitStack() as stack:
        without = {"pacs": (), "archive": (), "old": [uid.SegmentationStorage]}
        yield {name: stack.enter_context(Receiver(without=classes)) for name, classes in without.items()}


@pytest.fixture
def pacs(receivers):
    for receiver in receivers.values():
        receiver.received, receiver.answer = [], lambda event: 0
    return receivers["pacs"]


@pytest.fixture
def desk(tmp_path, pacs, backend):
    with open_desk(tmp_path, destinations={"pacs": pacs.destination}, **backend) as desk:
        yield desk


def act(desk, action, job_id, **more):
    with desk.job(job_id) as (session, job):
        if action in (actions.cancel, actions.release):
            action(session, job, by=Actor("ida"))
        else:
            action(session, job, desk.settings, by=Actor("ida"), **more)
    return desk.show(job_id)


def test_a_job_that_failed_in_delivery_is_sent_only_what_is_missing(desk, receivers, pacs):
    desk.configure(destinations={"pacs": receivers["old"].destination})
    job = desk.analysed(result="1.2")
    desk.send()
    desk.configure(destinations={"pacs": pacs.destination})
    assert act(desk, actions.retry, job)["state"] == "delivering"
    desk.send()
    assert ([one.uid for one in pacs.received], desk.states()) == (["1.2.1"], {job: "delivered"})
    assert "ida had the missing objects sent again." in [
        line["reason"] for line in desk.show(job)["timeline"]
    ]


def test_a_retry_leaves_out_what_the_destination_no_longer_asks_for(desk, receivers):
    desk.configure(destinations={"pacs": receivers["old"].destination})
    job = desk.analysed()
    desk.send()
    desk.configure(destinations={"pacs": receivers["old"].destination | {"objects": ["summary_sr"]}})
    act(desk, actions.retry, job)
    desk.send()
    assert (desk.states(), len(receivers["old"].received)) == ({job: "delivered"}, 1)


def test_a_resend_is_the_same_bytes_to_all_or_to_one(desk, receivers, pacs):
    archive = receivers["archive"]
    desk.configure(destinations={"pacs": pacs.destination, "archive": archive.destination})
    job = desk.analysed()
    for to in (None, "archive"):
        desk.send(), desk.send("archive")
        assert act(desk, actions.resend, job, to=to)["state"] == "delivering"
    assert (desk.send(), desk.send("archive")) == (False, True)
    assert (pacs.received, archive.received) == (pacs.received[:2] * 2, pacs.received[:2] * 3)
    assert desk.show(job)["reason"] == "archive has 2 of 2 objects. pacs has 2 of 2 objects."
    with pytest.raises(SettingsError, match="Give one of"):
        act(desk, actions.resend, job, to="attic")


@pytest.mark.parametrize("state", ["queued", "analysing", "waiting", "standby"])
def test_a_cancelled_job_ends_as_skipped_and_its_attempt_loses_it(desk, state):
    job = desk.add(state, workflow_id="running")
    assert act(desk, actions.cancel, job)["reason"] == "Cancelled by ida."
    with desk.job(job) as (_, row):
        assert (row.state, row.workflow_id) == ("skipped", None)


def test_a_cancel_stops_a_sending_after_the_object_under_way(desk, pacs):
    job = desk.analysed()
    pacs.answer = lambda event: act(desk, actions.cancel, job) and 0
    desk.send()
    shown = desk.show(job)
    assert (shown["state"], len(pacs.received)) == ("skipped", 1)
    assert [sent["state"] for sent in shown["objects"]] == ["delivered", "failed"]


@pytest.mark.parametrize(("notice", "before", "after"), [(0, "held", "delivered"), (1, "refused", "refused")])
def test_trial_mode_sends_nothing_until_it_is_released(desk, pacs, notice, before, after):
    desk.configure(trial=True)
    job = desk.analysed(notice=notice)
    desk.configure(trial=False)
    desk.tidy(days_later=400)
    (held,) = desk.history.newest(None, JobState.HELD)
    assert (held["state"], held["held"], desk.send()) == (before, True, False)
    with pytest.raises(NotPossible, match="held for review"):
        act(desk, actions.resend, job)
    act(desk, actions.release, job)
    desk.send()
    assert (desk.states(), len(pacs.received)) == ({job: after}, 1 if notice else 2)


def test_a_held_result_that_comes_again_is_held_once_and_cannot_slip_out(desk):
    desk.configure(trial=True)
    first, second = (desk.analysed("1.1", result="1.2") for _ in range(2))
    assert desk.states() == {first: "held", second: "skipped"}
    with pytest.raises(NotPossible, match=f"release {first}"):
        act(desk, actions.resend, second)
    assert result_folders(desk.settings) == []


def test_a_result_rejected_in_review_is_in_no_export(desk):
    desk.configure(trial=True)
    held, _repeat = (desk.analysed("1.1", result="1.2") for _ in range(2))
    act(desk, actions.cancel, held)
    desk.tidy(days_later=0)
    assert (result_folders(desk.settings), desk.result_files(), desk.send()) == ([], [], False)


@pytest.mark.parametrize(("identity", "stands"), [("same", True), ("corrected", False)])
def test_a_cancelled_replacement_gives_way_to_the_old_result_unless_its_patient_was_wrong(
    desk, identity, stands
):
    desk.delivered("1.1", identity="same", superseded_by=2)
    act(desk, actions.cancel, desk.analysed("1.1", identity=identity))
    assert len(result_folders(desk.settings)) == stands


def test_a_result_whose_series_was_refused_later_is_not_sent_by_a_retry(desk):
    with desk.job(job := desk.analysed("1.1")) as (_, row):
        abandon(row.deliveries[0], "was stopped")
    desk.add("refused", "1.1", patient="P2")
    with pytest.raises(NotPossible, match="in doubt"):
        act(desk, actions.retry, job)


def test_a_retry_leaves_the_route_to_the_node_and_forgets_the_old_picture(desk, pacs):
    shown = act(desk, actions.retry, desk.analysed("1.1", notice=True, failures=3))
    assert (shown["state"], shown["profile"], shown["objects"]) == ("queued", None, [])
    assert not desk.send()


@pytest.mark.parametrize(
    ("action", "state", "why"),
    [
        (actions.retry, "queued", "has not ended"),
        (actions.retry, "delivered", "`resend`"),
        (actions.resend, "analysing", "nothing to send yet"),
        (actions.resend, "refused", "no result"),
        (actions.cancel, "receiving", "still arriving"),
        (actions.cancel, "delivered", "no unfinished work"),
        (actions.release, "queued", "holds nothing"),
    ],
)
def test_what_is_not_possible_is_explained(desk, action, state, why):
    with pytest.raises(NotPossible, match=why):
        act(desk, action, desk.add(state))


@pytest.mark.parametrize(("action", "state"), [(actions.retry, "failed"), (actions.resend, "delivered")])
def test_a_replaced_result_is_never_sent_again(desk, action, state):
    job = desk.delivered(superseded_by=9)
    with desk.job(job) as (_, row):
        row.move(JobState(state), "")
    with pytest.raises(NotPossible, match="replaced by job 9"):
        act(desk, action, job)


def test_only_the_last_job_of_a_series_is_run_again(desk):
    first, second = desk.add("refused", "1.1"), desk.add("skipped", "1.1")
    with pytest.raises(NotPossible, match=f"Retry job {second}"):
        act(desk, actions.retry, first)


def test_what_has_expired_is_named_with_its_setting(desk):
    refused, delivered = desk.add("refused"), desk.delivered()
    desk.tidy(days_later=31)
    with pytest.raises(NotPossible, match="images_days"):
        act(desk, actions.retry, refused)
    with pytest.raises(NotPossible, match="results_days"):
        act(desk, actions.resend, delivered)
