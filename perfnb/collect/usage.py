"""The process's running totals of CPU time, and of bytes read and written."""

import os
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from perfnb.collect import procfs


class Traffic(NamedTuple):
    """The bytes that passed through read and write calls, whether or not they reached a disk."""

    read: int
    written: int

    def minus(self, other: "Traffic") -> "Traffic":
        return Traffic(max(0, self.read - other.read), max(0, self.written - other.written))


def cpu_seconds() -> float:
    """The CPU time of the process, and of the child processes that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def process_traffic() -> Traffic | None:
    """The process's I/O so far, or ``None`` on a system that does not count it, such as macOS."""
    if sys.platform != "win32":
        return _traffic("self/io")
    import psutil

    counters = psutil.Process().io_counters()
    return Traffic(counters.read_bytes, counters.write_bytes)


def thread_traffic(native_id: int | None) -> Traffic:
    """One thread's I/O so far, where the system reports it."""
    return (native_id and _traffic(f"self/task/{native_id}/io")) or Traffic(0, 0)


def _traffic(path: str) -> Traffic | None:
    with suppress(OSError, ValueError, IndexError):
        words = procfs.read(path).split()
        return Traffic(int(words[1]), int(words[3]))
    return None
