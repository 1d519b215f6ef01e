"""Where an object keeps its state: in attributes that Python can see, or in native fields."""

import struct
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import compress
from operator import not_
from types import MemberDescriptorType
from typing import Any, TypeVar

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...), object})

T = TypeVar("T")

_WORD = struct.calcsize("P")


def without_atoms(values: Collection[Any]) -> Iterator[Any]:
    """The values that are not atoms. It filters in C, for speed."""
    return compress(values, map(not_, map(ATOMS.__contains__, map(type, values))))


def member_slots(cls: type) -> Iterator[MemberDescriptorType]:
    """The descriptors of every ``__slots__`` entry of ``cls`` and its bases."""
    for base in cls.__mro__:
        yield from _own_slots(base)


def _own_slots(cls: type) -> list[MemberDescriptorType]:
    if "__slots__" not in vars(cls):
        return []
    return [value for value in vars(cls).values() if isinstance(value, MemberDescriptorType)]


def native_base(cls: type) -> type:
    """The nearest base that adds fields which no attribute explains: ``object`` for plain classes."""
    while (base := cls.__base__) is not None:
        explained = len(_own_slots(cls))
        explained += cls.__weakrefoffset__ > 0 and not base.__weakrefoffset__
        explained += not base.__dictoffset__ and (
            cls.__dictoffset__ > 0 or (cls.__dictoffset__ < -1 and cls.__itemsize__ > 0)
        )
        if cls.__basicsize__ - base.__basicsize__ > explained * _WORD:
            return cls
        cls = base
    return cls


def instance_dict(value: object) -> dict[str, Any] | None:
    """The object's own ``__dict__``, without running its ``__getattr__``."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return found if isinstance(found, dict) else None


def class_keys(cls: type) -> Iterator[str]:
    """``package.Class`` for the class and each base, so that rules can name types without importing them."""
    return (f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__)


def entry_for(cls: type, table: Mapping[str, T]) -> T | None:
    """The table's entry for the class or its nearest base."""
    return next((table[key] for key in class_keys(cls) if key in table), None)


def entries(package: str, classes: str, entry: T) -> dict[str, T]:
    """A table with the same entry for each of these classes, whose names are separated by spaces."""
    return {f"{package}.{name}": entry for name in classes.split()}


def readable(value: object, names: Iterable[str]) -> Iterator[Any]:
    """The values of those attributes that the object has and will give."""
    for name in names:
        with suppress(Exception):  # a foreign property
            yield getattr(value, name)
