"""What every page needs: the node's parts, the checks on a request, and the templates."""

import hmac
import ipaddress
import logging
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

import jinja2
from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError
from pulmonode.findings import RESEARCH_USE
from pulmonode.node.admin.history import History
from pulmonode.node.status.logins import Login, Logins
from pulmonode.node.status.users import Users
from pulmonode.node.status.wording import FILTERS
from pulmonode.node.store import audit
from pulmonode.node.store.audit import Act, Actor, Refusals
from pulmonode.version import VERSION

logger = logging.getLogger(__name__)

MAX_FORM_BYTES = 8192
TEMPLATES = Path(__file__).with_name("templates")
OFF = "The status page is off, since no password can be checked. The node's log says what to do."

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class NotLoggedIn(Exception):
    pass


def _parse(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text.strip().partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _host(request: Request) -> str:
    try:
        return (urlsplit(f"//{request.headers.get('host', '')}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_this_machine(host: str) -> bool:
    return host == "localhost" or bool((address := _parse(host)) and address.is_loopback)


def route_of(request: Request) -> str:
    """As in "GET /jobs/{job_id}". The URL itself is whatever the caller made it."""
    return f"{request.method} {request.scope['route'].path}"


class Site:
    def __init__(self, settings: Settings, history: History, refusals: Refusals) -> None:
        self.settings, self.history, self.refusals = settings, history, refusals
        self.users, self.logins = Users(settings.status), Logins(settings.status.idle_minutes * 60)
        self._told = ""
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(TEMPLATES),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.filters |= FILTERS
        self._templates.globals |= {"version": VERSION, "research_use": RESEARCH_USE}

    def render(self, template: str, status_code: int = 200, /, **values: object) -> HTMLResponse:
        return HTMLResponse(self._templates.get_template(f"{template}.html").render(values), status_code)

    def hashes(self) -> dict[str, str]:
        if found := self.read_users():
            return found
        raise HTTPException(503, OFF)

    def read_users(self) -> dict[str, str]:
        """Why there are none is logged once."""
        try:
            found, why = self.users.hashes(), "It has no user. `pulmonode password` makes one."
            level = logging.INFO
        except SettingsError as error:
            found, why, level = {}, str(error), logging.WARNING
        if not found and why != self._told:
            logger.log(level, "The status page is off. %s", why)
        self._told = "" if found else why
        return found

    def address_of(self, request: Request) -> str:
        """Behind proxies, the last address that one of them added and that is none of theirs."""
        address = _parse(request.client.host if request.client else "")
        forwarded = ",".join(request.headers.getlist("x-forwarded-for")).split(",")
        while self._is_proxy(address) and forwarded and (earlier := _parse(forwarded.pop())):
            address = earlier
        return str(address or "0.0.0.0")

    def cookie(self, request: Request, purpose: str) -> tuple[str, bool]:
        """Its name, and whether it is for HTTPS alone. Browsers share cookies among a host's ports."""
        status = self.settings.status
        is_secure = bool(status.tls or (status.proxy and not _is_this_machine(_host(request))))
        return f"{'__Host-' if is_secure else ''}pulmonode-{self.settings.listener.port}-{purpose}", is_secure

    def refuse(self, request: Request, why: str, user: str = "") -> None:
        self.refusals.add(
            Act.REQUEST_REFUSED, Actor(user, self.address_of(request)), f"{route_of(request)}: {why}"
        )

    def admit(self, request: Request) -> None:
        """The checks that come before any login."""
        status, peer = self.settings.status, _parse(request.client.host if request.client else "")
        if status.proxy and not (self._is_proxy(peer) or (peer and peer.is_loopback)):
            self.refuse(request, "not through the proxy")
            raise HTTPException(403, "This page is served through its proxy only (status.proxy).")
        if not self._is_our_name(_host(request)):
            self.refuse(request, "an unknown host name")
            raise HTTPException(421, "The node does not know itself by this name. List it in status.names.")
        if request.method == "POST" and _is_cross_site(request):
            self.refuse(request, "from another site")
            raise HTTPException(403, "This request came from another site. Nothing was done.")

    def _is_proxy(self, address: Address | None) -> bool:
        return address is not None and any(address in network for network in self.settings.status.proxy)

    def _is_our_name(self, host: str) -> bool:
        """A name that a stranger points at our address would make his pages ours. TLS alone prevents it."""
        status = self.settings.status
        names = ("localhost", socket.gethostname().lower(), *status.names)
        return host in names or bool(_parse(host)) or bool(status.tls and not status.names)


def _is_cross_site(request: Request) -> bool:
    """Browsers send Sec-Fetch-Site over HTTPS and to loopback. Older ones send only Origin."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


@dataclass(frozen=True)
class Visit:
    """A request of someone who is logged in."""

    site: Site
    request: Request
    login: Login
    form: Mapping[str, str]

    @property
    def actor(self) -> Actor:
        return Actor(self.login.user, self.site.address_of(self.request))

    def record(self, act: Act, job_id: int | None = None, detail: str = "") -> None:
        audit.record_reading(self.site.history.database, act, self.actor, job_id, detail)

    def page(self, template: str, *, reload_seconds: float | None = None, **values: object) -> HTMLResponse:
        """Every page reloads once its login has ended, which takes the patients off an abandoned screen."""
        messages, self.login.messages = self.login.messages, []
        url = self.request.url.include_query_params(auto=1)
        seconds = reload_seconds or self.site.settings.status.idle_minutes * 60 + 1
        return self.site.render(
            template,
            login=self.login,
            node=self.site.settings.listener.ae_title,
            messages=messages,
            reload=f"{int(seconds)}; url={url.path}?{url.query}",
            **values,
        )


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    site.admit(request)
    return site


async def _form(request: Request) -> dict[str, str]:
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > MAX_FORM_BYTES:
            raise HTTPException(413, f"A form may have {MAX_FORM_BYTES:,} bytes.")
    # PostgreSQL takes no NUL in text.
    return {name: value.replace("\0", "") for name, value in parse_qsl(body.decode(errors="replace"))}


Admitted = Annotated[Site, Depends(_site)]
Form = Annotated[dict[str, str], Depends(_form)]


def _visit(site: Admitted, form: Form, request: Request) -> Visit:
    hashes, cookie = site.hashes(), request.cookies.get(site.cookie(request, "login")[0], "")
    login = site.logins.find(cookie, hashes, is_use="auto" not in request.query_params)
    if not login:
        site.refuse(request, "the login has ended" if cookie else "no login")
        raise NotLoggedIn
    if request.method == "POST" and not hmac.compare_digest(
        form.get("token", "").encode(), login.token.encode()
    ):
        site.refuse(request, "a form without its token", login.user)
        raise HTTPException(403, "This form is from an earlier login. Nothing was done. Reload the page.")
    request.state.user = login.user
    return Visit(site, request, login, form)


LoggedIn = Annotated[Visit, Depends(_visit)]
