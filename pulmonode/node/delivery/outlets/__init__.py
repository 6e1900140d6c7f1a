"""The ways out, one module for each kind of destination."""

import importlib

from pulmonode.config.settings import Settings
from pulmonode.errors import SettingsError
from pulmonode.node.delivery.outlets.interface import Outlet


def outlet_of(name: str, settings: Settings) -> Outlet:
    """Raises SettingsError if a secret or certificate of the destination cannot be read."""
    destination = settings.destinations[name]
    module = importlib.import_module(f"{__name__}.{destination.OUTLET}")
    try:
        return module.create(destination, settings)
    except SettingsError as error:
        raise SettingsError(f"destinations.{name}.{error}") from None
