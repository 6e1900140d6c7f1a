"""TLS at either end of a connection, for DICOM and for HTTP."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, model_validator

from pulmonode.config.paths import Location
from pulmonode.config.secrets import Secret
from pulmonode.config.values import Text, Values
from pulmonode.errors import SettingsError


def block_or_switch(value: object) -> object:
    """`true` is the block with its defaults, and `false` is no block."""
    return {} if value is True else None if value is False else value


def in_words(error: OSError) -> str:
    """OpenSSL's cause of a failed connection, without its codes and source lines."""
    reason = getattr(error, "reason", None) or ""
    cause = getattr(error, "verify_message", None) or reason.lower().replace("_", " ") or error.strerror
    return (cause or "timed out").rstrip(".")


@contextmanager
def _loading(*files: Path | None, expected: str) -> Iterator[None]:
    """OpenSSL says neither which file it stumbled on nor, in words, why."""
    given = [file for file in files if file]
    for file in given:
        try:
            file.open("rb").close()
        except OSError as error:
            raise SettingsError(f"tls: {file} cannot be read: {error.strerror}") from None
    try:
        yield
    except OSError as error:
        reason = getattr(error, "reason", None) or ""
        if reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            expected = "the key belongs to another certificate"
        elif reason.endswith(("TOO_SMALL", "TOO_WEAK")):
            expected = f"it is too weak ({in_words(error)})"
        raise SettingsError(f"tls: {' with '.join(map(str, given))} cannot be used: {expected}") from None


_AUTHORITIES = "it must hold certificates as PEM"
_KEY_PAIR = "give a certificate and its key as PEM, and for an encrypted key the right `key_password`"


class _Identity(Values):
    certificate: Location | None = None
    """Our certificate, as PEM, followed by any intermediate ones."""
    key: Location | None = None
    """Its private key, as PEM, unless the certificate's file holds it."""
    key_password: Secret | None = None
    """The [secret](#secrets) that opens an encrypted key."""

    @model_validator(mode="after")
    def _has_certificate_for_key(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("give the `certificate` that goes with the key")
        return self

    def _identify(self, context: ssl.SSLContext) -> ssl.SSLContext:
        # As BCP 195 asks.
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self.certificate:
            # With no password at all, OpenSSL would ask for one at the terminal.
            password = self.key_password.read() if self.key_password else ""
            with _loading(self.certificate, self.key, expected=_KEY_PAIR):
                context.load_cert_chain(self.certificate, self.key, password)
        return context


class ServerTls(_Identity):
    certificate: Location
    """Our certificate, as PEM, followed by any intermediate ones."""
    client_ca: Location | None = None
    """Callers must show a certificate that is in this PEM file, or is signed by one that is."""

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if self.client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            with _loading(self.client_ca, expected=_AUTHORITIES):
                context.load_verify_locations(self.client_ca)
        return self._identify(context)


class ClientTls(_Identity):
    ca: Location | None = None
    """The peer's certificate must be in this PEM file, or be signed by one that is. Left out, the system's
    authorities are trusted. It must also name the host that we call."""
    server_name: Text | None = None
    """The name in the peer's certificate, if that is not the host that we call."""

    def context(self) -> ssl.SSLContext:
        with _loading(self.ca, expected=_AUTHORITIES):
            context = ssl.create_default_context(cafile=self.ca)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return self._identify(context)


OptionalClientTls = Annotated[ClientTls | None, BeforeValidator(block_or_switch)]
