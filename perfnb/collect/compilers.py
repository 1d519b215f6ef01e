"""Detecting when a library's compiler is running, and for how long.

What a compiler does, such as writing files or starting programs, is not a side effect of the cell.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from time import perf_counter
from types import FunctionType
from typing import Any

from perfnb import adapters
from perfnb.state.patching import Method, intercept

Listener = Callable[[], AbstractContextManager[object]]

_listeners: list[Listener] = []


def during_compiling(undo: ExitStack, listener: Listener) -> None:
    """Enter ``listener()`` whenever a watch sees some thread compiling, until ``undo`` closes."""
    _listeners.append(listener)
    undo.callback(_listeners.remove, listener)


def compiler_function(name: str) -> FunctionType | None:
    """Resolve an item of ``Adapter.compilers`` to its undecorated function, without importing anything."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    found = inspect.unwrap(getattr(found, "__func__", found))
    return found if type(found) is FunctionType else None


class CompilerWatch:
    """Times the libraries' compilers until ``undo`` closes."""

    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self._functions: set[FunctionType] = set()
        self._timers: dict[str, Callable[[], float]] = {}
        self._seconds: dict[str, float] = {}
        self._lock, self._span = threading.Lock(), ExitStack()
        self._calls = 0
        """The compiler calls in progress, on all threads."""
        undo.callback(self._span.close)
        self.look()

    def look(self) -> None:
        """Start watching the compilers that have been imported since the last call."""
        for adapter in adapters.loaded():
            package = adapter.package
            if package not in self._timers and (read := adapter.watch_compiling(self._undo)):
                self._timers[package] = read
            for function in set(filter(None, map(compiler_function, adapter.compilers))) - self._functions:
                self._functions.add(function)
                intercept(self._undo, function, partial(partial, self._compile, package))

    def seconds(self) -> dict[str, float]:
        """The compile time by package. A compiler that another one calls counts for its caller."""
        timed = {package: read() for package, read in self._timers.items()}
        return timed | {name: max(spent, timed.get(name, 0.0)) for name, spent in self._seconds.items()}

    def _compile(self, package: str, original: Method, /, *args: Any, **kwargs: Any) -> Any:
        try:
            with self._lock:
                self._calls += 1
                if self._calls == 1:
                    self._span.enter_context(self._timing(package))
            return original(*args, **kwargs)
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._span.close()

    @contextmanager
    def _timing(self, package: str) -> Iterator[None]:
        began = perf_counter()
        with ExitStack() as listening:
            for listener in _listeners:
                listening.enter_context(listener())
            yield
        self._seconds[package] = self._seconds.get(package, 0.0) + perf_counter() - began


COMPILING_CODE = CompilerWatch._compile.__code__
"""Code that is on a thread's stack exactly while the thread compiles."""


def is_compiling() -> bool:
    """Whether a watch sees the calling thread compile."""
    frame = sys._getframe().f_back
    while frame is not None and frame.f_code is not COMPILING_CODE:
        frame = frame.f_back
    return frame is not None
