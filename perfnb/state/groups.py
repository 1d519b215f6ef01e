"""Slots that each hold many small containers, such as the rows of a table, and handle them in bulk."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, compress, repeat
from operator import is_, is_not, not_
from typing import Any, NamedTuple

from perfnb.state.dict_layout import with_gaps
from perfnb.state.layout import ATOMS, without_atoms
from perfnb.state.slots import POINTER_BYTES, Items, Mapping, Slot, same_objects

_GROUP_SIZE, _MAX_MEMBER_ITEMS = 128, 256
"""The limits on a group and on its members. Both are small, since any change makes a reset scan the group."""

_flat = chain.from_iterable


class _Contents(NamedTuple):
    lengths: list[int]
    values: list[Any]
    keys: Sequence[Any] = ()
    apart: dict[int, Any] | None = None
    """By position in the group, the states of the dicts that have gaps among their entries."""


class Group(Slot):
    """A slot for many small containers. Its ``target`` is a list of them, all of one exact type."""

    __slots__ = ()

    def children(self) -> list[Any]:
        """All that its members hold."""
        raise NotImplementedError

    def changed_members(self, state: _Contents) -> list[Slot]:
        return [slot for slot, own in self._with_states(state) if not slot.holds(own)]

    def write(self, state: _Contents) -> None:
        for slot, own in self._with_states(state):
            if not slot.holds(own):
                slot.write(own)

    def _lengths(self) -> list[int]:
        return list(map(len, self.target))

    def _with_states(self, state: _Contents) -> Iterator[tuple[Slot, Any]]:
        ends = list(accumulate(state.lengths))
        for position, (slot, span) in enumerate(
            zip(self.members(), map(slice, [0, *ends], ends), strict=True)
        ):
            yield slot, self._member_state(state, position, span)

    def _member_state(self, state: _Contents, position: int, span: slice) -> Any:
        raise NotImplementedError


class Lists(Group):
    __slots__ = ()

    @property
    def nbytes(self) -> int:
        return (len(self.target) + sum(map(len, self.target))) * POINTER_BYTES

    def members(self) -> list[Slot]:
        return [Items(each, list) for each in self.target]

    def children(self) -> list[Any]:
        return list(_flat(self.target))

    def read(self) -> _Contents:
        return _Contents(self._lengths(), self.children())

    def holds(self, state: _Contents) -> bool:
        return self._lengths() == state.lengths and same_objects(self.children(), state.values)

    def write(self, state: _Contents) -> None:
        if self._lengths() != state.lengths:
            return super().write(state)
        _put_changed(list, self.target, state, _flat(map(range, state.lengths)), self.children())
        return None

    def _member_state(self, state: _Contents, position: int, span: slice) -> Any:
        return state.values[span]


class Dicts(Group):
    __slots__ = ()

    @property
    def nbytes(self) -> int:
        return (len(self.target) + 2 * sum(map(len, self.target))) * POINTER_BYTES

    def members(self) -> list[Slot]:
        return list(map(Mapping, self.target))

    def children(self) -> list[Any]:
        return [*_flat(self.target), *self._values()]

    def read(self) -> _Contents:
        apart = {position: Mapping(self.target[position]).read() for position in with_gaps(self.target)}
        return _Contents(self._lengths(), self._values(), list(_flat(self.target)), apart or None)

    def holds(self, state: _Contents) -> bool:
        return self._has_keys(state) and same_objects(self._values(), state.values)

    def write(self, state: _Contents) -> None:
        if not self._has_keys(state):
            return super().write(state)
        _put_changed(dict, self.target, state, iter(state.keys), self._values())
        return None

    def _values(self) -> list[Any]:
        return list(_flat(map(dict.values, self.target)))

    def _has_keys(self, state: _Contents) -> bool:
        return self._lengths() == state.lengths and not any(map(is_not, _flat(self.target), state.keys))

    def _member_state(self, state: _Contents, position: int, span: slice) -> Any:
        return (state.apart or {}).get(position) or (state.keys[span], state.values[span])


def sort_out(values: list[Any]) -> tuple[dict[type, list[Any]], list[Any]]:
    """Split values into the small dicts, lists and tuples, by their exact type, and all the others."""
    small: dict[type, list[Any]] = {}
    large: list[Any] = []
    kinds = list(map(type, values))
    for cls in filter(set(kinds).__contains__, _PLAIN):
        found = list(compress(values, map(is_, kinds, repeat(cls))))
        if max(map(len, found)) > _MAX_MEMBER_ITEMS:
            large += (each for each in found if len(each) > _MAX_MEMBER_ITEMS)
            found = [each for each in found if len(each) <= _MAX_MEMBER_ITEMS]
        small[cls] = found
    return small, [*large, *compress(values, map(not_, map(_PLAIN.__contains__, kinds)))]


def grouped(cls: type, containers: list[Any]) -> tuple[list[Group], list[Any]]:
    """The slots for containers of one type, and what they hold other than atoms."""
    groups: list[Group] = []
    children: list[Any] = []
    for start in range(0, len(containers), _GROUP_SIZE):
        part = containers[start : start + _GROUP_SIZE]
        if make := _PLAIN[cls]:
            groups.append(make(part))
        held = groups[-1].children() if make else list(_flat(part))
        if not ATOMS.issuperset(map(type, held)):
            children += without_atoms(held)
    return groups, children


_PLAIN: dict[type, type[Group] | None] = {dict: Dicts, list: Lists, tuple: None}


def _put_changed(base: Any, owners: list[Any], state: _Contents, keys: Iterator[Any], now: list[Any]) -> None:
    """Restore the changed values of containers that still have the saved keys."""
    changed = list(map(is_not, now, state.values))
    columns = _flat(map(repeat, owners, state.lengths)), keys, state.values
    deque(map(base.__setitem__, *(compress(column, changed) for column in columns)), maxlen=0)
