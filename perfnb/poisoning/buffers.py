"""Reading and writing the numbers in any library's array or column, as a flat NumPy array."""

from __future__ import annotations

import array
from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfnb import adapters
from perfnb.sandbox.snapshot import Snapshot
from perfnb.sandbox.traversal import Root
from perfnb.state.buffers import Access
from perfnb.state.layout import entry_for
from perfnb.state.narrow_floats import NARROW_FLOATS, numbers_access
from perfnb.state.slots import Watched

Numbers = NDArray[Any]
Key = tuple[str, Hashable]
"""A buffer's identity, which is the same in every variant or configuration."""

_MAX_LIST_ITEMS = 1_000_000


class Buffer(NamedTuple):
    target: Any
    root: Root
    access: Access
    changed: bool
    """Whether the last run changed it, or for a column, anything in its table."""
    column: Hashable | None = None
    is_assigned: bool = False
    """Whether the code is known to assign to it, so that no experiment need show that."""


def buffers_in(snapshot: Snapshot, changed: Collection[int]) -> Iterator[tuple[int, Buffer]]:
    """The arrays that the snapshot can put back, each with its slot. ``changed`` are a run's slots."""
    for index in range(len(snapshot)):
        slot, root = snapshot.slot(index), snapshot.root(index)
        access = snapshot.saves(index) and not isinstance(slot, Watched) and access_to(slot.target)
        if access and not has_columns(root.get()):  # a table also keeps arrays that only describe the others
            yield index, Buffer(slot.target, root, access, index in changed)


def columns_in(snapshot: Snapshot, changed: Collection[int]) -> Iterator[tuple[Key, Buffer]]:
    """The columns of the tables that the code reads by name."""
    touched = set(map(snapshot.root, changed))
    indexes = (index for index in range(len(snapshot)) if not snapshot.is_output(index))
    for root in dict.fromkeys(map(snapshot.root, indexes)):
        for column, access in columns_of(table := root.get()).items() if root.public else ():
            yield (root.label, (column,)), Buffer(table, root, access, root in touched, column)


def has_columns(value: object) -> bool:
    adapter = adapters.owner(type(value))
    return bool(adapter and adapter.tables)


def columns_of(value: object) -> Mapping[Hashable, Access]:
    columns = entry_for(type(value), adapters.merged(lambda adapter: adapter.tables))
    return columns(value) if columns else {}


def access_to(target: Any) -> Access | None:
    if isinstance(target, dict):  # most slots are names
        return None
    if isinstance(target, np.ndarray | bytearray | array.array):
        return _on_host(target)
    if type(target) is list:
        kinds = set(map(type, target)) if len(target) <= _MAX_LIST_ITEMS else set()
        if kinds == {float} or (kinds == {int} and max(map(abs, target)) < 2**62):
            return Access(
                partial(np.array, target), lambda new: target.__setitem__(slice(None), new.tolist())
            )
        return None
    access = entry_for(type(target), adapters.merged(lambda adapter: adapter.buffers))
    return access(target) if access else None


def _on_host(target: Any) -> Access | None:
    def view() -> Numbers:  # made anew each time: a view that lived on would keep a bytearray from resizing
        items = np.asarray(target if isinstance(target, np.ndarray) else memoryview(target))
        is_bytes = items.dtype.kind in "VSmM" and items.flags.c_contiguous and not items.dtype.hasobject
        return items.reshape(-1).view("u1") if is_bytes and items.dtype.name not in NARROW_FLOATS else items

    if getattr(target, "typecode", "") in ("u", "w"):
        return None
    dtype = view().dtype
    if not (
        view().size and view().flags.writeable and (dtype.kind in "biufc" or dtype.name in NARROW_FLOATS)
    ):
        return None
    return numbers_access(
        dtype, lambda: view().reshape(-1), lambda new: np.copyto(view(), new.reshape(view().shape))
    )
