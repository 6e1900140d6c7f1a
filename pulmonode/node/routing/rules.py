"""What the rules say of a series."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydicom import Dataset
from pydicom.multival import MultiValue

from pulmonode.config.rules import Condition, Rule
from pulmonode.config.settings import Settings
from pulmonode.errors import NothingToAnalyse
from pulmonode.node.routing.affirmation import affirms

# Above the longest that the standard allows for a description or a reason of type LT.
MAX_TEXT_CHARACTERS = 10_240


@dataclass(frozen=True)
class Route:
    profile: str
    destinations: tuple[str, ...]
    rule: str | None
    priority: int = 0
    choice: str = "best"
    """Or "all", or "reconstruction" and the name that the rule gives it."""

    def __str__(self) -> str:
        why = f"rule '{self.rule}'" if self.rule else "no rule matched"
        priority = f", priority {self.priority}" if self.priority else ""
        return f"profile {self.profile}, to {', '.join(self.destinations)}{priority} ({why})"


def route(header: Dataset, settings: Settings, *, sender: str, called: str) -> Route:
    """The first rule that matches decides. What it leaves open comes from the top of the settings.

    Raises NothingToAnalyse if that rule does not want the series.
    """
    for rule in settings.rules:
        if _matches(rule, header, sender, called):
            destinations = tuple(dict.fromkeys(rule.destinations or settings.destinations))
            profile = rule.profile or settings.profile
            return Route(profile, destinations, rule.name, rule.priority, _choice(rule, header))
    return Route(settings.profile, tuple(settings.destinations), None)


def _choice(rule: Rule, header: Dataset) -> str:
    if rule.series == "none":
        raise NothingToAnalyse(f"The rule '{rule.name}' says not to analyse it.")
    if isinstance(rule.series, str):
        return rule.series
    for name, conditions in rule.series.items():
        if all(_holds(condition, header) for condition in conditions):
            return f"reconstruction '{name}'"
    names = ", ".join(rule.series)
    raise NothingToAnalyse(f"It is none of the reconstructions that the rule '{rule.name}' names: {names}.")


def _matches(rule: Rule, header: Dataset, sender: str, called: str) -> bool:
    return (
        (rule.sender is None or sender in rule.sender)
        and (rule.called is None or called in rule.called)
        and all(_holds(condition, header) for condition in rule.where)
    )


def _holds(condition: Condition, header: Dataset) -> bool:
    values = [value for path in condition.attribute for value in _values(header, path.split("."))]
    if any(word.casefold() in value for word in condition.unless or () for value in values):
        return False
    if condition.affirms and not (
        all(len(value) <= MAX_TEXT_CHARACTERS for value in values) and affirms(values, condition.affirms)
    ):
        return False
    return any(_passes(condition, value) for value in values or [""])


def _passes(condition: Condition, value: str) -> bool:
    number = _number(value)
    return (
        (not condition.equals or any(value == x.casefold() or number == _number(x) for x in condition.equals))
        and (not condition.contains or any(part.casefold() in value for part in condition.contains))
        and (condition.at_least is None or number >= condition.at_least)
        and (condition.at_most is None or number <= condition.at_most)
    )


def _number(text: str) -> float:
    """NaN, which fails every comparison, for what is no number."""
    try:
        return float(text)
    except ValueError:
        return float("nan")


def _values(dataset: Dataset, keywords: list[str]) -> Iterator[str]:
    value = dataset.get(keywords[0])
    if value is None:
        return
    if keywords[1:]:
        for item in value:
            yield from _values(item, keywords[1:])
    else:
        for one in value if isinstance(value, MultiValue | list) else [value]:
            yield str(one).strip().casefold()
