"""The admin's commands on a node that runs."""

from pathlib import Path

from tests.needs import pulmonode
from tests.node.mishaps import LightNode, sabotaged, small_chest
from tests.peers import Receiver, storescu, wait_for

ID = "PLANTED-4711"


def test_from_a_trial_over_late_slices_to_a_purge(tmp_path):
    def jobs(*arguments, status=0):
        done = pulmonode("jobs", *arguments, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stdout

    chest, second = small_chest(tmp_path / "chest"), 1 / 86_400
    with Receiver() as pacs, sabotaged():
        node = LightNode(tmp_path, pacs, trial=True, retention={"images_days": second})
        with node:
            scan = node.send(chest, PatientID=ID)
            held = node.wait_for_job(scan.series_uid, ["held"])
            assert f"Open the files in {held['result_folder']}" in jobs("show", held["id"])
            assert pacs.received == []
            assert [path for path in (node.data, *node.data.rglob("*")) if path.stat().st_mode & 0o077] == []

            jobs("release", "--state", "held")
            node.wait_for_job(scan.series_uid, ["delivered"])
            assert len(pacs.received) == len(list(Path(held["result_folder"]).glob("*.dcm")))

            wait_for(lambda: not any((node.data / "spool").iterdir()), "the images to expire", 60)
            storescu(node.port, *scan.files[len(scan.files) // 2 :])
            node.wait_for_job(scan.series_uid, ["refused"], number=2, reason="Only a part")
            assert node.jobs()[0]["superseded_by"] is None

            node.send(chest[:3], PatientID=ID)
            jobs("purge", ID, "--yes")
            assert node.jobs() == []
    assert [
        path for path in node.data.rglob("*") if path.is_file() and ID.encode() in path.read_bytes()
    ] == []
    assert ID not in node.log
