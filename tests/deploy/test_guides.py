"""The admin's guide from its second step on, and then the backup page, by the commands on those pages."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from pulmonode.dicom_io.synthetic import write_ct_series
from pulmonode.phantom import make_phantom
from tests.deploy.containers import ROOT, run
from tests.needs import program, pulmonode
from tests.node.mishaps import unhurried
from tests.peers import Node, Orthanc, Scan, free_port

AS_THE_NODE = "sudo -iu pulmonode pulmonode "


def blocks(page, heading, language):
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.S)


@dataclass
class Site:
    home: Path
    node: Node
    pacs: Orthanc

    def follow(self, block):
        outputs = []
        for line in block.splitlines():
            done = pulmonode(*shlex.split(line.removeprefix(AS_THE_NODE)), cwd=self.home)
            assert done.returncode == 0, done.stdout + done.stderr
            outputs.append(done.stdout)
        return outputs

    def as_root(self, block, **variables):
        """Whoever runs the test is the node's user too."""
        script = block.replace("/var/lib/pulmonode", str(self.home)).replace("pulmonode:", "$(id -un):")
        script = script.replace("/backup", str(self.home.with_name("backup")))
        given = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in variables.items())
        run("sh", "-ec", given + script)

    def send(self, files, folder):
        folder.mkdir()
        scan = Scan.copy_of(files, folder)
        study = self.pacs.upload(folder)
        self.pacs.call("/modalities/pulmonode/store", study.encode())
        return scan, study

    def instances(self, study):
        return {each["ID"] for each in json.loads(self.pacs.call(f"/studies/{study}/instances"))}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_ct_series(make_phantom((5.0, 2.5, 2.5)), tmp_path_factory.mktemp("phantom"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Step 2, with this machine's addresses and ports in place of the example's."""
    folder, step, port = tmp_path_factory.mktemp("site"), ("admin.md", "2. Name the PACS"), free_port()
    [peer] = blocks(*step, "json")
    peers = json.loads("{" + peer.replace("192.0.2.20", "127.0.0.1").replace("11112", str(port)) + "}")
    with Orthanc(folder / "pacs", port, DicomAet="PACS", **peers) as pacs:
        site = Site(folder / "home", Node(folder / "home", {}, port=port), pacs)
        site.node.config.unlink()
        init, check = blocks(*step, "sh")
        site.follow(init)
        [edit] = blocks(*step, "yaml")
        edit = edit.replace("192.0.2.10", "127.0.0.1").replace("4242", str(pacs.port))
        settings = yaml.safe_load(site.node.config.read_text()) | yaml.safe_load(edit)
        own = {"listener": {"port": port, "host": "127.0.0.1"}, "series": {"quiet_seconds": 0.5}}
        site.node.configure(**settings | own)
        assert "  ok  " in site.follow(check)[0]
        with unhurried(), site.node:
            yield site


def test_the_first_study_is_held_and_then_released_into_the_pacs(site, files, tmp_path):
    look, release = blocks("admin.md", "4. Send a study", "sh")
    scan, study = site.send(files, tmp_path / "scan")
    site.node.wait_for_job(scan.series_uid, ["held"])
    assert all("held" in output for output in site.follow(look))
    assert len(site.instances(study)) == len(files)
    site.follow(release)
    site.node.wait_for_job(scan.series_uid, ["delivered"])
    assert site.pacs.datasets(study, "SEG")


def test_a_job_in_flight_at_the_backup_is_not_answered_twice_after_a_restore(site, files, tmp_path):
    program("sqlite3"), program("rsync")
    site.node.wait_until_warm()
    [child] = site.node.children
    child.suspend()
    scan, study = site.send(files, tmp_path / "scan")
    job = site.node.wait_for_job(scan.series_uid, ["analysing"])
    site.as_root(*blocks("backup.md", "Backing up a running node", "sh"))
    child.resume()

    def finish():
        site.node.wait_for_job(scan.series_uid, ["held"])
        site.follow(f"jobs release {job['id']}")
        site.node.wait_for_job(scan.series_uid, ["delivered"])
        return site.instances(study), [(each["id"], each["state"]) for each in site.node.jobs()]

    before, users = finish(), (site.home / "pulmonode.users").read_text()
    assert site.node.stop() == 0
    [copy] = site.home.with_name("backup").iterdir()
    site.as_root(*blocks("backup.md", "Restoring", "sh"), copy=copy)
    site.node.start()
    assert finish() == before
    assert (site.home / "pulmonode.users").read_text() == users
