"""The process's I/O counters: a partial check for side effects where no tracer works."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from perfnb.collect.compilers import during_compiling
from perfnb.collect.console import console_outlets
from perfnb.collect.threads import housekeeping_ids
from perfnb.model.reasons import Kind, Reason
from perfnb.state.patching import shadow


class CounterWatch:
    """Detects from the I/O counters that something was written or that a program ran, but not what."""

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._housekeeping = housekeeping_ids()
        self._console_bytes = 0
        self._inside = threading.local()
        self._written = self._children = 0
        self.sees_writes = self._bytes_written() is not None

    def start(self) -> None:
        for owner, method in console_outlets():
            shadow(self._undo, owner, method, self._discounted)
        during_compiling(self._undo, self._left_out)
        # A first import's bytecode cache would look like any other write.
        self._undo.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        sys.dont_write_bytecode = True
        self._written, self._children = self._bytes_written() or 0, _children_activity()

    def stop(self) -> list[Reason]:
        written = (self._bytes_written() or 0) - self._written - self._console_bytes
        self._undo.close()
        if _children_activity() != self._children:
            return [Reason(Kind.RAN_SOME_PROGRAM)]
        return [Reason(Kind.WROTE_SOMEWHERE)] if written > 0 else []

    @contextmanager
    def _left_out(self) -> Iterator[None]:
        written, children = (self._bytes_written() or 0) - self._console_bytes, _children_activity()
        yield
        self._written += (self._bytes_written() or 0) - self._console_bytes - written
        self._children += _children_activity() - children

    def _bytes_written(self) -> int | None:
        # Read the total between two equal readings of the kernel's share, so that they belong together.
        for _ in range(100):
            theirs = sum(_wchar(f"/proc/self/task/{tid}/io") or 0 for tid in self._housekeeping)
            total = _wchar("/proc/self/io")
            if total is None or theirs == sum(
                _wchar(f"/proc/self/task/{tid}/io") or 0 for tid in self._housekeeping
            ):
                break
        return None if total is None else total - theirs

    def _discounted(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if getattr(self._inside, "console", False) or threading.get_native_id() in self._housekeeping:
                return original(*args, **kwargs)
            self._inside.console = True
            before = _wchar("/proc/thread-self/io") or 0
            try:
                return original(*args, **kwargs)
            finally:
                self._console_bytes += (_wchar("/proc/thread-self/io") or 0) - before
                self._inside.console = False

        return call


def _wchar(path: str) -> int | None:
    with suppress(OSError, ValueError, IndexError):
        return int(Path(path).read_bytes().partition(b"wchar:")[2].split()[0])
    return None


def _children_activity() -> int:
    """A number that grows when a child process ends."""
    if os.name != "posix":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
