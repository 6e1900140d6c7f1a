"""What `check` tries, without sending anything."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from pulmonode.config.settings import Settings
from pulmonode.node.delivery.outlets import outlet_of
from pulmonode.node.delivery.outlets.interface import Finding
from pulmonode.node.receiving.admission import tls_context
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database


def probes(settings: Settings) -> Iterator[tuple[str, str, Callable[[], list[Finding]]]]:
    """A name, an address, and a function that may raise TryLater or SettingsError."""
    if to := settings.database:
        yield "database", f"{to.name} on {to.host}, port {to.port}", partial(_database, settings)
    if settings.listener.tls:
        yield "listener", "over TLS", partial(_listener, settings)
    for name, destination in settings.destinations.items():
        yield name, destination.address, partial(_destination, name, settings)


def try_data_folder(settings: Settings) -> None:
    """Raises SettingsError where the node would."""
    DataFolder(settings.data_dir).require_usable()
    if not settings.database:
        Database.of(settings).close()


def _database(settings: Settings) -> list[Finding]:
    with closing(Database.of(settings)) as database:
        is_bound = database.goes_with(DataFolder(settings.data_dir))
    return [(True, "goes with the data folder" if is_bound else "lets the node in, and has no jobs yet")]


def _listener(settings: Settings) -> list[Finding]:
    context = tls_context(settings)
    callers = "must show a certificate" if context and context.verify_mode else "need no certificate"
    return [(True, f"has its certificate and key. Callers {callers}")]


def _destination(name: str, settings: Settings) -> list[Finding]:
    return outlet_of(name, settings).probe()
