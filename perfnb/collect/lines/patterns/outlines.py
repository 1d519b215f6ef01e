"""Describing the values of the names in some code, without running any of the user's code."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

from perfnb import adapters
from perfnb.state.layout import entry_for, instance_dict
from perfnb.state.outline import Outline, Outliner, Role

Look = Mapping[str, Outline]
"""What each name held at one moment."""

_SCALARS = frozenset({int, float, complex, bool, str, bytes, type(None)})
_CONTAINERS = (set, frozenset, range)
_OTHER = Outline("other")
_FRONT, _MAX_DEPTH, _MAX_HASHED = 20, 2, 200


def look(code: CodeType, *scopes: Mapping[str, object]) -> Look:
    """Describe the values of the names that the code mentions, each from the first scope that has it."""
    words = frozenset((*code.co_names, *(each for each in code.co_consts if type(each) is str)))
    found = {}
    for name in {*code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_freevars}:
        for scope in scopes:
            if (value := dict.get(scope, name, _OTHER)) is not _OTHER:  # type: ignore[call-overload]
                found[name] = outline(value, words)
                break
    return found


def outline(value: Any, words: Collection[str], depth: int = 0) -> Outline:
    try:
        return _outline(value, words, depth)
    except Exception:  # the other thread was in the middle of changing it
        return _OTHER


def _outline(value: Any, words: Collection[str], depth: int) -> Outline:
    cls: Any = type(value)
    if cls in _SCALARS:
        return Outline("scalar", first=(_hash(value),))
    if cls is list or cls is tuple:
        return Outline("sequence", shape=(len(value),), first=tuple(map(_hash, value[:_FRONT])))
    if cls is FunctionType or cls is BuiltinFunctionType:
        return Outline("function", str(value.__module__).partition(".")[0], name=value.__name__)
    if issubclass(cls, _CONTAINERS):
        return Outline("container")
    if issubclass(cls, dict):
        return Outline("container", parts=_parts(value, words, depth))
    if issubclass(cls, type):
        is_builtin = type(value) is type and value.__module__ == "builtins"
        return Outline("function", name=value.__name__) if is_builtin else _OTHER
    if outliner := _outliner(cls):
        return outliner(value, words)
    if _hides_dict(cls):
        return _OTHER
    return Outline("other", parts=_parts(instance_dict(value) or {}, words, depth))


def _hides_dict(cls: type) -> bool:
    """Whether ``__dict__`` is a property, as a proxy's is."""
    found = (vars(base).get("__dict__") for base in cls.__mro__)
    return any(
        type(each).__name__ not in ("NoneType", "getset_descriptor", "member_descriptor") for each in found
    )


def _parts(entries: dict[Any, Any], words: Collection[str], depth: int) -> dict[str, Outline]:
    if depth >= _MAX_DEPTH:
        return {}
    found = ((word, dict.get(entries, word, _OTHER)) for word in words)
    return {word: outline(value, words, depth + 1) for word, value in found if value is not _OTHER}


def _hash(value: Any) -> int | None:
    cls = type(value)
    return hash(value) if cls is int or cls is float or (cls is str and len(value) < _MAX_HASHED) else None


@lru_cache(maxsize=256)
def _outliner(cls: type) -> Outliner | None:
    packages = {str(base.__module__).partition(".")[0] for base in cls.__mro__}
    tables = (adapters.for_package(each).outlines for each in packages if adapters.has_adapter(each))
    return entry_for(cls, {key: entry for table in tables for key, entry in table.items()})


@lru_cache(maxsize=8192)
def role_of(package: str, name: str) -> Role | None:
    """The role that an adapter gives a function. ``name`` includes its class, if it has one."""
    if package == "copy":
        return "copy"
    if package == "math":
        return "elementwise"
    if not adapters.has_adapter(package):
        return None
    known = adapters.for_package(package).roles
    return known.get(name) or known.get(name.rpartition(".")[2])
