"""What the tracepoints and the line log cost here, measured by the helper on itself."""

from __future__ import annotations

import os
import sys
from time import monotonic_ns
from typing import NamedTuple

import numpy as np

from perfnb.collect.syscalls.perf.decoding import decode
from perfnb.collect.syscalls.perf.line_log import LineLog
from perfnb.collect.syscalls.perf.protocol import LINES_ON, LOG_ENTRIES
from perfnb.collect.syscalls.perf.tracepoints import Stream

_CALLS, _ROUNDS = 100, 5


class Costs(NamedTuple):
    call_ns: int
    """What tracing adds to a call."""
    inside_ns: int
    """The part of that which lies between the call's two records."""
    line_ns: int | None
    """What logging a line adds. ``None`` where this machine's clock cannot match lines to calls."""


def measure_costs(tracepoints: tuple[int, int], numbers: dict[str, int]) -> Costs:
    stream = Stream(os.getpid(), tracepoints)
    try:
        stream.add_alarms(f"id == {numbers['getsid']}")
        bare, began = _fastest(), monotonic_ns()
        stream.switch(True)
        traced = _fastest()
        stream.switch(False)
        ended, calls = monotonic_ns(), decode(stream.peek()).calls
    finally:
        stream.close()
    known = calls.pick(calls.number == numbers["getppid"])
    if len(known.number) != _CALLS * _ROUNDS:
        raise OSError(0, f"they showed {len(known.number)} of {_CALLS * _ROUNDS} known calls")
    # In a time namespace the two clocks differ, and without a vDSO reading the clock is a call itself.
    same_clock = began < known.began_ns[0] < ended and numbers["clock_gettime"] not in calls.number
    inside = int(np.median(known.ended_ns - known.began_ns))
    return Costs(max(traced - bare, 0), inside, max(_logged() - bare, 0) if same_clock else None)


def _fastest() -> int:
    """The time of one line that makes one call."""
    times = []
    for _ in range(_ROUNDS):
        began = monotonic_ns()
        for _ in range(_CALLS): os.getppid()  # noqa: E701  # fmt: skip
        times.append(monotonic_ns() - began)
    return min(times) // _CALLS


def _logged() -> int:
    def grant(message: int) -> None:
        log.words[0] = LOG_ENTRIES * (message == LINES_ON)

    log = LineLog(grant)
    log.cell_codes = {id(_logged.__code__), id(_fastest.__code__)}
    log.start(sys._getframe())
    try:
        return _fastest()
    finally:
        log.stop()
