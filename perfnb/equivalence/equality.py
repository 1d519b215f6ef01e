"""Comparing two frozen results, and finding the path to their first difference."""

import reprlib
import sys
from enum import Enum
from typing import Any

from perfnb.equivalence.numbers import Tolerance, mismatches, numbers_agree, typical_size
from perfnb.state.layout import ATOMS
from perfnb.state.nodes import Grid, Items, Keyed, Unknown

_NUMBERS = (int, float, complex)


class Comparer:
    """Messages give the baseline's side second: "x[2] is 5, not 4"."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._agreed: set[tuple[int, int]] = set()
        self._held: list[Any] = []
        self.unknown: str | None = None
        """The first part that could not be compared."""

    def difference(self, old: Any, new: Any, path: str, scale: float = 0.0) -> str | None:
        if isinstance(old, Unknown) or isinstance(new, Unknown):
            kind = old.kind if isinstance(old, Unknown) else new.kind
            self.unknown = self.unknown or f"{path} is a {kind}, which cannot be compared"
            return None
        if isinstance(old, _NUMBERS) and isinstance(new, _NUMBERS):
            return None if numbers_agree(old, new, self._tolerance, scale) else _differs(path, old, new)
        if (id(old), id(new)) in self._agreed:  # a part that the result holds many times
            return None
        found = self._structures(old, new, path)
        if found is None and isinstance(old, Items | Keyed):
            self._agreed.add((id(old), id(new)))
            self._held += old, new
        return found

    def _structures(self, old: Any, new: Any, path: str) -> str | None:
        if isinstance(old, Grid) or isinstance(new, Grid):
            grids = _as_grid(old), _as_grid(new)
            if grids[0] is not None and grids[1] is not None:
                return self._grids(grids[0], grids[1], path)
        elif isinstance(old, Items) and isinstance(new, Items) and old.kind == new.kind:
            if len(old.items) != len(new.items):
                return f"{path} has length {len(new.items):,}, not {len(old.items):,}"
            if old.labels and new.labels and old.labels != new.labels:
                return f"{path} has the fields {reprlib.repr(new.labels)}, not {reprlib.repr(old.labels)}"
            return self._sequences(old.items, new.items, lambda i: f"{path}[{i}]", alike=old.kind != "tuple")
        elif isinstance(old, Keyed) and isinstance(new, Keyed) and old.kind == new.kind:
            found = self._keyed(old, new, path)
            return None if found and _declared_equal(old.original, new.original) else found
        elif isinstance(old, frozenset) and isinstance(new, frozenset):
            found = _membership(old, new, path, "item")
            return found and self._unless_by_identity(found, old, path)
        elif _kind(old) == _kind(new) or not (
            isinstance(old, Items | Keyed) or isinstance(new, Items | Keyed)
        ):
            return self._leaves(old, new, path)
        return f"{path} is a {_kind(new)}, not a {_kind(old)}"

    def _unless_by_identity(self, found: str, keys: Any, path: str) -> str | None:
        """Each variant makes its own objects, and keys without an == of their own never match."""
        for key in keys:
            if (
                type(key).__eq__ is vars(object)["__eq__"]
                and key is not None
                and not isinstance(key, type | Enum)
            ):
                self.unknown = self.unknown or f"{path} has keys of {type(key).__name__}, which has no =="
                return None
        return found

    def _leaves(self, old: Any, new: Any, path: str) -> str | None:
        try:
            if old is new or old == new or (old != old and new != new):
                return None
        except Exception:  # a foreign __eq__ that raises, or gives no single answer
            if type(old) is type(new):
                self.unknown = self.unknown or f"{path} is a {_kind(old)}, whose == gives no answer"
                return None
        return _differs(path, old, new)

    def _sequences(self, old: list[Any], new: list[Any], place: Any, *, alike: bool = False) -> str | None:
        """``alike`` items are all of one sort, so that their rounding noise has one scale."""
        if ATOMS.issuperset(map(type, old)) and ATOMS.issuperset(map(type, new)) and old == new:
            return None
        scale = max(
            typical_size([item for item in side if alike and type(item) is float]) for side in (old, new)
        )
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            if found := self.difference(before, after, place(index), scale):
                return found
        return None

    def _keyed(self, old: Keyed, new: Keyed, path: str) -> str | None:
        if old.kind == "columns":  # their labels have been compared already, and may be NaN
            keys = list(old.parts)
            return self._sequences(
                list(old.parts.values()), list(new.parts.values()), lambda i: f"{path}[{keys[i]!r}]"
            )
        if found := _membership(old.parts.keys(), new.parts.keys(), path, "key"):
            return self._unless_by_identity(found, old.parts, path)
        if old.ordered and new.ordered and list(old.parts) != list(new.parts):
            return f"{path} has its keys in another order"
        keys = list(old.parts)
        return self._sequences(
            list(old.parts.values()),
            [new.parts[key] for key in keys],
            lambda i: path if (keys[i], old.step) == ("", ".{}") else path + old.step.format(keys[i]),
        )

    def _grids(self, old: Grid, new: Grid, path: str) -> str | None:
        numpy, before, after = sys.modules["numpy"], old.values, new.values
        if before.shape != after.shape:
            return f"{path} has shape {after.shape}, not {before.shape}"

        def place(flat: int) -> str:
            index = numpy.unravel_index(flat, before.shape) if before.ndim else ()
            return f"{path}[{', '.join(str(int(i)) for i in index)}]" if index else path

        kinds = {before.dtype.kind, after.dtype.kind}
        if kinds <= set("iubfc"):
            wrong = mismatches(before, after, (old.precision, new.precision), self._tolerance)
        elif kinds in ({"M"}, {"m"}):
            wrong = (before != after) & ~(numpy.isnat(before) & numpy.isnat(after))
        elif before.size and "O" not in kinds and not kinds.isdisjoint("Mm"):
            return f"{path} holds {after.dtype}, not {before.dtype}"
        else:
            return self._sequences(_elements(before), _elements(after), place)
        count = int(numpy.count_nonzero(wrong))
        if not count:
            return None
        first = int(numpy.argmax(wrong))
        others = f" ({count:,} of {before.size:,} elements differ)" if before.size > 1 else ""
        return f"{place(first)} is {after.flat[first]}, not {before.flat[first]}{others}"


def _elements(values: Any) -> list[Any]:
    # tolist() would turn nanosecond dates into integers.
    return list(values.flat) if values.dtype.kind in "Mm" else list(values.reshape(-1).tolist())


def _as_grid(value: Any) -> Grid | None:
    """Let an array meet a scalar, or the list that the loop it replaces would have built."""
    if isinstance(value, Grid):
        return value
    numpy = sys.modules["numpy"]
    if not isinstance(value, Items):
        if isinstance(value, Keyed):
            return None
        cell = numpy.empty((), object)
        cell[()] = value
        plain = numpy.array(value) if isinstance(value, _NUMBERS) else cell
        return Grid(plain, plain.dtype.name)
    kinds = set(map(type, value.items))
    if kinds <= {int, bool} or kinds <= {float}:
        plain = numpy.array(value.items)
        return Grid(plain, plain.dtype.name)
    rows = [_as_grid(item) for item in value.items]
    grids = [row for row in rows if row is not None]
    if len(grids) < len(rows) or len({grid.values.shape for grid in grids}) > 1:
        return None
    mixed = len({grid.values.dtype.kind in "iubfc" for grid in grids}) > 1
    stacked = numpy.stack([grid.values.astype(object) if mixed else grid.values for grid in grids])
    return Grid(stacked, stacked.dtype.name)


def _membership(old: Any, new: Any, path: str, noun: str) -> str | None:
    for these, those, verb in ((old, new, "lacks the"), (new, old, "has the extra")):
        for key in these:
            if key not in those:
                return f"{path} {verb} {noun} {reprlib.repr(key)}"
    return None


def _declared_equal(old: Any, new: Any) -> bool:
    """A class with its own == knows which of its attributes matter."""
    cls: Any = type(old)
    if old is new or cls is not type(new) or cls.__eq__ is vars(object)["__eq__"]:
        return False
    if hasattr(old, "__dataclass_fields__") and all(
        field.compare for field in old.__dataclass_fields__.values()
    ):
        return False  # its == adds nothing, and would look at live objects that may have moved on
    try:
        return (old == new) is True
    except Exception:  # such as NumPy's "truth value is ambiguous"
        return False


def _kind(value: Any) -> str:
    if isinstance(value, Grid):
        return "NumPy array" if value.values.ndim else "scalar"
    if isinstance(value, Items | Keyed):
        return value.kind
    return "set" if isinstance(value, frozenset) else type(value).__name__


def _differs(path: str, old: Any, new: Any) -> str:
    shown = reprlib.Repr()
    shown.maxstring = shown.maxother = 60
    return f"{path} is {shown.repr(new)}, not {shown.repr(old)}"
