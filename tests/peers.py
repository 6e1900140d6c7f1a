"""Real DICOM peers on loopback, and the node as its admin runs it."""

import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO

import psutil
import pydicom
import yaml
from pydicom.uid import generate_uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import Verification
from pynetdicom.transport import ThreadedAssociationServer

from pulmonode.config.settings import load_settings
from pulmonode.node.admin.history import History
from pulmonode.node.store.tables import FINAL_STATES
from tests.needs import program

NO_DELAY = os.environ | {"TCP_NODELAY": "1"}


def _ports():
    """Below those that the system hands out, and apart for each test worker, so that none is taken twice."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    own = range(12_000 + worker, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return itertools.cycle(random.SystemRandom().sample(own, len(own)))


_PORTS = _ports()


def free_port():
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port


class _Server(ThreadedAssociationServer):
    def service_actions(self):
        """pynetdicom's collects the whole process's garbage."""


def serve(entity, port, handlers):
    """As `AE.start_server`, whose server takes half a second to stop. `entity.shutdown()` stops it."""
    server = entity.make_server(("127.0.0.1", port), evt_handlers=handlers, server_class=_Server)
    entity._servers.append(server)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()


def wait_for(condition, what, seconds=300, every=0.05):
    """The first true value of `condition`. The limit is generous, since a first run compiles the kernels."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(every)
    return value


def storescu(port, *files, sender="SCANNER", called="PULMONODE", options=(), check=True):
    """Send with DCMTK."""
    command = [program("storescu"), "-aet", sender, "-aec", called, *options, "127.0.0.1", port, *files]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0 or not check, done.stderr
    return done


@dataclass
class Received:
    uid: str
    content: bytes

    @property
    def dataset(self):
        return pydicom.dcmread(BytesIO(self.content))


class Receiver:
    """Records every C-STORE that it answers with success or a warning. `answer` scripts the status."""

    def __init__(self, *, without=(), syntaxes=None):
        self.port = free_port()
        self.received = []
        self.answer = lambda event: 0
        self._entity = AE("RECEIVER")
        self._entity.require_called_aet = True
        self._entity.add_supported_context(Verification)
        for context in AllStoragePresentationContexts:
            if context.abstract_syntax not in without:
                self._entity.add_supported_context(context.abstract_syntax, syntaxes)

    @property
    def destination(self):
        return {"ae_title": "RECEIVER", "host": "127.0.0.1", "port": self.port}

    def of_study(self, study_uid):
        return [one for one in self.received if one.dataset.StudyInstanceUID == study_uid]

    def _store(self, event):
        status = self.answer(event)
        if status == 0 or status >> 12 == 0xB:
            self.received.append(Received(event.request.AffectedSOPInstanceUID, event.encoded_dataset()))
        return status

    def start(self):
        serve(self._entity, self.port, [(evt.EVT_C_STORE, self._store)])
        return self

    def stop(self, *_):
        self._entity.shutdown()

    __enter__, __exit__ = start, stop


class Orthanc:
    """Debian's Orthanc, which knows the node as the modality "node".

    It cannot bind to one address, so it turns away every caller but loopback.
    """

    def __init__(self, folder, node_port, **more):
        self.port, self.http_port, self._folder = free_port(), free_port(), folder
        folder.mkdir(parents=True)
        configuration = {
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "DicomAet": "ORTHANC",
            "DicomPort": self.port,
            "DicomAlwaysAllowEcho": False,
            "DicomAlwaysAllowStore": False,
            "DicomCheckModalityHost": True,
            "DicomModalities": {"node": ["PULMONODE", "127.0.0.1", node_port]},
        }
        (folder / "orthanc.json").write_text(json.dumps(configuration | more))

    @property
    def destination(self):
        return {"ae_title": "ORTHANC", "host": "127.0.0.1", "port": self.port}

    def call(self, path, body=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.http_port}{path}", body, timeout=300) as response:
            return response.read()

    def upload(self, folder, pattern="*"):
        """Returns Orthanc's ID of the study."""
        answers = [json.loads(self.call("/instances", path.read_bytes())) for path in folder.glob(pattern)]
        return answers[0]["ParentStudy"]

    def send_to_node(self, study):
        self.call("/modalities/node/store", study.encode())

    def datasets(self, study, modality):
        found = json.loads(self.call(f"/studies/{study}/series"))
        return [
            pydicom.dcmread(BytesIO(self.call(f"/instances/{instance}/file")))
            for series in found
            if series["MainDicomTags"]["Modality"] == modality
            for instance in series["Instances"]
        ]

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(OSError):
            return self.call("/system")
        return None

    def __enter__(self):
        command = [program("Orthanc"), f"--logfile={self._folder / 'log'}", self._folder / "orthanc.json"]
        self._process = subprocess.Popen(command, env=NO_DELAY)
        wait_for(self._answers, "Orthanc", 60)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


class Node:
    """`pulmonode serve` in a process of its own."""

    def __init__(self, folder, destinations, *, port=None, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.config, self.data = port or free_port(), folder / "pulmonode.yaml", folder / "data"
        self._log = folder / "log"
        self._log.touch()
        self._settings = {
            "listener": {"ae_title": "PULMONODE", "port": self.port, "host": "127.0.0.1"},
            "destinations": destinations,
            "data_dir": "./data",
            "series": {"quiet_seconds": 0.5},
            "delivery": {"first_retry_seconds": 0.1, "longest_retry_seconds": 0.5},
        }
        self.configure(**settings)

    def configure(self, **settings):
        """Takes effect at the next start."""
        self._settings |= settings
        self.config.write_text(yaml.safe_dump(self._settings))

    @property
    def log(self):
        return self._log.read_text()

    @property
    def children(self):
        return psutil.Process(self.process.pid).children()

    def _wait_for_line(self, text):
        def logged():
            assert self.process.poll() is None, self.log
            assert "Not ready to analyse" not in self.log[self._log_start :], self.log
            return text in self.log[self._log_start :]

        wait_for(logged, f"'{text}' in the log")

    def start(self):
        self._log_start = len(self.log)
        with self._log.open("a") as log:
            command = [sys.executable, "-m", "pulmonode", "serve", "--config", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self._wait_for_line("Listening")
        self._history = History.of(load_settings(self.config))
        return self

    def wait_until_warm(self):
        self._wait_for_line("Ready to analyse")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self._history.database.close()
        return self.process.wait(60)

    def jobs(self, series_uid=None):
        """The oldest first."""
        return [job for job in self._history.newest(1000)[::-1] if series_uid in (None, job["series_uid"])]

    def wait_for_job(self, series_uid, states=FINAL_STATES, *, number=1, reason="", every=0.05):
        """The details of the series' `number`th job, once it is in one of `states`."""

        def reached():
            assert self.process.poll() is None, self.log
            for job in self.jobs(series_uid)[number - 1 : number]:
                if job["state"] in states and reason in job["reason"]:
                    return job
                assert job["state"] not in FINAL_STATES, (job, self.log)
            return None

        return self._history.details(wait_for(reached, f"a job that is {states}", every=every)["id"])

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)


@dataclass
class Scan:
    files: list
    study_uid: str
    series_uid: str

    @classmethod
    def copy_of(cls, sources, folder, **attributes):
        """The same images as a new series: in a study of their own, unless the attributes name one."""
        study_uid = attributes.get("StudyInstanceUID") or generate_uid()
        scan = cls([folder / path.name for path in sources], study_uid, generate_uid())
        for source, target in zip(sources, scan.files, strict=True):
            image = pydicom.dcmread(source)
            image.update(attributes)
            image.StudyInstanceUID, image.SeriesInstanceUID = scan.study_uid, scan.series_uid
            image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
            image.save_as(target)
        return scan
