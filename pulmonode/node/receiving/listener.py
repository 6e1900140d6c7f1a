"""Whom the node lets in, and what it does with their instances."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pydicom.uid import UID

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError
from pulmonode.node.delivery.transactions import Reports
from pulmonode.node.receiving import admission, intake, negotiation
from pulmonode.node.receiving.arrivals import Arrivals
from pulmonode.node.receiving.server import Server
from pulmonode.node.store import audit
from pulmonode.node.wire import association, protocol
from pulmonode.node.wire.dimse import Exchange, Instance, Report, Status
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

    def serve(link: Link, address: str, request: association.Request) -> None:
        _Caller(shared, link, address, request).attend()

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
    def __init__(self, shared: _Shared, link: Link, address: str, request: association.Request) -> None:
        self._shared, self._link, self._request = shared, link, request
        settings, title = shared.settings, request.calling
        is_guest = not admission.is_sender(settings, title, address)
        self._bearer = intake.Bearer(title, request.called, address, is_guest=is_guest)
        self._may_store = not is_guest or shared.arrivals.expects(title, address)
        # It looks up host names, which no image should wait for.
        may_report = shared.reports and negotiation.is_only_for_reports(request)
        self._answers_for = admission.answers_for(settings, title, address) if may_report else []

    def attend(self) -> None:
        if objection := self._objection():
            by = audit.Actor(self._bearer.sender, self._bearer.address)
            self._shared.refusals.add(audit.Act.SENDER_REFUSED, by, objection[0])
            self._reject(*objection)
        elif not self._shared.places.acquire(blocking=False):
            self._reject("`listener.max_associations` are open", protocol.LOCAL_LIMIT_EXCEEDED)
        else:
            try:
                last_word = self._converse()
            finally:
                # Before the release is answered, as the sender may call again at once.
                self._shared.places.release()
            self._link.send(last_word)

    def _objection(self) -> tuple[str, tuple[int, int, int]] | None:
        settings, request = self._shared.settings, self._request
        if not (self._may_store or self._answers_for):
            return admission.why_no_sender(settings, request.calling), protocol.CALLING_TITLE_UNKNOWN
        if request.called not in settings.called_titles:
            return f"it called {request.called!r}, which is not our AE title", protocol.CALLED_TITLE_UNKNOWN
        if not request.has_our_version:
            return "it speaks another version of the protocol", protocol.VERSION_UNKNOWN
        return None

    def _reject(self, cause: str, reason: tuple[int, int, int]) -> None:
        logger.warning("Rejected %r at %s: %s", self._bearer.sender, self._bearer.address, cause)
        self._link.send(association.rejection(reason))

    def _converse(self) -> bytes:
        """Returns the PDU that ends the association."""
        try:
            storage, reports = self._accept()
            exchange = Exchange(self._link, storage, self._request.max_pdu_bytes)
            exchange.serve(self._store, reports, self._shared.settings.listener.idle_seconds)
        except Closed:
            raise
        except Violation as cause:
            logger.warning("Aborted %r at %s: %s", self._bearer.sender, self._bearer.address, cause)
        except Exception:
            logger.exception("An association of %r failed", self._bearer.sender)
        else:
            return association.RELEASED
        return association.ABORT

    def _accept(self) -> tuple[dict[int, UID], dict[int, Report]]:
        """By presentation context: the syntax of its images, or what takes its reports."""
        results: dict[int, UID | int] = {}
        storage: dict[int, UID] = {}
        reports: dict[int, Report] = {}
        for context, proposal in self._request.contexts.items():
            result = negotiation.choose(proposal, storage=self._may_store, reports=bool(self._answers_for))
            results[context] = result
            if isinstance(result, int) or proposal.sop_class == protocol.VERIFICATION:
                continue
            if proposal.sop_class != protocol.COMMITMENT:
                storage[context] = result
            elif self._shared.reports:
                reports[context] = partial(self._shared.reports.take, self._answers_for, syntax=result)
        # The archive calls, and yet is the SCP (PS3.4 J.3.3.1.2).
        scp_of = self._request.scp_of & {protocol.COMMITMENT} if reports else set()
        self._link.send(association.acceptance(self._request, results, scp_of))
        return storage, reports

    def _store(self, instance: Instance) -> Status:
        return intake.take_in(instance, self._shared.settings, self._shared.arrivals, self._bearer)
