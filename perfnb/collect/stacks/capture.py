"""Sampling one run with py-spy, and building its ``Profile``."""

from __future__ import annotations

import inspect
import threading
import time
from collections.abc import Collection

from perfnb.collect.contention import waited_seconds
from perfnb.collect.stacks.collapsed import Place, parse_collapsed
from perfnb.collect.stacks.pyspy import PySpy
from perfnb.collect.stacks.selection import ProcessState, Selection, Target
from perfnb.collect.stacks.suspensions import Suspensions
from perfnb.collect.threads import housekeeping_ids, independent_threads, user_threads
from perfnb.model.stacks import Profile

_MAX_BYTES = 200_000
_STALLED = "py-spy was stopped early, because reading native frames kept the code paused"


class Capture:
    """Samples one run, starting on construction. That and ``finish`` raise ``SamplingFailed``."""

    def __init__(self, target: Target, *, native: bool, busy: Collection[int | None] = ()) -> None:
        """``busy`` holds the idents of pool threads that are still at some earlier job."""
        self._target, self._native = target, native
        self.suspensions = Suspensions()
        if target.is_block and target.source and target.caller.co_flags & inspect.CO_COROUTINE:
            # A block's awaits cannot be watched, so they go to its first line.
            opening = Place(target.caller.co_qualname, target.caller.co_filename, target.source.first_line)
            self.suspensions.seconds[opening,] = 1.0
        self._housekeeping = housekeeping_ids()
        others = {*independent_threads(), *(thread for thread in user_threads() if thread.ident in busy)}
        self._bystanders = {thread.native_id for thread in others if thread.native_id}
        self._names = _thread_names()
        self._spy = PySpy(native=native)
        self.rate = self._spy.rate
        self._began = _clocks()

    def finish(self, runs: int, seconds: float) -> Profile:
        wall, runnable = (now - then for now, then in zip(_clocks(), self._began, strict=True))
        sampled = self._spy.finish()
        process = ProcessState(
            threading.get_native_id(),
            self._housekeeping | housekeeping_ids(),
            self._bystanders,
            self._names | _thread_names(),
            max(0.0, min(1.0, 1 - runnable / wall)),
            self.suspensions.seconds,
            self._native,
        )
        everything, running = list(parse_collapsed(sampled.everything)), parse_collapsed(sampled.running)
        stacks = list(Selection(self._target, process).stacks(everything, running))
        profile = Profile(
            runs=runs,
            seconds=seconds,
            sampler_cores=round(sampled.cores, 3),
            native=self._native,
            gap=_STALLED if sampled.stalled else None,
        )
        return profile.holding(stacks).within(_MAX_BYTES)

    def close(self) -> None:
        self._spy.close()


def _thread_names() -> dict[int | None, str]:
    return {thread.native_id: thread.name for thread in threading.enumerate()}


def _clocks() -> tuple[float, float]:
    """The time, and how much of it this thread has spent running or ready to run."""
    return time.perf_counter(), time.thread_time() + waited_seconds()
