"""Following resident memory through one cell."""

import time
from contextlib import suppress

from perfnb.collect import procfs
from perfnb.collect.resident import Resident, read_resident
from perfnb.model.cells import MemoryPoint
from perfnb.profiling.timeline import Timeline


class MemoryTrack:
    """Tracks resident memory by polling. Linux's high-water mark catches a peak between two readings."""

    def __init__(self, began: float) -> None:
        self._began, self._timeline = began, Timeline()
        self.mapped_bytes = 0
        """About how much was paged in from mapped files, which is how some readers read."""
        with suppress(OSError):
            procfs.write("self/clear_refs", b"5")  # which resets the high-water mark
        self.latest = self._start = _resident()
        self._note()

    def read(self) -> int:
        """Add a reading, and return it."""
        before, self.latest = self.latest, _resident()
        self.mapped_bytes += max(0, self.latest.of_files - before.of_files)
        self._note()
        return self.latest.now

    def so_far(self) -> tuple[int, int, tuple[MemoryPoint, ...]]:
        """As of the latest reading: the peak and the use, both above the start, and the curve."""
        end, start = self.latest, self._start
        points = list(self._timeline.points)
        top = max(range(len(points)), key=lambda index: points[index].bytes)
        highest = max(points[top].bytes, end.peak if end.peak > start.peak else 0)
        points[top] = MemoryPoint(points[top].seconds, highest, 0)
        peak = highest - start.now - max(0, end.of_files - start.of_files)
        return max(0, peak, end.growth(start)), end.growth(start), tuple(points)

    def _note(self) -> None:
        self._timeline.add(MemoryPoint(time.perf_counter() - self._began, self.latest.now, 0))


def _resident() -> Resident:
    with suppress(OSError):
        return read_resident()
    import psutil

    return Resident(psutil.Process().memory_info().rss, 0, 0)
