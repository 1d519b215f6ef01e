"""What Linux's scheduler counted for each traced thread. It is read as threads come and go."""

from __future__ import annotations

import os
from time import perf_counter_ns

from perfnb.collect.syscalls.protocol import NO_LINE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from perfnb.collect.syscalls.protocol import Cores

# A thread that waits for the GIL, a lock or I/O sleeps, so it stays below this however loaded the machine is.
_BUSY_SHARE = 0.7
_MIN_BUSY_CPU_NS = 5_000_000


class Scheduling:
    def __init__(self) -> None:
        self._alive: dict[int, tuple[int, int, int, int]] = {}  # line, since, CPU and delay so far
        self._busy: list[tuple[int, int, int, int, int]] = []  # line, since, until, CPU and delay
        self._runnable_ns = self._began_ns = self._run_ns = 0
        self._own: tuple[int, int] | None = None

    def start(self, tids: Iterable[int]) -> None:
        before = {tid: times for tid in tids if (times := _times(tid))}
        self._own, self._began_ns = _times(os.getpid()), perf_counter_ns()
        self._alive = {tid: (NO_LINE, self._began_ns, *times) for tid, times in before.items()}

    def admit(self, tid: int, line: int) -> None:
        self._alive[tid] = line, perf_counter_ns(), 0, 0

    def retire(self, tid: int) -> None:
        entry = self._alive.pop(tid, None)
        if entry is None or not (times := _times(tid)):
            return
        line, since, until = entry[0], entry[1], perf_counter_ns()
        cpu, delay = times[0] - entry[2], times[1] - entry[3]
        self._runnable_ns += cpu + delay
        if cpu >= _MIN_BUSY_CPU_NS and cpu + delay >= _BUSY_SHARE * (until - since):
            self._busy.append((line, since, until, cpu, delay))

    def stop(self) -> None:
        self._run_ns = perf_counter_ns() - self._began_ns
        # A thread that is held up by the helper is not waiting for anything of its own.
        if self._own and (own := _times(os.getpid())):
            self._runnable_ns += sum(own) - sum(self._own)
        for tid in list(self._alive):
            self.retire(tid)

    def result(self, waiting_line: int) -> Cores | None:
        if self._own is None:
            return None
        alive = most = 0
        for _, change in sorted(step for busy in self._busy for step in ((busy[1], 1), (busy[2], -1))):
            alive += change
            most = max(most, alive)
        lines = [busy[0] for busy in self._busy]
        return {
            "run_ns": self._run_ns,
            "runnable_ns": self._runnable_ns,
            "busy_threads": most,
            "busy_cpu_ns": sum(busy[3] for busy in self._busy),
            "busy_delay_ns": sum(busy[4] for busy in self._busy),
            "line": max(set(lines), key=lines.count, default=NO_LINE) or waiting_line,
        }


def resident_peak(tid: int) -> int | None:
    """A process's peak resident bytes since its last exec.

    ``ru_maxrss`` would include the time before that.
    """
    try:
        with open(f"/proc/{tid}/status", "rb") as file:
            return int(file.read().partition(b"\nVmHWM:")[2].split()[0]) * 1024
    except (OSError, ValueError, IndexError):
        return None


def _times(tid: int) -> tuple[int, int] | None:
    """Nanoseconds on a core, and waiting for one."""
    try:
        with open(f"/proc/{tid}/schedstat", "rb", buffering=0) as file:
            cpu, delay, slices = map(int, file.read(128).split())
    except (OSError, ValueError):
        return None
    return (cpu, delay) if slices else None  # all zeros where the kernel keeps no count
