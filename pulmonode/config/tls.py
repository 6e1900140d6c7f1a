"""TLS at either end of a connection, for DICOM and for HTTP."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pydantic import model_validator

from pulmonode.config.paths import Location
from pulmonode.config.secrets import Secret
from pulmonode.config.values import Values
from pulmonode.errors import SettingsError


@contextmanager
def _loading(*files: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        names = " with ".join(str(file) for file in files if file)
        raise SettingsError(f"tls: {names} cannot be used: {error.strerror}") from None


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
        # PS3.15 B.12, the BCP 195 profile.
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self.certificate:
            # With no password at all, OpenSSL would ask for one at the terminal.
            password = self.key_password.read() if self.key_password else ""
            with _loading(self.certificate, self.key):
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
            with _loading(self.client_ca):
                context.load_verify_locations(self.client_ca)
        return self._identify(context)


class ClientTls(_Identity):
    ca: Location | None = None
    """The peer's certificate must be in this PEM file, or be signed by one that is. Left out, the system's
    authorities are trusted. It must also name the host that we call."""

    def context(self) -> ssl.SSLContext:
        with _loading(self.ca):
            context = ssl.create_default_context(cafile=self.ca)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return self._identify(context)
