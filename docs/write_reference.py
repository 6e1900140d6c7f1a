"""Write the tables of docs/settings.md from the settings' types.

python docs/write_reference.py
"""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from pulmonode.config.schema import models_in
from pulmonode.config.secrets import Secret
from pulmonode.config.settings import Settings

PAGE = Path(__file__).with_name("settings.md")
MARK = "<!-- The rest is written by docs/write_reference.py, from the types in pulmonode/config. -->\n"


def blocks(model: type[BaseModel] = Settings, path: str = "") -> Iterator[tuple[str, type[BaseModel]]]:
    """Every block of the file, with the keys that lead to it."""
    yield path, model
    for name, field in model.model_fields.items():
        for inner in models_in(field.annotation):
            if inner is not Secret:
                yield from blocks(inner, f"{path}.{name}{_each(field.annotation)}".lstrip("."))


def _each(annotation: object) -> str:
    marks = {dict: ".NAME", tuple: "[]"}
    return marks.get(get_origin(annotation)) or "".join(map(_each, get_args(annotation)))


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel) or value in (None, (), {}):
        return ""
    return f"`{yaml.safe_dump([to_jsonable_python(value)], default_flow_style=True, width=999)[1:-2]}`"


def reference() -> str:
    paths: dict[type[BaseModel], list[str]] = {}
    for path, model in blocks():
        paths.setdefault(model, []).append(f"`{path}`" if path else "The top level")
    lines = []
    for model, names in paths.items():
        lines += ["", f"### {', '.join(dict.fromkeys(names))}"]
        if model.__doc__:
            lines += ["", " ".join(model.__doc__.split())]
        lines += ["", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in model.model_fields.items():
            lines.append(f"| `{key}` | {_default(field)} | {' '.join((field.description or '').split())} |")
    return "\n".join(lines) + "\n"


def page() -> str:
    return PAGE.read_text().partition(MARK)[0] + MARK + reference()


if __name__ == "__main__":
    PAGE.write_text(page())
