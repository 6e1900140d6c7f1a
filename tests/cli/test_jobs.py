import json
from contextlib import closing

import pytest

from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Job
from tests.needs import pulmonode
from tests.node.desk import open_desk
from tests.peers import Node, Receiver


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("jobs"), {"pacs": Receiver().destination})
    data = DataFolder(node.data)
    with data.claim(), closing(Database(data.database)) as database:
        database.migrate()
        with database.writing() as session:
            for state, reason in (("skipped", "No lungs."), ("refused", "A gap of 12 mm.")):
                job = Job(sender="CT1", called="NODE", study_uid="1.1", series_uid="1.1.1", received_at=0)
                job.description, job.patient_id = "[bold]Lung\x1b[2J", f"{state}\x9b2J"
                job.move("receiving", "Images are arriving.")
                job.move(state, reason)
                session.add(job)
    return node.config.parent


def test_list_shows_the_newest_first_with_its_reason_and_a_senders_text_as_text(folder):
    _, first, second = pulmonode("jobs", "list", cwd=folder).stdout.splitlines()
    assert (first.endswith("A gap of 12 mm."), second.endswith("No lungs.")) == (True, True)
    assert ("[bold]Lung [2J" in first, "refused 2J" in first) == (True, True)


def test_list_filters_by_state(folder):
    listed = json.loads(pulmonode("jobs", "list", "--state", "Skipped", "--json", cwd=folder).stdout)
    assert [(job["id"], job["reason"]) for job in listed] == [(1, "No lungs.")]


def test_show_gives_the_timeline(folder):
    timeline = pulmonode("jobs", "show", 2, cwd=folder).stdout.partition("timeline\n")[2]
    assert [line.split()[2] for line in timeline.splitlines()] == ["receiving", "refused"]


@pytest.mark.parametrize("arguments", [("show", 3), ("list", "--state", "done")])
def test_a_wrong_call_exits_with_2(folder, arguments):
    done = pulmonode("jobs", *arguments, cwd=folder)
    assert done.returncode == 2
    assert "There is no" in done.stderr or "there is no" in done.stderr


@pytest.fixture
def desk(tmp_path, backend):
    with open_desk(tmp_path, **backend) as desk:
        yield desk


def test_a_job_is_found_by_patient_accession_or_any_uid(desk):
    job = desk.analysed("1.1", result="1.2", patient="P%", accession_number="A7", study_uid="1.0")
    desk.analysed(patient="P2")
    for search in ("P%", " A7 ", "1.0", "1.1", "1.2", "1.2.2"):
        assert [found["id"] for found in desk.history.newest(10, search=search)] == [job]


def test_one_job_that_cannot_be_acted_on_holds_up_no_other(desk):
    done, queued = desk.delivered(), desk.add("queued")
    answer = pulmonode("jobs", "cancel", done, queued, "--config", desk.config)
    assert (answer.returncode, desk.states()) == (2, {done: "delivered", queued: "skipped"})
    assert ("no unfinished work" in answer.stderr, "Cancelled by" in answer.stdout) == (True, True)
