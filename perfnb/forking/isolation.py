"""Forking without disturbing the parent, and isolating the child from all that the parent has open."""

import gc
import operator
import os
import random
import re
import signal
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from perfnb.collect.console import console_outlets
from perfnb.forking import libc, other_threads
from perfnb.forking.descriptors import detach_descriptors
from perfnb.forking.maps import detach_maps
from perfnb.state.patching import shadow

if sys.platform == "linux":
    import fcntl
    import resource

_FORK_WARNINGS = ("ignore", re.compile(".*fork", re.IGNORECASE | re.DOTALL), Warning, None, 0)
_SIGNALS = range(1, signal.NSIG)

_kept: list[object] = []
"""In a copy: the parent's objects that nothing else refers to any more, whose finalisers must not run."""
_is_copy = False


def is_copy() -> bool:
    return _is_copy


def fork(
    pids: list[int], serve: Callable[[Callable[[], None]], object], own: Collection[int], lifeline: int
) -> None:
    """Fork, and add the child's id to ``pids`` even if an interrupt comes. The child never returns from here.

    It runs ``serve``, which must first call its argument to isolate it. That spares the descriptors in
    ``own``. The child is killed when the other end of the pipe ``lifeline`` closes.
    """
    parent, random_state, collects = os.getpid(), random.getstate(), gc.isenabled()
    follows_main_thread = threading.get_native_id() == parent
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    held = other_threads.local_data()

    def isolate() -> None:
        _kept.append(held)
        _die_with_parent(parent, lifeline, follows_main_thread=follows_main_thread)
        detach_descriptors({*own, lifeline})
        detach_maps()
        _disarm_interpreter()
        random.setstate(random_state)
        resume()

    def resume() -> None:
        if collects:
            gc.enable()
        libc.library().pthread_sigmask(signal.SIG_SETMASK, _signal_set(mask), None)

    try:
        gc.disable()
        libc.library().pthread_sigmask(signal.SIG_SETMASK, b"\xff" * 128, None)
        with _no_fork_warnings(), other_threads.outside_native_code():
            pids.extend(map(operator.call, [os.fork]))  # no signal handler runs between the two
        if os.getpid() != parent:
            serve(isolate)
    finally:
        if os.getpid() != parent:
            os._exit(0)
        resume()


def _signal_set(numbers: Collection[int]) -> bytes:
    return sum(1 << (number - 1) for number in numbers).to_bytes(128, "little")


@contextmanager
def _no_fork_warnings() -> Iterator[None]:
    """Suppress fork warnings without ``catch_warnings``, which would make Python repeat old warnings."""
    filters: Any = warnings.filters
    filters.insert(0, _FORK_WARNINGS)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(_FORK_WARNINGS)


def _die_with_parent(parent: int, lifeline: int, *, follows_main_thread: bool) -> None:
    os.setsid()  # out of reach of the notebook's interrupt and of its terminal
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if follows_main_thread:  # this signal comes when the forking thread ends, but needs no descriptor
        libc.syscall("prctl", libc.PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(0)
    libc.syscall("prctl", libc.PR_SET_CHILD_SUBREAPER, 1)  # so that all that it starts can be found
    if not _is_copy:
        # A limit of one byte also stops the dumps that go to a program, which zero does not.
        limit = 1 if resource.getrlimit(resource.RLIMIT_CORE)[1] else 0
        resource.setrlimit(resource.RLIMIT_CORE, (limit, limit))
        with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")


def _disarm_interpreter() -> None:
    """Stop the parent's garbage, finalisers, signal handlers and streams from acting here."""
    global _is_copy
    _is_copy = sys.dont_write_bytecode = True
    gc.freeze()
    vars(threading.current_thread())["_native_id"] = os.getpid()  # before 3.13 it stays the parent's
    registries = [weakref.finalize._registry]  # type: ignore[attr-defined]
    if processes := sys.modules.get("multiprocessing.process"):
        registries.append(processes._children)  # or a tracer would attach to the parent's workers
    for registry in registries:
        _kept.append(registry.copy())
        registry.clear()
    signal.set_wakeup_fd(-1)
    for number in _SIGNALS:
        handler = signal.getsignal(number)
        if callable(handler) or number in (signal.SIGINT, signal.SIGCHLD):
            _kept.append(handler)
            # Not SIG_IGN, which the programs that a copy starts would inherit.
            signal.signal(number, _ignore if number == signal.SIGINT else signal.SIG_DFL)
    for owner, method in console_outlets():  # in a child, ipykernel's streams connect to the kernel
        shadow(ExitStack(), owner, method, lambda _: _drop)


def _ignore(*_: object) -> None:
    pass


def _drop(*arguments: object, **_: object) -> int | None:
    return len(arguments[0]) if arguments and isinstance(arguments[0], str) else None
