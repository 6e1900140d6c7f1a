"""A throwaway certificate authority, made with the openssl command."""

import ipaddress
import secrets
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.needs import program

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]


def openssl(*arguments):
    subprocess.run([program("openssl"), *map(str, arguments)], check=True, capture_output=True)


def _subject_name(host):
    try:
        return f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        return f"DNS:{host}"


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path
    ca: Path
    """The authority that signed it, and the one that it trusts."""

    @property
    def as_client(self):
        """A `tls` block for calling a peer."""
        return {"certificate": str(self.certificate), "key": str(self.key), "ca": str(self.ca)}

    @property
    def as_server(self):
        """A `tls` block for listening, which asks callers for no certificate."""
        return {"certificate": str(self.certificate), "key": str(self.key)}

    @property
    def as_strict_server(self):
        return self.as_server | {"client_ca": str(self.ca)}

    def client_context(self):
        context = ssl.create_default_context(cafile=self.ca)
        context.load_cert_chain(self.certificate, self.key)
        return context

    def server_context(self, *, strict=True):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca)
        context.load_cert_chain(self.certificate, self.key)
        context.verify_mode = ssl.CERT_REQUIRED if strict else ssl.CERT_NONE
        return context


class Authority:
    def __init__(self, folder, name="Test authority"):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self.certificate, self._key = folder, folder / "ca.crt", folder / "ca.key"
        openssl(
            *("req", "-x509", *NEW_KEY, "-nodes", "-subj", f"/CN={name}", "-days", 2),
            *("-addext", "keyUsage=critical,keyCertSign", "-keyout", self._key, "-out", self.certificate),
        )

    def issue(self, name, *, hosts=("localhost", "127.0.0.1"), expired=False, password=None, rsa=False):
        """Good for a server at `hosts`, and for a client."""
        certificate, key, request, extensions = (
            self._folder / f"{name}.{suffix}" for suffix in ("crt", "key", "csr", "ext")
        )
        extensions.write_text(
            f"subjectAltName={','.join(map(_subject_name, hosts))}\nextendedKeyUsage=serverAuth,clientAuth\n"
        )
        lock = ["-passout", f"pass:{password}"] if password else ["-nodes"]
        new_key = ["-newkey", "rsa:2048"] if rsa else NEW_KEY
        openssl("req", *new_key, *lock, "-subj", f"/CN={name}", "-keyout", key, "-out", request)
        openssl(
            *("x509", "-req", "-in", request, "-CA", self.certificate, "-CAkey", self._key),
            *("-set_serial", secrets.randbits(63), "-days", -1 if expired else 2),
            *("-extfile", extensions, "-out", certificate),
        )
        return Identity(certificate, key, self.certificate)
