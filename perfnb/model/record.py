"""The base of every record, and how records leave the process.

Text from outside, such as an undecodable file name, may hold lone surrogates, which UTF-8 cannot encode.
Records keep such text as it came. It is escaped on output, so code that makes a record need not care.
Text that ``live_only`` has marked is dropped at the same point, unless the output is the live card.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from perfnb.model.live_text import as_live, as_stored

T = TypeVar("T")


class Record(msgspec.Struct, frozen=True):
    """An immutable value that serialises to JSON. ``None`` always means "not measured"."""


def printable(value: T) -> T:
    """Prepare text or a record for storage: drop live-only text, and escape lone surrogates."""
    return _encodable(value, as_stored)


def printable_live(value: T) -> T:
    """Prepare text or a record for the screen, keeping live-only text. The result must not be stored."""
    return _encodable(value, as_live)


def printable_json(value: object) -> bytes:
    """A record as JSON, as ``printable`` leaves it."""
    try:
        return msgspec.json.encode(value)
    except (UnicodeEncodeError, TypeError):
        return msgspec.json.encode(_escaped(value, as_stored))


def to_message(record: object) -> str:
    """A record as ASCII, for another of perfnb's processes. Its paths and names arrive unchanged."""
    return json.dumps(msgspec.to_builtins(record))


def from_message(message: str | bytes, kind: type[T]) -> T:
    return msgspec.convert(json.loads(message), kind)


def _encodable(value: T, read: Callable[[str], str]) -> T:
    """Make every string in a value encodable as UTF-8. Parts that need no change are not copied."""
    try:
        msgspec.json.encode(value)  # far quicker than a walk in Python
    except (UnicodeEncodeError, TypeError):  # it refuses a subclass of str too, such as NumPy's
        escaped: T = _escaped(value, read)
        return escaped
    return value


def _escaped(value: Any, read: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return read(value).encode("utf-8", "backslashreplace").decode("utf-8")
    if isinstance(value, msgspec.Struct):
        return type(value)(*(_encodable(field, read) for field in msgspec.structs.astuple(value)))
    if isinstance(value, dict):
        return {_encodable(key, read): _encodable(item, read) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_encodable(item, read) for item in value)
    return value
