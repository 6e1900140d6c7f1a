"""Telling whether the files behind a result have changed, without reading them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

SHIPPED_WEIGHTS = Path(__file__).parents[1] / "models" / "weights"


def statuses(files: Iterable[Path]) -> str:
    """By size and time, as `rsync` judges."""
    return ascii([(path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in files])


def files_in(value: object) -> Iterator[Path]:
    """The files at or under every path in nested settings."""
    if isinstance(value, Path):
        yield from (path for path in (value, *sorted(value.rglob("*"))) if path.is_file())
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from files_in(inner)
