"""What expires, what never does, and deleting beside arriving images."""

import errno
import shutil
import time
from pathlib import Path

import pytest

from pulmonode.config.retention import RetentionSettings
from pulmonode.node.admin.export import result_folders
from pulmonode.node.housekeeping.removal import BATCH
from pulmonode.node.housekeeping.retention import DAY, Housekeeping
from pulmonode.node.routing import closing
from pulmonode.node.routing.expired import is_part, why_only_a_part
from pulmonode.node.routing.triage import Triager
from pulmonode.node.store.tables import FINAL_STATES, JobState
from tests.node.desk import open_desk
from tests.postgres import only_on

WHOLE = ["anatomy_seg.dcm", "findings.json", "summary_sr.dcm"]


@pytest.fixture
def desk(tmp_path, backend):
    with open_desk(tmp_path, **backend) as desk:
        yield desk


def age(desk, job_id, days):
    with desk.job(job_id) as (_, job):
        job.changed_at -= days * DAY
    return job_id


def test_images_expire_in_every_final_state_and_in_no_other(desk):
    jobs = {state: desk.add(state) for state in JobState}
    desk.tidy(days_later=6.9)
    assert all(map(desk.has_images, jobs.values()))
    desk.tidy(days_later=7.1)
    assert {state for state, job in jobs.items() if not desk.has_images(job)} == set(FINAL_STATES)
    assert list(desk.data.scratch.iterdir()) == []


def test_pending_work_outlasts_every_period(desk):
    desk.configure(retention={"history_days": 30})
    jobs = [desk.analysed(), desk.analysed(notice=True)]
    desk.tidy(days_later=1000)
    assert all(map(desk.has_images, jobs))
    assert desk.result_files() == sorted([*WHOLE, "not_analysed.dcm"])


def test_by_default_the_measurements_outlast_the_objects_and_a_resent_study_is_not_answered_again(desk):
    desk.delivered("1.1", result="1.2"), desk.delivered(notice=True)
    desk.tidy(days_later=29)
    assert len(desk.result_files()) == 4
    desk.tidy(days_later=10_000)
    assert desk.result_files() == ["findings.json"]
    assert result_folders(desk.settings) == list(desk.data.results.iterdir())
    assert "not sent twice" in desk.show(desk.analysed("1.1", result="1.2"))["reason"]
    assert desk.result_files() == WHOLE


def test_what_jobs_share_stays_while_one_of_them_needs_it(desk):
    desk.configure(retention={"history_days": 40})
    old = age(desk, desk.delivered("1.1", result="1.2"), 50)
    new = desk.analysed("1.1", result="1.2")
    desk.tidy(days_later=0)
    assert (set(desk.states()), desk.has_images(old), desk.result_files()) == ({old, new}, True, WHOLE)
    desk.tidy(days_later=41)
    assert (desk.states(), list(desk.data.results.iterdir()), desk.spool.files("1.1")) == ({}, [], [])


def test_what_no_job_names_goes_at_once(desk):
    job = desk.analysed()
    desk.images("9.9")
    (desk.data.results / "9.9").mkdir()
    (desk.data.results / "9.9/findings.json").touch()
    desk.tidy(days_later=0)
    assert (desk.spool.files("9.9"), desk.result_files(), desk.has_images(job)) == ([], WHOLE, True)


def test_a_series_that_comes_again_during_a_round_keeps_its_images(desk):
    series = [f"1.{number}" for number in range(BATCH + 1)]
    for each in series:
        desk.images(each, [1])
    steps = Housekeeping(desk.settings, desk.database).round(time.time())
    next(steps)
    (left,) = (each for each in series if desk.spool.files(each))
    desk.add("receiving", left)
    list(steps)
    assert len(desk.spool.files(left)) == 2


@only_on("sqlite")
def test_images_are_freed_where_nothing_can_be_written(desk, monkeypatch):
    job = desk.delivered()
    log = Path(f"{desk.data.database}-wal")
    before = log.read_bytes()

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "rename", no_room)
    next(Housekeeping(desk.settings, desk.database).round(time.time() + 8 * DAY))
    assert (desk.has_images(job), log.read_bytes()) == (False, before)


@pytest.mark.parametrize(
    ("again", "refused"),
    [
        ({"numbers": [4, 5, 6, 7]}, True),
        ({"numbers": [1, 2]}, True),
        ({"numbers": [1, 2, 3, 4]}, False),
        ({"numbers": [1, 2, 3], "name": "Recoded^Too"}, False),
    ],
)
def test_after_expiry_only_the_whole_series_is_analysed(desk, again, refused):
    desk.delivered("1.1", numbers=[1, 2, 3])
    desk.tidy(days_later=8)
    with desk.job(desk.add("queued", "1.1", **again)) as (session, job):
        assert is_part(why_only_a_part(session, job)) == refused


@pytest.mark.parametrize(
    "periods", [{"history_days": 10}, {"images_days": 0.1, "results_days": 0.1, "history_days": 0.5}]
)
def test_history_cannot_be_shorter_than_what_rests_on_it(periods):
    with pytest.raises(ValueError, match="history_days must be at least"):
        RetentionSettings(**periods)


def test_late_slices_are_refused_each_time_they_come(desk, new_scan):
    scan = new_scan(PatientID="P1")
    desk.delivered(scan.series_uid, study_uid=scan.study_uid, images=2)
    desk.tidy(days_later=8)
    for late in (scan.files[:40], scan.files[40:50]):
        job_id = desk.add("receiving", scan.series_uid, numbers=(), study_uid=scan.study_uid)
        for path in late:
            shutil.copy(path, desk.spool.folder(scan.series_uid))
        with desk.job(job_id) as (session, job):
            look = closing.look_at(session, job, desk.spool, Triager(desk.settings))
            closing.close(session, {job: look}, desk.settings)
        assert is_part(desk.show(job_id)["reason"])
