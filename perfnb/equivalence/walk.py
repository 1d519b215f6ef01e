"""The tally that one comparison keeps as it walks two frozen results."""

import reprlib
from abc import ABC, abstractmethod
from collections import ChainMap, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from perfnb.equivalence.nesting import bottom_up
from perfnb.equivalence.numbers import Tolerance
from perfnb.model.difference import ASPECTS, Aspect, Difference, DifferenceKind, Example, Mismatch
from perfnb.model.live_text import live_only
from perfnb.model.reasons import Reason
from perfnb.state.nodes import Grid, Items, Keyed, Table

MAX_EXAMPLES = 3

Place = Callable[[], str]
"""A function that formats a path. It is lazy, since most paths are never shown."""
Places = Callable[[int], str]
"""A function that formats the path to the item at a position."""

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60


@dataclass
class Descent:
    """The depth that a walk and its trials have reached in a result."""

    name: str
    roots: tuple[Any, Any]
    level: int = 0
    limit: int = 32
    """The level at which recursion stops."""
    queue: deque[tuple[Any, Any, int, bool]] = field(default_factory=deque)
    """The pairs below that, each with its level and whether it may be reordered."""

    @cached_property
    def anchors(self) -> list[dict[int, Items | Keyed]]:
        """For each side, the nodes to which its cycles lead back."""
        sides = ([node for node in bottom_up(root) if isinstance(node, Items | Keyed)] for root in self.roots)
        return [{node.anchor: node for node in side if node.anchor} for side in sides]


class Walk(ABC):
    def __init__(self, tolerance: Tolerance, descent: Descent) -> None:
        self.tolerance, self.descent = tolerance, descent
        self.compared = self.wrong = 0
        self.unknown: Reason | None = None
        """The first part that could not be compared."""
        self.remark: Example | None = None
        """The first thing that differs and does not count."""
        self.may_reorder = True
        """False inside a row or a library's object, where position has a meaning."""
        self.seen: ChainMap[tuple[int, int], None] = ChainMap()
        """The pairs of nodes that are in the tally already."""
        self._examples: list[Example] = []
        self._aspects: dict[Aspect, Example] = {}
        self._only_numbers = self._built_alike = True

    @abstractmethod
    def compare_items(self, old: list[Any], new: list[Any], places: Places, *, alike: bool = False) -> None:
        """Compare by position. ``alike`` items are all of one sort, so their rounding noise has one scale."""

    def trial(self) -> Self:
        """A tentative tally, which counts only if it is merged into this one."""
        trial = type(self)(self.tolerance, self.descent)
        trial.may_reorder, trial.seen = self.may_reorder, self.seen.new_child()
        return trial

    def take_over(self, trial: Self) -> None:
        self.compared += trial.compared
        self.wrong += trial.wrong
        self.unknown, self.remark = self.unknown or trial.unknown, self.remark or trial.remark
        self.seen.update(trial.seen.maps[0])
        self._examples = (self._examples + trial._examples)[:MAX_EXAMPLES]
        self._aspects = trial._aspects | self._aspects
        self._only_numbers &= trial._only_numbers
        self._built_alike &= trial._built_alike

    @contextmanager
    def in_order(self) -> Iterator[None]:
        before, self.may_reorder = self.may_reorder, False
        try:
            yield
        finally:
            self.may_reorder = before

    def ignores(self, aspect: Aspect) -> bool:
        return aspect in self.tolerance.ignore

    def values_differ(self, count: int, first: Callable[[], Sequence[Example]], *, are_numbers: bool) -> None:
        self.wrong += count
        self._only_numbers &= are_numbers
        if len(self._examples) < MAX_EXAMPLES:
            self._examples = [*self._examples, *first()][:MAX_EXAMPLES]

    def structure_differs(
        self, mismatch: Mismatch, place: Place, new: str = "", old: str = "", noun: str = ""
    ) -> None:
        self._built_alike = False
        self.values_differ(1, lambda: [Example(mismatch, place(), new, old, noun)], are_numbers=False)

    def aspect_differs(
        self, aspect: Aspect, mismatch: Mismatch, place: Place, new: str = "", old: str = ""
    ) -> None:
        if not self.ignores(aspect) and aspect not in self._aspects:
            self._aspects[aspect] = Example(mismatch, place(), new, old)

    def blame(self, aspect: Aspect, trial: Self) -> None:
        """Count what a trial found as a difference in this aspect, and not in values."""
        if trial.wrong:
            self._aspects.setdefault(aspect, trial._examples[0])

    def mention(self, aspect: Aspect, mismatch: Mismatch, place: Place, new: str = "", old: str = "") -> None:
        if not self.ignores(aspect) and not self.remark:
            self.remark = Example(mismatch, place(), new, old)

    def difference(self) -> Difference | None:
        if self.wrong:
            kind = DifferenceKind.NUMBERS if self._only_numbers else DifferenceKind.VALUES
            kind = kind if self._built_alike else DifferenceKind.STRUCTURE
            if not self.compared and all(each.mismatch is Mismatch.TYPE for each in self._examples):
                kind = DifferenceKind.TYPES
            total = self.compared if self._built_alike else None
            return Difference(kind, tuple(self._examples), self.wrong, total)
        aspects = tuple(aspect for aspect in ASPECTS if aspect in self._aspects)
        examples = tuple(self._aspects[aspect] for aspect in aspects)
        return Difference(DifferenceKind.ASPECTS, examples, aspects=aspects) if aspects else None


def shown(value: Any) -> str:
    """A short description of a value from the user's data."""
    if isinstance(value, Grid) and not value.values.ndim:
        return shown(value.values.item())
    return f"a {kind_of(value)}" if isinstance(value, Grid | Items | Keyed | Table) else _SHORT.repr(value)


def key_step(key: Any, noun: str, position: int) -> str:
    """The part of a path that picks a key. Keys may be data, so a stored file has only the position."""
    return live_only(f"[{shown(key)}]", f"[<{noun} {position}>]")


def kind_of(value: Any) -> str:
    if isinstance(value, Grid):
        return "NumPy array" if value.values.ndim else "scalar"
    if isinstance(value, Items | Keyed | Table):
        return value.kind
    return "set" if isinstance(value, frozenset) else type(value).__name__
