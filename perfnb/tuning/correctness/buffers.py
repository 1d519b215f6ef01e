"""Reading and writing the numbers in any library's array, as a flat NumPy array."""

from __future__ import annotations

import array
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfnb import adapters
from perfnb.sandbox.snapshot import Snapshot
from perfnb.sandbox.traversal import Root
from perfnb.state.buffers import Access
from perfnb.state.layout import entry_for
from perfnb.state.slots import Watched
from perfnb.tuning.runner import ConfigurationRunner

Numbers = NDArray[Any]
Key = tuple[str, int]
"""The same for the same buffer in every configuration."""

_MAX_LIST_ITEMS = 1_000_000


class Buffer(NamedTuple):
    target: Any
    root: Root
    access: Access
    changed: bool
    """Whether the configuration's last checked run changed it."""


def buffers_of(runner: ConfigurationRunner) -> dict[Key, Buffer]:
    found = {("", index): buffer for index, buffer in _buffers(runner.sandbox.snapshot, runner.changed)}
    counts: dict[str, int] = {}
    for _, buffer in _buffers(runner.own.snapshot, runner.own_changed):
        counts[buffer.root.label] = counts.get(buffer.root.label, 0) + 1
        found[buffer.root.label, counts[buffer.root.label]] = buffer
    return found


def _buffers(snapshot: Snapshot, changed: set[int]) -> Iterator[tuple[int, Buffer]]:
    for index in range(len(snapshot)):
        slot, root = snapshot.slot(index), snapshot.root(index)
        access = snapshot.saves(index) and not isinstance(slot, Watched) and _access(slot.target)
        if access and _holds_outputs(root.get()):
            yield index, Buffer(slot.target, root, access, index in changed)


def _access(target: Any) -> Access | None:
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


def _holds_outputs(value: object) -> bool:
    adapter = adapters.owner(type(value))
    return adapter is None or not adapter.tables


def _on_host(target: Any) -> Access | None:
    def view() -> Numbers:  # made anew each time: a view that lived on would keep a bytearray from resizing
        items = np.asarray(target if isinstance(target, np.ndarray) else memoryview(target))
        is_bytes = items.dtype.kind in "VSmM" and items.flags.c_contiguous and not items.dtype.hasobject
        return items.reshape(-1).view("u1") if is_bytes else items

    if getattr(target, "typecode", "") in ("u", "w"):
        return None
    if not (view().size and view().flags.writeable and view().dtype.kind in "biufc"):
        return None
    return Access(lambda: view().reshape(-1), lambda new: np.copyto(view(), new.reshape(view().shape)))
