"""Precautions for forking when the user has other threads."""

import contextvars
import ctypes
import gc
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress

from perfnb.collect.threads import user_threads
from perfnb.forking.threads import has_native_workers

_HOLD_SECONDS, _MAX_WAIT_SECONDS, _LOOK_MICROSECONDS = 0.1, 1.0, 500


def local_data() -> list[object]:
    """The threads' local data. Hold it over a fork, or the child finalises it early, and may delete files."""
    if not user_threads():
        return []
    kinds: list[type] = [threading.local, contextvars.Context]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    objects = gc.get_objects()
    owners = list(compress(objects, map(set(map(id, kinds)).__contains__, map(id, map(type, objects)))))
    return [owners, *(list(part.values()) for part in gc.get_referents(*owners) if type(part) is dict)]


@contextmanager
def outside_native_code() -> Iterator[None]:
    """Keep the GIL until the user's threads have left their native calls. Raises ``TimeoutError``.

    OpenBLAS ends its pool at a fork, and a thread that is using the pool just then hangs for good.
    """
    if not (user_threads() and has_native_workers()):
        yield
        return
    keeping_gil, interval = ctypes.PyDLL(None), sys.getswitchinterval()
    try:
        sys.setswitchinterval(max(interval, _HOLD_SECONDS))
        keeping_gil.usleep(round(min(interval, _HOLD_SECONDS) * 1e6))  # until no thread waits by the old one
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while busy := [each.name for each in user_threads() if _is_running(keeping_gil, each.native_id)]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the thread {busy[0]} is busy in native code")
            keeping_gil.usleep(_LOOK_MICROSECONDS)
        yield
    finally:
        sys.setswitchinterval(interval + 1e-7)  # it is rounded down to microseconds


def _is_running(keeping_gil: ctypes.PyDLL, tid: int | None) -> bool:
    fd = keeping_gil.open(f"/proc/self/task/{tid}/stat".encode(), os.O_RDONLY | os.O_CLOEXEC)
    if fd < 0:
        return False
    status = ctypes.create_string_buffer(64)
    keeping_gil.read(fd, status, ctypes.c_size_t(len(status)))
    keeping_gil.close(fd)
    return status.raw.rpartition(b") ")[2].startswith((b"R", b"D"))
