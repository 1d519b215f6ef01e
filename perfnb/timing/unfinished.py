"""The work that a run hands to threads, pools or processes, and does not wait for."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any

from perfnb.collect.compilers import during_compiling, is_compiling
from perfnb.collect.threads import independent_threads, other_frames, user_threads
from perfnb.collect.workers import worker_pids
from perfnb.forking import libc
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.origin import looks_like_users
from perfnb.state.patching import Method, override
from perfnb.timing.native_threads import NativeWatch, cpu_ns, state

_LOOK_SECONDS = 0.001
# A worker that has given its answer needs a moment to go back to its queue.
_PARKING_SECONDS, _PARKING_CPU_NS = 0.05, 1_000_000
_IDLE_HELPERS = (b"resource_tracker", b"multiprocessing.forkserver")


class WorkWatch:
    """Detects work that a run leaves running.

    Create it before the run, take both notes as it ends, then ``finish``.
    """

    def __init__(self, *, native_threads: bool) -> None:
        """Telling the work of ``native_threads`` from their spinning takes a wait, so it is optional."""
        self._undo = ExitStack()
        self._thread = threading.get_ident()
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._jobs, self._children = _pool_jobs(), _children()
        self._busy = _busy_threads()
        self._native = NativeWatch() if native_threads else None
        self._left_jobs = self._left_native_work = False
        self._suspects: dict[threading.Thread, int] = {}
        """The threads that the run started or may have woken, with their CPU time at its end."""
        self._known = set(independent_threads())
        self._started: set[threading.Thread] = set()
        """Those that the run started and left running, even if they have ended by the second note."""
        override(self._undo, Future, "__init__", self._noting)
        during_compiling(self._undo, self._leaving_out_children)

    @contextmanager
    def _leaving_out_children(self) -> Iterator[None]:
        """Ignore the child processes that start in this context.

        A compiler may keep its workers for next time.
        """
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
        """Record the pools' pending jobs, and the new threads.

        It makes no system call, during which a pool's thread might finish.
        """
        self._left_jobs = any(not each.done() for each in self._futures) or bool(_pool_jobs() - self._jobs)
        self._started = set(filter(_runs_users_function, threading.enumerate())) - self._known
        self._started.discard(threading.current_thread())

    def note_threads(self, run_seconds: float) -> None:
        threads = self._started.union(independent_threads()) - self._busy
        self._suspects = {each: cpu_ns(each.native_id) for each in threads}
        self._left_native_work = bool(self._native and self._native.went_on(run_seconds))

    def finish(self, imported: Collection[str]) -> Reason | None:
        """Return the work that is still running. Threads started by the ``imported`` modules do not count."""
        self._undo.close()
        if self._left_jobs:
            return Reason(Kind.LEFT_JOBS)
        suspects = [each for each in self._suspects if each in self._known or not _is_from(each, imported)]
        if self._left_native_work or any(map(self._went_on, suspects)):
            return Reason(Kind.LEFT_THREAD)
        return Reason(Kind.LEFT_PROCESS) if any(map(_is_at_work, _children() - self._children)) else None

    def _went_on(self, thread: threading.Thread) -> bool:
        time.sleep(_LOOK_SECONDS)  # one that was woken needs the GIL to show it
        if not holds_within(_PARKING_SECONDS, lambda: not thread.is_alive() or _is_parked(thread)):
            return True
        if not thread.is_alive():
            return thread not in self._known
        return cpu_ns(thread.native_id) - self._suspects[thread] > _PARKING_CPU_NS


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
    """Wait up to ``seconds`` for the test to hold."""
    deadline = time.monotonic() + seconds
    while not is_over():
        if time.monotonic() > deadline:
            return False
        time.sleep(_LOOK_SECONDS)
    return True


def _runs_users_function(thread: threading.Thread) -> bool:
    target = getattr(thread, "_target", None)
    return type(target) is FunctionType and looks_like_users(target.__globals__)


def _is_from(thread: threading.Thread, modules: Collection[str]) -> bool:
    origins = (type(thread), getattr(thread, "_target", None))
    return any(getattr(origin, "__module__", None) in modules for origin in origins)


def _busy_threads() -> set[threading.Thread]:
    """It takes a second look, since a busy thread seems parked for a moment while it asks for the GIL."""
    threads = set(independent_threads())
    parked = [thread for thread in threads if _is_parked(thread)]
    if parked:
        time.sleep(_LOOK_SECONDS)
    return threads - {thread for thread in parked if _is_parked(thread)}


def _is_parked(thread: threading.Thread) -> bool:
    """Whether a thread is idle: waiting at a queue, or on a lock with no time limit."""
    frame = other_frames().get(thread.ident or 0)
    if frame and frame.f_back and frame.f_back.f_code.co_qualname == "Queue.get":
        return True
    call = libc.read_proc(f"self/task/{thread.native_id}/syscall").split()
    return len(call) > 4 and libc.syscall_names().get(int(call[0])) == "futex" and call[4] == b"0x0"


def _children() -> set[int]:
    return set(map(int, libc.read_proc("thread-self/children").split()))


def _is_at_work(pid: int) -> bool:
    """Whether a child process is working.

    A pool's workers and multiprocessing's servers only act on request.
    """
    multiprocessing = sys.modules.get("multiprocessing")
    children = multiprocessing.active_children() if multiprocessing else ()
    if pid in worker_pids() or any(each.pid == pid and "Manager-" in each.name for each in children):
        return False
    command = libc.read_proc(f"{pid}/cmdline")
    return state(pid) not in (b"Z", b"") and not any(word in command for word in _IDLE_HELPERS)
