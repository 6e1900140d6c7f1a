"""For tests that break a node: small scans, a light profile, and a start that is not waited for."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from pulmonode.dicom_io.synthetic import write_ct_series
from tests.peers import Node, Scan, storescu

SABOTAGE, UNHURRIED = (Path(__file__).with_name(name) for name in ("sabotage", "unhurried"))
LIGHT = "{radiomics: null, entropy: null, lesions: null, segmentation: {lobes: null}}\n"
OBJECTS = ["anatomy_seg", "anatomy_sr", "opacities_seg", "summary_sr", "not_analysed"]


def small_chest(folder):
    from pulmonode.phantom import make_phantom

    return write_ct_series(make_phantom(spacing_mm=(5, 4, 4)), folder)


@contextmanager
def _on_path(*folders):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)
        yield


def unhurried():
    """No stall of the machine cuts a transfer to a node that is started within."""
    return _on_path(UNHURRIED)


def sabotaged(*ahead):
    """As `unhurried`, and with the faults in sabotage/. `ahead` goes before those on the path."""
    return _on_path(*ahead, SABOTAGE)


def kill_orphan(process):
    """A suspended one may be gone already, since the system hangs up on it when its parent dies."""
    with suppress(psutil.NoSuchProcess):
        process.kill()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class LightNode(Node):
    def __init__(self, folder, receiver, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.profile = folder / "light.yaml"
        self.profile.write_text(LIGHT)
        destinations = {"pacs": receiver.destination | {"objects": OBJECTS}}
        super().__init__(folder, destinations, profile="light.yaml", **settings)

    def send(self, sources, fault="", *, called="PULMONODE", **attributes):
        """Send the images as a new patient's study, which meets `fault` in a sabotaged node."""
        folder = Path(tempfile.mkdtemp(dir=self.config.parent))
        scan = Scan.copy_of(
            sources, folder, **{"PatientID": folder.name, "StudyDescription": fault} | attributes
        )
        storescu(self.port, *scan.files, called=called)
        return scan

    def launch(self):
        """Start it, and return at once."""
        self._log_start = len(self.log)
        with self._log.open("a") as log:
            command = [sys.executable, "-m", "pulmonode", "serve", "--config", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    @property
    def latest_log(self):
        """Since the last start."""
        return self.log[self._log_start :]
