"""Jobs in flight, while the package is replaced by a copy whose workflow is another."""

import json
import shutil
import signal
from pathlib import Path

import pulmonode
from pulmonode.version import VERSION
from tests.node.mishaps import LightNode, kill_orphan, sabotaged, small_chest
from tests.peers import Receiver


def release(folder, version):
    """Its workflow has the old name, but another first step and other arguments."""
    # Other tests' processes may be writing caches.
    drafts = shutil.ignore_patterns("*.pyc.*", "*.tmp.*")
    package = shutil.copytree(Path(pulmonode.__file__).parent, folder / "pulmonode", ignore=drafts)
    edits = {
        "version.py": {f'"{VERSION}"': f'"{version}"'},
        "node/work/workflows.py": {
            '        @DBOS.workflow(name="attempt")\n': (
                f'        @DBOS.step(name="new in {folder.name}")\n'
                "        def added() -> None:\n"
                f"            open({str(folder / 'ran')!r}, 'w').close()\n\n"
                '        @DBOS.workflow(name="attempt")\n'
            ),
            "def attempt(queue: str, row_id: int, workflow_id: str) -> None:\n": (
                "def attempt(more: int, queue: str, row_id: int, workflow_id: str) -> None:\n"
                "            added()\n"
            ),
            "self._attempt, queue,": "self._attempt, 1, queue,",
        },
    }
    for name, replacements in edits.items():
        source = (package / name).read_text()
        for old, new in replacements.items():
            assert source.count(old) == 1
            source = source.replace(old, new)
        (package / name).write_text(source)
    return folder


def test_jobs_in_flight_survive_upgrades_with_and_without_a_new_version_number(tmp_path, monkeypatch):
    chest = small_chest(tmp_path / "chest")
    monkeypatch.chdir(tmp_path)
    busy = {"status": 0}
    with Receiver() as pacs, sabotaged(), LightNode(tmp_path / "node", pacs, analysis={"tries": 1}) as node:
        pacs.answer = lambda event: busy["status"]
        for name, version in (("patched", VERSION), ("next", "99.0.0")):
            busy["status"] = 0xA700
            delivering = node.send(chest)
            before = node.wait_for_job(delivering.series_uid, ["delivering"])
            (child,) = node.children
            child.suspend()
            analysing = node.send(chest)
            node.wait_for_job(analysing.series_uid, ["analysing"])
            queued = node.send(chest)
            node.wait_for_job(queued.series_uid, ["queued"])
            node.stop(signal.SIGKILL)
            kill_orphan(child)

            busy["status"] = 0
            with sabotaged(folder := release(tmp_path / name, version)):
                node.start()
            made_by = []
            for scan in (delivering, analysing, queued):
                job = node.wait_for_job(scan.series_uid)
                assert job["state"] == "delivered"
                stored = {one.uid for one in pacs.of_study(scan.study_uid)}
                assert stored == {sent["sop_instance_uid"] for sent in job["objects"]}
                findings = json.loads((Path(job["result_folder"]) / "findings.json").read_text())
                made_by.append(findings["provenance"]["version"])
            assert made_by == [VERSION, version, version]
            assert node.wait_for_job(delivering.series_uid)["result_uid"] == before["result_uid"]
            assert (folder / "ran").exists()
        assert "ERROR" not in node.log
