"""The HTTP server, in a thread of the node."""

import asyncio
import errno
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from pulmonode.config.settings import Settings
from pulmonode.config.status import USUAL_PORT, StatusSettings
from pulmonode.errors import SettingsError
from pulmonode.node.admin.health import Health
from pulmonode.node.admin.history import History
from pulmonode.node.status.app import create_app
from pulmonode.node.status.site import Site
from pulmonode.node.store.audit import Refusals

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
STOP_SECONDS = 1


class _Connection(H11Protocol):
    """Silent callers must take neither the listener's file descriptors nor the health check's place."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.heard_at = time.monotonic()
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            quietest = min(cast("set[_Connection]", self.connections), key=lambda each: each.heard_at)
            self.connections.discard(quietest)
            quietest.transport.abort()

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        super().data_received(data)


@contextmanager
def serving(settings: Settings, history: History, health: Health, refusals: Refusals) -> Iterator[str]:
    """Yields the page's URL."""
    status, site = settings.status, Site(settings, history, refusals)
    config = uvicorn.Config(
        create_app(site, health),
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=STOP_SECONDS,
    )
    config.load()
    config.ssl = status.tls.context() if status.tls else None
    with _listen(status) as listener:
        host, port = listener.getsockname()[:2]
        url = f"{'https' if status.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="status", daemon=True)
        thread.start()
        try:
            logger.info(
                "Serving %s at %s",
                "the status page, /health and /metrics" if site.read_users() else "/health and /metrics",
                url,
            )
            yield url
        finally:
            server.should_exit = True
            thread.join(2 * STOP_SECONDS)


def _listen(status: StatusSettings) -> socket.socket:
    host, port = status.listen_host, status.port or USUAL_PORT
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if status.port or error.errno != errno.EADDRINUSE:
            raise SettingsError(f"status: cannot listen on {host}, port {port}: {error.strerror}") from None
        logger.info(
            "Port %d is taken, so the status page gets a free one. status.port gives it a fixed one", port
        )
        listener = socket.create_server((host, 0), family=family)
    # Connections inherit it. Without it, an answer's body waits for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
