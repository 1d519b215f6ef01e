"""The base of every record."""

from typing import Any, TypeVar

import msgspec


class Record(msgspec.Struct, frozen=True):
    """An immutable value that serialises to JSON. ``None`` always means "not measured"."""


T = TypeVar("T")


def printable(value: T) -> T:
    """The same text or record with lone surrogates escaped. Undecodable file names carry them."""
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.convert(_escaped(msgspec.to_builtins(value)), type(value))
    return value


def _escaped(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode("utf-8")
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    return list(map(_escaped, value)) if isinstance(value, list | tuple) else value
