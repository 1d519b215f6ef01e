"""Which core a thread is on, and moving it to another."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any


@cache
def _getcpu() -> Any:
    return getattr(ctypes.CDLL(None), "sched_getcpu", None) if sys.platform == "linux" else None


def current_core() -> int | None:
    core = _getcpu()() if _getcpu() else -1
    return core if core >= 0 else None


def move_to(core: int) -> None:
    """Move this thread to a core without pinning it, so that threads that it starts may use every core."""
    allowed = os.sched_getaffinity(0)
    if core in allowed and core != current_core():
        with suppress(OSError):
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)
