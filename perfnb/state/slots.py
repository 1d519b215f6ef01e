"""Slots: the smallest pieces of state, each of which can be read and written back in place.

A slot is shallow. It remembers which objects a container held, and each of those has slots of its
own. Writing in place keeps every alias, view and identity as it was.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from types import ModuleType
from typing import Any

from perfnb.model.reasons import MemoryKind
from perfnb.state.dict_layout import positions_of, refill

MISSING: Any = object()
POINTER_BYTES = 8


def same_objects(now: Collection[Any], then: Collection[Any]) -> bool:
    return len(now) == len(then) and all(map(operator.is_, now, then))


class Slot:
    __slots__ = ("target",)

    is_data = True
    """Whether a change to it is a result of the code, as opposed to bookkeeping."""
    obstacle_memory: MemoryKind | None = None
    """The kind of memory that its ``obstacle`` is about, if it is about one."""

    def __init__(self, target: Any) -> None:
        self.target = target

    @property
    def nbytes(self) -> int:
        """The approximate host memory that one saved state takes."""
        return 0

    @property
    def device_bytes(self) -> int:
        """The approximate device memory that one saved state takes."""
        return 0

    @property
    def storage(self) -> object:
        """The object that owns the state. Slots for views of one buffer have the same."""
        return self.target

    def stand_in(self) -> Slot | None:
        """A slot that notices nearly any change to the same state, and keeps no copy of it."""
        return None

    def members(self) -> Sequence[Slot]:
        """A slot for each object whose state it holds."""
        return (self,)

    def changed_members(self, state: Any) -> Sequence[Slot]:
        """The members that have changed since ``state``, given that the slot has."""
        return (self,)

    def read(self) -> Any:
        raise NotImplementedError

    def holds(self, state: Any) -> bool:
        return same_objects(self.read(), state)

    def write(self, state: Any) -> None:
        raise NotImplementedError

    def elements(self, state: Any) -> Any:
        """The NumPy array that the state keeps of the target's elements, if it keeps one."""
        return None

    def obstacle(self, state: Any) -> str | None:
        """What keeps a changed slot from going back to ``state``, if anything does."""
        return None

    def repair(self, state: Any) -> None:
        """Undo what a rerun that was cut short left half done, where ``write`` cannot."""

    def only_warmed(self, state: Any) -> bool:
        """Whether the change since ``state`` is nothing but a cache filling up."""
        return False

    def empty_cache(self) -> bool:
        """Empty a cache that is no part of its state, and so stays warm. Returns whether there was one."""
        return False


class Binding(Slot):
    """One name in a namespace. Other names are left alone: another thread may own them."""

    __slots__ = ("forgets", "is_input", "is_stored", "name")

    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        super().__init__(namespace)
        self.name = name
        self.is_input = self.is_stored = False
        self.forgets = False
        """Whether the run starts as if the name were unset, so that its old value can go at once."""

    def read(self) -> Any:
        return self.target.get(self.name, MISSING)

    def holds(self, state: Any) -> bool:
        now = self.read()
        if state is MISSING and isinstance(now, ModuleType):  # a first import binds a submodule, once
            return now.__name__ == f"{self.target.get('__name__')}.{self.name}"
        return now is state

    def write(self, state: Any) -> None:
        if state is MISSING:
            self.target.pop(self.name, None)
        else:
            self.target[self.name] = state


class NewNames(Slot):
    """The names that code can add without spelling them, through ``import *`` or ``exec``."""

    __slots__ = ()
    is_data = False

    def read(self) -> dict[str, Any]:
        return {name: value for name, value in self.target.items() if not name.startswith("_")}

    def holds(self, state: dict[str, Any]) -> bool:
        now = self.read()
        return now.keys() == state.keys() and all(now[name] is state[name] for name in now)

    def write(self, state: dict[str, Any]) -> None:
        for name in self.read().keys() - state.keys():
            del self.target[name]
        self.target.update(state)


class Items(Slot):
    """A list or deque. It uses the base type's methods, which a subclass cannot have overridden."""

    __slots__ = ("_base",)

    def __init__(self, target: Any, base: Any) -> None:
        super().__init__(target)
        self._base = base

    @property
    def nbytes(self) -> int:
        return int(self._base.__len__(self.target)) * POINTER_BYTES

    def read(self) -> list[Any]:
        return list(self._base.__iter__(self.target))

    def write(self, state: list[Any]) -> None:
        if self._base is list:
            list.__setitem__(self.target, slice(None), state)
        else:
            self._base.clear(self.target)
            self._base.extend(self.target, state)


class DequeItems(Items):
    """A deque. If runs only replaced items, restoring does the same, which keeps iterators valid."""

    __slots__ = ("_probe",)

    def __init__(self, target: Any) -> None:
        super().__init__(target, deque)
        self._probe = deque.__iter__(target)
        deque(self._probe, maxlen=0)

    def write(self, state: list[Any]) -> None:
        try:
            next(self._probe, None)
            pairs = list(zip(self.read(), state, strict=True))
        except (RuntimeError, ValueError):  # its iterators are invalid already
            super().write(state)
            return
        for index, (now, then) in enumerate(pairs):
            if now is not then:
                deque.__setitem__(self.target, index, then)


class _Keys(list[Any]):
    """The keys of a dict that has gaps among its entries."""

    positions: Sequence[int]


class Mapping(Slot):
    """A dict or OrderedDict, with its order."""

    __slots__ = ("_base",)

    def __init__(self, target: Any, base: Any = dict) -> None:
        super().__init__(target)
        self._base = base

    @property
    def nbytes(self) -> int:
        return 2 * dict.__len__(self.target) * POINTER_BYTES

    def contents(self) -> tuple[list[Any], list[Any]]:
        return list(self._base.keys(self.target)), list(self._base.values(self.target))

    def read(self) -> tuple[list[Any], list[Any]]:
        keys, values = self.contents()
        if self._base is dict and (positions := positions_of(self.target)):
            keys = _Keys(keys)
            keys.positions = positions
        return keys, values

    def holds(self, state: tuple[list[Any], list[Any]]) -> bool:
        keys, values = self.contents()
        return same_objects(keys, state[0]) and same_objects(values, state[1])

    def write(self, state: tuple[list[Any], list[Any]]) -> None:
        items, has_keys = zip(*state, strict=True), same_objects(self._base.keys(self.target), state[0])
        if self._base is not dict:
            if not has_keys:
                self._base.clear(self.target)
            for key, value in items:
                self._base.__setitem__(self.target, key, value)
        elif has_keys:
            dict.update(self.target, items)
        else:
            refill(self.target, items, getattr(state[0], "positions", ()))


class Attributes(Mapping):
    """An instance's ``__dict__``."""

    __slots__ = ("_owner",)

    def __init__(self, target: dict[str, Any], owner: type) -> None:
        super().__init__(target)
        self._owner = owner

    def only_warmed(self, state: tuple[list[Any], list[Any]]) -> bool:
        keys, values = self.contents()
        old = len(state[0])
        return (
            same_objects(keys[:old], state[0])
            and same_objects(values[:old], state[1])
            and all(isinstance(getattr(self._owner, key, None), cached_property) for key in keys[old:])
        )


class FunctionAttributes(Mapping):
    __slots__ = ()


class ClassAttributes(Slot):
    __slots__ = ()

    def read(self) -> dict[str, Any]:
        # The interpreter adds dunder entries by itself, such as pickle's __slotnames__.
        attributes = vars(self.target).items()
        return {name: value for name, value in attributes if not name.startswith("__") or callable(value)}

    def holds(self, state: dict[str, Any]) -> bool:
        now = self.read()
        return now.keys() == state.keys() and all(now[name] is state[name] for name in now)

    def write(self, state: dict[str, Any]) -> None:
        now = self.read()
        for name in now.keys() - state.keys():
            type.__delattr__(self.target, name)
        for name, value in state.items():
            if now.get(name, MISSING) is not value:
                type.__setattr__(self.target, name, value)


class Fields(Slot):
    """State behind descriptors: ``__slots__``, a closure cell's contents, a native class's attributes."""

    __slots__ = ("_caches", "_descriptors")

    def __init__(self, target: Any, descriptors: Iterable[Any], caches: int = 0) -> None:
        """The last ``caches`` descriptors hold what can be worked out from the others."""
        super().__init__(target)
        self._descriptors, self._caches = tuple(descriptors), caches

    def read(self) -> list[Any]:
        return [self._get(descriptor) for descriptor in self._descriptors]

    def write(self, state: list[Any]) -> None:
        for descriptor, value in zip(self._descriptors, state, strict=True):
            if self._get(descriptor) is not value:
                descriptor.__delete__(self.target) if value is MISSING else descriptor.__set__(
                    self.target, value
                )

    def only_warmed(self, state: list[Any]) -> bool:
        return self._caches > 0 and same_objects(self.read()[: -self._caches], state[: -self._caches])

    def _get(self, descriptor: Any) -> Any:
        with suppress(AttributeError, ValueError):  # an unset slot, or an empty cell
            return descriptor.__get__(self.target)
        return MISSING


class Value(Slot):
    """State that an object hands out and takes back as a plain, comparable value."""

    __slots__ = ("_get", "_put", "_size", "is_data")

    def __init__(
        self,
        target: Any,
        get: Callable[[Any], Any],
        put: Callable[[Any, Any], object],
        *,
        is_data: bool = True,
        size: int = 0,
    ) -> None:
        super().__init__(target)
        self._get, self._put, self._size, self.is_data = get, put, size, is_data

    @property
    def nbytes(self) -> int:
        return self._size

    def read(self) -> Any:
        return self._get(self.target)

    def holds(self, state: Any) -> bool:
        return bool(self.read() == state)

    def write(self, state: Any) -> None:
        self._put(self.target, state)


class Setting(Value):
    """A process-wide option or random stream. A change to it is not a result."""

    __slots__ = ()

    def __init__(self, target: Any, get: Callable[[Any], Any], put: Callable[[Any, Any], object]) -> None:
        super().__init__(target, get, put, is_data=False)


class Watched(Value):
    """State that can be seen but not put back. Sharing it is safe for as long as it stays the same.

    A change shows only after the run. So a run that must leave nothing behind is first made in a copy.
    """

    __slots__ = ("obstacle_memory", "what")

    def __init__(
        self, target: Any, get: Callable[[Any], Any], what: str, memory: MemoryKind | None = None
    ) -> None:
        super().__init__(target, get, lambda *_: None, is_data=False)
        self.what, self.obstacle_memory = what, memory

    def obstacle(self, state: Any) -> str:
        return self.what


class Guarded(Watched):
    """State that cannot be put back, but whose change is known ahead: the code names it, or a guard stops
    it.
    """

    __slots__ = ()
