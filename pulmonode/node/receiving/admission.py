"""Who may send to the node, and who may report Storage Commitment to it."""

import ipaddress
import socket
import ssl

from pulmonode.config.destinations import DicomDestination
from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.listener.tls:
        return None
    try:
        context = settings.listener.tls.context()
    except SettingsError as error:
        raise SettingsError(f"listener.{error}") from None
    # Callers that wait in `select` take a session ticket for the start of an answer.
    context.num_tickets = 0
    return context


def is_sender(settings: Settings, title: str, address: str) -> bool:
    return _is_listed(settings, title, address) if settings.senders else parsed(address).is_loopback


def why_no_sender(settings: Settings, title: str) -> str:
    if any(sender.ae_title == title for sender in settings.senders):
        return "`senders` has its title, but with another address"
    return "it is not among the `senders`"


def answers_for(settings: Settings, title: str, address: str) -> list[str]:
    """The destinations whose commitment this caller may report.

    An archive that calls from another address than the one we call is vouched for by `senders`.
    """
    return [
        name
        for name, to in settings.destinations.items()
        if isinstance(to, DicomDestination)
        and to.commitment
        and to.committer.ae_title == title
        and (_is_listed(settings, title, address) or parsed(address) in addresses_of(to.committer.host))
    ]


def _is_listed(settings: Settings, title: str, address: str) -> bool:
    return any(
        sender.ae_title == title and (sender.host is None or parsed(address) in sender.host)
        for sender in settings.senders
    )


def addresses_of(host: str) -> set[Address]:
    try:
        return {parsed(str(found[4][0])) for found in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()


def parsed(address: str) -> Address:
    given = ipaddress.ip_address(address)
    return getattr(given, "ipv4_mapped", None) or given
