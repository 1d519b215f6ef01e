"""Detecting whether a run relied on other threads. A copy has none of them, so its times would be wrong."""

import ctypes
import threading
import time
from collections import Counter
from contextlib import suppress

from perfnb.collect.threads import housekeeping_ids
from perfnb.forking import libc
from perfnb.model.syscalls import SyscallTrace

_REAL_SHARE = 0.05
_MIN_WORK_NS = 500_000
"""The CPU time above which a thread counts as working.

An idle one uses about 50 µs when the tracer stops it, and now and then several times as much.
"""
_SPIN_SECONDS, _LOOK_SECONDS = 0.3, 0.002

_settled: dict[int, int] = {}
"""The CPU time of each native thread when it was last seen asleep, or -1 if it never goes to sleep."""


class ThreadWatch:
    """Detects work on other threads. Create it before a run.

    A pool spins for a while after its work, which no clock can tell from working. So if native threads are
    running, this first waits for them to go to sleep.
    """

    def __init__(self) -> None:
        self._before = _cpu_by_thread()
        if _let_pools_settle(self._before):
            self._before = _cpu_by_thread()

    def stop(self, run_seconds: float, *, imported: bool = False) -> bool:
        """Whether threads that are still alive, other than housekeeping, did a real share of the work.

        A pool spins when it starts, so after a run that ``imported`` something, new threads show nothing.
        """
        spent = {tid: ns - self._before.get(tid, 0) for tid, ns in _cpu_by_thread().items()}
        spent = {
            tid: ns
            for tid, ns in spent.items()
            if ns >= _MIN_WORK_NS and (tid in self._before or not imported)
        }
        enough = max(_MIN_WORK_NS, _REAL_SHARE * run_seconds * 1e9)
        if sum(spent.values()) < enough:
            return False
        return sum(spent[tid] for tid in spent.keys() - housekeeping_ids()) >= enough


def called_absent_threads(trace: SyscallTrace | None) -> bool:
    """Whether a run in a copy woke or awaited threads that it did not start, and so did their work alone."""
    calls = trace.by_name() if trace else Counter()
    return bool(calls["futex"] and not (calls["clone"] or calls["clone3"]) and has_native_workers())


def set_up_unwinder() -> None:
    """Its first use makes a futex call, which would pass for waking a thread.

    NumPy uses it on a large temporary array, and C++ at an exception.
    """
    with suppress(AttributeError):  # musl has no such call
        libc.library().backtrace((ctypes.c_void_p * 2)(), 2)


def has_native_workers() -> bool:
    """Whether this process has threads that are neither Python's nor housekeeping."""
    native = set(libc.thread_ids()) - _python_ids()
    return bool(native and native - housekeeping_ids())


def _python_ids() -> set[int | None]:
    # A dummy is a native thread that once called into Python.
    threads = [each for each in threading.enumerate() if type(each).__name__ != "_DummyThread"]
    return {threading.get_native_id(), *(each.native_id for each in threads)}


def _cpu_by_thread() -> dict[int, int]:
    """The CPU time of each of the other threads."""
    times = {}
    for tid in set(libc.thread_ids()) - {threading.get_native_id()}:
        with suppress(OSError):  # it has ended
            times[tid] = time.clock_gettime_ns(~tid << 3 | 6)  # the id that pthread_getcpuclockid would give
    return times


def _let_pools_settle(cpu: dict[int, int]) -> bool:
    """Wait for spinning native threads to go to sleep. Returns whether it had to wait."""
    python = _python_ids()
    moved = [tid for tid, ns in cpu.items() if tid not in python and _settled.get(tid) not in (ns, -1)]
    running = spinners = set(filter(_is_running, moved))
    if running:
        running = spinners = running - housekeeping_ids()
    deadline = time.monotonic() + _SPIN_SECONDS
    while running and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
        running = set(filter(_is_running, running))
    _settled.update({tid: -1 if tid in running else cpu[tid] for tid in moved})
    return bool(spinners)


def _is_running(tid: int) -> bool:
    return libc.read_proc(f"self/task/{tid}/stat").rpartition(b") ")[2].startswith(b"R")
