"""The Python side of ``owners.c`` and ``sites.c``: which of the user's lines holds how much."""

from __future__ import annotations

import ctypes
import linecache
import os
import struct
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_int, c_int64, c_size_t, c_uint64, c_void_p, c_wchar_p
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from perfnb.collect.malloc.counter import library
from perfnb.collect.syscalls.frames import find_layout, frame_address
from perfnb.state.allocator import EntryKind, EntryPoint

_FRAME_WORDS = 9
_TAG_BITS = 3
_FREES = (EntryKind.FREE, EntryKind.POOL_FREE)


class _Site(ctypes.Structure):
    _fields_ = (
        ("key", c_uint64),
        ("file", c_wchar_p),
        ("function", c_wchar_p),
        ("line", c_int),
        ("caller", c_int),
    )


class _Account(ctypes.Structure):
    _fields_ = (("held", c_int64), ("peak", c_int64))


class Held(NamedTuple):
    """The memory that a line holds, in bytes."""

    peak: int
    at_end: int

    def after(self, earlier: Held | None) -> Held:
        return Held(max(self.peak, earlier.peak), self.at_end + earlier.at_end) if earlier else self


class HeldByLine(NamedTuple):
    lines: list[tuple[tuple[str, int, str], Held]]
    """By file, line and function. A line is listed again for each line of generated code that it ran."""
    total: Held
    unowned: int
    """The peak of the memory that could not be traced to any line."""
    is_whole: bool


class Owners:
    """The table of which line owns each block. A process has only one."""

    def __init__(self, native: Any, offsets: tuple[int, ...]) -> None:
        self._native, self._offsets = native, offsets
        self._sees_objects = False
        native.perfnb_site_count.restype, native.perfnb_sites.restype = c_size_t, POINTER(_Site)
        native.perfnb_accounts.restype = native.perfnb_total.restype = POINTER(_Account)

    def start(self, thread: int, namespaces: Iterable[object], roots: Iterable[CodeType]) -> None:
        """Start recording.

        ``thread`` is the cell's thread state. The caller must keep all the arguments alive.
        """
        name = "PyThreadState_GetUnchecked" if sys.version_info >= (3, 13) else "_PyThreadState_UncheckedGet"
        attached = ctypes.cast(getattr(ctypes.pythonapi, name), c_void_p).value or 0
        words = (attached, thread, id(CodeType), *self._offsets)
        self._native.perfnb_set_layout(struct.pack(f"{len(words)}q", *words))
        for namespace in namespaces:
            self.add_namespace(namespace)
        for root in roots:
            self._native.perfnb_know(c_void_p(id(root)), True)
        uses_arenas = os.environ.get("PYTHONMALLOC", "") in ("", "default", "pymalloc")
        self._sees_objects = uses_arenas and bool(self._native.perfnb_sample_objects(True))
        self._native.perfnb_start_owners(c_size_t(self._native.perfnb_site_count()))

    def add_namespace(self, namespace: object) -> None:
        """Treat code with these globals as the user's."""
        self._native.perfnb_know(c_void_p(id(namespace)), False)

    def add_entry_points(self, entries: Sequence[EntryPoint]) -> bool:
        """Wrap a library's allocator from the counter's next switch on, so that its frees are seen too."""
        frees_first = sorted(entries, key=lambda each: each.kind not in _FREES)
        add = self._native.perfnb_add_pool_pointer
        return all(add(c_void_p(each.address), int(each.kind)) for each in frees_first)

    def settle(self) -> None:
        """Charge what native threads have allocated to the line that is running now."""
        self._native.perfnb_settle()

    def stop(self) -> HeldByLine:
        is_whole = bool(self._native.perfnb_stop_owners()) and self._sees_objects
        self._native.perfnb_sample_objects(False)
        sites, accounts = self._native.perfnb_sites(), self._native.perfnb_accounts()
        lines, unowned = [], accounts[0].peak
        for index in range(1, self._native.perfnb_site_count()):
            account, site = accounts[index], sites[index]
            while _is_generated(site.file) and site.caller:
                site = sites[site.caller]
            if _is_generated(site.file):
                unowned += account.peak
            else:
                lines.append(((site.file, site.line, site.function), Held(account.peak, account.held)))
        total = self._native.perfnb_total()[0]
        return HeldByLine(lines, Held(total.peak, total.held), unowned, is_whole)


def _is_generated(file: str) -> bool:
    return file.startswith("<") and file not in linecache.cache


@cache
def load_owners() -> Owners | None:
    """Load the owners table. ``None`` without the counter, or if frames can change while the GIL is held."""
    native = library()
    if not hasattr(native, "perfnb_start_owners") or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None
    try:
        offsets = _find_offsets()
    except ValueError:
        return None
    return Owners(native, offsets)


def _find_offsets() -> tuple[int, ...]:
    """Find the offsets for ``Layout`` in ``sites.c``, in its order, by searching for known values."""
    if (layout := find_layout()) is None:
        raise ValueError("unknown frame layout")
    code = Owners.start.__code__  # its name and its qualified name differ
    in_frame = [word & ~_TAG_BITS for word in _words(frame_address(sys._getframe()), _FRAME_WORDS)]
    in_code = _words(id(code), CodeType.__basicsize__ // 8)
    return (
        -1 if layout["cframe"] is None else layout["cframe"],
        layout["current_frame"],
        layout["previous"],
        layout["instruction"],
        *(8 * in_frame.index(id(each)) for each in (_find_offsets.__code__, globals())),
        8 * in_code.index(id(CodeType)),
        object.__basicsize__,  # the number of instructions follows the header
        *(8 * in_code.index(id(each)) for each in (code.co_filename, code.co_qualname)),
        CodeType.__basicsize__,
    )


def _words(address: int, count: int) -> list[int]:
    return list((c_size_t * count).from_address(address))
