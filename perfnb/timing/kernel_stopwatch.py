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
_FIRST_HOST_NS, _MAX_HOST_NS = 1_000_000, 25_000_000  # for one run, and for a batch
_MAX_TRIES, _GROWTH = 8, 6  # a busy machine may stall the host for many times as long as it needs


class KernelStopwatch:
    """Times kernels in separate runs from the wall-clock ones, which its hooks and holds would slow."""

    def __init__(self, step: Step, between: Writers, device: Device, clock: KernelClock) -> None:
        self._step, self._between, self._device, self._clock = step, between, device, clock
        self._host_ns = 0.0
        """How long the host is expected to take over queueing one run."""
        self.gap = ""
        """Why it has given up, once it has."""

    @property
    def has_given_up(self) -> bool:
        return bool(self.gap)

    async def take(self, wall_ns: float) -> float | None:
        """The nanoseconds of one run's kernels, where that run takes ``wall_ns`` in all."""
        runs = max(1, min(_MAX_RUNS, round(_BATCH_NS / wall_ns)))
        self._host_ns = self._host_ns or min(wall_ns, _FIRST_HOST_NS)
        for tries in range(1, _MAX_TRIES + 1):
            count = max(1, min(runs, int(_MAX_HOST_NS / self._host_ns)))
            try:
                return await self._batch(count, is_first=tries == 1) / count
            except NoReading as failure:
                _as_the_codes(self._device.wait)  # a kernel's fault may be the cause
                self._host_ns *= _GROWTH
                if not failure.may_pass or tries == _MAX_TRIES:
                    self.gap = str(failure)
                    break
            finally:
                self._clock.discard()
        return None

    async def _batch(self, runs: int, *, is_first: bool) -> int:
        stretches, each = (runs, 1) if self._between or self._device.flush else (1, runs)
        expected_ns, self._host_ns = self._host_ns, self._host_ns / 2
        for stretch in range(stretches):
            self._prepare(puts_back=stretch > 0 or not is_first)
            self._clock.start(round(expected_ns * each))
            self._host_ns = max(self._host_ns, await self._queue(each) / each)
        _as_the_codes(self._device.wait)
        return self._clock.read()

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
    """Call a device's wait function, and report what it raises as the timed code's error."""
    try:
        wait()
    except BaseException as error:
        raise CodeRaised(error) from None
