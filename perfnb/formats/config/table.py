"""Taking typed values from a TOML table, with errors that name the file and the key."""

import difflib
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import msgspec

from perfnb.model.errors import FormatError, UsageError, choose, suggest
from perfnb.model.flags import one_or_many
from perfnb.model.units import Dimension, parse_fraction, parse_quantity

_T = TypeVar("_T")
_MAX_NUMBER = 10**18
_IN_RANGE = msgspec.Meta(ge=0, le=_MAX_NUMBER)
_Amount = Annotated[int, _IN_RANGE] | Annotated[float, _IN_RANGE]
_MIN_SIMILARITY = 0.75
"""How similar a key must be to one of perfnb's to count as a typo, and not as another tool's key."""


def near_miss(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), 1, _MIN_SIMILARITY)), None)


@dataclass(frozen=True)
class Table:
    file: Path
    place: str
    """The table's position in the file, such as "assertions[2]", counting from 1."""
    values: Mapping[str, object]
    unused: list[str] = field(default_factory=list)
    """The names of other tools' tables and keys. All the tables of a file share it."""

    def refuse(self, key: str | None, problem: str) -> NoReturn:
        where = self.place if key is None else self._name(key)
        raise FormatError(f"{self.file}: {where}: {problem}" if where else f"{self.file}: {problem}")

    def only(self, keys: Collection[str], help_text: str | None = None) -> "Table":
        """Refuse unknown keys. In a table of limits, an ignored key would be a check that never runs."""
        for key in self.values:
            if key not in keys:
                hint = suggest(key.lower(), keys) or f"; {help_text or 'the keys are ' + ', '.join(keys)}"
                self.refuse(None, f"unknown key {_shown(key)}{hint}")
        return self

    def shared(self, keys: Collection[str], others: Collection[str] = ()) -> "Table":
        """Allow other tools' keys, but refuse likely typos.

        ``others`` are known to be theirs, however similar.
        """
        for key, value in self.values.items():
            if key in keys:
                continue
            if key not in others and (near := near_miss(key, keys)):
                self.refuse(None, f"unknown key {_shown(key)}; did you mean {near!r}?")
            self.unused.append(f"[{self._name(key)}]" if isinstance(value, dict) else self._name(key))
        return self

    def need(self, *keys: str) -> None:
        """Require at least one of these keys."""
        if not any(key in self.values for key in keys):
            self.refuse(None, f"it needs {' or '.join(keys)}")

    def one_of(self, *keys: str) -> str:
        """Which of these alternative keys is given, or the first."""
        given = [key for key in keys if key in self.values]
        if len(given) > 1:
            self.refuse(None, f"give {given[0]} or {given[1]}, not both")
        return (given or keys)[0]

    def get(self, key: str, kind: Any, what: str) -> Any:
        """The value, checked against the type ``kind``, which ``what`` describes. ``None`` if absent."""
        try:
            return msgspec.convert(self.values[key], kind) if key in self.values else None
        except msgspec.ValidationError:
            self._wrong(key, what)

    def table(self, key: str) -> "Table":
        return Table(self.file, self._name(key), self.get(key, dict, "a table") or {}, self.unused)

    def tables(self, key: str) -> list["Table"]:
        items = self.get(key, list[dict[str, Any]], f"a list of tables, each headed [[{self._name(key)}]]")
        return [
            Table(self.file, f"{self._name(key)}[{number}]", item, self.unused)
            for number, item in enumerate(items or (), start=1)
        ]

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.get(key, bool, "true or false")) if key in self.values else default

    def text(self, key: str) -> str | None:
        value: str | None = self.get(key, str, "a string")
        if value is not None and not (value.strip() and value.isprintable()):
            self._wrong(key, "one line of text")
        return value

    def needed_text(self, key: str) -> str:
        self.need(key)
        return self.text(key) or ""

    def prose(self, key: str) -> str | None:
        return " ".join((self.get(key, str, "a string") or "").split()) or None

    def texts(self, key: str) -> tuple[str, ...] | None:
        value = self.get(key, str | list[str], "a string or a list of strings")
        return None if value is None else tuple(dict.fromkeys(one_or_many(value)))

    def choice(self, key: str, what: str, meanings: Mapping[str, _T]) -> _T | None:
        word = self.text(key)
        return None if word is None else self._meaning(key, what, word, meanings)

    def choices(self, key: str, what: str, meanings: Mapping[str, _T]) -> tuple[_T, ...] | None:
        words = self.texts(key)
        if words is None:
            return None
        return tuple(dict.fromkeys(self._meaning(key, what, word, meanings) for word in words))

    def path(self, key: str) -> str | None:
        """Read a path, and resolve it against the config file's folder."""
        text = self.text(key)
        if text is None:
            return None
        return os.path.normpath(self.file.parent / os.path.expanduser(text.replace("\\", "/")))

    def number(self, key: str, what: str = "a number") -> float | None:
        if self.get(key, int | float, what) is None:
            return None
        number: float = self.get(key, _Amount, f"a number from 0 to {_MAX_NUMBER:.0e}")
        return abs(number)  # TOML has -0.0

    def quantity(self, key: str, dimension: Dimension, unit: str) -> str | None:
        """Read an amount, in the form that a budget uses.

        A bare number is in ``unit``; a string has its own.
        """
        if key not in self.values:
            return None
        example = {"seconds": '"2 ms"', "bytes": '"50 MB"', "count": None}[dimension]
        if not example or (unit and not isinstance(self.values[key], str)):
            return f"{str(self.number(key)).removesuffix('.0')}{unit}"
        words = self.get(key, str, f"a string with a unit, such as {example}").split()
        try:
            parse_quantity(" ".join(words), dimension)
        except UsageError as error:
            self.refuse(key, f"{error}; it must be {'a number, or ' * bool(unit)}a string like {example}")
        return "".join(words)

    def fraction(self, key: str, whole: int, *, capped: bool = False) -> float | None:
        """Read a fraction: a bare number out of ``whole``, or a percentage such as "10%"."""
        value = self.values.get(key)
        if isinstance(value, str) and value.strip().endswith("%"):
            try:
                share = parse_fraction(" ".join(value.split()))
            except UsageError as error:
                self.refuse(key, str(error))
        elif (number := self.number(key, 'a number, or a string like "10%"')) is None:
            return None
        else:
            share = number / whole
        if share > (1 if capped else _MAX_NUMBER):
            self._wrong(key, f"a share from 0 to {whole}" if capped else "a smaller percentage")
        return share

    def _meaning(self, key: str, what: str, word: str, meanings: Mapping[str, _T]) -> _T:
        try:
            return meanings[choose(what, word.lower(), meanings)]
        except UsageError as error:
            self.refuse(key, str(error))

    def _wrong(self, key: str, what: str) -> NoReturn:
        self.refuse(key, f"it must be {what}, not {_shown(self.values[key])}")

    def _name(self, key: str) -> str:
        plain = key if key.isprintable() and key else _shown(key)
        return f"{self.place}.{plain}" if self.place else plain


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, bool):
        return str(value).lower()
    try:
        text = repr(value) if isinstance(value, str | list) else str(value)
    except ValueError:  # Python will not write an integer of thousands of digits
        return "a huge number"
    return text if len(text) <= 60 else f"{text[:59]}…"
