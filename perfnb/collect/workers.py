"""The workers of process pools: multiprocessing's, concurrent.futures' and joblib's."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from perfnb.collect.resident import Resident, read_resident, reset_file

_POOL_WORKER = re.compile(r"(PoolWorker|(Fork|ForkServer|Spawn|Loky)Process)-")
_POLL_SECONDS = 0.005


def worker_pids() -> list[int]:
    multiprocessing = sys.modules.get("multiprocessing")
    children = multiprocessing.active_children() if multiprocessing else ()
    return [child.pid for child in children if _POOL_WORKER.search(child.name)]


def workers_cpu_ns(pids: Iterable[int]) -> int:
    total = 0
    for pid in pids:
        with suppress(Exception):  # it has ended
            if sys.platform.startswith("linux"):
                total += time.clock_gettime_ns(~pid << 3 | 2)  # the id that clock_getcpuclockid would give
            else:
                import psutil

                total += round(sum(psutil.Process(pid).cpu_times()[:2]) * 1e9)
    return total


def children_cpu_seconds() -> float:
    """The CPU time of the children that have ended, and of the pools' workers."""
    if os.name != "posix":
        return workers_cpu_ns(worker_pids()) / 1e9
    import resource

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime + workers_cpu_ns(worker_pids()) / 1e9


class WorkersPeak:
    """A lower bound on the resident growth of this process and its workers together.

    Their own peaks need not coincide, so it is the largest of those, or the largest sum that a poll saw.
    """

    def __init__(self, *, expects_more: bool = False) -> None:
        """``expects_more`` says that the run may start workers."""
        self._pids, self._expects_more = worker_pids(), expects_more
        self._starts: dict[int, Resident] = {}
        self._peak = 0
        self._done = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="perfnb-workers", daemon=True)

    def start(self) -> None:
        if self._pids or self._expects_more:
            for pid in self._pids:
                with suppress(OSError):
                    reset_file(pid).write_bytes(b"5")
            self._look()
            with suppress(RuntimeError):  # no thread can be started
                self._poller.start()

    def stop(self) -> int:
        self._done.set()
        if self._poller.is_alive():
            self._poller.join()
        if self._starts:
            self._look()
        return self._peak

    def _poll(self) -> None:
        while not self._done.wait(_POLL_SECONDS):
            self._look()

    def _look(self) -> None:
        total = 0
        for pid in _unreaped_workers():
            with suppress(OSError):  # it has ended
                now = _resident(pid)
                start = self._starts.setdefault(pid, now)
                total += now.growth(start)
                self._peak = max(self._peak, now.peak_growth(start))
        own = _resident(pid := os.getpid())
        grown = own.growth(self._starts.setdefault(pid, own))
        self._peak = max(self._peak, total + grown if total else 0)


def _unreaped_workers() -> list[int]:
    """The workers, listed without ``active_children``, whose reaping would race with the user's joins."""
    pids = []
    for child in tuple(getattr(sys.modules.get("multiprocessing.process"), "_children", ())):
        with suppress(ValueError):  # it has been closed
            pids.append(child.pid)
    return pids


def _resident(pid: int) -> Resident:
    if sys.platform == "linux":
        with suppress(OSError):
            return read_resident(pid)
    import psutil

    try:
        size = psutil.Process(pid).memory_info().rss
    except psutil.Error:
        raise ProcessLookupError(pid) from None
    return Resident(size, size, 0)
