"""Columns that take the same values, and give the same answers, in SQLite and in PostgreSQL.

A value that the database refused would fail its transaction on every try, and hold up all that shares it.
"""

import hashlib
import json
import re

from sqlalchemy import BigInteger, Dialect, Integer, Text, TypeDecorator

ESCAPE = "\uffff"
"""Unicode keeps it for a program's own use."""
LONGEST_KEY = 600
"""An entry of a PostgreSQL index holds 2,704 bytes."""
LARGEST = 2**63 - 1

_UNSTORABLE = re.compile(f"[\0\ud800-\udfff{ESCAPE}]")
_ESCAPED = re.compile(f"{ESCAPE}([0-9a-f]{{4}})")


class Words(TypeDecorator[str]):
    """Any string, with NULs and lone surrogates too. The migrations have it sort by code point."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _UNSTORABLE.sub(lambda found: f"{ESCAPE}{ord(found[0]):04x}", value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)


class Key(Words):
    """Indexed text of any length. A long one ends in its hash, so it is still found and told from others."""

    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        value = super().process_bind_param(value, dialect)
        if value and len(value) > LONGEST_KEY:
            digest = hashlib.sha256(value.encode()).hexdigest()
            return value[: LONGEST_KEY - len(digest)] + digest
        return value


class Number(TypeDecorator[int]):
    """What lies beyond 64 bits counts as their limit."""

    # Only SQLite's INTEGER, which has 64 bits, numbers its rows.
    impl = BigInteger().with_variant(Integer(), "sqlite")
    cache_ok = True

    def process_bind_param(self, value: int | None, dialect: Dialect) -> int | None:
        return value and max(-LARGEST, min(value, LARGEST))


class Document(TypeDecorator[object]):
    """JSON as text, since PostgreSQL's own type has neither NaN nor a test for equality."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: object, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> object:
        return None if value is None else json.loads(value)
