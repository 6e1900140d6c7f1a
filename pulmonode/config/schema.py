"""Reading YAML into typed settings, with errors that name the key and suggest the fix."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from pulmonode.errors import SettingsError

MAX_FILE_BYTES = 1_000_000

# pydantic's own messages name Python's types.
_PLAIN_WORDS = {
    "tuple_type": "write a list, as in [a, b] or with a line '- item' for each",
    "dict_type": "write a block of lines of the form 'name: value'",
    "model_type": "write a block of lines of the form 'key: value'",
}

Model = TypeVar("Model", bound=BaseModel)


class Unquotable(ValueError):
    """A bad value that the message must not repeat, since it may be a password."""


class Section(BaseModel):
    """A block of settings: frozen, and with no room for an unknown key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class _Loader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would silently drop a block of settings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key '{key.value}' is given twice; keep one", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, object]:
    """The mapping in a YAML file. An empty file is an empty mapping."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SettingsError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes for settings")
        with path.open("rb") as stream:
            content = yaml.load(stream, _Loader)
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, dict | None):
        raise SettingsError(f"{path} must hold lines of the form 'key: value'")
    return content or {}


def validate(
    model: type[Model],
    content: Mapping[str, object],
    *,
    source: str | Path,
    context: Mapping[str, object] | None = None,
) -> Model:
    """Build `model`, or raise one SettingsError that lists every wrong key in `source`."""
    try:
        return model.model_validate(content, context=context)
    except ValidationError as error:
        problems = "".join(f"\n  {_explain(model, detail)}" for detail in error.errors())
        raise SettingsError(f"{source}:{problems}") from None


def _explain(model: type[BaseModel], detail: ErrorDetails) -> str:
    key = ".".join(str(part) for part in detail["loc"])
    if detail["type"] == "extra_forbidden":
        known = sorted(_keys_at(model, detail["loc"][:-1]))
        close = difflib.get_close_matches(str(detail["loc"][-1]).lower(), known, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else f"The keys here are: {', '.join(known)}."
        return f"{key}: unknown key. {hint}"
    if detail["type"] == "missing":
        return f"{key}: missing. Add this key."
    message = _PLAIN_WORDS.get(detail["type"]) or detail["msg"].removeprefix("Value error, ")
    quotable = not isinstance(detail.get("ctx", {}).get("error"), Unquotable)
    if quotable and isinstance(detail["input"], str | int | float | None):
        message += f" (found {detail['input']!r})"
    return f"{key}: {message}" if key else message


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> dict[str, object]:
    """The keys of the block at `location`. List indices and the user's own names are stepped over."""
    keys = _keys_of(model)
    for part in location:
        if part in keys:
            keys = {
                name: kind for inner in models_in(keys[str(part)]) for name, kind in _keys_of(inner).items()
            }
    return keys


def _keys_of(model: type[BaseModel]) -> dict[str, object]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)
