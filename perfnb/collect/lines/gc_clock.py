"""Timing the garbage collector."""

import gc
import time
from collections import deque
from contextlib import suppress
from functools import partial
from operator import methodcaller

_MAX_UNREAD = 50_000
"""A cap on unread times. A forked child keeps the callback, and nothing there reads them."""


class _Phases:
    """Reading ``start`` or ``stop`` notes the time. The collector does so by getattr(phases, phase, info)."""

    start, stop = (property(methodcaller(f"note_{phase}")) for phase in ("start", "stop"))

    def __init__(self, starts: deque[float], stops: deque[float]) -> None:
        self.note_start, self.note_stop = (
            map(times.append, iter(time.perf_counter, None)).__next__ for times in (starts, stops)
        )


class GcClock:
    """Times garbage collections. Its callback runs no Python code, which would swallow a Ctrl-C."""

    def __init__(self) -> None:
        self._starts: deque[float] = deque(maxlen=_MAX_UNREAD)
        self._stops: deque[float] = deque(maxlen=_MAX_UNREAD)
        self._taken = 0.0
        self._callback = partial(getattr, _Phases(self._starts, self._stops))

    def start(self) -> None:
        gc.callbacks.append(self._callback)

    def take(self) -> float:
        """The seconds spent collecting since the last call.

        A finaliser can let this run during a collection.
        """
        seconds, since, self._taken = 0.0, self._taken, time.perf_counter()
        while self._stops:
            stop = start = self._stops.popleft()
            while self._starts and self._starts[0] <= stop:
                start = self._starts.popleft()
            seconds += max(0.0, stop - max(start, since))
        if self._starts and not self._stops:
            seconds += max(0.0, self._taken - max(self._starts[-1], since))
        return seconds

    def stop(self) -> None:
        with suppress(ValueError):
            gc.callbacks.remove(self._callback)
