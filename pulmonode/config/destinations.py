"""Where results go, and how often they are tried."""

import ipaddress
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ValidationInfo, model_validator

from pulmonode.config.objects import ObjectOptions
from pulmonode.config.paths import Location
from pulmonode.config.peers import Peer
from pulmonode.config.schema import Unquotable
from pulmonode.config.secrets import Secret
from pulmonode.config.tls import ClientTls, OptionalClientTls, block_or_switch
from pulmonode.config.values import AETitle, Port, Positive, Text, Values


class Commitment(Values):
    wait_seconds: Positive = 300
    """How long a report may take. Then the request is made again, without end."""
    open_seconds: Positive = 10
    """How long our association stays open for a report on it. Later ones come to the listener."""
    ae_title: AETitle | None = None
    """Who commits, if that is not the title that stores."""
    host: Text | None = None
    """Its host, if that is another."""
    port: Port | None = None
    """Its port, if that is another."""


class DicomDestination(ObjectOptions, Peer):
    """By C-STORE."""

    KEY: ClassVar = "host"
    OUTLET: ClassVar = "dicom"

    commitment: Annotated[Commitment | None, BeforeValidator(block_or_switch)] = None
    """`true`, or a block: an object is delivered only once the archive has
    [committed](delivery.md#storage-commitment) to it."""

    @property
    def committer(self) -> Peer:
        """Who is asked for commitment, and may answer."""
        other = self.commitment or Commitment()
        title, host, port = other.ae_title or self.ae_title, other.host or self.host, other.port or self.port
        return Peer(ae_title=title, host=host, port=port, tls=self.tls)


def _check_url(url: str) -> str:
    if "@" in url or "?" in url or "#" in url:
        raise Unquotable("give no user, password or query here. Use `user` with `password`, or `token`")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or len(url.split()) > 1:
        raise ValueError("give the service's address, as in https://pacs.example.org/dicom-web")
    return parts.geturl().rstrip("/").removesuffix("/studies")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class WebDestination(ObjectOptions):
    """By DICOMweb STOW-RS."""

    KEY: ClassVar = "url"
    OUTLET: ClassVar = "dicomweb"

    url: Annotated[str, AfterValidator(_check_url)]
    """The root of a [DICOMweb](delivery.md#dicomweb) service, which `/studies` is added to."""
    user: Text | None = None
    """For basic authentication."""
    password: Secret | None = None
    """That user's [secret](#secrets)."""
    token: Secret | None = None
    """A [secret](#secrets) that is sent as a bearer token, in place of a user and password."""
    tls: OptionalClientTls = None
    """For `https`: whom to trust, and who we are. Left out, the system's authorities are trusted."""
    allow_http: bool = False
    """Allow an `http` address on another machine. Results and secrets then cross the network in the clear."""

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if bool(self.user) != bool(self.password):
            raise ValueError("give `user` and `password` together")
        if self.user and self.token:
            raise ValueError("give `token`, or `user` with `password`, but not both")
        if self.url.startswith("http:"):
            if self.tls:
                raise ValueError("`tls` needs a `url` that starts with https")
            if not (self.allow_http or is_loopback(str(urlsplit(self.url).hostname))):
                raise ValueError("`url` is not encrypted. Use https, or set `allow_http: true`")
        return self

    @property
    def address(self) -> str:
        return self.url

    @property
    def https(self) -> ClientTls | None:
        return (self.tls or ClientTls()) if self.url.startswith("https:") else None


def _check_not_blank(path: object) -> object:
    if not isinstance(path, str | Path) or not str(path).strip():
        raise ValueError("give the path of a folder")
    return path


class FolderDestination(ObjectOptions):
    """As files."""

    KEY: ClassVar = "folder"
    OUTLET: ClassVar = "folder"

    folder: Annotated[Location, BeforeValidator(_check_not_blank)]
    """A [folder](delivery.md#a-folder) that exists. The node never creates it."""
    mount: Location | None = None
    """Write only while something is mounted here. Those in /etc/fstab need not be named."""
    readers: Annotated[Literal["owner", "group", "everyone"], BeforeValidator(lambda v: str(v).lower())] = (
        "group"
    )
    """Who may read the files: the node's user alone, the folder's group too, or every user."""

    @property
    def address(self) -> str:
        return str(self.folder)


_Kinds = DicomDestination | WebDestination | FolderDestination
"""A kind is known by its KEY, and is served by the module OUTLET in node/delivery/outlets."""


def _as_its_kind(block: object, info: ValidationInfo) -> object:
    """Left to pydantic, one mistake would be reported once for each kind."""
    kinds = get_args(_Kinds)
    if isinstance(block, kinds):
        return block
    if not isinstance(block, dict):
        raise Unquotable(f"write a block with one of the keys {', '.join(kind.KEY for kind in kinds)}")
    named = [kind for kind in kinds if kind.KEY in block] or kinds
    kind = max(named, key=lambda kind: len(block.keys() & kind.model_fields))
    for key in block:
        if key not in kind.model_fields and any(key in other.model_fields for other in kinds):
            raise ValueError(
                f"`{key}` does not go with `{kind.KEY}`, which makes another kind of destination"
            )
    return kind.model_validate(block, context=info.context)


AnyDestination = Annotated[_Kinds, BeforeValidator(_as_its_kind)]


class DeliverySettings(Values):
    first_retry_seconds: Positive = 2
    """The wait after a first attempt that failed. It doubles with each further one."""
    longest_retry_seconds: Positive = 60
    """The longest wait between attempts. A destination that is down is tried without end."""
    timeout_seconds: Positive = 120
    """How long a destination may take to store one object."""
