"""A destination that takes DICOMweb STOW-RS (PS3.18 10.5)."""

import base64
import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

import requests
from dicomweb_client.web import DICOMwebClient
from pydicom import Dataset, dcmread
from requests.adapters import HTTPAdapter

from pulmonode.config.destinations import WebDestination
from pulmonode.config.secrets import Secret
from pulmonode.config.settings import Settings
from pulmonode.config.tls import ClientTls, in_words
from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.delivery.outlets.errands import Errands
from pulmonode.node.delivery.outlets.interface import Answer, Finding, Verdict, interpret
from pulmonode.node.wire.calling import CONNECT_SECONDS
from pulmonode.node.wire.protocol import DUPLICATE_INSTANCE

MAX_ANSWER_BYTES = 1 << 20
JSON = "application/dicom+json"
# Answers about the object. Any other is about the service, its address or our access, and is an outage.
ABOUT_THE_OBJECT = (200, 202, 400, 409, 413, 415, 422)
NOT_STOW = "but not as a STOW-RS service does; check `url`"


class _Https(HTTPAdapter):
    """Trusts what the settings name. requests would add its own authorities."""

    def __init__(self, tls: ClientTls) -> None:
        super().__init__()
        self.init_poolmanager(1, 1, ssl_context=tls.context(), server_hostname=tls.server_name)

    def cert_verify(self, *_: Any, **__: Any) -> None:
        pass


class _Session(requests.Session):
    """Talks to the address in the settings alone, and keeps the status of the last answer."""

    def __init__(self, to: WebDestination) -> None:
        super().__init__()
        self.status = 0
        # No proxy variable and no .netrc.
        self.trust_env = False
        self.headers.update({"Accept": f"{JSON}, application/dicom+xml;q=0.5", **_authorization(to)})
        if to.https:
            self.mount("https://", _Https(to.https))

    def get_redirect_target(self, resp: requests.Response) -> None:
        return None

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        # dicomweb-client leaves the port out.
        request.headers.pop("Host", None)
        options["stream"] = True
        with super().send(request, **options) as response:
            content = bytearray()
            for piece in response.iter_content(1 << 16):
                content += piece
                if len(content) > MAX_ANSWER_BYTES:
                    raise TryLater(f"answered with more than {MAX_ANSWER_BYTES} bytes, {NOT_STOW}")
        self.status, response._content = response.status_code, bytes(content)
        # dicomweb-client reads neither the body of a failure, nor one whose type has a charset.
        response.status_code = HTTPStatus.OK
        response.headers["Content-Type"] = (
            response.headers.get("Content-Type", "").split(";")[0].strip().lower()
        )
        return response


def _read(key: str, secret: Secret) -> str:
    try:
        return secret.read()
    except SettingsError as error:
        raise SettingsError(f"{key}: {error}") from None


def _authorization(to: WebDestination) -> dict[str, str]:
    if to.token:
        token = _read("token", to.token).strip().removeprefix("Bearer ")
        if not (token.isascii() and token.isprintable()):
            raise SettingsError("token: The secret must be one line of ASCII text")
        return {"Authorization": f"Bearer {token}"}
    if to.password:
        pair = f"{to.user}:{_read('password', to.password)}"
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    return {}


class WebOutlet:
    is_open = True

    def __init__(self, destination: WebDestination, settings: Settings) -> None:
        seconds = settings.delivery.timeout_seconds
        self._to, self._errands = destination, Errands(seconds)
        # The first also limits each wait while the request is sent.
        self._timeout = (min(CONNECT_SECONDS * 3, seconds), seconds + 1)
        self._session = _Session(destination)

    @contextmanager
    def link(self, sop_classes: Iterable[str]) -> Iterator[Self]:
        try:
            # Secrets and certificates are read anew, since a token may last only minutes.
            self._session = _Session(self._to)
        except SettingsError as cause:
            raise TryLater(f"cannot be called: {cause}") from None
        with self._session:
            yield self

    def store(self, path: Path, sop_class: str) -> Answer:
        """One object a request, so that the status of a request is that of an object."""
        dataset = dcmread(path)
        sop_instance = str(dataset.file_meta.MediaStorageSOPInstanceUID)
        try:
            status, report = self._errands.run(lambda: self._post(dataset))
        except _BrokeOff as cause:
            return Answer(Verdict.BUSY, str(cause))
        return _judge(status, report, sop_instance)

    def probe(self) -> list[Finding]:
        """STOW-RS has no echo, so it is searched for a study that does not exist."""

        def search() -> requests.Response:
            with _explained():
                query = {"StudyInstanceUID": "2.25.0"}
                return self._session.get(f"{self._to.url}/studies", params=query, timeout=self._timeout)

        with self.link([]):
            media_type = self._errands.run(search).headers["Content-Type"]
        status = self._session.status
        is_dicom = media_type in (JSON, "application/json", "application/dicom+xml", "multipart/related")
        if status == 204 or (status == 200 and is_dicom):
            return [(True, "answers as a DICOMweb service. Only a first result shows what it stores")]
        if status in (405, 501):
            return [(True, "answers, but offers no search. Only a first result shows whether it stores")]
        return [(False, _complaint(status))]

    def hang_up(self) -> None:
        self._errands.abandon()

    def _post(self, dataset: Dataset) -> tuple[int, Dataset]:
        session, report = self._session, Dataset()
        # No chunks, which not every proxy takes. The client's own pattern for an address knows no IPv6.
        client = DICOMwebClient("http://unused", session, chunk_size=1 << 40, timeout=self._timeout)
        client.base_url = self._to.url
        client.set_http_retry_params(retry=False)
        session.status = 0
        try:
            with _explained():
                report = client.store_instances([dataset])
        except Exception:
            # With a status, it is the body that could not be parsed.
            if not session.status:
                raise
        return session.status, report


class _BrokeOff(TryLater):
    """As servers do when a request is too large, so it may be this object's doing."""


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except requests.RequestException as error:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(cause)
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise TryLater(f"has a certificate that we do not trust ({in_words(cause)})") from None
            if isinstance(cause, ssl.SSLError):
                raise TryLater(f"did not keep up a TLS connection ({in_words(cause)})") from None
            if isinstance(cause, ConnectionResetError | BrokenPipeError):
                raise _BrokeOff("broke off without an answer") from None
        is_connected = not isinstance(error, requests.ConnectionError)
        raise TryLater("gave no whole answer" if is_connected else "cannot be reached") from None


def _judge(status: int, report: Dataset, sop_instance: str) -> Answer:
    """Only a report that lists the object as stored is a delivery (PS3.18 10.5.3)."""

    def item_in(keyword: str) -> Dataset | None:
        items = report.get(keyword) or ()
        return next((item for item in items if item.get("ReferencedSOPInstanceUID") == sop_instance), None)

    if failed := item_in("FailedSOPSequence") or next(iter(report.get("FailedSOPSequence") or ()), None):
        code = failed.get("FailureReason")
        # A duplicate is the one failure that leaves the object there, and a failure is never a warning.
        if isinstance(code, int) and (
            code == DUPLICATE_INSTANCE or interpret(code).verdict is not Verdict.STORED
        ):
            return interpret(code)
        return Answer(Verdict.REFUSED, "listed it as failed")
    if status in (200, 202) and (stored := item_in("ReferencedSOPSequence")):
        code = stored.get("WarningReason")
        return Answer(
            Verdict.STORED, f"stored with warning 0x{code:04X}" if isinstance(code, int) and code else ""
        )
    if status == 500:
        return Answer(Verdict.BUSY, _complaint(status))
    if status in ABOUT_THE_OBJECT and (status >= 400 or "ReferencedSOPSequence" in report):
        return Answer(Verdict.REFUSED, _complaint(status) if status >= 400 else "did not list it as stored")
    raise TryLater(_complaint(status))


def _complaint(status: int) -> str:
    """The server's own words may name the patient."""
    text = f"answered with HTTP {status}"
    with suppress(ValueError):
        text += f" ({HTTPStatus(status).phrase})"
    if status < 300:
        return f"{text}, {NOT_STOW}"
    if status < 400:
        return f"{text}, a redirect, which is not followed; give the final address as `url`"
    if status in (401, 403):
        return f"{text}; check `user` and `password`, or `token`"
    return f"{text}; check `url`" if status in (404, 405) else text


create = WebOutlet
