"""The image's health check follows the settings."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from pulmonode.config.tls import ServerTls
from tests.certificates import Authority
from tests.deploy.containers import DOCKER, run


@pytest.mark.parametrize(("answer", "exit_status"), [(200, 0), (503, 1)])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_it_passes_only_on_a_healthy_answer(tmp_path, scheme, answer, exit_status):
    class Health(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(answer if self.path == "/health" else 404)
            self.end_headers()
            self.wfile.write(b"the checks")

    with HTTPServer(("127.0.0.1", 0), Health) as server:
        status = {"port": server.server_port}
        if scheme == "https":
            status["tls"] = Authority(tmp_path / "ca").issue("node").as_server
            server.socket = ServerTls(**status["tls"]).context().wrap_socket(server.socket, server_side=True)
        settings = {"destinations": {"share": {"folder": str(tmp_path)}}, "status": status}
        (tmp_path / "pulmonode.yaml").write_text(yaml.safe_dump(settings))
        threading.Thread(target=server.handle_request, daemon=True).start()
        done = run(sys.executable, DOCKER / "health.py", cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (exit_status, "the checks\n"), done.stderr
