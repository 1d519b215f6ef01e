"""Whether a ``functools`` cache, which stays warm, could hand a run a result that is out of date."""

import gc
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from perfnb.sandbox import origin
from perfnb.sandbox.bytecode import mentions
from perfnb.state.layout import ATOMS, instance_dict

_MUTATORS = frozenset(
    ("add", "append", "clear", "discard", "extend", "fill", "insert", "pop", "remove", "setdefault", "update")
)
_IMMUTABLE = ATOMS | {frozenset, tuple}
_CONTAINERS = frozenset(("bytearray", "dict", "list", "set", "sorted"))
_CONSTRUCTORS = ("__init__", "__post_init__")


def dependent_caches(objects: Iterable[Any], codes: Collection[CodeType]) -> dict[str, Any]:
    """Find the caches among these objects that depend on what the code changes.

    Returns their functions' names.
    """
    caches = (each for each in objects if type(each).__name__ == "_lru_cache_wrapper")
    return {
        str(getattr(each, "__name__", "a cache")): each for each in caches if depends_on_changes(each, codes)
    }


def depends_on_changes(cache: Any, codes: Iterable[CodeType]) -> bool:
    """Whether the cached function changes something, or this code can change its inputs or results."""
    functions = list(with_callees(cache, set()))
    inside = {function.__code__ for function in functions}
    rebound, exposed, stored, is_edited = set[str](), set[str](), set[str](), False
    for code in codes:
        names = mentions(code)
        rebound.update(names.stores)
        if code not in inside or _edits(code):
            exposed.update(names.loads)
        if code.co_name not in _CONSTRUCTORS:
            stored.update(names.stored_attributes)
            is_edited |= code not in inside and _edits(code)
    if (
        functions and functions[0].__name__ not in rebound and globals_read(cache) & rebound
    ):  # one that is defined anew is empty
        return True
    for function in functions:
        names, scope = mentions(function.__code__), function.__globals__
        data = {name for name in names.loads if name in scope and _is_data(scope[name])}
        mutable = {name for name in data if type(scope[name]) not in _IMMUTABLE}
        if names.stores or data & rebound or mutable & exposed or not stored.isdisjoint(names.attributes):
            return True
        # What it caches during a run was never saved as it was at first.
        makes_objects = names.builds or names.attributes or not _CONTAINERS.isdisjoint(names.loads)
        if is_edited and (makes_objects or any(map(_is_mutable, _enclosed(function)))):
            return True
    return False


def globals_read(function: Any) -> set[str]:
    """The globals, other than modules, that a cached or compiled function reads, also through others."""
    return {
        name
        for each in with_callees(function, set())
        for name in mentions(each.__code__).loads
        if not origin.is_module(each.__globals__.get(name))
    }


def _edits(code: CodeType) -> bool:
    names = mentions(code)
    return bool(names.stores_items or names.stored_attributes) or not _MUTATORS.isdisjoint(names.attributes)


def _is_data(value: object) -> bool:
    return not callable(value) and not origin.is_module(value)


def _is_mutable(value: object) -> bool:
    return _is_data(value) and type(value) not in _IMMUTABLE


def _enclosed(function: FunctionType) -> list[Any]:
    return [item for cell in function.__closure__ or () for item in gc.get_referents(cell)]


def with_callees(function: Any, seen: set[int]) -> Iterator[FunctionType]:
    """The user's function, and the user's functions that it calls by name."""
    if callable(function) and type(function) is not FunctionType:  # a cache, or a compiled function
        function = (instance_dict(function) or {}).get("__wrapped__")
    if type(function) is FunctionType and id(function) not in seen:
        seen.add(id(function))
        if origin.is_users_namespace(function.__globals__):
            yield function
            for name in mentions(function.__code__).loads:
                yield from with_callees(function.__globals__.get(name), seen)
