"""A node whose every step is taken by hand: its own tables, spool, sweep and couriers, with stand-ins for
the analysis process, the destinations and DBOS."""

import hashlib
import itertools
import json
import math
import threading
import time
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass

from pydicom import dcmread, uid
from sqlalchemy import select, update

from pulmonode.errors import TryLater
from pulmonode.node.admin import actions
from pulmonode.node.admin.export import result_folders
from pulmonode.node.delivery import courier
from pulmonode.node.delivery.outlets.interface import Answer, Verdict
from pulmonode.node.receiving import arrivals
from pulmonode.node.receiving.arrivals import Arrivals, Origin
from pulmonode.node.routing import closing
from pulmonode.node.service import _resume
from pulmonode.node.store.audit import Actor
from pulmonode.node.store.room import Room
from pulmonode.node.store.tables import UNFINISHED_STATES, Delivery, Job, SendState
from pulmonode.node.work import dispatcher
from pulmonode.node.work.analysis import Analysis
from pulmonode.node.work.messages import Finished, NoticeRequest, Stopped
from pulmonode.node.work.outcomes import Outcomes
from pulmonode.progress import quiet
from tests.node.desk import CLASSES, encoded

WHOLE = (1, 2, 3, 4)
ADMIN = Actor("ida")
AT_ONCE = {"quiet_seconds": 1e-6, "patience_seconds": 1e-6}
KILLED = Stopped(kind="later", reason="Killed.", was_killed=True)


@dataclass(frozen=True)
class Series:
    study: str
    uid: str
    patient: str
    thickness: int = 5
    """Series of one study and thickness are the same scan."""
    shows: str = "chest"
    """Or what the analysis ends in: "skipped", "refused" or "crashed"."""

    def image(self, number):
        return encoded(
            uid.CTImageStorage,
            f"{self.uid}.{number}",
            StudyInstanceUID=self.study,
            SeriesInstanceUID=self.uid,
            PatientID=self.patient,
            ImageComments=self.shows,
            InstanceNumber=number,
            SliceThickness=self.thickness,
            ImagePositionPatient=[0, 0, number * self.thickness],
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=[1, 1],
            BitsAllocated=16,
            PixelData=bytes([number, self.thickness]),
        )


def _uid(*facts):
    return f"2.25.{int(hashlib.sha256(ascii(facts).encode()).hexdigest()[:24], 16)}"


def _write(out, result, kinds, image, **attributes):
    out.mkdir()
    attributes |= {"ContentDate": "20240301", "ContentTime": "120000", "PatientID": image.PatientID}
    objects = [
        {
            "kind": kind,
            "file": f"{kind}.dcm",
            "sop_class_uid": CLASSES[kind],
            "sop_instance_uid": f"{result}.{n}",
        }
        for n, kind in enumerate(kinds)
    ]
    for made in objects:
        names = made["sop_class_uid"], made["sop_instance_uid"]
        (out / made["file"]).write_bytes(
            encoded(*names, StudyInstanceUID=image.StudyInstanceUID, **attributes)
        )
    return objects


def analyse(request):
    """As the real analysis would answer. A series lacks lung if it lacks a slice at either end."""
    images = [dcmread(path) for path in request.files]
    image, numbers = images[0], sorted({int(each.InstanceNumber) for each in images})
    if len({each.PatientID for each in images}) > 1:
        return Stopped(kind="refused", reason="Two patients.")
    content = _uid(image.PatientID, image.SeriesInstanceUID, numbers)
    if isinstance(request, NoticeRequest):
        notice = _uid(content, request.reason)
        return Finished(
            uid=notice, partial=False, objects=_write(request.out, notice, ["not_analysed"], image)
        )
    if image.ImageComments != "chest":
        return Stopped(kind=image.ImageComments, reason="As the test has it.")
    if numbers[-1] - numbers[0] >= len(numbers):
        return Stopped(kind="incomplete", reason="A gap.")
    before, partial = request.standing and request.standing.digest, len(numbers) < len(WHOLE)
    is_repeat = before and before.content_uid == content
    result = before.result_uid if is_repeat else _uid(content, before and before.result_uid)
    told = {"ContentLabel": "PARTIAL" if partial else "WHOLE", "ImageComments": content}
    objects = _write(request.out, result, ["anatomy_seg", "summary_sr"], image, **told)
    findings = {
        "uid": result,
        "content_uid": content,
        "replaces": None,
        "partial": partial,
        "source": {
            "patient": {"id": image.PatientID, "name": "", "birth_date": "", "sex": ""},
            "series": {"uid": image.SeriesInstanceUID, "number": "1", "sha256": "", "slices": len(numbers)},
        },
        "study": image.StudyInstanceUID,
        "measurements": [{"concept": "volume", "region": "lungs", "value": len(numbers)}],
        "objects": [each | {"path": each["file"]} for each in objects],
    }
    (request.out / "findings.json").write_text(json.dumps(findings))
    return Finished(uid=result, partial=partial, objects=objects)


class Archive:
    """A destination. `stored` are the objects that it took, in order."""

    is_open = is_up = True

    def __init__(self):
        self.stored, self.missed = [], []
        self.meanwhile = lambda: None

    def link(self, _classes):
        if not self.is_up:
            raise TryLater("cannot be reached")
        return nullcontext(self)

    def store(self, path, _class):
        if not path.exists():
            self.missed.append(path)
        self.stored.append(dcmread(path))
        self.meanwhile()
        return Answer(Verdict.STORED)

    def results(self, study):
        """Each summary's patient, and whether it is whole."""
        of_study = (each for each in self.stored if each.StudyInstanceUID == study)
        return [
            (one.PatientID, one.ContentLabel) for one in of_study if one.SOPClassUID == CLASSES["summary_sr"]
        ]


class Simulation:
    generation = ""

    def __init__(self, desk, monkeypatch):
        self.desk, self.archives = desk, defaultdict(Archive)
        self.meanwhile = lambda: None
        """Called in the middle of each analysis. What it returns ends the analysis."""
        self.missed = []
        monkeypatch.setattr(courier, "outlet_of", lambda name, _: self.archives[name])
        monkeypatch.setattr(dispatcher, "LOOK_SECONDS", 0)
        monkeypatch.setattr(closing, "CLOCK_TICK_SECONDS", 0)
        # No pause ends but by `pass_time`, so that a seed gives one story at any speed.
        monkeypatch.setattr(time, "time", itertools.count(time.time(), 2**-19).__next__)
        monkeypatch.setattr(arrivals, "CLOSING_SECONDS", math.inf)
        self.restart(series=AT_ONCE)

    def restart(self, **changed):
        if changed:
            self.desk.configure(**changed)
        settings, database = self.desk.settings, self.desk.database
        self.attempts, self._running = [], set()
        self._arrivals = Arrivals(settings, database, self.desk.spool)
        self._handlers = {
            dispatcher.delivery_queue(name): courier.Courier(name, settings, database).attempt
            for name in settings.destinations
        }
        analysis = Analysis(settings, database, self, quiet, Outcomes(settings, database))
        self._handlers[dispatcher.ANALYSIS_QUEUE] = analysis.attempt
        room, changed = Room(self.desk.data.root), threading.Event()
        room.tend = self.wake
        self.sweep = dispatcher.Dispatcher(
            settings, database, self._arrivals, self, None, room, changed
        ).sweep
        _resume(database, settings)

    def send(self, series, numbers=WHOLE, *, sender="CT", called="NODE"):
        for number in numbers:
            with self.desk.spool.draft(b"") as draft:
                draft.instance_uid = f"{series.uid}.{number}"
                draft.write(memoryview(series.image(number)))
                self._arrivals.accept(
                    Origin(series.study, series.uid, sender, called), draft, threading.Thread()
                )

    def act(self, action, job_id):
        with self.desk.job(job_id) as (session, job):
            settings = [self.desk.settings] if action in (actions.retry, actions.resend) else []
            action(session, job, *settings, by=ADMIN)

    def carry_out(self, index=0):
        queue, row_id, workflow_id = self.attempts.pop(index)
        self._running.add(workflow_id)
        try:
            self._handlers[queue](row_id, workflow_id)
        finally:
            self._running.discard(workflow_id)

    def pass_time(self):
        with self.desk.database.writing() as session:
            for table in (Job, Delivery):
                session.execute(update(table).values(due_at=0))

    def run(self):
        """Until nothing more can be done: what is left is held, or waits for a destination that is down."""
        for _ in range(200):
            self.pass_time()
            self.sweep()
            self.attempts = [each for each in self.attempts if not self._is_futile(each[0])]
            if not self.attempts and not self.unfinished(but=("held", "delivering")):
                return
            while self.attempts:
                self.carry_out()
        raise AssertionError(f"Work is stuck: {self.unfinished()}")

    def _is_futile(self, queue):
        return any(
            queue == dispatcher.delivery_queue(name) for name, to in self.archives.items() if not to.is_up
        )

    def unfinished(self, but=()):
        states = [state for state in UNFINISHED_STATES if state not in but]
        is_open = Job.state.in_(states)
        if not but:
            is_open |= Job.deliveries.any(state=SendState.PENDING)
        with self.desk.database.reading() as session:
            return session.execute(select(Job.id, Job.state, Job.reason).where(is_open)).all()

    def exported(self, study):
        """The patient of each of the study's results."""
        folders = dict.fromkeys(result_folders(self.desk.settings))
        documents = [json.loads((folder / "findings.json").read_text()) for folder in folders]
        return [each["source"]["patient"]["id"] for each in documents if each["study"] == study]

    # In place of the analysis process.

    def prepare(self, profile):
        return None if profile in self.desk.settings.profiles else Stopped(kind="later", reason="No profile.")

    def analyse(self, request, _on_step, is_wanted):
        self.missed += [path for path in request.files if not path.exists()]
        return self.meanwhile() or analyse(request)

    # In place of DBOS.

    def enqueue(self, *attempt):
        self.attempts.append(attempt)

    def alive(self):
        return self._running | {workflow_id for _, _, workflow_id in self.attempts}

    def wake(self):
        pass

    prune = wake
