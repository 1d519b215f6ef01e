"""The time that one run spends on first imports and on compiling."""

from __future__ import annotations

import importlib
from contextlib import ExitStack
from threading import get_ident
from time import perf_counter
from typing import Any, NamedTuple

from perfnb.collect.compilers import CompilerWatch
from perfnb.model.measurement import Compiling
from perfnb.state.patching import Method, override


class OneOffs(NamedTuple):
    seconds: float = 0.0
    """Importing and compiling together. What a compiler imports counts twice."""
    compiling: Compiling | None = None


class OneOffWatch:
    """Times a run's first imports and compilation.

    It makes no system call meanwhile, except under ``OWN_CODE``.
    """

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._thread, self._depth, self._began = get_ident(), 0, 0.0
        self._import_seconds = 0.0
        self._compilers = CompilerWatch(self._undo)
        # Every first import holds this lock. A wrapper around the import itself would show in tracebacks.
        lock = vars(importlib)["_bootstrap"]._ModuleLockManager
        override(self._undo, lock, "__enter__", self._entering)
        override(self._undo, lock, "__exit__", self._leaving)

    def stop(self) -> OneOffs:
        compiled = self._compilers.seconds()
        self._undo.close()
        total = sum(compiled.values())
        compiling = Compiling(max(compiled, key=compiled.__getitem__), total) if total else None
        return OneOffs(total + self._import_seconds, compiling)

    def _entering(self, original: Method) -> Method:
        def enter(lock: object) -> Any:
            if get_ident() == self._thread:
                self._depth += 1
                if self._depth == 1:
                    self._began = perf_counter()
            return original(lock)

        return enter

    def _leaving(self, original: Method) -> Method:
        def leave(lock: object, *error: object) -> Any:
            result = original(lock, *error)
            if get_ident() == self._thread and self._depth:
                try:
                    if self._depth == 1:
                        self._compilers.look()  # the run may have imported one
                        self._import_seconds += perf_counter() - self._began
                finally:
                    self._depth -= 1
            return result

        return leave


OWN_CODE = CompilerWatch.look.__code__
