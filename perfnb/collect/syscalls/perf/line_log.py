"""A trace function that logs which line the cell is on, for the length of a burst.

A tracepoint cannot read Python's frames. So for the length of a burst, and only if no debugger is
using it, the cell's thread has a trace function that notes when each line of the cell began. This
runs in the traced process; the helper runs it too, to learn what it costs.
"""

from __future__ import annotations

import ctypes
import mmap
import sys
import weakref
from time import monotonic_ns

from perfnb.collect.syscalls.perf.protocol import LINES_OFF, LINES_ON, LOG_ENTRIES
from perfnb.collect.syscalls.protocol import NO_LINE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

_MADV_WIPEONFORK = 18
_DEEPEST_CALLS = 6  # from a trace function to a marker, and on into a signal's handler


def is_logging(frame: FrameType | None) -> bool:
    """Whether a signal that came in this frame has broken into the log's own code."""
    for _ in range(_DEEPEST_CALLS):
        if frame is None:
            break
        if frame.f_globals is globals():
            return True
        frame = frame.f_back
    return False


class LineLog:
    """The log of lines. Its memory holds the room that the helper has granted, the times, and the lines."""

    def __init__(self, mark: Callable[[int], object]) -> None:
        self._mark = mark
        memory = mmap.mmap(-1, 8 * (1 + 2 * LOG_ENTRIES), mmap.MAP_PRIVATE)
        memory.madvise(_MADV_WIPEONFORK)  # a child has no room, and so drops the trace function
        self.address = ctypes.addressof(ctypes.c_int64.from_buffer(memory))
        self.words = memoryview(memory).cast("q")
        self.cell_codes: set[int] = set()
        self.other_codes: set[int] = set()
        """By id: code whose calls are counted apart, which is left to ptrace."""
        self._installed: weakref.ref[Callable[..., object]] | None = None
        self._on_line: Callable[..., object] | None = None

    def start(self, frame: FrameType | None) -> None:
        self.stop()
        line = self._line(frame)
        if not line or sys.gettrace() is not None or not self._ask():
            return
        on_call, self._on_line = self._trace_functions(line)
        # Python drops a trace function without a word if it raises, or if the cell sets its own.
        self._installed = weakref.ref(on_call, lambda _: self.stop())
        while frame is not None:
            if id(frame.f_code) in self.cell_codes:
                frame.f_trace = self._on_line
            frame = frame.f_back
        sys.settrace(on_call)  # type: ignore[arg-type]

    def stop(self) -> None:
        self._installed = None  # so that its callback is not called
        if self.words[0]:
            self.words[0] = 0
            self._mark(LINES_OFF)
        # Look for any burst's trace function: code that saved one may have put it back since.
        if getattr(sys.gettrace(), "__globals__", None) is globals():
            sys.settrace(None)
        # Not this frame: holding it would be a cycle, which keeps the cell's variables alive.
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and self._on_line is not None:
            if frame.f_trace is self._on_line:
                frame.f_trace = None
            frame = frame.f_back
        self._on_line = None

    def _ask(self) -> bool:
        """Ask the helper to read the log and grant room for more. No answer means no."""
        self.words[0] = 0
        self._mark(LINES_ON)
        return self.words[0] > 0

    def _line(self, frame: FrameType | None) -> int:
        while frame is not None and id(frame.f_code) not in self.other_codes:
            if id(frame.f_code) in self.cell_codes:
                return frame.f_lineno or NO_LINE
            frame = frame.f_back
        return NO_LINE

    def _trace_functions(self, first_line: int) -> tuple[Callable[..., object], Callable[..., object]]:
        """Build the trace functions as closures, since they run for every line and attributes cost more."""
        words, cell_codes, other_codes = self.words, self.cell_codes, self.other_codes
        times, lines = words[1 : 1 + LOG_ENTRIES], words[1 + LOG_ENTRIES :]
        lines[0], times[0] = first_line, monotonic_ns()
        used = 1

        def on_line(frame: FrameType, event: str, _: object) -> None:
            nonlocal used
            line = frame.f_lineno
            if event == "return":
                frame.f_trace = None  # a generator's frame lives on
                if not (line := self._line(frame.f_back)):
                    return self.stop()
            if used >= words[0]:
                if not words[0] or not self._ask():
                    return self.stop()
                used = 0
            lines[used] = line or NO_LINE
            times[used] = monotonic_ns()
            used += 1
            return None

        def on_call(frame: FrameType, event: str, _: object) -> None:
            code = id(frame.f_code)
            if code in other_codes or not words[0]:
                self.stop()
            elif code in cell_codes:
                frame.f_trace = on_line
                on_line(frame, event, None)

        return on_call, on_line
