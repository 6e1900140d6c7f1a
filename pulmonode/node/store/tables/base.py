"""How Python's types are stored."""

from enum import StrEnum

from sqlalchemy import Double, Enum
from sqlalchemy.orm import DeclarativeBase

from pulmonode.node.store.column_types import Document, Number, Words


class Base(DeclarativeBase):
    type_annotation_map = {  # noqa: RUF012
        str: Words,
        int: Number,
        float: Double,
        StrEnum: Enum(
            StrEnum, native_enum=False, length=16, values_callable=lambda kind: [each.value for each in kind]
        ),
        list[str]: Document,
    }
