"""Values as the pages write them."""

import re
from collections.abc import Callable
from datetime import datetime

from markupsafe import Markup, escape


def when(moment: str | float) -> str:
    """In the node's time zone."""
    if isinstance(moment, str):
        return moment[:19].replace("T", " ")
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M:%S}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def person(name: str) -> str:
    """Family^Given^Middle as "Family, Given Middle", in each of its scripts (PS3.5 6.2.1)."""
    groups = (
        " ".join(group.strip("^ ").replace("^", ", ", 1).replace("^", " ").split())
        for group in name.split("=")
    )
    return "=".join(filter(None, groups))


def sentence(text: str) -> Markup:
    """Reasons put commands and settings between backticks."""
    # On Markup itself, `re.sub` would escape the tags that it puts in.
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def label(key: str) -> str:
    return " ".join(word.upper() if word in ("seg", "sr", "pdf") else word for word in key.split("_"))


FILTERS: dict[str, Callable] = {each.__name__: each for each in (when, duration, person, sentence, label)}
