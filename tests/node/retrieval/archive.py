"""An archive with the habits of real ones, and a node that pulls from it but analyses nothing."""

import signal
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC

import pytest
import yaml
from apscheduler.schedulers.background import BackgroundScheduler
from pydicom import Dataset, uid
from pynetdicom import AE, evt
from sqlalchemy import select

from pulmonode.cli import main
from pulmonode.config.settings import load_settings
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.receiving.listener import listening
from pulmonode.node.retrieval.fetching import MOVE
from pulmonode.node.retrieval.finding import FIND
from pulmonode.node.retrieval.getting import GET
from pulmonode.node.retrieval.puller import retrieving
from pulmonode.node.store.binding import take_up
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import Job
from pulmonode.node.wire.sockets import guard_answers, tune
from tests.node.front import image
from tests.peers import free_port, serve

CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage, "SR": uid.ComprehensiveSRStorage}
LEVELS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}
KEYS = (*LEVELS.values(), "AccessionNumber", "PatientID", "StudyDate", "StudyTime", "Modality")


def series(study, count=2, modality="CT", **attributes):
    own = {"SOPClassUID": CLASSES[modality], "Modality": modality, "series": uid.generate_uid()}
    usual = {"PatientID": "P1", "StudyDate": "20260105", "StudyTime": "120000", "AccessionNumber": ""}
    return [image(study=study, **usual | own | attributes) for _ in range(count)]


class Archive:
    """`ignores` keys, `lacks` attributes, stops at `cap` answers with `cap_status`, and `loses` instances."""

    def __init__(self, services=(FIND, GET, MOVE)):
        self.port, self.node_port, self.images, self.sent, self.queries = free_port(), None, [], [], []
        self.ignores, self.lacks, self.loses = set(), set(), set()
        self.cap, self.cap_status, self.repeats = None, 0, 1
        self.before_sending = lambda image: None
        self.before_answering = lambda event: None
        """It may give a status to fail the query with."""
        self._entity = AE("PACS")
        for service in services:
            self._entity.add_supported_context(service)
        for kind in CLASSES.values():
            self._entity.add_supported_context(kind, scu_role=True, scp_role=True)
            self._entity.add_requested_context(kind, uid.ExplicitVRLittleEndian)

    def add(self, study, *arguments, **attributes):
        self.images += (made := series(study, *arguments, **attributes))
        return made

    def _matching(self, request):
        def passes(each, key):
            asked, value = request.get(key), each.get(key) or ""
            if not asked or key in self.ignores:
                return True
            start, is_range, end = asked.partition("-") if key.startswith("Study") else (asked, "", "")
            return start <= value <= (end or "9") if is_range else value == asked

        return [each for each in self.images if all(passes(each, key) for key in KEYS)]

    def _find(self, event):
        request, groups = event.identifier, {}
        self.queries.append(request)
        if status := self.before_answering(event):
            yield status, None
            return
        for each in self._matching(request):
            groups.setdefault(each.get(LEVELS[request.QueryRetrieveLevel]), []).append(each)
        for group in (list(groups.values()) * self.repeats)[: self.cap]:
            answer, counted = Dataset(), f"NumberOf{request.QueryRetrieveLevel.title()}RelatedInstances"
            known = {"ModalitiesInStudy": sorted({each.Modality for each in group}), counted: len(group)}
            for key in {element.keyword for element in request} - self.lacks:
                setattr(answer, key, known.get(key, group[0].get(key)))
            yield 0xFF00, answer
        if self.cap and len(groups) > self.cap:
            yield self.cap_status, None

    def _get(self, event):
        images = self._matching(event.identifier)
        yield len(images)
        for each in images:
            self.before_sending(each)
            if each.SOPInstanceUID in self.loses:
                yield 0xFF00, "unreadable"
            else:
                self.sent.append(each)
                yield 0xFF00, each

    def _move(self, event):
        if not self.node_port:
            yield None, None
            return
        handlers = [(evt.EVT_CONN_OPEN, each) for each in (tune, guard_answers)]
        yield "127.0.0.1", self.node_port, {"evt_handlers": handlers}
        yield from self._get(event)

    def start(self):
        handlers = [(evt.EVT_C_FIND, self._find), (evt.EVT_C_GET, self._get), (evt.EVT_C_MOVE, self._move)]
        handlers.append((evt.EVT_CONN_OPEN, tune))
        serve(self._entity, self.port, handlers)
        return self

    def stop(self):
        self._entity.shutdown()

    @property
    def destination(self):
        return {"ae_title": "PACS", "host": "127.0.0.1", "port": self.port}


@contextmanager
def _within(seconds):
    """A command follows its request without end, and would hold up the whole run."""
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the command did not end"))
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


@dataclass
class Ran:
    status: int
    text: str


class Station:
    """The listener, the closing of studies and retrieval, in this process."""

    def __init__(self, folder, destination, capsys, *, port=None, retrieval=None, **more):
        self.port, self.config, self._capsys = port or free_port(), folder / "pulmonode.yaml", capsys
        brisk = {"studies_per_minute": 6000, "settle_seconds": 0.3, "tries": 2, "max_backlog": 100}
        settings = {
            "listener": {"port": self.port, "host": "127.0.0.1"},
            "destinations": {"pacs": destination},
            "series": {"quiet_seconds": 0.1},
            "delivery": {"first_retry_seconds": 0.05, "longest_retry_seconds": 0.2},
            "retrieval": brisk | {"keep_free_gib": 0.01} | (retrieval or {}),
        }
        self.config.write_text(yaml.safe_dump(settings | more))
        self.settings, self._stack = load_settings(self.config), ExitStack()
        self.data = DataFolder(self.settings.data_dir)

    def start(self):
        stack, stop = self._stack, threading.Event()
        stack.enter_context(self.data.claim())
        self.database = stack.enter_context(closing(Database.of(self.settings)))
        take_up(self.data, self.database)
        self.arrivals = Arrivals(self.settings, self.database, Spool(self.data))
        stack.enter_context(listening(self.settings, self.arrivals))
        scheduler = BackgroundScheduler(timezone=UTC)
        scheduler.start()
        stack.callback(scheduler.shutdown)
        stack.enter_context(retrieving(self.settings, self.database, self.arrivals, scheduler))

        def sweep():
            while not stop.wait(0.05):
                self.arrivals.close_quiet()

        (thread := threading.Thread(target=sweep)).start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        return self

    def stop(self):
        self._stack.close()

    def run(self, *arguments):
        self._capsys.readouterr()
        with pytest.MonkeyPatch.context() as patch, _within(seconds=120):
            patch.setattr(sys, "argv", ["pulmonode", *map(str, arguments), "--config", str(self.config)])
            with pytest.raises(SystemExit) as ending:
                main.run()
        return Ran(ending.value.code, " ".join("".join(self._capsys.readouterr()).split()))

    def retrieve(self, *arguments):
        return self.run("retrieve", *arguments)

    def rows(self, table=Job):
        with self.database.reading() as session:
            return session.scalars(select(table).order_by(table.id)).all()

    @property
    def studies(self):
        return {job.study_uid for job in self.rows()}

    @property
    def stored(self):
        return len(list(self.data.spool.rglob("*.dcm")))
