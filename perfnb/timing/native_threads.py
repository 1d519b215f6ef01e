"""Work that an unknown library's native threads go on with after a run has ended."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from contextlib import suppress

from perfnb import adapters
from perfnb.collect.threads import housekeeping_ids
from perfnb.forking import libc

_LOOK_SECONDS, _MAX_WAIT_SECONDS = 0.001, 3.0
_MIN_WORK_NS, _MIN_SHARE = 2_000_000, 0.05
"""Less than both may be a worker on its way back to its queue, and hardly changes the time."""
_SPIN_SECONDS, _ENDLESS_CPU_NS = 0.3, 50_000_000
"""A thread that is busy past both is not spinning. One that is kept from a core may spin for longer."""
_BUSY = (b"R", b"D", b"t")  # running, waiting for a disk, or held by the tracer
_SPINS = re.compile(rb"blas|blis|mkl|lib[gi]?omp|tbb|onnxruntime|ggml|tensorflow", re.IGNORECASE)
"""The libraries whose idle workers spin for up to 0.2 s. All wait for their work before they return."""
_STACK_BYTES = 2**16


class NativeWatch:
    """Make one before a run."""

    def __init__(self) -> None:
        self._busy = _busy_threads()

    def went_on(self, run_seconds: float) -> bool:
        """Call it as the run ends. It waits for the threads that the run left busy to sleep or end."""
        start = {tid: cpu_ns(tid) for tid in _busy_threads() - self._busy}
        spent, busy = dict.fromkeys(start, 0), set(start)
        began = time.monotonic()
        while busy and (waited := time.monotonic() - began) < _MAX_WAIT_SECONDS:
            if waited > _SPIN_SECONDS and any(spent[tid] > _ENDLESS_CPU_NS for tid in busy):
                return True
            time.sleep(_LOOK_SECONDS)
            busy = {tid for tid in busy if state(tid) in _BUSY}
            spent = {tid: max(ns, cpu_ns(tid) - start[tid]) for tid, ns in spent.items()}
        enough = max(_MIN_WORK_NS, _MIN_SHARE * run_seconds * 1e9)
        return bool(busy) or any(ns > enough and not _only_spun(tid) for tid, ns in spent.items())


def cpu_ns(tid: int | None) -> int:
    with suppress(OSError):  # it has ended
        if tid and sys.platform == "linux":
            return time.clock_gettime_ns(~tid << 3 | 6)
    return 0


def state(tid: int) -> bytes:
    return libc.read_proc(f"{tid}/stat").rpartition(b") ")[2][:1]


def _busy_threads() -> set[int]:
    python = {each.native_id for each in threading.enumerate() if type(each).__name__ != "_DummyThread"}
    native = set(libc.thread_ids()) - python - {threading.get_native_id()}
    busy = {tid for tid in native if state(tid) in _BUSY}
    return busy and busy - housekeeping_ids()


def _only_spun(tid: int) -> bool:
    """Whether a thread now sleeps in a library whose workers spin, going by the addresses on its stack."""
    *_, pointer, _ = [b"0", b"0", *libc.read_proc(f"self/task/{tid}/syscall").split()]
    top, end, spinners = int(pointer, 16), 0, []
    # An adapter waits for its own library's work.
    known = re.compile(
        "|".join(["$^", *(f"-packages/_?{each.package}" for each in adapters.loaded())]).encode()
    )
    for line in libc.read_proc("self/maps").splitlines():
        span, permissions, *rest = line.split(maxsplit=5)
        low, high = (int(each, 16) for each in span.split(b"-"))
        end = high if low <= top < high else end
        if b"x" in permissions and (
            _SPINS.search(b"/".join(rest[-1].split(b"/")[-2:])) or known.search(rest[-1])
        ):
            spinners.append(range(low, high))
    with suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:
        stack = os.pread(memory.fileno(), max(0, min(end - top, _STACK_BYTES)) // 8 * 8, top)
        return any(word in code for word in memoryview(stack).cast("Q") for code in spinners)
    return False
