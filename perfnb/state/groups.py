"""Slots that each hold many small containers, such as the rows of a table, and handle them in bulk."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, compress, repeat
from operator import indexOf, is_, is_not, not_
from typing import Any, NamedTuple

from perfnb.state.dict_layout import with_gaps
from perfnb.state.layout import ATOMS, without_atoms
from perfnb.state.slots import POINTER_BYTES, Attributes, Items, Mapping, Slot, same_objects

CONTAINERS = frozenset({dict, list, tuple})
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


class Instances(Dicts):
    """The ``__dict__`` of each of many objects of one class."""

    __slots__ = ("_owner",)

    def __init__(self, namespaces: list[dict[str, Any]], owner: type) -> None:
        super().__init__(namespaces)
        self._owner = owner

    def members(self) -> list[Slot]:
        return [Attributes(each, self._owner) for each in self.target]

    def only_warmed(self, state: _Contents) -> bool:
        return all(slot.only_warmed(own) for slot, own in self._with_states(state))


def sort_out(values: list[Any], is_plain: Callable[[Any], bool]) -> tuple[dict[type, list[Any]], list[Any]]:
    """Those that can be grouped, by their exact type, and all the others in their order.

    ``is_plain`` is asked of one value of each common type.
    """
    small: dict[type, list[Any]] = {}
    large: list[Any] = []
    kinds = list(map(type, values))
    for cls, count in Counter(kinds).items():
        if count < _GROUP_SIZE or not is_plain(values[indexOf(map(is_, kinds, repeat(cls)), True)]):
            continue
        found = list(compress(values, map(is_, kinds, repeat(cls))))
        if (holders := _holders(cls, found)) is None:
            continue
        if max(map(len, holders)) > _MAX_MEMBER_ITEMS:
            large += compress(found, (len(each) > _MAX_MEMBER_ITEMS for each in holders))
            found = list(compress(found, (len(each) <= _MAX_MEMBER_ITEMS for each in holders)))
        small[cls] = found
    return small, [*large, *compress(values, map(not_, map(small.__contains__, kinds)))]


def grouped(cls: type, values: list[Any]) -> tuple[list[Group], list[Any]]:
    """The slots for values of one type that ``sort_out`` chose, and what they hold other than atoms."""
    groups: list[Group] = []
    children: list[Any] = []
    holders = _holders(cls, values) or []
    for start in range(0, len(holders), _GROUP_SIZE):
        part = holders[start : start + _GROUP_SIZE]
        if cls is not tuple:
            groups.append(
                Lists(part) if cls is list else Dicts(part) if cls is dict else Instances(part, cls)
            )
        held = list(_flat(part)) if cls is tuple else groups[-1].children()
        if not ATOMS.issuperset(map(type, held)):
            children += without_atoms(held)
    return groups, children


def _holders(cls: type, values: list[Any]) -> list[Any] | None:
    """The containers themselves, or each instance's ``__dict__``. ``None`` if any has no plain one."""
    if cls in CONTAINERS:
        return values
    try:
        namespaces = list(map(object.__getattribute__, values, repeat("__dict__")))
    except MemoryError:
        raise
    except Exception:  # a class may make it a property
        return None
    return namespaces if set(map(type, namespaces)) <= {dict} else None


def _put_changed(base: Any, owners: list[Any], state: _Contents, keys: Iterator[Any], now: list[Any]) -> None:
    """Restore the changed values of containers that still have the saved keys."""
    changed = list(map(is_not, now, state.values))
    columns = _flat(map(repeat, owners, state.lengths)), keys, state.values
    deque(map(base.__setitem__, *(compress(column, changed) for column in columns)), maxlen=0)
