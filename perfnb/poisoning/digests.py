"""Checksums of values, to tell later whether one has changed without keeping a copy."""

import sys
import zlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any, cast

from perfnb.equivalence.shapes import freeze
from perfnb.state.buffers import Access
from perfnb.state.layout import instance_dict
from perfnb.state.nodes import Cycle, Grid, Items, Keyed, Table, Unknown
from perfnb.state.slots import MISSING

_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_NODES = (Cycle, Grid, Items, Keyed, Table, Unknown)
_ITEM_BYTES = 500
"""The number of an array's bytes that take as long to hash as one Python object."""


class _Unknown(Exception):
    pass


def digest(
    value: object, key: str | None = None, *, max_bytes: float = 2**31, thorough: bool = False
) -> int | None:
    """The checksum of a value, or of its column, item or attribute ``key``.

    ``None`` if it is too large or opaque.

    It runs none of the user's code, unless it is to be ``thorough`` and take all that can be compared.
    """
    try:
        return _Digest(max_bytes, thorough=thorough).of(value, key)
    except Exception:  # also whatever a library raises for an array that it cannot hand over
        return None


def is_blank(value: object, key: str | None = None) -> bool:
    """Whether the value, or its column, item or attribute ``key``, is absent, empty or all zeros."""
    if value is MISSING or value is None or callable(value) or isinstance(value, ModuleType):
        return key is None or key not in (instance_dict(value) or ())
    if isinstance(value, dict):
        if key is None:
            return not dict.__len__(value)
        return is_blank(dict.get(value, key)) and _lack_field(dict.values(value), key)
    if key is not None and type(value) in (list, tuple):
        return _lack_field(cast("list[Any]", value), key)
    if type(value) in (list, set):
        return not any(type(item) not in _PLAIN or item for item in cast("list[Any]", value))
    if type(value) in _PLAIN or "numpy" not in sys.modules:
        return False
    from perfnb.poisoning.buffers import access_to, columns_of

    if columns := columns_of(value):
        if key not in columns:  # of a series, it is a row's label
            return key is not None and "" not in columns
        access: Access | None = columns[key]
    else:
        access = access_to(value)
    return bool(access and not access.is_coded and not access.device_bytes and not access.get().any())


def _lack_field(records: Iterable[Any], key: str) -> bool:
    """Whether the records lack a key, which may be written further in, as in ``rows[i]["total"]``."""
    return all(type(each) in _PLAIN or is_blank(each, key) for each in records)


class _Digest:
    def __init__(self, max_bytes: float, *, thorough: bool) -> None:
        self._left, self._thorough = max_bytes, thorough

    def of(self, value: Any, key: str | None = None) -> int:
        self._spend(_ITEM_BYTES)
        if value is MISSING or type(value) in _PLAIN:
            return hash((type(value), value if value == value else "nan", value == -1))
        if isinstance(value, dict):
            return self.of(
                [*dict.items(value)]
                if not dict.__contains__(value, key) or key is None
                else dict.get(value, key)
            )
        if type(value) in (list, tuple, set, frozenset):
            self._spend(0, ahead=len(value) * _ITEM_BYTES)
            return hash((tuple if type(value) in (list, tuple) else frozenset)(map(self.of, value)))
        if "numpy" in sys.modules and (found := self._of_numbers(value, key)) is not None:
            return found
        if key is not None and key in (attributes := instance_dict(value) or {}):
            return self.of(attributes[key])
        if not self._thorough:
            raise _Unknown
        return self._of_node(value if isinstance(value, _NODES) else freeze(value, self._spend))

    def _of_node(self, node: Any) -> int:
        """The checksum of a value's frozen form."""
        match node:
            case Grid(values, _, missing):
                items = values.tolist() if values.dtype.kind in "OT" else zlib.crc32(values.tobytes())
                return self.of([values.shape, items, missing is not None and zlib.crc32(missing.tobytes())])
            case Table(_, _, columns, index):
                return self.of([columns, index])
            case Items(_, parts) | Keyed(_, parts):
                return self.of(parts)
            case Cycle(levels):
                return levels
            case Unknown():
                raise _Unknown
        return hash(node)

    def _of_numbers(self, value: Any, key: str | None) -> int | None:
        import numpy as np

        from perfnb.poisoning.buffers import access_to, columns_of

        if isinstance(value, np.generic):
            return zlib.crc32(value.tobytes())
        columns = columns_of(value)
        accesses: list[Access | None] = [columns[key]] if key in columns else [*columns.values()]
        sums = []
        for access in accesses or [access_to(value)]:
            if access is None:
                return None
            self._spend(len(value) * _ITEM_BYTES / 10 if access.is_coded else access.device_bytes)
            self._spend((numbers := access.get()).nbytes)
            sums.append(zlib.crc32(np.ascontiguousarray(numbers).view("u1").data))
        return hash(tuple(sums))

    def _spend(self, size: float, ahead: float = 0) -> None:
        self._left -= size
        if self._left < ahead:
            raise _Unknown
