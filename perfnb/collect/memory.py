"""Measuring a run's peak memory, as resident and as allocated bytes. Each sees what the other misses."""

import ctypes
import os
import sys
import threading
import tracemalloc
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS = 0.002
_RESET_FILE = "/proc/self/clear_refs"  # writing 5 to it resets the high-water mark


class ResidentPeak:
    """The growth in resident memory: it sees native allocations, and misses reused pages."""

    _reset_file: int | None = None

    @classmethod
    def before_confinement(cls) -> None:
        """Open the file that resets the high-water mark, in a copy that soon may open none for writing."""
        with suppress(OSError):
            cls._reset_file = os.open(_RESET_FILE, os.O_WRONLY)

    def __init__(self) -> None:
        self._poller: threading.Thread | None = None
        self._done = threading.Event()
        self._start = self._peak = 0

    def start(self) -> None:
        release_free_pages()
        try:
            if self._reset_file is None:
                Path(_RESET_FILE).write_bytes(b"5")
            else:
                os.write(self._reset_file, b"5")
            self._start = _status_bytes(b"VmHWM")
        except (OSError, ValueError):
            self._start = self._peak = resident_bytes()
            self._poller = threading.Thread(target=self._poll, name="perfnb-memory", daemon=True)
            self._poller.start()

    def stop(self) -> int:
        if self._poller is None:
            return max(0, _status_bytes(b"VmHWM") - self._start)
        self._done.set()
        self._poller.join()
        return max(self._peak, resident_bytes()) - self._start

    def _poll(self) -> None:
        while not self._done.wait(_POLL_SECONDS):
            self._peak = max(self._peak, resident_bytes())


class AllocatedPeak:
    """tracemalloc's peak: exact for Python and NumPy, blind to other native code, and slow."""

    def __init__(self) -> None:
        self._was_tracing = tracemalloc.is_tracing()
        self._start = 0

    def start(self) -> None:
        if not self._was_tracing:
            tracemalloc.start()
        tracemalloc.reset_peak()
        self._start = tracemalloc.get_traced_memory()[0]

    def stop(self) -> int:
        peak = tracemalloc.get_traced_memory()[1]
        self.close()
        return max(0, peak - self._start)

    def close(self) -> None:
        if not self._was_tracing:
            tracemalloc.stop()


def release_free_pages() -> None:
    """Without this, a run that reuses what glibc kept from an earlier one would show no growth."""
    if sys.platform.startswith("linux"):
        with suppress(AttributeError):  # musl has no such call
            ctypes.CDLL(None).malloc_trim(0)


def _status_bytes(field: bytes) -> int:
    after = Path("/proc/self/status").read_bytes().partition(field + b":")[2]
    return int(after.partition(b"kB")[0]) * 1024


def resident_bytes() -> int:
    import psutil

    return psutil.Process().memory_info().rss
