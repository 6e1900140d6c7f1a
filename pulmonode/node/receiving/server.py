"""The listening socket, with a thread for each connection."""

import logging
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pulmonode.node.store import audit
from pulmonode.node.wire.association import Request, read_request
from pulmonode.node.wire.link import Closed, HandshakeFailed, Link, Violation

logger = logging.getLogger(__name__)

REQUEST_SECONDS = 30
MAX_SILENT_CONNECTIONS = 128
GRACE_SECONDS = 2
"""No connection is closed to make room before this, since it may be a sender that is about to ask."""


class Server(socketserver.TCPServer):
    """Passes a connection to `serve` once it has asked for an association.

    Until then it takes up none. If too many have not asked yet, the oldest is closed, so that health checks
    and scans of the port never keep a sender out.
    """

    allow_reuse_address = True
    request_queue_size = socket.SOMAXCONN

    def __init__(
        self,
        address: tuple[str, int],
        serve: Callable[[Link, str, Request], None],
        tls: ssl.SSLContext | None,
        refusals: audit.Refusals,
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, socketserver.BaseRequestHandler)
        self._serve, self._tls, self._refusals = serve, tls, refusals
        self._lock = threading.Condition()
        self._threads: dict[Link, threading.Thread] = {}
        self._silent: dict[Link, float] = {}
        """When each one's grace ends, the oldest first."""
        self.thread = threading.Thread(target=self.serve_forever, name="listener", daemon=True)
        self.thread.start()

    def process_request(self, request: Any, client_address: Any) -> None:
        link = Link(request)
        thread = threading.Thread(target=self._attend, args=[link, client_address], daemon=True)
        with self._lock:
            self._make_room()
            thread.start()
            self._silent[link], self._threads[link] = time.monotonic() + GRACE_SECONDS, thread

    def _make_room(self) -> None:
        """Meanwhile, new connections wait in the system's queue."""
        while len(self._silent) >= MAX_SILENT_CONNECTIONS:
            oldest, grace_ends = next(iter(self._silent.items()))
            if (left := grace_ends - time.monotonic()) > 0:
                self._lock.wait(left)
            else:
                del self._silent[oldest]
                oldest.hang_up()

    def _leave_silent(self, link: Link) -> None:
        with self._lock:
            self._silent.pop(link, None)
            self._lock.notify()

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.exception("A connection from %s could not be taken", client_address[0])

    def stop(self) -> None:
        # This wakes the thread, which would otherwise look up only twice a second.
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()
        with self._lock:
            threads = dict(self._threads)
            for link in threads:
                link.hang_up()
        for thread in threads.values():
            thread.join(10)

    def _attend(self, link: Link, address: Any) -> None:
        try:
            with suppress(Closed):
                link.open()
                link.allow(REQUEST_SECONDS)
                link.secure(self._tls)
                request = read_request(link)
                self._leave_silent(link)
                self._serve(link, address[0], request)
        except Violation as cause:
            logger.warning("Closed a connection from %s: %s", address[0], cause)
            if isinstance(cause, HandshakeFailed):
                self._refusals.add(audit.Act.CERTIFICATE_REFUSED, audit.Actor("", address[0]), str(cause))
        finally:
            self._leave_silent(link)
            with self._lock:
                del self._threads[link]
            link.close()
