"""Declaring an option, and reading its value.

An option is a field of a record, annotated with a ``Flag``. The magics, the Python keywords, the command
line and the help all come from those annotations.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

from perfnb.model.errors import UsageError, choose
from perfnb.model.units import Dimension, parse_fraction, parse_quantity

Command = Literal["check", "bench", "tune", "record", "run"]
"""A command that can take options. "check" includes ``compare`` and ``sweep``, and "run" is ``perfnb run``.
"""

Syntax = Literal["text", "budget", "object", "expression"]
"""How a value is written on a magic's line. The last two are Python, and an expression may hold spaces."""

Reader = Callable[[str, Any], Any]
"""Converts a flag's name and the user's value to the field's value, or raises ``UsageError``."""


def switch(flag: str, value: object) -> bool:
    return bool(value)


def unchanged(flag: str, value: object) -> object:
    return value


class Flag(NamedTuple):
    usage: str
    """The flag and its placeholder, as in "--max-time T". Without a placeholder it is a switch."""
    help: str
    read: Reader = switch
    commands: tuple[Command, ...] = ("check", "bench", "tune")
    repeatable: bool = False
    keywords: tuple[str, ...] = ()
    """Its Python keywords, if they differ from the flag's name with underscores."""
    syntax: Syntax = "text"
    tuning_help: str | None = None
    """The help text for a search, if the flag means something else there."""


def amount(dimension: Dimension) -> Reader:
    """Make a reader for a number of zero or more, or for text with a unit."""

    def read(flag: str, value: object) -> float:
        if isinstance(value, str):
            try:
                return parse_quantity(value, dimension)
            except UsageError as error:
                raise UsageError(f"{flag}: {error}") from None
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise UsageError(f"{flag} takes a finite number of zero or more, not {value!r}")
        return float(value)

    return read


seconds, size, number = amount("seconds"), amount("bytes"), amount("count")


def count(flag: str, value: object) -> int:
    """Read a count of one or more, written as any number may be, such as 1e6."""
    if (found := number(flag, value)) < 1:
        raise UsageError(f"{flag} takes a count of 1 or more, not {value!r}")
    return int(found)


def whole(least: int, most: int = 100_000) -> Reader:
    def read(flag: str, value: Any) -> int:
        try:
            found = int(value) if isinstance(value, str) else operator.index(value)
        except (TypeError, ValueError):
            found = None
        if found is None or isinstance(value, bool) or not least <= found <= most:
            raise UsageError(f"{flag} takes a whole number from {least} to {most:,}, not {value!r}")
        return found

    return read


def percentage(flag: str, value: object) -> float:
    try:
        share = parse_fraction(value) if isinstance(value, str) else number(flag, value)
    except UsageError:
        share = None
    if share is None or not 0 < share < 1:
        raise UsageError(f"{flag} takes a percentage between 0% and 100%, such as 2%, not {value!r}")
    return float(share)


def one_or_many(value: object) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def strings(keyword: str, value: object) -> tuple[str, ...]:
    items = one_or_many(value)
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{keyword} takes a string or a list of strings, not {value!r}")
    return tuple(dict.fromkeys(map(str, items)))


def words(flag: str, value: object) -> tuple[str, ...]:
    """Read a list of words from strings, each of which may hold several separated by commas."""
    texts = strings(flag.removeprefix("--"), value)
    return tuple(dict.fromkeys(word.strip() for text in texts for word in text.split(",")))


def any_of(what: str, choices: Sequence[str]) -> Reader:
    return lambda flag, value: tuple(choose(what, word, choices) for word in words(flag, value))


def variables(flag: str, value: object) -> tuple[str, ...]:
    names = words(flag, value)
    for name in names:
        if not name.isidentifier():
            raise UsageError(f"{flag} takes a variable's name, not {name!r}")
    return names
