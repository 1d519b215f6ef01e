"""Sampling a whole notebook with py-spy, for its flamegraph."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from perfnb.collect.pausing import PAUSES
from perfnb.collect.stacks.capture import Capture
from perfnb.collect.stacks.collapsed import Place
from perfnb.collect.stacks.pyspy import SamplingFailed
from perfnb.collect.stacks.selection import Target
from perfnb.model.stacks import Profile
from perfnb.sandbox.origin import is_users_namespace

_MAX_BYTES = 400_000
_OUTSIDE_CELLS = Place("awaits, and the kernel's own work", "<kernel>", 0)
"""The frame that gets the samples taken outside any cell."""


class NotebookStacks:
    """Samples stacks from construction until ``finish``, except during perfnb's own checks."""

    def __init__(self, shell: Any) -> None:
        caller = type(shell).run_code.__code__
        self._target = Target(caller, None, None, lambda file: is_users_namespace({"__file__": file}))
        self._owner = os.getpid(), threading.get_ident()
        self._parts: list[Profile] = []
        self._capture: Capture | None = None
        self._cause = "no sample fell in a cell"
        PAUSES.append(self._paused)
        self._start()

    def finish(self) -> Profile | str:
        """The stacks, or why there are none."""
        PAUSES.remove(self._paused)
        self._stop()
        if not any(part.samples for part in self._parts):
            return self._cause
        whole = self._parts[0].holding(stack for part in self._parts for stack in part.stacks())
        return replace(whole, seconds=sum(part.seconds for part in self._parts)).within(_MAX_BYTES)

    def _start(self) -> None:
        try:
            self._capture, self._began = Capture(self._target, native=False), time.perf_counter()
            self._capture.suspensions.seconds[_OUTSIDE_CELLS,] = 1.0
        except SamplingFailed as error:
            self._cause = str(error)

    def _stop(self) -> None:
        capture, self._capture = self._capture, None
        if capture is None:
            return
        try:
            self._parts.append(capture.finish(1, time.perf_counter() - self._began))
        except SamplingFailed as error:
            self._cause = str(error)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        if self._capture is None or self._owner[0] != os.getpid():
            yield
            return
        self._stop()
        try:
            yield
        finally:
            if self._owner == (os.getpid(), threading.get_ident()):
                self._start()
