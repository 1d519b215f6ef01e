"""How long this thread has waited for a core, and how busy the other processes are."""

import os
import sys
import time
from types import TracebackType
from typing import Self

from perfnb.collect import procfs

if sys.platform == "linux":
    import resource


class RunQueueClock:
    """Reads Linux's scheduler statistics. Elsewhere every reading is ``None``."""

    def __enter__(self) -> Self:
        try:
            self._fd: int | None = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        except OSError:
            self._fd = None
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._fd is not None:
            os.close(self._fd)

    def delay_ns(self) -> int | None:
        if self._fd is None:
            return None
        _, waited, slices = os.pread(self._fd, 128, 0).split()
        return int(waited) if int(slices) else None  # all zeros where the kernel keeps no count


def waited_seconds() -> float:
    """This thread's total wait for a core, or 0 where it is not known. It leaves no descriptor open."""
    try:
        return int(procfs.read("thread-self/schedstat").split()[1]) / 1e9
    except OSError:
        return 0.0


def sleeps() -> int | None:
    """How often this thread has given up its core by itself. Only Linux says."""
    if sys.platform != "linux":
        return None
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def others_load(seconds: float) -> float:
    """Sleep, and return how many cores' worth of CPU other processes used meanwhile."""
    import psutil

    own = time.process_time()
    busy = psutil.cpu_percent(seconds) / 100 * (psutil.cpu_count() or 1)
    return max(0.0, busy - (time.process_time() - own) / seconds)
