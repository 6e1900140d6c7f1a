import pytest

from pulmonode.cli import retrieve_report
from pulmonode.node.retrieval import puller, trial
from tests.node.retrieval.archive import Archive, Station


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    for module, name in (
        (puller, "IDLE_SECONDS"),
        (puller, "PAUSE_SECONDS"),
        (trial, "PAUSE_SECONDS"),
        (retrieve_report, "POLL_SECONDS"),
    ):
        monkeypatch.setattr(module, name, 0.02)


@pytest.fixture
def pacs():
    archive = Archive().start()
    yield archive
    archive.stop()


@pytest.fixture
def station(tmp_path, capsys):
    """Starts a node for a source. An archive of ours is told where it is."""
    started = []

    def start(source, **settings):
        started.append(made := Station(tmp_path, source.destination, capsys, **settings))
        source.node_port = made.port
        return made.start()

    yield start
    for each in started:
        each.stop()
