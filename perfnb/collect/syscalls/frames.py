"""Finding the layout of this interpreter's frames, for the tracer's helper.

The structures are private and change with every Python version, so their offsets are not listed here. They
are found at run time, by searching live structures for values that we know.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from types import CodeType, FrameType
from typing import TYPE_CHECKING

from perfnb.collect.syscalls.protocol import NO_LINE
from perfnb.collect.syscalls.ptrace.memory import Memory

if TYPE_CHECKING:
    from perfnb.collect.syscalls.protocol import Layout

Span = tuple[int, int, int]

_ODD_MICROSECONDS, _GIL_SEARCH_BYTES, _GIL_BYTES = 5237, 65536, 224


_get_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))


def thread_state() -> int:
    return int(_get_thread_state())


def frame_address(frame: FrameType) -> int:
    """The interpreter's own frame: the second pointer of the frame object."""
    return ctypes.c_size_t.from_address(id(frame) + object.__basicsize__ + 8).value


def whole_span(code: CodeType, label: int) -> Span:
    start = id(code) + CodeType.__basicsize__  # the bytecode follows the fixed fields
    return start, start + len(code.co_code), label


def line_spans(codes: Iterable[CodeType]) -> Iterator[Span]:
    """The bytecode addresses of each line, for these code objects and all that they define."""
    for code in codes:
        base = whole_span(code, NO_LINE)[0]
        yield from ((base + start, base + end, line) for start, end, line in code.co_lines() if line)
        yield from line_spans(const for const in code.co_consts if isinstance(const, CodeType))


@cache
def gil_span() -> tuple[int, int]:
    """The addresses of the GIL's structure, found by the switch interval at its start. It may be empty."""
    interpreter = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Get", ctypes.pythonapi))()
    runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    start = interpreter if sys.version_info >= (3, 12) else runtime
    memory, interval = Memory(os.getpid()), sys.getswitchinterval()
    try:
        sys.setswitchinterval((_ODD_MICROSECONDS + 0.5) / 1e6)
        offset = memory.read(start, _GIL_SEARCH_BYTES).find(struct.pack("Q", _ODD_MICROSECONDS))
    finally:
        sys.setswitchinterval(interval + 1e-7)  # it is rounded down to microseconds
        memory.close()
    return (start + offset, start + offset + _GIL_BYTES) if offset >= 0 else (0, 0)


@cache
def find_layout() -> Layout | None:
    """The offsets, or ``None`` on an interpreter whose frames look nothing like CPython's."""
    if sys.implementation.name != "cpython":
        return None
    memory = Memory(os.getpid())
    try:
        return _search(memory)
    except (OSError, ValueError, StopIteration, struct.error):
        return None
    finally:
        memory.close()


def _search(memory: Memory) -> Layout:
    here, caller = frame_address(sys._getframe()), frame_address(sys._getframe(1))
    start, end, _ = whole_span(_search.__code__, NO_LINE)
    # Read with no Python call in between, so that this frame is the thread's current one.
    fd = os.open("/proc/self/mem", os.O_RDONLY)
    try:
        state = struct.unpack("32Q", os.pread(fd, 256, thread_state()))
        cframe = current = None
        if sys.version_info >= (3, 13):
            current = state.index(here)
        else:  # the thread points to a structure on the C stack, which points to the frame
            for index, word in enumerate(state):
                if index > 2 and len(memory.read(word, 16)) == 16:
                    fields = struct.unpack("2Q", os.pread(fd, 16, word))
                    if here in fields:
                        cframe, current = index * 8, fields.index(here)
                        break
    finally:
        os.close(fd)
    frame = struct.unpack("9Q", memory.read(here, 72))
    previous = frame.index(caller)
    instruction = next(index for index, word in enumerate(frame) if start <= word < end)
    if current is None or instruction <= previous:
        raise ValueError("unknown frame layout")
    return {
        "cframe": cframe,
        "current_frame": current * 8,
        "native_id": state.index(threading.get_native_id(), state.index(threading.get_ident())) * 8,
        "previous": previous * 8,
        "instruction": instruction * 8,
    }
