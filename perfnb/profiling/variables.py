"""Finding the largest variables, without computing a lazy value or running any code of the user's."""

import gc
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import CodeType, FrameType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any, TypeVar

from perfnb import adapters
from perfnb.model.cells import Variable
from perfnb.state.layout import ATOMS, entry_for
from perfnb.state.sizes import Size

T = TypeVar("T")

MAX_VARIABLES = 20
_MIN_BYTES = 100_000
_LEVEL_OBJECTS, _MIN_PARTS, _MAX_OBJECTS = 1000, 32, 10_000
_NOTHING = Size()
_PROGRAM = (type, ModuleType, FunctionType, CodeType, FrameType)
"""Types that are program structure, not data, and lead to everything else."""


def largest_variables(namespace: Mapping[str, object], ignored: Sequence[object] = ()) -> list[Variable]:
    """Size the variables, largest first.

    Names for one object share a row. ``ignored`` objects are skipped.
    """
    names: dict[int, tuple[object, list[str]]] = {}
    for name, value in list(namespace.items()):
        names.setdefault(id(value), (value, []))[1].append(str(name))
    sizer = _Sizer(ignored)
    # `df` comes before `_12`, which is IPython's name for the output of a cell.
    found = (
        sizer.variable(sorted(own, key=lambda name: name.startswith("_")), value)
        for value, own in names.values()
    )
    large = [each for each in found if each.bytes + each.device_bytes >= _MIN_BYTES]
    return sorted(large, key=lambda each: -each.bytes - each.device_bytes)[:MAX_VARIABLES]


@dataclass(slots=True)
class _Node:
    value: object
    parent: "_Node | None"
    stands_for: float
    """How many of its siblings it was sampled for."""
    branch: int
    """The id of the nearest sampled object at or above it."""
    is_shared: bool = False
    """Whether several branches lead to it, so that its size is not scaled up by sampling."""
    weight: float = 1.0
    size: Size = _NOTHING


class _Sizer:
    """Walks a value level by level, reading a random sample of a level that is too wide."""

    def __init__(self, ignored: Sequence[object]) -> None:
        self._ignored = set(map(id, ignored))
        self._rules = adapters.merged(lambda adapter: adapter.sizes)
        self._rule_for: Callable[[type], Callable[[Any], Size]] = cache(self._find_rule)
        self._random = random.Random(0)

    def variable(self, names: Sequence[str], value: object) -> Variable:
        level = [_Node(value, None, 1.0, 0)]
        seen, sized = {id(value): level[0]}, list[_Node]()
        while level and len(sized) < _MAX_OBJECTS:
            sized += level
            level = self._below(level, seen)
        for node in sized:
            if node.parent and not node.is_shared:
                node.weight = node.parent.weight * node.stands_for
        return Variable(
            tuple(names),
            type(value).__name__,
            round(sum(node.weight * node.size.bytes for node in sized)),
            round(sum(node.weight * node.size.device_bytes for node in sized)),
            "lower bound" if level else "estimate" if any(node.branch for node in sized) else "count",
        )

    def _below(self, level: list[_Node], seen: dict[int, _Node]) -> list[_Node]:
        below, quota = [], max(_MIN_PARTS, _LEVEL_OBJECTS // len(level))
        for node in level:
            node.size = self._size(node.value)
            parts, each = self._sample(node.size.parts, quota)
            for part in parts:
                branch = id(part) if each > 1 else node.branch
                if (known := seen.get(id(part))) is None:
                    seen[id(part)] = _Node(part, node, each, branch)
                    below.append(seen[id(part)])
                elif each > 1 or known.branch != branch:
                    known.is_shared = True
        kept, each = self._sample(below, 2 * _LEVEL_OBJECTS)
        for node in kept if each > 1 else ():
            node.stands_for, node.branch = node.stands_for * each, id(node)
        return list(kept)

    def _sample(self, items: Sequence[T], most: int) -> tuple[Sequence[T], float]:
        """Some of the items, and how many each stands for."""
        count = len(items)
        if count <= most:
            return items, 1.0
        return [items[index] for index in self._random.sample(range(count), most)], count / most

    def _size(self, value: object) -> Size:
        if id(value) not in self._ignored:
            with suppress(Exception):  # such as a tensor that has no storage
                return self._rule_for(type(value))(value)
        return _NOTHING

    def _find_rule(self, cls: type) -> Callable[[Any], Size]:
        if cls in ATOMS:
            return lambda value: Size(sys.getsizeof(value))
        if issubclass(cls, _PROGRAM):
            return lambda value: _NOTHING
        if rule := entry_for(cls, self._rules):
            return rule
        # A __sizeof__ in Python may do anything, such as read every row.
        methods = (vars(base).get("__sizeof__") for base in cls.__mro__)
        own_size = next(method for method in methods if type(method) is MethodDescriptorType)
        return lambda value: Size(own_size(value), _parts(value))


def _parts(value: Any) -> Sequence[object]:
    if type(value) in (list, tuple):
        return value  # type: ignore[no-any-return]
    if type(value) is dict:  # the garbage collector is not told of string keys
        return () if "__builtins__" in value else [*value, *value.values()]
    return gc.get_referents(value)
