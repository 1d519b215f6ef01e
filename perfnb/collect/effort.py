"""What one run cost the thread that made it, by counts that a busy machine does not inflate."""

import gc
import sys
import time
from typing import NamedTuple

from perfnb.collect.contention import waited_seconds

if sys.platform == "linux":
    import resource


class Effort(NamedTuple):
    cpu_seconds: float = 0.0
    system_seconds: float = 0.0
    """The part of the CPU time spent in system calls and page faults. Known only on Linux."""
    asleep_seconds: float = 0.0
    """The time spent asleep. It is zero for a traced run, where the tracer's stops would count as sleep."""
    full_collections: int = 0
    waited_seconds: float = 0.0
    """For a core. Only Linux says."""


class EffortWatch:
    """Measures one run's ``Effort``. Create it just before the run, and stop it just after."""

    def __init__(self, *, traced: bool) -> None:
        self._traced = traced
        self._waited = waited_seconds()
        self._collections = gc.get_stats()[-1]["collections"]
        self._system, self._sleeps = _usage()
        self._wall, self._cpu = time.perf_counter(), time.thread_time()

    def stop(self) -> Effort:
        cpu, wall = time.thread_time() - self._cpu, time.perf_counter() - self._wall
        system, sleeps = _usage()
        asleep, waited = 0.0, max(0.0, waited_seconds() - self._waited)
        if not self._traced and (sleeps is None or sleeps != self._sleeps):
            asleep = max(0.0, wall - cpu - waited)
        collections = gc.get_stats()[-1]["collections"] - self._collections
        return Effort(cpu, min(cpu, system - self._system), asleep, collections, waited)


def _usage() -> tuple[float, int | None]:
    if sys.platform != "linux":
        return 0.0, None
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_stime, usage.ru_nvcsw
