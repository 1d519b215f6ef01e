"""Frozen results that another process can read, with other library versions and without the user's code."""

import datetime
import decimal
import enum
import fractions
import pathlib
import re
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from perfnb.equivalence.nesting import bottom_up
from perfnb.state.nodes import Cycle, Grid, Items, Keyed, Table, Unknown

_PLAIN = frozenset({type(None), bool, int, float, complex, bytes, range})
_STANDARD = frozenset({datetime.date, datetime.timedelta, decimal.Decimal, fractions.Fraction, uuid.UUID})
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


@dataclass(frozen=True, repr=False)
class Token:
    """A value that travels as its text."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass
class _Packed:
    """An array. NumPy's own pickles name modules that move between its versions."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes | list[Any]

    def tolist(self) -> list[Any]:
        """The objects that it holds, as a flat array of them gives."""
        return self.data if isinstance(self.data, list) else []

    def ravel(self) -> Self:
        return self


class _NoValue(Exception):
    """The object cannot be sent, since it is equal only to itself."""


class Packer:
    """Packs results for another process. ``folder`` is this side's copy, whose path is removed from them."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._done: dict[int, tuple[Any, Any]] = {}

    def pack(self, node: Any) -> Any:
        for part in bottom_up(node):
            self._packed(part)
        return self._packed(node)

    def _packed(self, node: Any) -> Any:
        if type(node) in _PLAIN or isinstance(node, Unknown | Cycle):
            return node
        if id(node) not in self._done:
            try:
                self._done[id(node)] = node, self._convert(node)
            except _NoValue as error:
                self._done[id(node)] = node, Unknown(f"{error} without a value of its own")
        return self._done[id(node)][1]

    def _all(self, items: list[Any]) -> list[Any]:
        return items if _PLAIN.issuperset(map(type, items)) else [self._packed(item) for item in items]

    def _convert(self, node: Any) -> Any:
        if isinstance(node, Items):
            return replace(node, items=self._all(node.items), labels=tuple(map(str, node.labels)))
        if isinstance(node, Keyed):
            keys = [self._leaf(key) for key in node.parts]
            parts = dict(zip(keys, self._all(list(node.parts.values())), strict=True))
            if len(parts) < len(keys):
                raise _NoValue(f"{node.kind} with keys")
            return replace(node, parts=parts, original=None)
        if isinstance(node, Grid):
            values, missing = self._array(node.values), self._array(node.missing)
            return replace(node, values=values, missing=missing, order=node.order and self._all(node.order))
        if isinstance(node, Table):
            index = node.index and self._named(node.index)
            return replace(node, columns=self._named(node.columns), index=index)
        return self._leaf(node)

    def _named(self, columns: list[tuple[Any, Grid]]) -> list[tuple[Any, Grid]]:
        return [(self._leaf(name), self._convert(column)) for name, column in columns]

    def _array(self, values: Any) -> _Packed | None:
        if values is None:
            return None
        if values.dtype.kind in "biufcmMSUV" and type(values.dtype).__module__.startswith("numpy"):
            return _Packed(values.dtype.str, values.shape, values.tobytes())
        return _Packed("O", values.shape, self._all(values.reshape(-1).tolist()))

    def _leaf(self, value: Any) -> Any:
        """Pack a plain value.

        Keys and members of sets come here too, since freezing leaves them as they are.
        """
        kind = type(value)
        if kind in _PLAIN or kind in _STANDARD:
            return value
        if isinstance(value, enum.Enum):
            return Token(f"{kind.__name__}.{value.name or value.value}")
        if isinstance(value, str):
            return (
                str.replace(value, self._folder, "<repository>").encode("utf-8", "backslashreplace").decode()
            )
        if isinstance(value, pathlib.PurePath):
            return Token(f"Path({self._leaf(str(value))!r})")
        if isinstance(value, tuple | frozenset):
            return (tuple if isinstance(value, tuple) else frozenset)(map(self._leaf, value))
        if isinstance(value, datetime.datetime | datetime.time):
            return Token(value.isoformat())
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic):
            item = value.item()
            is_plain = value.dtype.kind not in "mM" and not isinstance(item, numpy.generic)
            return self._leaf(item) if is_plain else Token(str(value))
        base: Any
        for base in (int, float, bytes):
            if isinstance(value, base):
                return base(value)
        if _ADDRESS.search(text := repr(value)):
            raise _NoValue(kind.__name__)
        return Token(self._leaf(text))


def unpack(root: Any) -> Any:
    """Convert packed results back to the nodes that ``Comparer`` reads, with this process's NumPy."""
    done: dict[int, Any] = {}

    def inner(node: Any) -> Any:
        if not isinstance(node, Items | Keyed | Grid | Table | _Packed):
            return node
        if id(node) not in done:
            done[id(node)] = _unpacked(node, inner)
        return done[id(node)]

    for part in bottom_up(root):
        inner(part)
    return inner(root)


def _unpacked(node: Items | Keyed | Grid | Table | _Packed, inner: Callable[[Any], Any]) -> Any:
    if isinstance(node, Items):
        return replace(node, items=list(map(inner, node.items)))
    if isinstance(node, Keyed):
        return replace(node, parts={key: inner(part) for key, part in node.parts.items()})
    if isinstance(node, Grid):
        order = node.order and list(map(inner, node.order))
        return replace(node, values=inner(node.values), missing=inner(node.missing), order=order)
    if isinstance(node, Table):
        index = node.index and [(name, inner(level)) for name, level in node.index]
        return replace(node, columns=[(name, inner(column)) for name, column in node.columns], index=index)
    import numpy

    if isinstance(node.data, bytes):
        return numpy.ndarray(node.shape, node.dtype, node.data)
    return numpy.fromiter(map(inner, node.data), object, len(node.data)).reshape(node.shape)
