"""The image's health check: asks /health wherever the settings put it. Exit status 0 means healthy."""

import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

from pulmonode.cli.shared import DEFAULT_CONFIG
from pulmonode.config.settings import load_settings
from pulmonode.config.status import USUAL_PORT

status = load_settings(DEFAULT_CONFIG).status
host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(status.listen_host, status.listen_host)
port = status.port or USUAL_PORT
if status.tls:
    # The certificate names the host that browsers call, and this call does not leave the container.
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = HTTPSConnection(host, port, context=context)
else:
    connection = HTTPConnection(host, port)
try:
    connection.request("GET", "/health")
    answer = connection.getresponse()
except OSError as error:
    sys.exit(f"No answer on port {port}: {error}")
print(answer.read().decode())
sys.exit(answer.status != 200)
