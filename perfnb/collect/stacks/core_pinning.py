"""Pinning the code and py-spy to one core, so that the stack does not change while it is read.

From another core, py-spy reads a callee and then a caller that has since moved on: with calls of
some microseconds, a third of the samples landed under the wrong line. On the code's own core, the
code cannot move while py-spy runs.
"""

import os
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from perfnb.collect.syscalls.ptrace.core_sharing import AFFINITY_CALLS
from perfnb.model.samples import Sample
from perfnb.model.syscalls import SyscallTrace


def can_share_core(samples: Sequence[Sample], trace: SyscallTrace | None) -> bool:
    """Whether pinning is safe: one thread that never waits, and never reads or passes on its affinity."""
    if not samples or trace is None or trace.gap or AFFINITY_CALLS & trace.by_name().keys():
        return False
    busy = statistics.median(each.cpu_ns / max(1, each.wall_ns - (each.delay_ns or 0)) for each in samples)
    return 0.9 < busy < 1.1


@contextmanager
def one_core() -> Iterator[None]:
    """Pin this thread, and the processes that it starts, to its current core."""
    allowed = os.sched_getaffinity(0)
    try:
        with suppress(OSError), open("/proc/thread-self/stat", "rb") as file:
            os.sched_setaffinity(0, {int(file.read().rpartition(b")")[2].split()[36])})
        yield
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, allowed)
