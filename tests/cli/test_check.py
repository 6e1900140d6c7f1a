import shutil

from pydicom import uid

from tests.needs import pulmonode
from tests.peers import Node, Receiver


def test_a_ready_destination_passes_and_gets_nothing(tmp_path):
    with Receiver() as receiver:
        Node(tmp_path, {"pacs": receiver.destination})
        done = pulmonode("check", cwd=tmp_path)
    assert (done.returncode, receiver.received) == (0, [])
    assert "answers C-ECHO" in done.stdout
    assert "takes Segmentation Storage" in done.stdout
    assert not (tmp_path / "data").exists()


def test_each_destination_that_is_not_ready_is_named_with_the_cause(tmp_path):
    with Receiver(without=[uid.SegmentationStorage]) as old:
        destinations = {
            "down": Receiver().destination,
            "old": old.destination,
            "reports": old.destination | {"objects": ["summary_sr"]},
        }
        done = pulmonode("check", "--config", Node(tmp_path, destinations).config)
    assert done.returncode == 1
    assert done.stderr.endswith("not ready: down, old.\n")
    assert "cannot be reached" in done.stdout
    assert "does not take Segmentation Storage" in done.stdout


def test_it_tries_the_database_and_the_data_folder(tmp_path, postgres):
    node = Node(tmp_path, {"share": {"folder": str(tmp_path)}}, database=postgres.create())
    done = pulmonode("check", cwd=tmp_path)
    assert (done.returncode, "lets the node in" in done.stdout) == (0, True)
    node.configure(data_dir="pulmonode.yaml/data")
    for command in ("check", "serve"):
        done = pulmonode(command, cwd=tmp_path)
        assert (done.returncode, "data_dir: this user cannot write in" in done.stderr) == (2, True)


def test_wrong_or_missing_settings_exit_with_2(tmp_path):
    missing = pulmonode("check", cwd=tmp_path)
    (tmp_path / "pulmonode.yaml").write_text("destination: {}")
    wrong = pulmonode("check", cwd=tmp_path)
    assert (missing.returncode, wrong.returncode) == (2, 2)
    assert "pulmonode init" in missing.stderr
    assert "Did you mean 'destinations'?" in wrong.stderr


def test_it_says_how_a_folder_would_be_routed(data, tmp_path):
    (tmp_path / "scans").mkdir()
    for path in ("series/covid-ricord/000.dcm", "single/screen-capture.dcm"):
        shutil.copy(data / path, tmp_path / "scans")
    chest = {"attribute": "StudyDescription", "contains": "chest"}
    with Receiver() as receiver:
        rule = {"name": "chests", "sender": "CT1", "where": chest, "profile": "pneumonia"}
        Node(tmp_path, {"pacs": receiver.destination}, rules=[rule])
        done = pulmonode("check", "scans", "--sender", "CT1", cwd=tmp_path)
    assert "profile pneumonia, to pacs (rule 'chests')" in done.stdout
    assert "skipped: This is not CT" in done.stdout
