"""The Python side of ``counter.c``."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from ctypes import c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

_OFF = c_size_t(-1).value
NO_BLOCK = _OFF // 2
"""A value for a meter's ``smallest`` that counts nothing, and only keeps the wrappers in place."""

_lock = threading.Lock()
_running: list[MallocPeak] = []
"""The running meters. There are several when a check runs within a check."""


@cache
def is_glibc() -> bool:
    """Whether malloc is glibc's. Another library may have been preloaded in its place."""
    if sys.platform != "linux":
        return False
    try:
        libraries = ctypes.CDLL(None), ctypes.CDLL("libc.so.6")
        addresses = {ctypes.cast(each.malloc_usable_size, c_void_p).value for each in libraries}
        return len(addresses) == 1 and hasattr(libraries[1], "malloc_trim")
    except (OSError, AttributeError):
        return False


@cache
def _load() -> tuple[Any, Any] | None:
    """Load the library twice: for calls that release the GIL, and for calls that hold it."""
    path = str(Path(__file__).with_name("libcounter.so"))
    try:
        releasing, holding = ctypes.CDLL(path), ctypes.PyDLL(path)
    except OSError:
        return None
    holding.perfnb_in_use.restype = holding.perfnb_mapped.restype = holding.perfnb_take_peak.restype = c_int64
    os.register_at_fork(after_in_child=_forget)
    return releasing, holding


def library() -> Any:
    """The counter library, for calls that hold the GIL. ``None`` where malloc cannot be counted."""
    return libraries[1] if is_glibc() and (libraries := _load()) else None


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    _running.clear()


class MallocPeak:
    """The peak of malloc's bytes in use, with Python's arenas. Reused pages hide nothing from it."""

    def __init__(self, smallest: int = 1) -> None:
        """Blocks below ``smallest`` are left out, which makes counting cheaper."""
        self.mapped = 0
        """Once it has stopped: the most that can have come straight from mmap instead."""
        self._smallest = smallest
        self._libraries = _load() if is_glibc() else None
        self._start = self._peak = self._mapped_before = 0
        self._is_whole = False

    def start(self) -> None:
        if self._libraries:
            with _lock:
                self._share_peak(self._libraries[1])
                _running.append(self)
                self._is_whole = self._switch(*self._libraries)
                self._start = self._peak = self._libraries[1].perfnb_in_use()
                self._mapped_before = self._libraries[1].perfnb_mapped()

    def cover_new_libraries(self) -> None:
        if self._libraries and self in _running:
            with _lock:
                self._is_whole &= self._switch(*self._libraries)

    def stop(self) -> int | None:
        """Stop counting and return the peak, or ``None`` where malloc cannot be counted."""
        if self._libraries and self in _running:
            with _lock:
                self._share_peak(self._libraries[1])
                self.mapped = self._libraries[1].perfnb_mapped() - self._mapped_before
                _running.remove(self)
                if all(each._smallest > self._smallest for each in _running):
                    self._switch(*self._libraries)
        return self._peak - self._start if self._is_whole else None

    @staticmethod
    def _share_peak(library: Any) -> None:
        peak = library.perfnb_take_peak()
        for each in _running:
            each._peak = max(each._peak, peak)

    @staticmethod
    def _switch(releasing: Any, holding: Any) -> bool:
        """Make the library count what the running meters need."""
        smallest = min((each._smallest for each in _running), default=_OFF)
        is_whole = bool(releasing.perfnb_count(c_size_t(smallest)))
        api = ctypes.pythonapi
        holding.perfnb_count_arenas(
            bool(_running), api.PyObject_GetArenaAllocator, api.PyObject_SetArenaAllocator
        )
        return is_whole
