"""Finding the functions and lines that got slower, from the two sides' time by line."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from perfnb.model.lines import MIN_SAMPLES, LineCost, LineProfile
from perfnb.model.revisions import Slowdown

_ERRORS = 3.5  # standard errors by which a growth must exceed the luck of sampling
_MIN_SHARE = 0.1  # of the whole slowdown
_MAX_ROWS = 5

_Function = tuple[str, str]
_Line = tuple[_Function, str]
"""A line's key: its function and its text, since an edit above it changes its number."""


class _Side(NamedTuple):
    lines: dict[_Line, float]
    functions: dict[_Function, float]
    rows: dict[_Line, LineCost]
    seconds: float
    samples: int

    def variance(self, seconds: float) -> float:
        return max(0.0, seconds * (self.seconds - seconds)) / self.samples


def find_slowdowns(
    profiles: Sequence[tuple[LineProfile, LineProfile]], seconds: tuple[float, float]
) -> tuple[tuple[Slowdown, ...], tuple[Slowdown, ...]]:
    """Find the functions and lines that got slower. The profiles apportion each side's timed ``seconds``."""
    old, new = (_side([pair[index] for pair in profiles], seconds[index]) for index in (0, 1))
    if min(old.samples, new.samples) < MIN_SAMPLES or new.seconds <= old.seconds:
        return (), ()
    earlier = _earlier_seconds(old, new)
    lines = [
        Slowdown(row.file, row.function, earlier[key], new.lines[key], row.line, row.source)
        for key, row in new.rows.items()
    ]
    functions = []
    for function, after in new.functions.items():
        own = [key for key in new.lines if key[0] == function]
        row, before = new.rows[own[0]], old.functions.get(function, sum(earlier[key] for key in own))
        functions.append(Slowdown(row.file, row.function, before, after))

    def largest(found: list[Slowdown]) -> tuple[Slowdown, ...]:
        least = _MIN_SHARE * (new.seconds - old.seconds)
        sure = (
            each
            for each in found
            if each.after - each.before
            > max(least, _ERRORS * math.sqrt(old.variance(each.before) + new.variance(each.after)))
        )
        return tuple(sorted(sure, key=lambda each: each.before - each.after)[:_MAX_ROWS])

    return largest(functions), largest(lines)


def _side(profiles: Sequence[LineProfile], seconds: float) -> _Side:
    samples = sum(profile.samples for profile in profiles if profile.seconds)
    side = _Side({}, {}, {}, seconds, samples)
    for profile in (each for each in profiles if each.seconds and each.samples):
        for row in (row for row in profile.rows if row.seconds):
            function = "In" if row.file.startswith("In[") else row.file, row.function  # cells are renumbered
            key, part = (function, row.source), seconds * row.seconds / profile.seconds
            part *= profile.samples / samples
            side.lines[key] = side.lines.get(key, 0.0) + part
            side.functions[function] = side.functions.get(function, 0.0) + part
            side.rows.setdefault(key, row)
    return side


def _earlier_seconds(old: _Side, new: _Side) -> dict[_Line, float]:
    """Each line's old time. Edited lines and renamed functions inherit from those that disappeared."""

    def group(key: _Line) -> _Function | None:
        return key[0] if key[0] in old.functions and key[0] in new.functions else None

    gone: Counter[_Function | None] = Counter()
    added: Counter[_Function | None] = Counter()
    for side, other, totals in ((old, new, gone), (new, old, added)):
        for key in side.lines.keys() - other.lines.keys():
            totals.update({group(key): side.lines[key]})
    return {
        key: old.lines[key] if key in old.lines else gone[group(key)] * seconds / added[group(key)]
        for key, seconds in new.lines.items()
    }
