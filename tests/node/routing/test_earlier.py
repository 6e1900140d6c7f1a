"""Which of the job table's results are a patient's history."""

from contextlib import closing

import pytest
from pydicom import dcmread
from sqlalchemy import insert

from pulmonode.dicom_io.patients import key_of
from pulmonode.node.routing.earlier import patients_history, studys_results
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import Job

COMMON = {"sender": "CT1", "called": "NODE", "received_at": 0, "changed_at": 0, "reason": ""}


@pytest.fixture
def session(tmp_path):
    with closing(Database(tmp_path / "jobs.sqlite")) as database:
        database.migrate()
        with database.writing() as session:
            yield session


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "spool").mkdir()
    return Spool(DataFolder(tmp_path))


def add(session, month, *, state="delivered", **columns):
    """A job whose study, series and result are named after its month."""
    names = dict.fromkeys(("study_uid", "series_uid"), str(month))
    names["result_uid"] = str(month) if state in ("delivered", "waiting") else None
    own = {"patient_key": "ada", "studied_at": f"2024-{month:02d}-01T08:00:00", "profile": "default"}
    session.add(job := Job(**COMMON | names | own | columns, state=state))
    session.flush()
    session.expire(job)
    return job


def test_history_goes_by_the_date_of_the_study_and_not_by_arrival(session, spool):
    for month in (9, 2, 4, 3):
        add(session, month)
    add(session, 1, patient_key="other")
    add(session, 5, state="waiting")
    add(session, 6, studied_at="")
    assert patients_history(session, add(session, 7, state="analysing"), spool) == ["4", "3", "2"]


def test_patients_without_a_key_have_none(session, spool):
    add(session, 1, patient_key="")
    assert patients_history(session, add(session, 2, state="analysing", patient_key=""), spool) == []


@pytest.mark.parametrize(
    ("then", "now", "sender", "found"),
    [
        ("A", "A", "CT2", True),
        ("A", "B", "CT1", False),
        ("", "", "CT1", True),
        ("", "", "CT2", False),
        ("A", "", "CT1", True),
        ("", "A", "CT1", True),
        ("", "A", "CT2", False),
    ],
)
def test_the_issuer_decides_and_failing_that_the_sender(session, spool, then, now, sender, found):
    add(session, 1, issuer=then)
    job = add(session, 2, state="analysing", issuer=now, sender=sender)
    assert patients_history(session, job, spool) == ["1"] * found


@pytest.mark.parametrize(
    ("later", "history"),
    [
        ({"result_uid": "mended"}, ["mended"]),
        ({"state": "refused"}, []),
        ({"patient_key": "other", "result_uid": "theirs"}, []),
        ({"patient_key": "other", "series_uid": "renewed", "state": "queued"}, []),
        ({"series_uid": "another", "state": "refused"}, ["1"]),
    ],
)
def test_what_came_later_for_a_study_replaces_or_withdraws_its_result(session, spool, later, history):
    add(session, 1)
    add(session, 1, **later)
    assert patients_history(session, add(session, 2, state="analysing"), spool) == history


@pytest.mark.parametrize(("name", "history"), [("Okafor^Ada", ["1"]), ("Berg^Liv", [])])
def test_a_correction_counts_while_it_is_still_arriving(session, spool, phantom_files, name, history):
    image = dcmread(phantom_files[0])
    image.update({"PatientID": "7", "PatientName": "Okafor^Ada", "PatientBirthDate": "19560302"})
    key, image.PatientName = key_of(image), name
    add(session, 1, patient_key=key)
    add(session, 1, state="receiving", patient_key="", profile=None)
    spool.prepare("1")
    image.save_as(spool.folder("1") / "new.dcm")
    assert patients_history(session, add(session, 2, state="analysing", patient_key=key), spool) == history


def test_a_resend_is_given_its_first_history_less_what_was_withdrawn(session, spool):
    add(session, 1)
    add(session, 2)
    add(session, 5, history=["2", "1"])
    add(session, 4)
    assert patients_history(session, add(session, 5, state="analysing"), spool) == ["2", "1"]
    add(session, 2, state="refused")
    assert patients_history(session, add(session, 5, state="analysing"), spool) == ["1"]


def test_the_lookup_does_no_more_work_in_a_large_table(session, spool):
    def steps():
        """SQLite's own count of instructions, which is the same on every machine."""
        counted = []
        connection = session.connection().connection.driver_connection
        connection.set_progress_handler(lambda: counted.append(1), 1)
        assert (patients_history(session, job, spool), studys_results(session, job)) == (["1"], [])
        connection.set_progress_handler(None, 1)
        return len(counted)

    add(session, 1)
    job = add(session, 2, state="analysing")
    few = steps()
    own = ("study_uid", "series_uid", "result_uid", "patient_key")
    others = [COMMON | {"state": "delivered"} | dict.fromkeys(own, f"x{number}") for number in range(5000)]
    session.execute(insert(Job), others)
    assert steps() < 2 * few
