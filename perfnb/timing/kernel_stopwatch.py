"""Timing a variant's kernels by the device's clock, in batches of runs with no wait between them."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter_ns

from perfnb.collect.gpu.clocks import KernelClock, NoReading
from perfnb.sandbox.resets import Writers
from perfnb.sandbox.workload import Step
from perfnb.timing.observe import CodeRaised
from perfnb.timing.stopwatch import Device

_BATCH_NS, _MAX_RUNS = 2_000_000, 32  # more launches might fill the driver's queue
_FIRST_HOST_NS = 1_000_000
_MAX_MISSES = 5  # in a row


class KernelStopwatch:
    """Its runs are apart from those on the wall clock, which its hooks and holds would slow."""

    def __init__(self, step: Step, between: Writers, device: Device, clock: KernelClock) -> None:
        self._step, self._between, self._device, self._clock = step, between, device, clock
        self._host_ns: float | None = None
        """How long the host took over queueing one run, the last time."""
        self._misses = 0
        self.gap = ""
        """Why the clock last gave no reading."""
        self.has_given_up = False

    async def take(self, wall_ns: float) -> float | None:
        """The nanoseconds of one run's kernels, where that run takes ``wall_ns`` in all."""
        runs = max(1, min(_MAX_RUNS, round(_BATCH_NS / wall_ns)))
        stretches, each = (runs, 1) if self._between or self._device.flush else (1, runs)
        host_ns, self._host_ns = self._host_ns or min(wall_ns, _FIRST_HOST_NS), 0.0
        try:
            for stretch in range(stretches):
                self._prepare(puts_back=stretch > 0)
                self._clock.start(round(host_ns * each))
                self._host_ns = max(self._host_ns, await self._queue(each) / each)
            _as_the_codes(self._device.wait)
            total = self._clock.read()
        except NoReading as failure:
            self._misses += 1
            self.gap, self.has_given_up = str(failure), not failure.may_pass or self._misses >= _MAX_MISSES
            _as_the_codes(self._device.wait)  # a kernel's fault may be the cause
            return None
        finally:
            self._clock.discard()
        self._misses = 0
        return total / runs

    def _prepare(self, *, puts_back: bool) -> None:
        for write in self._between if puts_back else ():
            write()
        if self._device.flush:
            _as_the_codes(self._device.flush)

    async def _queue(self, runs: int) -> int:
        call, awaits = self._step
        began = perf_counter_ns()
        try:
            for _ in range(runs):
                await call() if awaits else call()
            return perf_counter_ns() - began
        except BaseException as error:
            raise CodeRaised(error) from None
        finally:
            self._clock.stop()


def _as_the_codes(wait: Callable[[], None]) -> None:
    """What a wait for the device raises is the timed code's error."""
    try:
        wait()
    except BaseException as error:
        raise CodeRaised(error) from None
