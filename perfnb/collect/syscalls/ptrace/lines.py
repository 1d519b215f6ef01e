"""Finding the cell's line by reading a stopped thread's Python frames.

The cell's code is never instrumented, so it runs at full speed between calls and the functions that
it defines are the plain ones.
"""

from __future__ import annotations

import struct
from bisect import bisect_right

from perfnb.collect.syscalls.protocol import CONSOLE_CODE, IMPORT_CODE, NO_LINE
from perfnb.collect.syscalls.ptrace.memory import Memory
from perfnb.collect.syscalls.ptrace.tasks import Task
from perfnb.collect.syscalls.ptrace.thread_states import ThreadStates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perfnb.collect.syscalls.protocol import Layout

_MAX_FRAMES = 2000  # a running thread's chain can be read half-written, and loop


class LineReader:
    def __init__(self, layout: Layout, spans: list[tuple[int, int, int]], thread_state: int) -> None:
        self.met_console = False
        """Set when a walk passes through the kernel's code for output."""
        self._to_frame = [each for each in (layout["cframe"], layout["current_frame"]) if each is not None]
        self._spans = sorted(spans)
        self._starts = [span[0] for span in self._spans]
        self._threads = ThreadStates(layout["native_id"], thread_state)
        gap = layout["instruction"] - layout["previous"] - 8
        fields = struct.Struct(f"{layout['previous']}xQ{gap}xQ")
        self._unpack, self._size = fields.unpack_from, fields.size

    def locate(self, task: Task) -> tuple[int | None, bool]:
        """The thread's innermost line of the cell, if any, and whether it is inside an import."""
        memory = task.process.memory
        if not task.thread_state and task.searches_left:
            task.searches_left -= 1
            task.thread_state = self._threads.find(memory, task)
        if not task.thread_state:
            return None, False
        return self.walk(memory, memory.follow(task.thread_state, self._to_frame), _MAX_FRAMES)

    def walk(self, memory: Memory, frame: int, most: int) -> tuple[int | None, bool]:
        importing = False
        block, start = b"", 0
        for _ in range(most):
            if not frame:
                break
            # Callers lie just below their callees, so one read usually serves many frames.
            if not start <= frame <= start + len(block) - self._size:
                start = frame & ~0xFFF
                block = memory.read(start, frame - start + self._size)
                if len(block) < frame - start + self._size:
                    break
            frame, instruction = self._unpack(block, frame - start)
            begin, end, line = self._spans[bisect_right(self._starts, instruction) - 1]
            if begin <= instruction < end:
                if line == CONSOLE_CODE:
                    self.met_console = True
                elif line == IMPORT_CODE:
                    importing = True
                else:
                    return line, importing
        return None, importing

    def suspended_line(self, memory: Memory, frame: int) -> int:
        return self.walk(memory, frame, 1)[0] or NO_LINE
