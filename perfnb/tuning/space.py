"""The configurations of a search. A space is indexed like a number, and is listed only if it is small."""

from __future__ import annotations

import keyword
import math
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from perfnb.model.errors import UsageError, suggest
from perfnb.model.tuning import Label, configuration_name

OUTSIDE = -1
"""The position of a reference that is no part of the space."""

_MAX_TESTS = 200_000  # of the constraints, in one search for configurations
_MAX_VALUES = 1_000_000
_MAX_LABEL_CHARACTERS = 48
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")

Constraint = Callable[[dict[str, Any]], bool]


class Configuration(NamedTuple):
    position: int
    params: dict[str, Any]
    labels: tuple[Label, ...]

    @property
    def name(self) -> str:
        return configuration_name(self.params, self.labels)


class Space:
    def __init__(self, axes: object, constraints: Sequence[Constraint] = ()) -> None:
        if not isinstance(axes, Mapping) or not axes:
            raise UsageError('the space must name a parameter and its values, as in {"block": [64, 128]}')
        self.axes = {_name(name): _values(name, values) for name, values in axes.items()}
        self.size = math.prod(map(len, self.axes.values()))
        self._labels = {name: _labels(values) for name, values in self.axes.items()}
        self._constraints = constraints

    def at(self, position: int) -> Configuration:
        """The last parameter varies fastest."""
        places, rest = {}, position
        for name in reversed(self.axes):
            rest, places[name] = divmod(rest, len(self.axes[name]))
        params = {name: values[places[name]] for name, values in self.axes.items()}
        return Configuration(position, params, tuple(self._labels[name][places[name]] for name in params))

    def choose(self, most: int, seed: int) -> tuple[list[Configuration], bool]:
        """Up to ``most`` that meet the constraints, in order, and whether they are only a sample."""
        generator = random.Random(seed)
        if self.size <= (max(most, _MAX_TESTS) if self._constraints else 2 * most):
            chosen = [each.position for each in self._allowed(range(self.size))]
            if sampled := len(chosen) > most:
                chosen = [chosen[0], *sorted(generator.sample(chosen[1:], most - 1))]
        else:
            sampled = True
            found = {
                each.position for each in islice(self._allowed(range(min(self.size, _MAX_TESTS // 10))), 1)
            }
            draws = self._allowed(generator.randrange(self.size) for _ in range(max(_MAX_TESTS, 4 * most)))
            while len(found) < most and (drawn := next(draws, None)):
                found.add(drawn.position)
            chosen = sorted(found)
        if not chosen:
            among = f"{_MAX_TESTS:,} drawn at random" if sampled else f"the {self.size:,}"
            raise UsageError(f"no configuration among {among} meets --where")
        return [self.at(position) for position in chosen], sampled

    def find(self, given: Mapping[str, Any], default: Configuration) -> Configuration:
        """The configuration with these values, and ``default``'s for the rest. It may lie outside."""
        for name in given:
            if name not in self.axes:
                raise UsageError(f"--reference: {name!r} is no parameter{suggest(str(name), self.axes)}")
        params, position = default.params | dict(given), 0
        for name, values in self.axes.items():
            place = _place(params[name], values)
            if place is None:
                return Configuration(OUTSIDE, params, tuple(map(label_of, params.values())))
            position = position * len(values) + place
        return self.at(position)

    def _allowed(self, positions: Iterable[int]) -> Iterator[Configuration]:
        for configuration in map(self.at, positions):
            try:
                allowed = all(constraint(configuration.params) for constraint in self._constraints)
            except Exception as error:
                raise UsageError(
                    f"--where raised {type(error).__name__} ({error}) for {configuration.name}"
                ) from None
            if allowed:
                yield configuration


def label_of(value: Any) -> Label:
    """The value itself where JSON can hold it, or else a short name that is the same in every process."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.number | numpy.bool_ | numpy.str_):
        value = value.item()
    plain: Label = value
    if value is None or type(value) is bool or (type(value) is int and abs(value) < 2**63):
        return plain
    if type(value) is float and math.isfinite(value):
        return plain
    if isinstance(value, partial):
        arguments = [*map(repr, value.args), *(f"{key}={item!r}" for key, item in value.keywords.items())]
        text = f"{label_of(value.func)}({', '.join(arguments)})"
    elif type(value) is str or (numpy and isinstance(value, numpy.dtype)):
        text = str(value)
    else:
        name = getattr(value, "__name__", None)
        text = name.strip("<>") if isinstance(name, str) else _ADDRESS.sub("", repr(value))
    if not text.isprintable():
        text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= _MAX_LABEL_CHARACTERS else text[: _MAX_LABEL_CHARACTERS - 1] + "…"


def _name(name: object) -> str:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"a parameter's name must be a Python name, not {name!r}")
    return name


def _values(name: str, given: object) -> Sequence[Any]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise UsageError(f"{name} takes a list of values, not {label_of(given)!r}; write {name}=[...]")
    if not isinstance(given, range):
        given = sorted(given, key=_order) if isinstance(given, Set) else list(islice(given, _MAX_VALUES + 1))
        if len(given) > _MAX_VALUES:
            raise UsageError(f"{name} has more than {_MAX_VALUES:,} values; give a range")
        given = list({_identity(value): value for value in given}.values())
    elif max(abs(given.start), abs(given.stop)) >= 2**62:
        raise UsageError(f"the range of {name} must stay below 2**62")
    if not given:
        raise UsageError(f"{name} has no values")
    return given


def _order(value: object) -> tuple[float, str]:
    label = label_of(value)
    return (label, "") if isinstance(label, int | float) else (math.inf, str(label))


def _identity(value: object) -> object:
    """Equal for a value that is given twice. 1, 1.0 and True are three values."""
    return (type(value), repr(value)) if type(value) in (int, float, str, bool) else id(value)


def _labels(values: Sequence[Any]) -> Sequence[Label]:
    if isinstance(values, range):
        return values
    labels = list(map(label_of, values))
    totals, seen = Counter(map(str, labels)), Counter[str]()
    for index, text in enumerate(map(str, labels)):
        seen[text] += 1
        if totals[text] > 1:  # such as two lambdas
            labels[index] = f"{text} #{seen[text]}"
    return labels


def _place(value: Any, values: Sequence[Any]) -> int | None:
    if isinstance(values, range):
        number = label_of(value)
        return values.index(number) if type(number) is int and number in values else None
    for index, known in enumerate(values):
        try:
            if known is value or known == value:
                return index
        except Exception:  # an array, whose == gives no single answer
            continue
    return None
