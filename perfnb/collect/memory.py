"""The meters of a run's peak memory. Each sees what another misses."""

import ctypes
import os
import sys
import threading
import tracemalloc
from contextlib import ExitStack, suppress
from typing import NamedTuple

from perfnb import adapters
from perfnb.collect.malloc.counter import MallocPeak
from perfnb.collect.resident import Resident, read_resident, reset_file
from perfnb.collect.workers import WorkersPeak
from perfnb.state.allocator import Allocator

_POLL_SECONDS = 0.002
_LARGE_BLOCK_BYTES = 2**14
_POOL_SLACK_BYTES = 2**23  # a few huge pages


class NativeUse(NamedTuple):
    """What a ``NativePeak`` saw, in bytes above the start."""

    resident: int
    malloc: int | None
    """malloc's peak, or ``None`` where it was not counted."""
    mapped: int
    """If malloc was counted: all that was taken straight from mmap."""
    pooled: int
    """The peak of the libraries' own allocators, where they were watched."""
    with_workers: int
    """The resident growth of this process and its pools' workers together, as far as it was seen."""

    @property
    def counted(self) -> int:
        return max(self.malloc or 0, self.pooled)

    @property
    def peak(self) -> int:
        return max(self.counted, self.resident, self.with_workers)

    def without_slack(self, traced: int = 0) -> "NativeUse":
        """The peak without the spare pages that allocators take beyond what they hand out.

        Use this only where all of them were watched.

        ``traced`` is tracemalloc's peak, which also has the small objects that reused Python's arenas.
        """
        most = max(self.malloc or 0, traced) + self.mapped + self.pooled
        is_slack = most < self.resident <= 2 * most + _POOL_SLACK_BYTES * bool(self.pooled)
        return self._replace(resident=most) if is_slack and self.malloc is not None else self


class NativePeak:
    """All the meters that cost a run next to nothing, with the libraries' allocators emptied beforehand."""

    def __init__(
        self, *, counts: bool = False, workers: WorkersPeak | None = None, in_copy: bool = False
    ) -> None:
        """With ``counts``, it watches every block and allocator, which a cell could notice."""
        self.allocators: dict[str, Allocator] = {}
        """The libraries' allocator meters, by package."""
        self.unreleased: set[str] = set()
        """The packages whose allocators may still hold unused pages."""
        self.resident = ResidentPeak()
        # glibc cannot return the end of a thread's heap, so resident memory misses what threads reuse.
        self.has_threaded_library = False
        for adapter in adapters.loaded():
            self.has_threaded_library |= not adapter.survives_fork
            if allocator := adapter.allocator():
                self.allocators[adapter.package] = allocator
                if in_copy and not adapter.survives_fork:  # a thread that is gone may hold its lock
                    self.unreleased.add(adapter.package)
        self._malloc = MallocPeak(1 if counts else _LARGE_BLOCK_BYTES)
        self._counts, self._workers, self._undo = counts, workers, ExitStack()

    def start(self) -> None:
        usable = {
            package: each for package, each in self.allocators.items() if package not in self.unreleased
        }
        self.unreleased.update(package for package, each in usable.items() if not each.release())
        watches = [each.watch for each in self.allocators.values() if each.watch and self._counts]
        self._pools = [watch(self._undo) for watch in watches]
        if self._workers:
            self._workers.start()
        self.resident.start()
        if self._counts or self.has_threaded_library:
            self._malloc.start()

    def stop(self) -> NativeUse:
        with self._undo:
            malloc, resident = self._malloc.stop(), self.resident.stop()
            with_workers = self._workers.stop() if self._workers else 0
            pooled = sum(pool() for pool in self._pools)
        return NativeUse(resident, malloc, self._malloc.mapped, pooled, with_workers)


class ResidentPeak:
    """The growth in resident memory: it sees every allocator, and misses reused pages."""

    _reset_file: int | None = None

    @classmethod
    def before_confinement(cls) -> None:
        """Open the file that resets the high-water mark, in a copy that soon may open none for writing."""
        with suppress(OSError):
            cls._reset_file = os.open(reset_file(), os.O_WRONLY)

    def __init__(self) -> None:
        self._poller: threading.Thread | None = None
        self._done = threading.Event()
        self._before = Resident(0, 0, 0)
        self._start = self._peak = 0

    @property
    def is_polled(self) -> bool:
        """Whether the system keeps no high-water mark, so that a short peak can be missed."""
        return self._poller is not None

    def start(self) -> None:
        release_free_pages()
        try:
            if self._reset_file is None:
                reset_file().write_bytes(b"5")
            else:
                os.write(self._reset_file, b"5")
            self._before = read_resident()
        except OSError:
            self._start = self._peak = resident_bytes()
            self._poller = threading.Thread(target=self._poll, name="perfnb-memory", daemon=True)
            self._poller.start()

    def stop(self) -> int:
        if self._poller is None:
            return read_resident().peak_growth(self._before)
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


def resident_bytes() -> int:
    import psutil

    return psutil.Process().memory_info().rss
