"""What must be equal on two machines for a series to get the same result on either."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

from pulmonode.config.objects import ObjectOptions
from pulmonode.config.settings import Settings
from pulmonode.config.stamps import SHIPPED_WEIGHTS, files_in, statuses
from pulmonode.errors import SettingsError
from pulmonode.version import VERSION

Terms = dict[str, str]
"""The version, and a hash of each other thing, by the words that a message has for it."""


def terms_of(settings: Settings) -> Terms:
    """As the files are now."""
    profiles = functools.cache(settings.load_profiles)
    options = set(ObjectOptions.model_fields)
    parts: dict[str, Callable[[], object]] = {
        # Their paths are part of a result's UID.
        "profiles": lambda: sorted(zip(settings.profiles, (each.sha256 for each in profiles()), strict=True)),
        "weights": lambda: _contents(
            [SHIPPED_WEIGHTS, *(each.model_dump(exclude={"models", "clinical"}) for each in profiles())]
        ),
        "models": lambda: _contents([each.model_dump(include={"models"}) for each in profiles()]),
        "clinical table": lambda: _contents([each.model_dump(include={"clinical"}) for each in profiles()]),
        "object options": lambda: sorted(
            (name, to.model_dump_json(include=options)) for name, to in settings.destinations.items()
        ),
        "analysis.tries, kills or lease_seconds": lambda: settings.analysis.model_dump_json(
            include={"tries", "kills", "lease_seconds"}
        ),
    }
    return {"version": VERSION} | {name: _hash(part) for name, part in parts.items()}


def difference(ours: Mapping[str, str], nodes: Mapping[str, str]) -> str:
    """Why a worker must take no jobs, or ""."""
    if ours["version"] != nodes["version"]:
        return f"It has version {ours['version']}, and the node has {nodes['version']}."
    names = [name for name in {**ours, **nodes} if ours.get(name) != nodes.get(name)]
    return f"It differs from the node in: {'; '.join(names)}." if names else ""


def _hash(part: Callable[[], object]) -> str:
    try:
        return hashlib.sha256(ascii(part()).encode()).hexdigest()
    except (SettingsError, OSError):
        return "unreadable"


def _contents(settings: object) -> list[tuple[str, str]]:
    return sorted({(path.name, _content(path, statuses([path]))) for path in files_in(settings)})


@functools.lru_cache(maxsize=4096)
def _content(path: Path, _status: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
