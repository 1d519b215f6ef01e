"""The table of options, gathered from the records' annotated fields, and filling a record from keywords."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast, get_type_hints

from perfnb.model.errors import UsageError, choose
from perfnb.model.flags import Command, Flag

_R = TypeVar("_R")


class Option(NamedTuple):
    field: str
    default: Any
    flag: Flag

    @property
    def name(self) -> str:
        """The flag itself, such as "--max-time"."""
        return self.flag.usage.partition(" ")[0]

    @property
    def placeholder(self) -> str:
        """The value's placeholder in the help. Empty for a switch."""
        return self.flag.usage.partition(" ")[2]

    @property
    def keywords(self) -> tuple[str, ...]:
        return self.flag.keywords or (self.name.lstrip("-").replace("-", "_"),)


def options_of(command: Command, *records: type) -> tuple[Option, ...]:
    """The options that these records declare and the command accepts."""
    return tuple(
        option for record in records for option in _declared(record) if command in option.flag.commands
    )


def check_keywords(keywords: Iterable[str], options: Iterable[Option]) -> None:
    known = [keyword for option in options for keyword in option.keywords]
    for keyword in keywords:
        choose("option", keyword, known)


def only(keywords: Mapping[str, Any], options: Iterable[Option]) -> dict[str, Any]:
    """The keywords that belong to these options."""
    known = {keyword for option in options for keyword in option.keywords}
    return {keyword: value for keyword, value in keywords.items() if keyword in known}


def read_record(record: type[_R], keywords: Mapping[str, object]) -> _R:
    """Build a record from the keywords that belong to it. ``None`` stands for the default."""
    fields = {}
    for option in _declared(cast(type, record)):
        given = [keyword for keyword in option.keywords if keywords.get(keyword) is not None]
        if len(given) > 1:
            raise UsageError(f"{' and '.join(given)} mean the same; give only one")
        if given:
            fields[option.field] = option.flag.read(option.name, keywords[given[0]])
    return record(**fields)


@cache
def _declared(record: type) -> tuple[Option, ...]:
    defaults = record()
    return tuple(
        Option(field, getattr(defaults, field), flag)
        for field, hint in get_type_hints(record, include_extras=True).items()
        for flag in getattr(hint, "__metadata__", ())
    )
