"""Whether a ``functools`` cache, which stays warm, could hand a run a result that is out of date."""

from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from perfnb.sandbox import origin
from perfnb.sandbox.bytecode import mentions
from perfnb.state.layout import ATOMS

_MUTATORS = frozenset(
    ("add", "append", "clear", "discard", "extend", "fill", "insert", "pop", "remove", "setdefault", "update")
)
_CONSTRUCTORS = ("__init__", "__post_init__")


def depends_on_changes(function: Any, codes: Iterable[CodeType]) -> bool:
    """Whether the cached function changes something, or reads what these pieces of code can change."""
    rebound, edited, stored = set[str](), set[str](), set[str]()
    for code in codes:
        names = mentions(code)
        rebound.update(names.stores)
        if names.stores_items or not _MUTATORS.isdisjoint(names.attributes):
            edited.update(names.loads)
        if code.co_name not in _CONSTRUCTORS:
            stored.update(names.stored_attributes)
    for each in _with_callees(function, set()):
        names = mentions(each.__code__)
        values = {name: each.__globals__[name] for name in names.loads if name in each.__globals__}
        data = {name for name, value in values.items() if not callable(value) and not origin.is_module(value)}
        mutable = {name for name in data if type(values[name]) not in (*ATOMS, tuple, frozenset)}
        if names.stores or data & rebound or mutable & edited or not stored.isdisjoint(names.attributes):
            return True
    return False


def _with_callees(function: Any, seen: set[int]) -> Iterator[FunctionType]:
    if type(function).__name__ == "_lru_cache_wrapper":
        function = function.__wrapped__
    if type(function) is FunctionType and id(function) not in seen:
        seen.add(id(function))
        if origin.is_users_namespace(function.__globals__):
            yield function
            for name in mentions(function.__code__).loads:
                yield from _with_callees(function.__globals__.get(name), seen)
