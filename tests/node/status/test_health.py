"""/health, while the parts of a running node break."""

from functools import wraps

import pytest

from pulmonode.config.settings import load_settings
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.receiving.server import Server
from pulmonode.node.service import running
from tests.node.page import Caller
from tests.peers import Node, Receiver, free_port, wait_for


def fail(*_):
    raise RuntimeError


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_health_names_each_part_that_has_failed(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(1)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    port = free_port()
    config = Node(tmp_path / "node", {"pacs": Receiver().destination}, status={"port": port}).config
    caller = Caller(f"http://127.0.0.1:{port}")

    def wait_for_failing(*parts):
        def are_failing():
            answer = caller.get("/health")
            failing = {part for part, state in answer.json()["checks"].items() if state == "failing"}
            return (answer.status_code, failing) == (503, set(parts))

        wait_for(are_failing, f"{parts} to be failing", 60)

    with running(load_settings(config), serves_http=True):
        wait_for_failing("analysis")
        with monkeypatch.context() as patch:
            patch.setattr(Arrivals, "close_quiet", wraps(Arrivals.close_quiet)(fail))
            wait_for_failing("analysis", "sweep")
        monkeypatch.setattr(Server, "service_actions", fail)
        wait_for_failing("analysis", "listener")
