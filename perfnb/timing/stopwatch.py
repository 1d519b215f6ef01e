"""Timing runs, with fresh inputs put in place outside the clock."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from time import perf_counter_ns, process_time_ns, thread_time_ns
from typing import Any, NamedTuple

from perfnb.collect.contention import RunQueueClock, sleeps
from perfnb.collect.workers import worker_pids, workers_cpu_ns
from perfnb.sandbox.resets import Writers
from perfnb.sandbox.silence import spared_seconds
from perfnb.sandbox.workload import Step
from perfnb.timing.observe import CodeRaised
from perfnb.timing.relocation import relocated
from perfnb.timing.runner import Timing

_MIN_COPIES, _MAX_COPIES, _SAMPLES_PER_COPY = 32, 512, 4
"""The copies' own luck does not shrink with more samples, so their number grows with the samples'."""
_WARM_UPS, _WARM_UP_NS = 10, 500_000  # for a new copy: enough runs to specialise it, where they are cheap


def _loop(call: Callable[[], Any], runs: int) -> tuple[int, int]:
    turns = repeat(None, runs)
    cpu = process_time_ns()
    start = perf_counter_ns()
    for _ in turns:
        call()
    end = perf_counter_ns()
    return end - start, process_time_ns() - cpu


async def _awaited_loop(call: Callable[[], Any], runs: int) -> tuple[int, int]:
    turns = repeat(None, runs)
    cpu = process_time_ns()
    start = perf_counter_ns()
    for _ in turns:
        await call()
    end = perf_counter_ns()
    return end - start, process_time_ns() - cpu


class Device(NamedTuple):
    """How to time work that a GPU finishes after the code has returned."""

    waiters: Sequence[Callable[[], None]] = ()
    flush: Callable[[], None] | None = None

    def wait(self) -> None:
        for waiter in self.waiters:
            waiter()

    def waiting(self, call: Callable[[], Any], awaits: bool) -> Callable[[], Any]:
        """Wrap ``call`` to return only when the devices are done, keeping its result alive until then."""

        def plain() -> Any:
            result = call()
            self.wait()
            return result

        async def awaited() -> Any:
            result = await call()
            self.wait()
            return result

        return (awaited if awaits else plain) if self.waiters else call


class Stopwatch:
    """Times one variant. ``between`` puts back the inputs that a run changes, and that the next reads."""

    def __init__(
        self,
        step: Step,
        between: Writers,
        queue: RunQueueClock,
        device: Device,
        *,
        paired: bool,
        new_code: bool = False,
    ) -> None:
        """With ``new_code`` each sample has code that has never run, as each run of a cell has."""
        self._new_code = new_code
        self._step, self._between, self._queue = step, between, queue
        self._device = device
        self._workers = worker_pids()
        self._random = random.Random()
        self._paired, self._taken = paired, 0
        self._copies: dict[int, Callable[[int], Any]] = {}
        self._run_ns = math.inf
        empty = sorted(_loop(int, 0) for _ in range(21))
        self._clock_ns = empty[0][0], sorted(cpu for _, cpu in empty)[len(empty) // 2]

    async def take(self, runs: int) -> Timing:
        self._taken += 1
        places = min(_MAX_COPIES, max(_MIN_COPIES, self._taken // _SAMPLES_PER_COPY))
        place = self._random.randrange(places) if self._paired else 0
        if place not in self._copies or self._new_code:
            # Each has its own loop, because the interpreter specialises a call site for its callee.
            loop = relocated(_awaited_loop if self._step.awaits else _loop)
            call = relocated(self._step.call) if self._paired or self._new_code else self._step.call
            self._copies[place] = partial(loop, self._device.waiting(call, self._step.awaits))
            if warm_ups := min(_WARM_UPS, int(_WARM_UP_NS / self._run_ns)):
                await self._time(self._copies[place], warm_ups)
                self._put_back()
        spared = spared_seconds()
        timing = await self._time(self._copies[place], runs)
        return timing._replace(printing_seconds=(spared_seconds() - spared) / runs)

    def _put_back(self) -> None:
        for write in self._between:
            write()

    async def _time(self, loop: Callable[[int], Any], runs: int) -> Timing:
        stretches, each = (runs, 1) if self._between or self._device.flush else (1, runs)
        wall, cpu, slept = 0, -workers_cpu_ns(self._workers), sleeps()
        began, ran, waited = perf_counter_ns(), thread_time_ns(), self._queue.delay_ns()
        for stretch in range(stretches):
            if stretch:
                self._put_back()
            try:
                self._device.wait()  # for the inputs, which were put back on the device
                if self._device.flush:
                    self._device.flush()
                times = await loop(each) if self._step.awaits else loop(each)
            except BaseException as error:
                raise CodeRaised(error) from None
            wall += times[0] - self._clock_ns[0]
            cpu += times[1] - self._clock_ns[1]
        waited_now, ran, elapsed = (
            self._queue.delay_ns(),
            thread_time_ns() - ran,
            max(1, perf_counter_ns() - began),
        )
        stayed_awake = slept is not None and slept == sleeps()
        cpu += workers_cpu_ns(self._workers)
        self._run_ns = min(self._run_ns, elapsed / runs)
        wall = max(1, wall)
        if waited is None or waited_now is None:
            return Timing(runs, wall, max(0, cpu), None, elapsed)
        # A hypervisor's stall is in no run queue. It shows as a thread that never slept and yet hardly ran.
        delay = elapsed - ran if stayed_awake and elapsed > 2 * ran else waited_now - waited
        lost = delay_within(wall, elapsed, delay, min(ran, max(0, cpu)), stretches)
        return Timing(runs, wall, max(0, cpu), lost, max(1, elapsed - delay, wall - lost))


def delay_within(wall: int, elapsed: int, delay: int, ran: int, stretches: int) -> int:
    """How much of the ``delay`` in ``elapsed`` fell on the clock, where the thread ran for ``ran``.

    Reading a CPU clock is a syscall, and so a likely moment to lose the core. Such a wait lies outside
    the sample. Taken off the sample's time, it would make the code look many times faster than it is.
    """
    outside = max(0, elapsed - wall)
    # Between stretches inputs are put back, which takes time of its own and has its share of the delay.
    inside = delay - outside if stretches == 1 else delay * wall // (wall + outside)
    return max(0, min(inside, wall - ran))
