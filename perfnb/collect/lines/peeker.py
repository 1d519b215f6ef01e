"""The Python side of ``peeker.c``, which looks at a thread's instructions without waiting for the GIL."""

from __future__ import annotations

import ctypes
import struct
from ctypes import c_int64, c_void_p
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from perfnb.collect.frame_locals import FRAME_OFFSET
from perfnb.collect.syscalls.frames import find_layout, thread_state
from perfnb.collect.threads import BareThread

PEEK_SECONDS = 0.001
_DEPTH, _ROOM = 122, 256
_HEAD = struct.Struct("4Q8sQ")
_SIZE = _HEAD.size + 8 * _DEPTH


class Peek(NamedTuple):
    """The peeker's readings that found the same stack."""

    instructions: bytes
    """Each frame's instruction address, from the innermost out. A very deep stack lacks its middle."""
    seconds: float
    cpu_seconds: float
    looks: int
    stuck_seconds: float
    """The CPU time of the readings that found the same instruction as the reading before."""
    awaiting: bytes = bytes(8)
    """The instruction address of the coroutine that it follows."""


@cache
def _load() -> tuple[Any, Any] | None:
    """Load the library twice: for calls that release the GIL, and for calls that hold it."""
    path = str(Path(__file__).with_name("libpeeker.so"))
    try:
        releasing, holding = ctypes.CDLL(path), ctypes.PyDLL(path)
    except OSError:
        return None
    holding.perfnb_peeker_open.argtypes, holding.perfnb_peeker_open.restype = [c_int64] * 6, c_void_p
    return releasing, holding


def open_peeker(interval: float = PEEK_SECONDS) -> Peeker | None:
    """Open a peeker on this thread, which looks about every ``interval`` seconds.

    ``None`` if the library was not built, or may not read the thread's frames.
    """
    if not (libraries := _load()) or not (layout := find_layout()):
        return None
    cframe = -1 if layout["cframe"] is None else layout["cframe"]
    offsets = cframe, layout["current_frame"], layout["previous"], layout["instruction"]
    address = libraries[1].perfnb_peeker_open(thread_state(), *offsets, round(interval * 1e9))
    return Peeker(address, *libraries) if address else None


class Peeker:
    """Reads one thread's instruction addresses from a native thread. It starts asleep and paused."""

    def __init__(self, address: int, releasing: Any, holding: Any) -> None:
        self._handle, self._library = c_void_p(address), holding
        self.paused, self._followed = c_int64.from_address(address), c_int64.from_address(address + 8)
        self._buffer = ctypes.create_string_buffer(_ROOM * _SIZE)
        self.wait = partial(releasing.perfnb_peeker_wait, self._handle)
        """Blocks until the peeker has been awake for a few milliseconds, or is stopped."""
        self.thread = BareThread(partial(releasing.perfnb_peeker_run, self._handle))
        self.thread.start()

    def wake(self) -> None:
        self._library.perfnb_peeker_wake(self._handle)

    def sleep(self) -> None:
        self._library.perfnb_peeker_sleep(self._handle)

    def follow(self, frame: FrameType) -> None:
        """Until it is woken again, also read this coroutine's instruction. The caller keeps the frame."""
        self._followed.value = id(frame) + FRAME_OFFSET

    def take(self) -> list[Peek]:
        """The readings since the last call."""
        found, view = [], memoryview(self._buffer)
        for start in range(0, self._library.perfnb_peeker_take(self._handle, self._buffer) * _SIZE, _SIZE):
            wall_ns, cpu_ns, looks, stuck_ns, awaiting, depth = _HEAD.unpack_from(view, start)
            instructions = bytes(view[start + _HEAD.size : start + _HEAD.size + 8 * depth])
            found.append(Peek(instructions, wall_ns / 1e9, cpu_ns / 1e9, looks, stuck_ns / 1e9, awaiting))
        return found

    def stop(self) -> None:
        self._library.perfnb_peeker_stop(self._handle)

    def close(self) -> None:
        self.stop()
        self.thread.join()
        self.paused, self._followed = c_int64(), c_int64()
        self._library.perfnb_peeker_close(self._handle)
