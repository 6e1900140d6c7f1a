"""Where the status page, /health and /metrics are served, and who may log in."""

from typing import Annotated, Self

from pydantic import AfterValidator, IPvAnyAddress, IPvAnyNetwork, model_validator

from pulmonode.config.paths import Location
from pulmonode.config.secrets import Secret
from pulmonode.config.tls import ServerTls
from pulmonode.config.values import OneOrMore, Port, Positive, Text, Values

USUAL_PORT = 8112


def _check_name(name: str) -> str:
    if any(each in name for each in "/:* "):
        raise ValueError("give a host name alone, as in pulmonode.example.org")
    return name.lower().rstrip(".")


class StatusSettings(Values):
    port: Port | None = None
    """The TCP port. Left out, it is 8112 or, if that is taken, a free one that the log names."""
    host: IPvAnyAddress | None = None
    """The address to listen on. Left out, it is all with `tls` or with a `proxy` on another machine, and
    otherwise loopback."""
    tls: ServerTls | None = None
    """Serve HTTPS."""
    proxy: OneOrMore[IPvAnyNetwork] = ()
    """The addresses or networks of a proxy that serves HTTPS in front. Only it, and this machine, get the
    page, and its X-Forwarded-For is believed."""
    names: OneOrMore[Annotated[Text, AfterValidator(_check_name)]] = ()
    """The host names by which browsers call the page. IP addresses, localhost and this machine's own name
    need no entry."""
    users: Location | None = None
    """The file of users and password hashes that `pulmonode init` and `pulmonode password` write. Left out,
    it lies beside the settings file and has its name, with the ending .users."""
    password: Secret | None = None
    """A [secret](#secrets) of 12 or more characters as the password of `admin`, in place of that file's."""
    idle_minutes: Positive = 30
    """A login ends after this long without a request, and after 12 hours in any case."""

    @model_validator(mode="after")
    def _is_protected(self) -> Self:
        if self.host and not self.host.is_loopback and not (self.tls or self.proxy):
            raise ValueError("the page shows patient data, so give `tls` or `proxy` to open it to a network")
        return self

    @property
    def listen_host(self) -> str:
        is_open = self.tls or any(not network.is_loopback for network in self.proxy)
        return str(self.host or ("0.0.0.0" if is_open else "127.0.0.1"))
