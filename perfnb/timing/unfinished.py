"""The work that a run hands to threads, pools or processes, and does not wait for."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from perfnb.collect.compilers import during_compiling, is_compiling
from perfnb.collect.threads import housekeeping_ids, independent_threads, other_frames, user_threads
from perfnb.collect.workers import worker_pids
from perfnb.forking import libc
from perfnb.model.reasons import Kind, Reason
from perfnb.state.patching import Method, override

_LOOK_SECONDS = 0.001
# A worker that has given its answer needs a moment to go back to its queue.
_PARKING_SECONDS, _PARKING_CPU_NS = 0.05, 1_000_000
# BLAS and OpenMP spin for up to 0.2 s after their work.
_SPIN_SECONDS, _SPIN_CPU_NS = 0.3, 50_000_000
_IDLE_HELPERS = (b"resource_tracker", b"multiprocessing.forkserver")


class WorkWatch:
    """Make one before a run. Take both notes as it ends, and then ``finish``."""

    def __init__(self, *, native_threads: bool) -> None:
        """Telling the work of ``native_threads`` from their spinning takes a wait, so it is optional."""
        self._undo = ExitStack()
        self._thread = threading.get_ident()
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._jobs, self._children = _pool_jobs(), _children()
        self._busy = {thread for thread in independent_threads() if not _is_parked(thread)}
        self._running_native = _running_native_threads() if native_threads else None
        self._left_jobs = False
        self._suspects: dict[threading.Thread, int] = {}
        """The threads that the run started or may have woken, with their CPU time at its end."""
        self._known = set(independent_threads())
        override(self._undo, Future, "__init__", self._noting)
        during_compiling(self._undo, self._leaving_out_children)

    @contextmanager
    def _leaving_out_children(self) -> Iterator[None]:
        """A compiler may keep its workers for the next time."""
        before = _children()
        yield
        self._children |= _children() - before

    def _noting(self, original: Method) -> Method:
        def init(future: Future[Any], *args: Any, **kwargs: Any) -> None:
            original(future, *args, **kwargs)
            if threading.get_ident() == self._thread and not is_compiling():
                self._futures.add(future)

        return init

    def note_jobs(self) -> None:
        """It makes no system call, at which a pool's thread might get its turn and finish."""
        self._left_jobs = any(not each.done() for each in self._futures) or bool(_pool_jobs() - self._jobs)

    def note_threads(self) -> None:
        self._suspects = {each: _cpu_ns(each.native_id) for each in set(independent_threads()) - self._busy}

    def finish(self, imported: Collection[str]) -> Reason | None:
        """``imported`` are the run's first imports, whose threads are not its work."""
        self._undo.close()
        if self._left_jobs:
            return Reason(Kind.LEFT_JOBS)
        suspects = [each for each in self._suspects if each in self._known or not _is_from(each, imported)]
        if any(map(self._went_on, suspects)) or self._native_threads_went_on():
            return Reason(Kind.LEFT_THREAD)
        return Reason(Kind.LEFT_PROCESS) if any(map(_is_at_work, _children() - self._children)) else None

    def _went_on(self, thread: threading.Thread) -> bool:
        time.sleep(_LOOK_SECONDS)  # one that was woken needs the GIL to show it
        if not holds_within(_PARKING_SECONDS, lambda: not thread.is_alive() or _is_parked(thread)):
            return True
        if not thread.is_alive():
            return thread not in self._known
        return _cpu_ns(thread.native_id) - self._suspects[thread] > _PARKING_CPU_NS

    def _native_threads_went_on(self) -> bool:
        if self._running_native is None:
            return False
        woken = {tid: _cpu_ns(tid) for tid in _running_native_threads() - self._running_native}
        if holds_within(_SPIN_SECONDS, lambda: not any(_state(tid) == b"R" for tid in woken)):
            return False
        return any(_state(tid) == b"R" and _cpu_ns(tid) - ns > _SPIN_CPU_NS for tid, ns in woken.items())


def pools_are_busy() -> bool:
    """Whether a pool of the standard library's has jobs that are queued or under way."""
    frames = other_frames()
    for thread in user_threads():
        frame = frames.get(thread.ident or 0)
        while frame is not None:
            if frame.f_code.co_qualname == "_WorkItem.run":
                return True
            frame = frame.f_back
        if getattr(thread, "pending_work_items", None):  # a process pool's manager
            return True
    queues = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", {})
    return bool(_pool_jobs()) or any(
        each.is_alive() and not jobs.empty() for each, jobs in list(queues.items())
    )


def _pool_jobs() -> set[int]:
    """The numbers of the jobs that multiprocessing's pools have yet to finish. They make no futures."""
    if "multiprocessing.pool" not in sys.modules:
        return set()
    arguments = (each for thread in threading.enumerate() for each in getattr(thread, "_args", ()))
    return {job for each in arguments if type(each).__name__ == "_PoolCache" for job in list(each)}


def holds_within(seconds: float, is_over: Callable[[], bool]) -> bool:
    """Wait up to so long for the test to hold."""
    deadline = time.monotonic() + seconds
    while not is_over():
        if time.monotonic() > deadline:
            return False
        time.sleep(_LOOK_SECONDS)
    return True


def _is_from(thread: threading.Thread, modules: Collection[str]) -> bool:
    origins = (type(thread), getattr(thread, "_target", None))
    return any(getattr(origin, "__module__", None) in modules for origin in origins)


def _is_parked(thread: threading.Thread) -> bool:
    """Whether it waits to be given something to do: at a queue, or on a lock with no time limit."""
    frame = other_frames().get(thread.ident or 0)
    if frame and frame.f_back and frame.f_back.f_code.co_qualname == "Queue.get":
        return True
    call = libc.read_proc(f"self/task/{thread.native_id}/syscall").split()
    return len(call) > 4 and libc.syscall_names().get(int(call[0])) == "futex" and call[4] == b"0x0"


def _cpu_ns(tid: int | None) -> int:
    with suppress(OSError):  # it has ended
        if tid and sys.platform == "linux":
            return time.clock_gettime_ns(~tid << 3 | 6)
    return 0


def _state(tid: int) -> bytes:
    return libc.read_proc(f"{tid}/stat").rpartition(b") ")[2][:1]


def _running_native_threads() -> set[int]:
    native = set(libc.thread_ids()) - {thread.native_id for thread in threading.enumerate()}
    running = {tid for tid in native if _state(tid) == b"R"}
    return running and running - housekeeping_ids()


def _children() -> set[int]:
    return set(map(int, libc.read_proc("thread-self/children").split()))


def _is_at_work(pid: int) -> bool:
    """A pool's workers and multiprocessing's servers only do what they are asked."""
    multiprocessing = sys.modules.get("multiprocessing")
    children = multiprocessing.active_children() if multiprocessing else ()
    if pid in worker_pids() or any(each.pid == pid and "Manager-" in each.name for each in children):
        return False
    command = libc.read_proc(f"{pid}/cmdline")
    return _state(pid) not in (b"Z", b"") and not any(word in command for word in _IDLE_HELPERS)
