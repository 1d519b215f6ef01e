"""Saving an object whose fields, in its ``__dict__`` or its ``__slots__``, mix data with caches."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from perfnb.state.layout import instance_dict, member_slots
from perfnb.state.slots import MISSING, Slot


def _descriptors(cls: type) -> dict[str, Any]:
    """The slot descriptors of a class. Where a subclass repeats a base's slot, its own is the one in use."""
    return {each.__name__: each for each in reversed(list(member_slots(cls)))}


def fields_of(value: object) -> dict[str, Any]:
    found = dict(instance_dict(value) or {})
    for name, descriptor in _descriptors(type(value)).items():
        with suppress(AttributeError):  # unset
            found[name] = descriptor.__get__(value)
    return found


class CachingFields(Slot):
    """Saved fields that ignore caches filling.

    ``is_warming`` gets the object and a field's name, old and new value.
    """

    __slots__ = ("_is_warming",)

    def __init__(self, target: Any, is_warming: Callable[[Any, str, Any, Any], bool]) -> None:
        super().__init__(target)
        self._is_warming = is_warming

    def read(self) -> dict[str, Any]:
        return fields_of(self.target)

    def holds(self, state: dict[str, Any]) -> bool:
        return not self._changes(state)

    def only_warmed(self, state: dict[str, Any]) -> bool:
        return all(self._is_warming(self.target, *change) for change in self._changes(state))

    def write(self, state: dict[str, Any]) -> None:
        descriptors = _descriptors(type(self.target))
        for name, old, _ in self._changes(state):
            if descriptor := descriptors.get(name):
                descriptor.__delete__(self.target) if old is MISSING else descriptor.__set__(self.target, old)
            elif old is MISSING:
                del vars(self.target)[name]
            else:
                vars(self.target)[name] = old

    def _changes(self, state: dict[str, Any]) -> list[tuple[str, Any, Any]]:
        now = self.read()
        pairs = ((name, state.get(name, MISSING), now.get(name, MISSING)) for name in state | now)
        return [(name, old, new) for name, old, new in pairs if old is not new]
