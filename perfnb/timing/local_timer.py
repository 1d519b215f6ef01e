"""Timing a variant's reruns in this process: by the wall clock, by a device's clock, and with cold caches."""

from __future__ import annotations

import asyncio
import time
from functools import partial

from msgspec.structs import replace

from perfnb.model.kernel_time import KernelTiming
from perfnb.timing.cold_runs import empty_caches
from perfnb.timing.kernel_stopwatch import KernelStopwatch
from perfnb.timing.replay import Replay
from perfnb.timing.runner import ColdRun, Timing
from perfnb.timing.stopwatch import Stopwatch


class LocalTimer:
    def __init__(self, replay: Replay, *, paired: bool) -> None:
        """``paired`` says that its time will be compared with another's."""
        self._replay, self._instruments, self._paired = replay, replay.instruments, paired
        self._stopwatch: Stopwatch | None = None
        self._kernel_stopwatch: KernelStopwatch | None = None
        self._plan_version = replay.plan_version

    def with_gap(self, how: KernelTiming | None) -> KernelTiming | None:
        """Add to a kernel timing the reason why the device's clock gave no sample, if it did not."""
        stopwatch = self._kernel_stopwatch if self._plan_version == self._replay.plan_version else None
        return replace(how, gap=stopwatch.gap) if how and stopwatch else how

    async def time(self, runs: int, kernels: KernelTiming | None) -> Timing:
        replay, instruments, stopwatch = self._replay, self._instruments, self._current_stopwatch()
        began = time.thread_time_ns()
        replay.reset()
        resetting_ns = time.thread_time_ns() - began
        with replay.tracking_work():
            timing = await instruments.shield.exposed(partial(stopwatch.take, runs))
        instruments.end_stray_child()
        if replay.device.waiters:
            instruments.gpu_load.look()
        if instruments.times_kernels and replay.repeats and kernels and not kernels.gap:
            timing = timing._replace(kernel_ns=await self._time_kernels(timing, kernels))
        if replay.awaits:  # an awaiting cell hears of an interrupt only through its event loop
            await instruments.shield.exposed(partial(asyncio.sleep, 0))
        return timing._replace(spent_ns=timing.spent_ns + resetting_ns)

    async def time_cold(self, *, everywhere: bool) -> ColdRun | None:
        replay, instruments = self._replay, self._instruments
        if not replay.repeats:
            return None
        replay.reset()
        if (labels := empty_caches(replay.changes, everywhere=everywhere and instruments.in_copy)) is None:
            return None
        stopwatch = Stopwatch(replay.workload.rerun, (), instruments.queue, replay.device, paired=False)
        timing = await instruments.shield.exposed(partial(stopwatch.take, 1))
        instruments.end_stray_child()
        return ColdRun(timing.own_seconds, labels)

    def _current_stopwatch(self) -> Stopwatch:
        replay = self._replay
        if self._stopwatch is None or self._plan_version != replay.plan_version:
            self._plan_version, self._kernel_stopwatch = replay.plan_version, None
            self._stopwatch = Stopwatch(
                replay.workload.rerun,
                replay.between(),
                self._instruments.queue,
                replay.device._replace(flush=self._instruments.flush),
                # A compiler may take each copy of the code for a new function.
                paired=self._paired and not (replay.first and replay.first.run.compiling),
                new_code=replay.recompiles and bool(replay.workload.scopes),
            )
        return self._stopwatch

    async def _time_kernels(self, wall: Timing, how: KernelTiming) -> int | None:
        replay, instruments = self._replay, self._instruments
        stopwatch = self._kernel_stopwatch = self._kernel_stopwatch or KernelStopwatch(
            replay.workload.rerun,
            replay.between(),
            replay.device._replace(flush=instruments.flush),
            instruments.kernel_clock(how.clock),
        )
        if stopwatch.has_given_up:
            return None
        replay.reset()
        with replay.tracking_work():
            each_ns = await instruments.shield.exposed(partial(stopwatch.take, 1e9 * wall.own_seconds))
        instruments.end_stray_child()
        return None if each_ns is None else max(1, round(each_ns * wall.runs))
