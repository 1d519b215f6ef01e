"""What advice needs to know of a library: the outline of a value, and the role of a function."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

Kind = Literal["scalar", "sequence", "container", "array", "column", "table", "function", "other"]
"""A ``sequence`` is a list or a tuple. A ``column`` is an array with labels."""
Items = Literal["numbers", "object numbers", "object strings", "other"]
Role = Literal["rows", "apply", "item", "index", "join", "copy", "values", "elementwise", "scan", "convert"]
"""What a function does:

rows: makes an object for each row. apply: calls a function for each row, given ``axis=1``.
item: reads one value of a row. index: selects from a table. join: copies its inputs into one.
values: gives a column's array. elementwise: is quick on a scalar.
scan: visits each value, and is far slower on Python objects. convert: changes the type of values.
"""

_PROBES = 32


class Outline(NamedTuple):
    """A value's type and size at one moment. It keeps no large object alive."""

    kind: Kind
    package: str = "builtins"
    shape: tuple[int, ...] = ()
    nbytes: int | None = None
    items: Items = "other"
    name: str = ""
    """The name, if the value is a function."""
    first: tuple[object, ...] = ()
    """A scalar's hash, or those of the scalars with which a sequence begins."""
    parts: Mapping[str, Outline] = MappingProxyType({})
    """Its columns, attributes or entries that the code mentions."""

    @property
    def length(self) -> int:
        return self.shape[0] if self.shape else 0


Outliner = Callable[[Any, Collection[str]], Outline]
"""Takes a value and the words in the code. It is called on another thread while the code runs, so it must
be quick, take no lock, fill no cache, and call nothing that a subclass could override."""


def roles(**names: str) -> dict[str, Any]:
    """A table of roles by function, from each role's functions, which are separated by spaces."""
    return {name: role for role, listed in names.items() for name in listed.split()}


def array_outline(array: Any) -> Outline:
    """Of a NumPy array. The size of one that holds objects includes an estimate of theirs."""
    numpy = sys.modules["numpy"]
    array = numpy.ndarray.view(array, numpy.ndarray)
    outline = Outline("array", "numpy", array.shape, array.nbytes)
    if array.dtype.kind != "O" or not array.size:
        return outline._replace(items="numbers" if array.dtype.kind in "biufc" else "other")
    probes = [each for each in array.flat[:: array.size // _PROBES + 1].tolist() if each is not None]
    classes = {type(each) for each in probes}
    if not classes or not classes <= {str, int, float, bool}:
        return outline
    if str in classes and any(type(each) is not str and each == each for each in probes):
        return outline  # mixed values, which no other type can hold
    distinct = {id(each): each for each in probes}.values()
    boxes = (
        sum(map(sys.getsizeof, distinct)) * array.size // len(probes) if len(distinct) > _PROBES // 2 else 0
    )
    items: Items = "object strings" if str in classes else "object numbers"
    return outline._replace(items=items, nbytes=array.nbytes + boxes)
