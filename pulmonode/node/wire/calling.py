"""Asking a DICOM peer for an association, with or without TLS, and saying why there is none."""

import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event, EventHandlerType
from pynetdicom.pdu import A_ASSOCIATE_RJ
from pynetdicom.pdu_primitives import SCP_SCU_RoleSelectionNegotiation
from pynetdicom.presentation import PresentationContext

from pulmonode.config.peers import Peer
from pulmonode.config.tls import in_words
from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.wire import sockets

CONNECT_SECONDS, NEGOTIATE_SECONDS = 10, 30


class _Call:
    """What became of one connection. pynetdicom only logs that."""

    def __init__(self) -> None:
        self.connection: socket.socket | None = None
        self.is_open = self.is_hung_up = False
        self.tls_error: OSError | None = None
        self.rejection = ""

    def watch(self, context: ssl.SSLContext) -> ssl.SSLContext:
        call = self

        class Watched(ssl.SSLSocket):
            def do_handshake(self, block: bool = False) -> None:
                call.connection = self
                call.noting(super().do_handshake, block)

            def read(self, *arguments: Any) -> Any:
                # In TLS 1.3 a refusal of our certificate comes after the handshake.
                return call.noting(super().read, *arguments)

        context.sslsocket_class = Watched
        return context

    def noting(self, step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return step(*arguments)
        except OSError as error:
            self.tls_error = self.tls_error or error
            raise

    def on_open(self, event: Event) -> None:
        assert event.assoc.dul.socket is not None
        self.connection, self.is_open = event.assoc.dul.socket.socket, True
        sockets.tune(event)
        sockets.guard_answers(event)

    def on_pdu(self, event: Event) -> None:
        """If the peer hangs up right after a rejection, pynetdicom may report no more than that."""
        if isinstance(event.pdu, A_ASSOCIATE_RJ):
            self.rejection = event.pdu.to_primitive().reason_str

    def hang_up(self) -> None:
        self.is_hung_up = True
        if self.connection:
            # A TLS socket's own `shutdown` would go on in the clear.
            with suppress(OSError):
                socket.socket.shutdown(self.connection, socket.SHUT_RDWR)

    def trouble(self, peer: Peer) -> str:
        where, error = f"at {peer.host}, port {peer.port}", self.tls_error
        if not self.connection:
            return f"cannot be reached {where}"
        if not peer.tls:
            return f"gave no DICOM answer {where} (if that port is for TLS, set `tls`)"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"has a certificate that we do not trust ({in_words(error)}) {where}"
        if isinstance(error, ssl.SSLError) and "ALERT" in (error.reason or ""):
            return f"refused our TLS connection ({in_words(error)}) {where}"
        if not self.is_open:
            return f"did not complete the TLS handshake {where} (is that port for TLS?)"
        return f"gave no DICOM answer over TLS {where} (does it accept our certificate?)"


class Caller:
    """Calls one peer, one association at a time."""

    def __init__(self, our_title: str, peer: Peer, *, timeout_seconds: float) -> None:
        """`timeout_seconds` is how long the peer may be silent."""
        self._peer, self._entity = peer, AE(our_title)
        self._entity.connection_timeout = min(CONNECT_SECONDS, timeout_seconds)
        self._entity.acse_timeout = min(NEGOTIATE_SECONDS, timeout_seconds)
        self._entity.dimse_timeout = self._entity.network_timeout = timeout_seconds
        self._call = _Call()

    @contextmanager
    def associate(
        self,
        contexts: Sequence[PresentationContext],
        *,
        roles: Sequence[SCP_SCU_RoleSelectionNegotiation] = (),
        handlers: Sequence[EventHandlerType] = (),
    ) -> Iterator[Association]:
        """Raises TryLater if the peer will not talk. Its text follows the peer's name: "cannot be reached".

        A peer that accepts none of the contexts gives an association that is not established.
        """
        peer, call = self._peer, _Call()
        self._call = call
        try:
            # Read for each call, so that a renewed certificate needs no restart.
            tls = peer.tls and (call.watch(peer.tls.context()), peer.tls.server_name or peer.host)
            association = self._entity.associate(
                peer.host,
                peer.port,
                list(contexts),
                peer.ae_title,
                ext_neg=list(roles),
                tls_args=tls or None,
                evt_handlers=[(evt.EVT_CONN_OPEN, call.on_open), (evt.EVT_PDU_RECV, call.on_pdu), *handlers],
            )
        except SettingsError as cause:
            raise TryLater(f"cannot be called: {cause}") from None
        except (OSError, UnicodeError):
            raise TryLater(f"has a host name that cannot be looked up, {peer.host}") from None
        try:
            if call.rejection or association.is_rejected:
                raise TryLater(f"rejected the association: {call.rejection or 'for no known reason'}")
            if not association.is_established and not association.rejected_contexts:
                raise TryLater(call.trouble(peer))
            yield association
            if not call.is_hung_up:
                association.release()
        finally:
            call.hang_up()

    def hang_up(self) -> None:
        """From any thread. A request that is out returns at once, without a status."""
        self._call.hang_up()
