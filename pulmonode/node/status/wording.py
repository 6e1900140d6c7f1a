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
    """ "Family^Given^Middle=..." (PS3.5 6.2.1) as "Family, Given Middle"."""
    family, _, rest = next(filter(None, name.split("=")), "").partition("^")
    return ", ".join(filter(None, (family.strip(), " ".join(rest.replace("^", " ").split()))))


def sentence(text: str) -> Markup:
    """Reasons put commands and settings between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))


def label(key: str) -> str:
    return key.replace("_", " ")


FILTERS: dict[str, Callable] = {each.__name__: each for each in (when, duration, person, sentence, label)}
