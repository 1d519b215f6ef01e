"""The base of every record, and how records leave the process.

Text from outside, such as an undecodable file name, may hold lone surrogates, which UTF-8 cannot encode.
Records keep such text as it came. It is escaped on output, so code that makes a record need not care.
"""

import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


class Record(msgspec.Struct, frozen=True):
    """An immutable value that serialises to JSON. ``None`` always means "not measured"."""


def printable(value: T) -> T:
    """The same text or record, with lone surrogates escaped. Parts that have none are not copied."""
    try:
        msgspec.json.encode(value)  # far quicker than a walk in Python
    except (UnicodeEncodeError, TypeError):  # it refuses a subclass of str too, such as NumPy's
        escaped: T = _escaped(value)
        return escaped
    return value


def printable_json(value: object) -> bytes:
    """A record as JSON, with lone surrogates escaped as ``printable`` does it."""
    try:
        return msgspec.json.encode(value)
    except (UnicodeEncodeError, TypeError):
        return msgspec.json.encode(_escaped(value))


def to_message(record: object) -> str:
    """A record as ASCII, for another of perfnb's processes. Its paths and names arrive unchanged."""
    return json.dumps(msgspec.to_builtins(record))


def from_message(message: str | bytes, kind: type[T]) -> T:
    return msgspec.convert(json.loads(message), kind)


def _escaped(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode("utf-8")
    if isinstance(value, msgspec.Struct):
        return type(value)(*map(printable, msgspec.structs.astuple(value)))
    if isinstance(value, dict):
        return {printable(key): printable(item) for key, item in value.items()}
    return type(value)(map(printable, value)) if type(value) in (list, tuple) else value
