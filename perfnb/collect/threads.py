"""Classifying threads: the kernel's housekeeping, worker pools, and the user's own."""

import _thread
import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType

from perfnb import adapters

_HOUSEKEEPING_MODULES = (
    "IPython",
    "_pydev",
    "debugpy",
    "google.colab",
    "ipykernel",
    "jupyter_client",
    "perfnb.",
    "prompt_toolkit",
    "pydevd",
    "pytest_timeout",
    "spyder_kernels",
    "tqdm",
    "zmq",
)
_HOUSEKEEPING_NAMES = (b"ZMQbg/", b"jemalloc_bg_thd")
BARE_NAME = b"perfnb-sampler"
"""What Linux calls a ``BareThread``."""
_PR_SET_NAME = 15
_EXIT_SECONDS = 0.05
_POOL_MODULES = (
    "concurrent.futures",
    "dask.threaded",
    "joblib",
    "loky",
    "multiprocessing.dummy",
    "multiprocessing.pool",
    "multiprocessing.queues",
)
_PLUMBING_MODULES = ("multiprocessing", "queue", "selectors", "threading")
_BARE: dict[int, int] = {}
"""The native id of each ``BareThread`` that is running, by its ident."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BARE.clear)


class BareThread:
    """A thread of perfnb's that `threading` does not know, so the user's code cannot count or join it."""

    def __init__(self, target: Callable[[], None]) -> None:
        self._target = target
        self._alive = _thread.allocate_lock()
        self._clock: int | None = None
        self._cpu_seconds = 0.0

    def start(self) -> None:
        """Start the thread, and wait until it is registered.

        If no thread can start, the target never runs.
        """
        known = _thread.allocate_lock()
        known.acquire()
        with suppress(RuntimeError):
            _thread.start_new_thread(self._run, (known,))
            known.acquire()

    def cpu_seconds(self) -> float:
        """The thread's CPU time so far. Outside Linux, as of the last time that the thread read it itself."""
        if self._clock is not None:
            with suppress(OSError):  # it has ended
                self._cpu_seconds = time.clock_gettime(self._clock)
        elif _thread.get_ident() in _BARE:
            self._cpu_seconds = time.thread_time()
        return self._cpu_seconds

    def join(self) -> None:
        """Wait until the system no longer lists it, or it would pass for a library's worker."""
        with self._alive, suppress(OSError):
            deadline = time.monotonic() + _EXIT_SECONDS
            while self._clock is not None and time.monotonic() < deadline:
                self._cpu_seconds = time.clock_gettime(self._clock)
                time.sleep(0)

    def _run(self, known: _thread.LockType) -> None:
        with self._alive:
            try:
                _BARE[_thread.get_ident()] = _thread.get_native_id()
                if sys.platform == "linux":
                    self._clock = time.pthread_getcpuclockid(_thread.get_ident())
                    _prctl()(_PR_SET_NAME, BARE_NAME)
            finally:
                known.release()
            try:
                self._target()
            finally:
                self.cpu_seconds()
                del _BARE[_thread.get_ident()]


@cache
def _prctl() -> Callable[[int, bytes], int]:
    return ctypes.PyDLL(None).prctl


def has_bare_threads() -> bool:
    return bool(_BARE)


def pool_modules() -> tuple[str, ...]:
    return (*_POOL_MODULES, *(name for adapter in adapters.loaded() for name in adapter.worker_modules))


def is_housekeeping_module(name: str) -> bool:
    return name.startswith(_HOUSEKEEPING_MODULES)


def _keeps_house(thread: threading.Thread) -> bool:
    compilers = (name for adapter in adapters.loaded() for name in adapter.compiler_threads)
    return _comes_from(thread, (*_HOUSEKEEPING_MODULES, *compilers))


def is_plumbing_module(name: str, pools: tuple[str, ...] | None = None) -> bool:
    """Whether its code only starts threads, hands them work, or parks them."""
    return name.startswith(pools or pool_modules()) or name.partition(".")[0] in _PLUMBING_MODULES


def _comes_from(thread: threading.Thread, modules: tuple[str, ...]) -> bool:
    origins = (type(thread), getattr(thread, "_target", None))
    return any(str(getattr(origin, "__module__", "")).startswith(modules) for origin in origins)


def _others() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread is not threading.current_thread()]


def other_frames() -> dict[int, FrameType]:
    """The other threads' top frames.

    This one's is left out: it would form a cycle, and keep objects alive.
    """
    frames = sys._current_frames()
    for ident in (threading.get_ident(), *_BARE):
        frames.pop(ident, None)
    return frames


def _is_xdist_messenger(frame: FrameType) -> bool:
    """Whether this is pytest-xdist's messaging thread, which `threading` does not know."""
    while frame.f_back is not None:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("execnet")


def housekeeping_ids() -> set[int]:
    """The native ids of threads that work for the kernel and never for a cell."""
    ids = {t.native_id for t in _others() if t.native_id and _keeps_house(t)}
    ids.update(_BARE.values())
    for ident, frame in other_frames().items():
        if _is_xdist_messenger(frame) and sys.platform == "linux":  # a thread's CPU clock is made from its id
            with suppress(OSError):
                ids.add(~(time.pthread_getcpuclockid(ident) >> 3))
    with suppress(OSError):
        for tid in os.listdir("/proc/self/task"):
            with suppress(OSError):
                if (
                    Path(f"/proc/self/task/{tid}/comm")
                    .read_bytes()
                    .startswith((*_HOUSEKEEPING_NAMES, BARE_NAME))
                ):
                    ids.add(int(tid))
    return ids


def user_threads() -> list[threading.Thread]:
    """Every other Python thread that may run the user's code, pool workers included."""
    return [
        thread
        for thread in _others()
        # A dummy is a native thread that once called into Python.
        if type(thread).__name__ != "_DummyThread" and not _keeps_house(thread)
    ]


def user_frames() -> dict[int, FrameType]:
    """The other threads' top frames, where they may run the user's code. Bare threads count too."""
    housekeeping = {thread.ident for thread in _others() if _keeps_house(thread)}
    frames = other_frames().items()
    return {ident: top for ident, top in frames if ident not in housekeeping and not _is_xdist_messenger(top)}


def serves_pool(thread: threading.Thread) -> bool:
    return _comes_from(thread, pool_modules())


def independent_threads() -> list[threading.Thread]:
    """The user's threads that do not belong to a pool."""
    return [thread for thread in user_threads() if not serves_pool(thread)]


def bystander_idents() -> set[int | None]:
    """The idents of running threads that a cell does not hand work to."""
    pools = pool_modules()
    return {thread.ident for thread in _others() if not _comes_from(thread, pools)}
