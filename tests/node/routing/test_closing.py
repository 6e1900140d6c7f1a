"""What the headers decide when a study goes quiet, with a real spool and job table and no analysis."""

import itertools
import os
import shutil
import time
from contextlib import closing as closed

import pytest
from pydantic import ValidationError
from pydicom import dcmread
from pydicom.uid import RLELossless, generate_uid
from sqlalchemy import select

from pulmonode.config.settings import Settings
from pulmonode.dicom_io.synthetic import write_ct_series
from pulmonode.node.routing import choice, closing, triage
from pulmonode.node.routing.explanation import explain
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import Job, JobState
from pulmonode.phantom import make_phantom
from tests.node.studies import ADA, LIV, Series, brighter

PEER = {"ae_title": "PACS", "host": "127.0.0.1", "port": 104}
RULES = [{"name": name, "called": name.upper(), "series": name} for name in ("all", "none")]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    volume = make_phantom(spacing_mm=(40.0, 20.0, 20.0))
    return Series(write_ct_series(volume, tmp_path_factory.mktemp("scans") / "source"), "", "")


@pytest.fixture
def series(source):
    common = ADA | {"StudyInstanceUID": generate_uid(), "SpacingBetweenSlices": 40}
    return lambda **own: source.again(new_uids=True, **common | {"SeriesInstanceUID": generate_uid()} | own)


class Desk:
    def __init__(self, folder, database, **more):
        self.settings = Settings.model_validate(
            {"destinations": {"a": PEER}, "data_dir": folder, "rules": RULES} | more
        )
        self.database, self.spool = database, Spool(DataFolder(folder))
        self._triager = triage.Triager(self.settings)

    def close(self, *study, sender="CT", called="PULMONODE"):
        """Store the series one after the other, and close their study. Returns their jobs."""
        time.sleep(2 * closing.CLOCK_TICK_SECONDS)
        with self.database.writing() as session:
            jobs = {}
            for each in study:
                self.spool.folder(each.uid).mkdir(parents=True, exist_ok=True)
                for path in each.files:
                    stored = self.spool.folder(each.uid) / f"{path.stem}-{path.parent.name}.dcm"
                    os.utime(shutil.copy(path, stored), (time.time(),) * 2)
                uids = {"study_uid": each.study_uid, "series_uid": each.uid}
                jobs[each.uid] = Job(**uids, sender=sender, called=called, received_at=0)
            for job in jobs.values():
                job.move(JobState.RECEIVING, "")
                session.add(job)
            session.flush()
            time.sleep(2 * closing.CLOCK_TICK_SECONDS)
            looks = {job: closing.look_at(session, job, self.spool, self._triager) for job in jobs.values()}
            closing.close(session, looks, self.settings)
        return list(jobs.values())

    def states(self):
        with self.database.reading() as session:
            return list(session.scalars(select(Job.state).order_by(Job.id)))

    def turns(self, study_uid):
        """The order in which the study's series are tried if each one fails."""
        while True:
            with self.database.writing() as session:
                choice.advance(session, self.settings)
                queued = session.scalars(select(Job).filter_by(state="queued", study_uid=study_uid)).all()
                if not queued:
                    return
                (job,) = queued
                job.move(JobState.FAILED, "")
            yield job.series_uid


@pytest.fixture
def desk(tmp_path, backend):
    settings = Settings.model_validate({"destinations": {"a": PEER}, "data_dir": tmp_path} | backend)
    with closed(Database.of(settings)) as database:
        database.migrate()
        yield Desk(tmp_path, database)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("at_once", [True, False])
def test_the_order_of_arrival_does_not_change_the_order_of_turns(desk, series, order, at_once):
    study = [series(SliceThickness=thickness) for thickness in (1, 2.5, 5)]
    sent = [study[index] for index in order]
    for batch in [sent] if at_once else [[each] for each in sent]:
        desk.close(*batch)
    assert list(desk.turns(study[0].study_uid)) == [each.uid for each in study]


@pytest.mark.parametrize(
    ("worse", "cause"),
    [
        ({"SliceThickness": 0.5, "SeriesDescription": "Abdomen 0.5"}, "another part of the body"),
        ({"SliceThickness": 0.5, "SpacingBetweenSlices": 0.5}, "long enough"),
        ({"SliceThickness": 0.5, "SeriesDescription": "Chest exp."}, "expiration"),
        ({"SliceThickness": None}, "thinner"),
        ({"ContrastBolusAgent": "Iohexol"}, "not contrast-enhanced"),
        ({"ConvolutionKernel": "LUNG"}, "softer"),
        ({"ConvolutionKernel": ["Br64d", "3"]}, "softer"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL"]}, "original"),
        ({"SeriesNumber": 3}, "as good"),
    ],
)
def test_check_explains_the_turns_that_the_node_gives(desk, series, tmp_path, worse, cause):
    plain = {"SliceThickness": 2, "SeriesNumber": 2, "ConvolutionKernel": "B30f"}
    second, first = series(**plain | worse), series(**plain)
    for each in (second, first):
        shutil.copytree(each.files[0].parent, tmp_path / "folder" / each.uid)
    one, two = explain(tmp_path / "folder", desk.settings, sender="CT", called="PULMONODE")
    assert (first.uid in one[0], second.uid in two[0]) == (True, True)
    assert one[1].startswith("choice 1 of 2 for the study")
    assert f"after series {first.uid}" in two[1]
    assert cause in two[1]
    desk.close(second, first)
    assert list(desk.turns(first.study_uid)) == [first.uid, second.uid]


@pytest.mark.parametrize(("called", "state"), [("ALL", "queued"), ("NONE", "skipped")])
def test_a_rule_can_take_all_series_or_none(desk, series, called, state):
    desk.close(series(SliceThickness=1), series(SliceThickness=5), called=called)
    assert desk.states() == [state] * 2


@pytest.mark.parametrize(
    "flaw", [{"series": "thin"}, {"series": {}}, {"series": {"a": []}}, {"priority": "high"}]
)
def test_a_flawed_choice_or_priority_is_refused(flaw):
    with pytest.raises(ValidationError, match=next(iter(flaw))):
        Settings.model_validate({"destinations": {"a": PEER}, "rules": [{"name": "x", **flaw}]})


@pytest.mark.parametrize(
    ("kernels", "states"),
    [
        (("B45f", "B70f", "B30f", "B31f"), ["standby", "queued", "queued", "standby"]),
        (("B45f", "B46f"), ["queued", "standby"]),
    ],
)
def test_a_model_with_roles_gets_the_best_series_for_each(desk, series, tmp_path, kernels, states):
    (tmp_path / "model.json").write_text('{"roles": {"sharp": "B7*", "soft": "B3*"}}')
    desk = Desk(tmp_path, desk.database, models=str(tmp_path))
    desk.close(*(series(ConvolutionKernel=each, SliceThickness=n) for n, each in enumerate(kernels, 1)))
    assert desk.states() == states


def test_a_correction_may_come_compressed(desk, series):
    chest = series()
    desk.close(chest)
    desk.close(chest.again(edit=lambda image: image.compress(RLELossless), **LIV), sender="PACS")
    assert desk.states() == ["skipped", "queued"]


def test_a_correction_of_one_series_holds_for_its_whole_study(desk, series):
    thin, thick = series(SliceThickness=1), series(SliceThickness=5)
    desk.close(thin, thick)
    (job,) = desk.close(thick.again(**LIV), sender="PACS")
    assert desk.states() == ["skipped", "skipped", "queued"]
    assert (job.patient_id, job.images) == (LIV["PatientID"], len(thick.files))


def test_a_correction_counts_within_one_quiet_period_and_can_be_undone(desk, series):
    chest = series()
    assert desk.close(chest, chest.again(**LIV))[0].patient_id == LIV["PatientID"]
    assert desk.close(chest)[0].patient_id == ADA["PatientID"]
    assert desk.states() == ["skipped", "queued"]


def test_half_a_correction_is_refused_until_the_rest_comes(desk, series):
    chest = series()
    right = chest.again(**LIV)
    desk.close(chest)
    desk.close(right[:3], sender="PACS")
    assert desk.states() == ["refused", "refused"]
    (job,) = desk.close(right[3:], sender="PACS")
    assert (job.state, job.patient_id, job.images) == ("queued", LIV["PatientID"], len(chest.files))


def test_two_patients_stay_refused_when_both_are_sent_again_or_a_part_of_one(desk, series):
    chest = series()
    other = chest.again(edit=brighter, **LIV)
    for study in ((chest, other), (other, chest), (chest[:2],)):
        assert "more than one patient" in desk.close(*study)[0].reason


def test_a_clean_copy_sets_a_damaged_file_aside(desk, series):
    chest = series()
    damaged = chest[:1].again()
    damaged.files[0].write_bytes(damaged.files[0].read_bytes()[:-99])
    desk.close(chest, damaged)
    list(desk.turns(chest.study_uid))
    assert desk.close(chest)[0].images == len(chest.files)


def test_another_senders_job_does_not_go_on_with_a_part_of_the_series(desk, series):
    chest = series()
    (first,) = desk.close(chest[:4])
    desk.close(chest[4:], sender="PACS")
    with desk.database.reading() as session:
        assert session.get(Job, first.id).images == len(chest.files)
    assert desk.states() == ["queued", "standby"]


def test_triage_reads_no_more_headers_of_a_long_series(desk, series, tmp_path, monkeypatch):
    (image,) = series()[:1].files
    stored_at = {shutil.copy(image, tmp_path / f"{number}.dcm"): number for number in range(300)}
    read = []
    monkeypatch.setattr(triage, "read_file", lambda path, only: read.append(path) or dcmread(path))
    assert triage.Triager(desk.settings)(stored_at, sender="CT", called="PULMONODE").contest
    assert len(read) == triage.SAMPLED_HEADERS + 1
