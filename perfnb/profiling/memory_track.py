"""Following resident memory through one cell."""

import ctypes
import mmap
import os
import time
from contextlib import suppress
from functools import cache
from typing import Any

from perfnb.collect.resident import Resident, read_resident, reset_file
from perfnb.model.cells import MemoryPoint
from perfnb.profiling.timeline import Timeline

_RESET_FILE = str(reset_file())


class MemoryTrack:
    """Tracks resident memory by polling. Linux's high-water mark catches a peak between two readings."""

    def __init__(self, began: float) -> None:
        self._began, self._timeline = began, Timeline()
        self.mapped_bytes = 0
        """About how much was paged in from mapped files, which is how some readers read."""
        self._of_files: int | None = None
        self._statm: int | None = None
        with suppress(OSError):
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)
            with open(_RESET_FILE, "wb", 0) as file:
                file.write(b"5")
        self._buffer = ctypes.create_string_buffer(64)
        self._start = self._resident()
        self._note(self._start.now)

    def read(self) -> int:
        """Add a reading, and return it."""
        return self._note(self._now())

    def so_far(self) -> tuple[int, int, tuple[MemoryPoint, ...]]:
        """The peak and the present use, both above the start, and the curve."""
        end, start = self._resident(), self._start
        self.read()
        points = list(self._timeline.points)
        top = max(range(len(points)), key=lambda index: points[index].bytes)
        highest = max(points[top].bytes, end.peak if end.peak > start.peak else 0)
        points[top] = MemoryPoint(points[top].seconds, highest, 0)
        peak = highest - start.now - max(0, end.of_files - start.of_files)
        return max(0, peak, end.growth(start)), end.growth(start), tuple(points)

    def close(self) -> None:
        if self._statm is not None:
            with suppress(OSError):  # the cell may have closed it
                os.close(self._statm)

    def _note(self, size: int) -> int:
        self._timeline.add(MemoryPoint(time.perf_counter() - self._began, size, 0))
        return size

    def _now(self) -> int:
        if self._statm is not None and (count := _pread()(self._statm, self._buffer, 63, 0)) > 0:
            with suppress(ValueError, IndexError):
                size, of_files = (int(each) * mmap.PAGESIZE for each in self._buffer.raw[:count].split()[1:3])
                self.mapped_bytes += 0 if self._of_files is None else max(0, of_files - self._of_files)
                self._of_files = of_files
                return size
        import psutil

        return psutil.Process().memory_info().rss

    def _resident(self) -> Resident:
        try:
            return read_resident()
        except OSError:
            return Resident(self._now(), 0, 0)


@cache
def _pread() -> Any:
    """Read without releasing the GIL, which the sampler would take milliseconds to get back."""
    arguments = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_long
    return ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *arguments)(("pread", ctypes.CDLL(None)))
