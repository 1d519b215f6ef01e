"""Asking a class's own ==, which knows which of its attributes matter."""

from collections import OrderedDict
from collections.abc import Mapping
from types import CodeType
from typing import Any

_INHERITED = tuple(vars(cls)["__eq__"] for cls in (object, dict, OrderedDict, Mapping))
_READS_ANYTHING = frozenset({"__dict__", "__slots__", "vars", "getattr", "super"})


def has_own_equality(cls: Any) -> bool:
    return cls.__eq__ not in _INHERITED


def is_immutable(cls: Any) -> bool:
    """Whether the class promises that an object's value never changes, by hashing that value."""
    return has_own_equality(cls) and cls.__hash__ not in (None, object.__hash__)


def declared_equal(old: Any, new: Any) -> bool:
    """Whether two live objects are equal by their own ==. One object, seen at two times, cannot be asked."""
    if old is new or old is None or new is None or not (can_tell(old) or can_tell(new)):
        return False
    try:
        answer = old == new
    except Exception:  # such as NumPy's "truth value is ambiguous"
        return False
    return type(answer).__name__ in ("bool", "bool_") and bool(answer)  # and no array or expression


def can_tell(value: Any) -> bool:
    """Whether its own == may know more than its attributes show."""
    fields = getattr(type(value), "__dataclass_fields__", None)
    method = getattr(type(value).__eq__, "__code__", None)
    if fields and method and method.co_filename == "<string>" and all(f.compare for f in fields.values()):
        return False  # a generated == adds nothing, and would look at live objects that may have moved on
    return type(value).__module__ != "builtins" and has_own_equality(type(value))


def equality_reads(cls: Any) -> frozenset[str] | None:
    """The names that a class's own == mentions, with those of the methods and properties that it uses."""
    if not has_own_equality(cls):
        return None
    names, pending = {"__eq__"}, _code_of(cls, "__eq__")
    while pending:
        code = pending.pop()
        pending += (inner for inner in code.co_consts if isinstance(inner, CodeType))
        for name in set(code.co_names) - names:
            names.add(name)
            pending += _code_of(cls, name)
    return frozenset(names) if _READS_ANYTHING.isdisjoint(names) else None


def _code_of(cls: type, name: str) -> list[CodeType]:
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    code = getattr(member.fget if isinstance(member, property) else member, "__code__", None)
    return [code] if isinstance(code, CodeType) else []
