"""Whom the node lets in, and what it does with their instances."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from pynetdicom.association import Association

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError
from pulmonode.node.delivery.transactions import Reports
from pulmonode.node.receiving import admission, intake, negotiation
from pulmonode.node.receiving.acceptor import run_association
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.receiving.server import Server
from pulmonode.node.store import audit
from pulmonode.node.wire import protocol
from pulmonode.node.wire.dimse import Exchange, Instance, Status
from pulmonode.node.wire.link import Closed, Link, Violation

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Shared:
    settings: Settings
    arrivals: Arrivals
    reports: Reports | None
    refusals: audit.Refusals
    places: threading.Semaphore


@contextmanager
def listening(
    settings: Settings,
    arrivals: Arrivals,
    refusals: audit.Refusals | None = None,
    reports: Reports | None = None,
) -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether it still listens. Without `reports`, none is let in."""
    refusals = refusals or audit.Refusals()
    places = threading.Semaphore(settings.listener.max_associations)
    shared = _Shared(settings, arrivals, reports, refusals, places)
    tls = admission.tls_context(settings)

    def serve(link: Link, address: Any, request: bytes) -> None:
        with ExitStack() as held:
            caller = _Caller(shared, link, held)
            run_association(link, address, request, admit=caller.admit, converse=caller.converse)

    try:
        server = Server(settings.listen_address, serve, tls, refusals)
    except OSError as error:
        host, port = settings.listen_address
        raise SettingsError(f"listener: cannot listen on {host}, port {port}: {error.strerror}") from None
    try:
        yield server.thread.is_alive
    finally:
        server.stop()


class _Caller:
    def __init__(self, shared: _Shared, link: Link, held: ExitStack) -> None:
        self._settings, self._arrivals, self._places = shared.settings, shared.arrivals, shared.places
        self._reports, self._refusals, self._link, self._held = shared.reports, shared.refusals, link, held
        self._answers_for: list[str] = []
        self._sender = self._called = self._address = ""
        self._is_guest = True

    def admit(self, association: Association) -> None:
        request = association.requestor.primitive
        assert request is not None
        self._sender, self._called = request.calling_ae_title.strip(), request.called_ae_title.strip()
        self._address = association.requestor.address
        self._is_guest = not admission.is_sender(self._settings, self._sender, self._address)
        may_store = not self._is_guest or self._arrivals.expects(self._sender, self._address)
        if self._reports:
            self._answers_for = admission.answers_for(self._settings, self._sender, self._address)
        if not (may_store or (self._answers_for and negotiation.is_only_for_reports(association))):
            cause, rejection = "it is not among the `senders`", protocol.CALLING_TITLE_UNKNOWN
        elif self._called not in self._settings.called_titles:
            cause = f"it called {self._called!r}, which is not our AE title"
            rejection = protocol.CALLED_TITLE_UNKNOWN
        elif not self._places.acquire(blocking=False):
            cause, rejection = "`listener.max_associations` are open", protocol.LOCAL_LIMIT_EXCEEDED
        else:
            self._held.callback(self._places.release)
            # Until this line nothing is supported, so a fault above lets no image in.
            association.acceptor.supported_contexts = negotiation.supported_contexts(
                association, storage=may_store, reports=bool(self._answers_for)
            )
            return
        logger.warning("Rejected %r at %s: %s", self._sender, self._address, cause)
        if rejection != protocol.LOCAL_LIMIT_EXCEEDED:
            self._refusals.add(audit.Act.SENDER_REFUSED, audit.Actor(self._sender, self._address), cause)
        association.acse.send_reject(*rejection)

    def converse(self, association: Association) -> bytes | None:
        syntaxes = negotiation.storage_syntaxes(association)
        exchange = Exchange(self._link, syntaxes, association.requestor.maximum_length or 0)
        reports = {
            context: partial(self._reports.take, self._answers_for, syntax=syntax)
            for context, syntax in negotiation.report_syntaxes(association).items()
            if self._reports
        }
        # The place is free before the release is answered, as the sender may call again at once.
        with self._held:
            try:
                return exchange.serve(self._store, reports, self._settings.listener.idle_seconds)
            except Violation as cause:
                logger.warning("Aborted %r at %s: %s", self._sender, self._address, cause)
            except Closed:
                pass
            except Exception:
                logger.exception("An association of %r failed", self._sender)
        return None

    def _store(self, instance: Instance) -> Status:
        bearer = intake.Bearer(self._sender, self._called, self._address, is_guest=self._is_guest)
        return intake.take_in(instance, self._settings, self._arrivals, bearer)
