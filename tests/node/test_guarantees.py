"""Where the features meet: random stories on the real tables and spool, and the cases that they must hold."""

import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest

from pulmonode.node.admin import actions
from pulmonode.node.admin.actions import NotPossible, cancel, release, resend, retry
from pulmonode.node.housekeeping import purge
from pulmonode.node.housekeeping.traces import Patient
from tests.node.desk import NOWHERE, open_desk
from tests.node.simulation import ADMIN, KILLED, WHOLE, Series, Simulation
from tests.postgres import only_on

STORIES, STEPS = int(os.environ.get("PULMONODE_STORIES", "5")), 45
THICK, THIN = Series("1", "1.5", "ada"), Series("1", "1.2", "ada", 2)
RULES = [{"name": "both", "called": "BOTH"}, {"name": "the rest", "destinations": "pacs"}]


@pytest.fixture
def node(tmp_path, backend, monkeypatch):
    destinations = {"pacs": NOWHERE, "archive": NOWHERE}
    with open_desk(tmp_path, destinations=destinations, rules=RULES, **backend) as desk:
        yield Simulation(desk, monkeypatch)


class Story:
    """What a hospital and its admin do, and what they may expect for it."""

    def __init__(self, node, seed):
        self.node, self.random, self.pacs = node, random.Random(seed), node.archives["pacs"]
        self.studies = {}
        for study in "12":
            kinds = ("chest", "chest", self.random.choice(["skipped", "refused", "crashed"]))
            thicknesses = self.random.sample([1, 2, 5], 3)
            self.studies[study] = [
                Series(study, f"{study}.{each}", f"P{study}", each, shows)
                for each, shows in zip(thicknesses, kinds, strict=True)
            ]
        self.owed, self.spoilt, self.may_repeat, self.wrong = set(), set(), set(), {}
        self.purger = purge.Purger(node.desk.data, node.desk.database, is_listening=True)
        node.meanwhile = self.pacs.meanwhile = self.meanwhile

    def step(self):
        weights = {self.send: 5, self.work: 12, self.step_in: 4, self.correct: 1, self.purge: 0.3}
        weights |= {self.expire: 0.7, self.restart: 1, self.outage: 1, self.mix_up: 0.5, self.lose: 0.5}
        self.random.choices(list(weights), list(weights.values()))[0]()

    def meanwhile(self):
        if self.random.random() < 0.3:
            self.random.choice([self.send, self.step_in, self.node.sweep])()
        return KILLED if self.random.random() < 0.1 else None

    def send(self):
        series = self.random.choice(self.studies[self.random.choice("12")])
        numbers = self.random.choice([WHOLE, WHOLE, WHOLE, (1, 2), (3, 4), (1, 2, 4)])
        self.node.send(series, numbers, sender=self.random.choice(["CT", "CT", "PACS"]))
        if (series.shows, numbers) == ("chest", WHOLE):
            self.owed.add(series.study)

    def correct(self):
        """The PACS sends the whole study again as another patient's, with the same UIDs or with new ones."""
        study, suffix = self.random.choice("12"), self.random.choice(["", "1"])
        for series in self.studies[study]:
            self.node.send(series)
        self.node.sweep()
        old = self.studies[study][0].patient
        self.studies[study] = [replace(s, patient=f"{old}+", uid=s.uid + suffix) for s in self.studies[study]]
        for series in self.studies[study]:
            self.node.send(series)
        self.node.sweep()
        self.wrong[old] = len(self.pacs.stored)
        self.owed.add(study)

    def mix_up(self):
        """Another patient's slice comes under the UID of a series, and then a clean copy of the series."""
        series = self.random.choice(self.studies[self.random.choice("12")])
        self.node.send(series)
        self.node.sweep()
        self.node.send(replace(series, patient="stranger"), [self.random.choice([1, 7])])
        self.node.sweep()
        self.node.send(series)
        self.node.sweep()

    def work(self):
        self.node.pass_time()
        self.node.sweep()
        if self.node.attempts:
            self.node.carry_out(self.random.randrange(len(self.node.attempts)))

    def step_in(self):
        jobs, action = (
            self.node.desk.history.newest(None),
            self.random.choice([retry, resend, cancel, release]),
        )
        for job in self.random.sample(jobs, len(jobs)):
            with suppress(NotPossible):
                self.node.act(action, job["id"])
                if action is cancel:
                    self.spoilt.add(job["study_uid"])
                if action is resend:
                    self.may_repeat.add(job["study_uid"])
                return

    def purge(self):
        study = self.random.choice("12")
        self.node.sweep()
        for patient in sorted(
            {job["patient_id"] for job in self.node.desk.history.newest(None, search=study)}
        ):
            purge._ask(self.node.desk.data, Patient(patient), ADMIN)
        self.purger.run()
        assert self.node.desk.history.newest(None, search=study) == []
        self.owed.discard(study)
        self.may_repeat.add(study)

    def expire(self):
        self.node.desk.tidy(days_later=self.random.choice([10, 40]))

    def restart(self):
        self.node.restart(trial=self.random.random() < 0.4)

    def outage(self):
        self.pacs.is_up = not self.pacs.is_up

    def lose(self):
        self.node.attempts.clear()

    def drain(self):
        self.pacs.is_up = True
        self.node.meanwhile = self.pacs.meanwhile = lambda: None
        self.node.run()
        for job in self.node.desk.history.newest(None):
            if job["held"]:
                self.node.act(actions.release, job["id"])
        self.node.run()
        assert self.node.unfinished() == []

    def assert_served(self, study):
        patient = self.studies[study][0].patient
        assert self.pacs.results(study)[-1:] == [(patient, "WHOLE")]
        assert self.node.exported(study) == [patient]


@only_on("sqlite")
@pytest.mark.parametrize("seed", range(STORIES))
def test_whatever_happens_each_fit_study_gets_its_result_once_and_for_its_patient(node, seed, caplog):
    story = Story(node, seed)
    for _ in range(STEPS):
        story.step()
    story.drain()
    for study in story.owed - story.spoilt:
        story.assert_served(study)

    # What the admin has cancelled or purged is served once it comes again, and then nothing more is sent.
    for is_repeat in (False, True):
        before = len(story.pacs.stored)
        for study in story.studies.values():
            for series in study:
                node.send(series)
        story.drain()
        assert not (is_repeat and story.pacs.stored[before:])
    for study in story.studies:
        story.assert_served(study)

    stored = story.pacs.stored
    times = Counter(each.SOPInstanceUID for each in stored if each.StudyInstanceUID not in story.may_repeat)
    assert set(times.values()) <= {1}
    for patient, corrected_at in {"stranger": 0, **story.wrong}.items():
        assert patient not in {each.PatientID for each in stored[corrected_at:]}
    assert (node.missed, story.pacs.missed) == ([], [])
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.parametrize("days_later", [0, 10])
def test_a_correction_under_a_new_series_uid_withdraws_the_old_patients_result(node, days_later):
    node.send(THICK)
    node.run()
    node.desk.tidy(days_later)
    node.send(right := replace(THICK, uid="1.6", patient="liv"))
    node.run()
    assert node.exported("1") == ["liv"]
    # The PACS forwards the old series beside the new, and the scanner adds one under the old details.
    for series in (right, THICK, THIN):
        node.send(series)
    node.run()
    assert node.archives["pacs"].results("1") == [("ada", "WHOLE"), ("liv", "WHOLE")]
    assert node.exported("1") == ["liv"]


def test_another_scan_of_another_patient_under_the_same_study_uid_is_no_correction(node):
    for series, numbers in ((THICK, WHOLE), (replace(THICK, uid="1.6", patient="liv"), (5, 6, 7, 8))):
        node.send(series, numbers)
        node.run()
    assert node.exported("1") == ["ada", "liv"]


def test_a_correction_stops_a_replaced_result_that_another_destination_still_awaits(node):
    archive = node.archives["archive"]
    archive.is_up = False
    node.send(THICK, (1, 2, 3), called="BOTH")
    node.run()
    for series in (THICK, replace(THICK, patient="liv")):
        node.send(series)
        node.run()
    archive.is_up = True
    node.run()
    assert (archive.stored, node.unfinished()) == ([], [])


def test_a_held_result_can_be_released_once_a_clean_copy_has_ended_the_doubt(node):
    node.restart(trial=True)
    node.send(THICK)
    node.run()
    node.send(replace(THICK, patient="liv"), (7,))
    node.run()
    with pytest.raises(NotPossible, match="in doubt"):
        node.act(release, 1)
    node.send(THICK)
    node.run()
    node.act(release, 1)
    node.run()
    assert node.archives["pacs"].results("1") == [("ada", "WHOLE")]


def test_cancelling_a_held_result_frees_those_that_it_was_to_replace(node):
    node.send(THICK)
    node.run()
    node.restart(trial=True)
    for series in (THIN, replace(THIN, uid="1.1", thickness=1)):
        node.send(series)
        node.run()
    node.act(cancel, 3)
    assert node.exported("1") == ["ada"]
    node.act(retry, 2)
    node.run()
    assert node.desk.states() == {1: "delivered", 2: "held", 3: "skipped"}


def test_a_retry_is_routed_by_the_settings_that_the_node_runs_under(node):
    node.restart(rules=[{"name": "nothing", "series": "none"}])
    node.send(THICK)
    node.run()
    node.desk.configure(rules=RULES)
    for state in ("skipped", "delivered"):
        node.act(retry, 1)
        node.run()
        assert node.desk.states() == {1: state}
        node.restart()


def test_jobs_whose_profile_has_left_the_settings_are_routed_again(node):
    node.restart(profile="pneumonia")
    node.send(THICK), node.send(THIN)
    node.sweep()
    node.restart(profile="default")
    node.run()
    assert (node.desk.states(), node.desk.show(2)["profile"]) == ({1: "skipped", 2: "delivered"}, "default")


def test_a_sweep_with_nothing_to_do_leaves_the_write_lock_alone(node, monkeypatch):
    node.send(THICK), node.send(THIN)
    node.sweep()
    taken, writing = [], node.desk.database.writing
    monkeypatch.setattr(node.desk.database, "writing", lambda: taken.append(1) or writing())
    node.sweep()
    assert (node.desk.states(), taken) == ({1: "standby", 2: "queued"}, [])


def test_a_storm_of_kills_fails_no_job_once_another_has_got_through_it(node):
    node.restart(analysis={"kills": 3})
    node.send(THICK), node.send(replace(THICK, study="2", uid="2.5", patient="liv"))
    # The first is killed twice, and the second once while the first has its pause. Then the second ends well.
    fates = [KILLED, KILLED, KILLED, None, KILLED, KILLED]
    node.meanwhile = lambda: fates.pop(0) if fates else None
    while len(fates) > 2:
        node.sweep()
        node.carry_out()
        with node.desk.job(1) as (_, job):
            job.due_at *= 2
    node.run()
    assert node.desk.states() == {1: "delivered", 2: "delivered"}
