"""Saving a set's hash table, so that the set comes back with the same order.

The order in which a set iterates, pops and grows depends on the size of its table and on the marks that
deleted members left there. Adding the members again restores neither. The layout is that of
``PySetObject`` in CPython's ``setobject.h``, and ``is_supported`` verifies it before anything is written.
"""

from __future__ import annotations

import ctypes
import gc
import sys
import sysconfig
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from perfnb.state.slots import Slot

_SMALL_ENTRIES = 8
_WORD = ctypes.sizeof(ctypes.c_void_p)
_ENTRY_BYTES = 2 * _WORD  # a member's address, and its hash
_HEAD_BYTES = object.__basicsize__


class _Body(ctypes.Structure):
    _fields_ = (
        ("fill", ctypes.c_ssize_t),
        ("used", ctypes.c_ssize_t),
        ("mask", ctypes.c_ssize_t),
        ("table", ctypes.c_void_p),
        ("hash", ctypes.c_ssize_t),
        ("finger", ctypes.c_ssize_t),
        ("small_table", ctypes.c_char * (_SMALL_ENTRIES * _ENTRY_BYTES)),
    )


_COUNTS = attrgetter("fill", "used", "mask", "finger")


class SavedSet(NamedTuple):
    members: list[Any]
    """References to the members, which keep the addresses in the table valid."""
    table: bytes
    counts: tuple[int, int, int, int]
    """The entries taken, the members, the entries less one, and where ``pop`` looks next."""


class SetTable(Slot):
    """The slot for a set, including its order. Use it only where ``is_supported``."""

    __slots__ = ()

    @property
    def nbytes(self) -> int:
        return int(set.__sizeof__(self.target) + set.__len__(self.target) * _WORD)

    def read(self) -> SavedSet:
        return _save(self.target, with_members=True)

    def holds(self, state: SavedSet) -> bool:
        return _save(self.target, with_members=False)[1:] == state[1:]

    def write(self, state: SavedSet) -> None:
        if not self.holds(state):
            _restore(self.target, state)


@cache
def is_supported() -> bool:
    """Whether this interpreter's sets are laid out as expected. It only reads."""
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return False
    if set.__basicsize__ != _HEAD_BYTES + ctypes.sizeof(_Body) + _WORD:  # the last is for weak references
        return False
    small, large, three = {1, 2, 3}, set(range(100)), [None] * 3
    small.pop()
    return (
        _COUNTS(_body(small)) == (3, 2, _SMALL_ENTRIES - 1, 2)
        and _body(small).table == _small_table(small)
        and _body(large).used == len(large)
        and (_body(large).mask + 1) * _ENTRY_BYTES == large.__sizeof__() - set.__basicsize__
        and _length(three).value == len(three)
        and all(_entry(each, 3) == [id(3), hash(3)] for each in (small, large))
    )


def _save(target: set[Any], *, with_members: bool) -> SavedSet:
    """Read a set's table in one call into C, so that no thread, signal or finaliser runs in between."""
    body = [_body(target)]
    sizes = map(_ENTRY_BYTES.__mul__, map((1).__add__, map(attrgetter("mask"), body)))
    tables = map(_function("PyBytes_FromStringAndSize"), map(attrgetter("table"), body), sizes)
    listed = map(list, map(set.__iter__, [target]) if with_members else [()])
    parts = zip(listed, tables, map(_COUNTS, body), strict=True)
    collects = gc.isenabled()
    try:
        gc.disable()
        return SavedSet(*next(parts))
    finally:
        if collects:
            gc.enable()


def _restore(target: set[Any], state: SavedSet) -> None:
    """Restore a set's table in one store. An interrupt before that can leak memory, but do no other harm."""
    references = list(state.members)
    body = _Body(hash=-1)
    body.fill, body.used, body.mask, body.finger = state.counts
    if body.mask < _SMALL_ENTRIES:
        body.table, place = _small_table(target), ctypes.addressof(body) + _Body.small_table.offset
    else:
        body.table = place = _function("PyMem_Malloc")(len(state.table))
        if not place:
            raise MemoryError
    ctypes.memmove(place, state.table, len(state.table))
    _length(references).value = 0  # the table takes over the list's references
    own, new = memoryview(_body(target)).cast("B"), bytes(body)
    replaced = list(set.__iter__(target))  # no finalizer may run while the set is empty
    set.clear(target)
    own[:] = new
    del replaced


def _body(target: set[Any]) -> _Body:
    return _Body.from_address(id(target) + _HEAD_BYTES)


def _small_table(target: set[Any]) -> int:
    return id(target) + _HEAD_BYTES + _Body.small_table.offset


def _length(items: list[Any]) -> ctypes.c_ssize_t:
    return ctypes.c_ssize_t.from_address(id(items) + _HEAD_BYTES)


def _entry(target: set[Any], index: int) -> list[int]:
    return list((ctypes.c_size_t * 2).from_address(_body(target).table + index * _ENTRY_BYTES))


@cache
def _function(name: str) -> Any:
    """A private prototype, since ``ctypes.pythonapi`` shares its own with every other library."""
    signature: tuple[Any, ...] = {
        "PyBytes_FromStringAndSize": (ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t),
        "PyMem_Malloc": (ctypes.c_void_p, ctypes.c_size_t),
    }[name]
    return ctypes.PYFUNCTYPE(*signature)((name, ctypes.pythonapi))
