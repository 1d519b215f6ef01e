"""Running the helper on the cell's core during its calls, and measuring what a stop costs.

Each stop wakes the helper and then the cell. Across cores, on a virtual machine, that was five times slower
than on one core, and its jitter drowned the calls' own durations. The cell cannot tell: its affinity is put
back before any call that reads, changes or inherits it.

Parting after each call would move the cell off its warm caches, which cost NumPy work up to 1 ms a call. So
the two separate only once the cell has made no call for a whole tick.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # `signal` would import enum, at every start
import os

AFFINITY_CALLS = frozenset(("sched_getaffinity", "sched_setaffinity", "clone", "clone3", "fork", "vfork"))
_CALLS_APART = 5
_TICK_SECONDS = 0.1


class CoreSharing:
    def __init__(self, tid: int) -> None:
        self.stop_cost_ns = 0
        """The cost of a stop: from resuming the cell to seeing it stop again, with no work in between."""
        self._tid = tid
        self._is_active = False
        self._saved: tuple[set[int], set[int]] | None = None
        self._calibration: tuple[list[int], list[int]] = ([], [])
        self._costs = [0, 0]
        signal.signal(signal.SIGALRM, self._on_tick)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])

    @property
    def apart_cost_ns(self) -> int:
        """The cost of a stop for a thread on another core."""
        return self._costs[False]

    def calibrate(self, nanoseconds: int) -> None:
        """Record the cost of an empty call: first on separate cores, and from then on sharing one."""
        self._is_active, shared = True, self._saved is not None
        costs = self._calibration[shared]
        costs.append(nanoseconds)
        self._costs[shared] = self.stop_cost_ns = sorted(costs)[len(costs) // 2]
        if not shared and len(costs) == _CALLS_APART:
            self._join()

    def on_entry(self) -> None:
        self._is_active = True
        if self._saved is None:
            self._join()

    def separate(self) -> None:
        saved, self._saved = self._saved, None
        self.stop_cost_ns = self._costs[False]
        if saved:
            signal.setitimer(signal.ITIMER_REAL, 0)
            try:
                os.sched_setaffinity(0, saved[1])
                os.sched_setaffinity(self._tid, saved[0])
            except OSError:
                return  # the thread has gone

    def _on_tick(self, *_: object) -> None:
        was_active, self._is_active = self._is_active, False
        if not was_active:
            self.separate()

    def _join(self) -> None:
        try:
            with open(f"/proc/{self._tid}/stat", "rb") as file:
                core = {int(file.read().rpartition(b")")[2].split()[36])}
            self._saved = os.sched_getaffinity(self._tid), os.sched_getaffinity(0)
            self.stop_cost_ns = self._costs[True]
            os.sched_setaffinity(0, core)
            os.sched_setaffinity(self._tid, core)
        except (OSError, ValueError, IndexError):
            return  # tracing is only slower without it
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
