"""The invisible reruns: a warm trace, peak memory, the timed samples, then the flamegraph's."""

from __future__ import annotations

import asyncio
import gc
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from perfnb.checks.first_runs import FirstRuns, Ran
from perfnb.checks.partner import Partner
from perfnb.checks.stack_sampling import is_repeated, sample_reruns
from perfnb.collect.contention import RunQueueClock, others_load
from perfnb.collect.gpu.cuda.driver import CudaError
from perfnb.collect.gpu.cuda.waiting import L2Flusher, device_waiter
from perfnb.collect.memory import AllocatedPeak, ResidentPeak
from perfnb.collect.stacks.core_pinning import can_share_core
from perfnb.model.gpu import GpuTrace
from perfnb.model.measurement import Memory
from perfnb.model.metrics import collector_of
from perfnb.model.samples import Sample
from perfnb.model.syscalls import SyscallTrace
from perfnb.model.units import counted, format_number
from perfnb.sandbox.footprint import busy_workers, descriptor_count
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.silence import Silence
from perfnb.state.slots import Binding
from perfnb.timing.lock import timing_turn
from perfnb.timing.observe import CodeRaised, Probe, observe, run_plainly
from perfnb.timing.sampler import Sampler, Timing
from perfnb.timing.stopwatch import Device, Stopwatch, Writers

NO_ROOM = "--max-time left no room to trace a warm run"

_QUICK_SECONDS = 0.02
_LEAK_RUNS = 4
_PAUSE_SECONDS = 1.0
_SETTLE_SECONDS = 30.0
_RESIDENT_NOISE_BYTES = 2**17
_PROGRESS_AFTER_SECONDS, _PROGRESS_EVERY_SECONDS = 1.0, 0.25
# Under --max-time, a pass that no budget needs runs only if the time left holds this many rounds.
_ROUNDS_TO_SPARE = {"syscalls": 4, "memory": 16}


class RerunAbandoned(Exception):
    """A rerun did something that the first run gave no sign of."""


class Reruns:
    def __init__(
        self,
        runs: FirstRuns,
        progress: Callable[[str], None],
        began: float,
        time_limits: Mapping[str, float],
        partner: Partner,
    ) -> None:
        self.second_samples: list[Sample] = []
        self.other_cores: float | None = None
        self._time_limits, self._partner = time_limits, partner
        self.traces: dict[int, SyscallTrace] = {}
        self.memory: dict[int, Memory] = {}
        self.gpu: list[GpuTrace | str] = [
            first if isinstance(first := ran.seen.gpu.trace, str) else NO_ROOM for ran in runs.variants
        ]
        self.notes: list[str] = []
        self._runs, self._progress = runs, progress
        self._next_progress = began + _PROGRESS_AFTER_SECONDS
        self._estimates = [ran.seen.untraced_seconds for ran in runs.variants]
        self._sampler = Sampler(len(runs.variants), runs.options, self._take, time.perf_counter)
        self._silence = Silence(
            writes_to_descriptors=any(r.seen.wrote_console for r in runs.variants), rerun=True
        )
        self._stopwatches: list[Stopwatch] = []
        self._looking_seconds = 0.0
        self._plan_resets()

    @property
    def samples(self) -> list[Sample]:
        return self._sampler.samples

    async def run(self, *, stacks_only: bool = False) -> None:
        """Whatever happens, the notebook ends as the last variant's first run left it."""
        runs = self._runs
        self._began = time.perf_counter()
        self._busy = busy_workers()
        runs.shield.interrupted = False  # the real run may have swallowed one
        with self._silence:
            try:
                await (self._trace_quick_ones() if stacks_only else self._passes())
                if runs.options.flamegraph:
                    if runs.tracer:
                        runs.tracer.close(before_timing=True)
                    await sample_reruns(runs, self._reset, self._between, self._report, self._shares_core)
            except BaseException as failure:
                runs.end_stray_child()
                self._settle()
                error = failure.error if isinstance(failure, CodeRaised) else failure
                if isinstance(error, KeyboardInterrupt | asyncio.CancelledError | RerunAbandoned):
                    raise error from None
                what = (
                    "a rerun raised" if isinstance(failure, CodeRaised) else "preparing a rerun failed with"
                )
                raise RerunAbandoned(f"{what} {type(error).__name__} ({error})") from None
            finally:
                runs.end_stray_child()
                known = set(runs.snapshot.obstacles)
                runs.snapshot.restore(runs.variants[-1].end)
                if not runs.options.repeat:
                    self.notes += (
                        f"In a rerun {text}, which could not be undone."
                        for text in runs.snapshot.obstacles
                        if text not in known
                    )

    def _settle(self) -> None:
        """A rerun that was cut short may have left work in a pool, or a lock held."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while busy_workers() - self._busy and time.monotonic() < deadline:
            time.sleep(0.01)
        self._runs.snapshot.repair(self._runs.variants[-1].end)

    async def _passes(self) -> None:
        runs = self._runs
        if self._has_time_for("syscalls"):
            for index, ran in enumerate(runs.variants):
                await self._trace(index, ran)
        if runs.tracer:
            runs.tracer.close(before_timing=True)
        if "memory" in runs.options.trace and self._has_time_for("memory"):
            for index, ran in enumerate(runs.variants):
                self._report(f"measuring the memory of {ran.workload.name}")
                self.memory[index] = await self._peak_memory(index)
        self._sampler.spent = time.perf_counter() - self._began
        if runs.options.max_seconds is None:  # looking through a large input must not cost the samples
            self._sampler.spent -= self._looking_seconds
        await self._sample()
        if self._silence.dropped:
            self.notes.append(
                "Reruns are silent, so only the first run's figures include the cost of its output."
            )

    async def _trace_quick_ones(self) -> None:
        """Code that py-spy's pass may run many times is first watched for side effects."""
        for index, ran in enumerate(self._runs.variants):
            if is_repeated(self._estimates[index]):
                await self._trace(index, ran)

    def _shares_core(self, index: int) -> bool:
        return can_share_core(
            [each for each in self.samples if each.variant == index], self.traces.get(index)
        )

    def _has_time_for(self, collector: str) -> bool:
        options = self._runs.options
        if options.max_seconds is None:
            return True
        needed = {collector_of(budget.metric) for budget in options.budgets if budget.metric[:6] != "first."}
        needed |= {"memory"} if "less-memory" in options.expect else set()
        needed |= {"syscalls"} if "gpu" in needed else set()  # one pass traces both
        left = options.max_seconds - (time.perf_counter() - self._began)
        return left >= sum(self._estimates) * (2 if collector in needed else _ROUNDS_TO_SPARE[collector])

    def _plan_resets(self) -> None:
        runs, snapshot = self._runs, self._runs.snapshot
        dirty = {index for ran in runs.variants for index in (*ran.changed, *ran.start)}
        warmed = set.intersection(*(ran.warmed | (dirty - ran.changed) for ran in runs.variants))
        warmed &= {index for ran in runs.variants for index in ran.warmed}
        # Caches stay warm, unless data changes too: they might then describe the wrong data.
        if all(isinstance(snapshot.slot(i), Binding) or not snapshot.slot(i).is_data for i in dirty - warmed):
            dirty -= warmed
        self._before: list[Writers] = [snapshot.writers(ran.start, dirty) for ran in runs.variants]
        self._between: list[Writers] = [
            snapshot.writers(ran.start, (i for i in ran.changed & dirty if not snapshot.is_output(i)))
            for ran in runs.variants
        ]

    def _reset(self, index: int) -> None:
        self._runs.end_stray_child()
        if self._runs.shield.interrupted and not self._runs.variants[index].workload.rerun.awaits:
            raise KeyboardInterrupt  # the user's code caught it
        for write in self._before[index]:
            write()

    async def _trace(self, index: int, ran: Ran) -> None:
        """The first rerun is watched as closely as the real run, since it may take another path."""
        runs, workload = self._runs, ran.workload
        for attempt in ("first", "settled"):
            self._report(f"tracing a warm run of {workload.name}")
            self._reset(index)
            known = set(runs.snapshot.obstacles)
            _, seen = await observe(
                [workload.rerun],
                workload.codes,
                Probe(runs.tracer, {"gpu"} & set(runs.options.trace)),
                runs.shield,
            )
            self._estimates[index] = seen.untraced_seconds
            self.gpu[index] = seen.gpu.trace
            if seen.run.syscalls:
                self.traces[index] = seen.run.syscalls
            if attempt == "first":
                self._learn(ran)
            surprises = [*seen.effects, *(text for text in runs.snapshot.obstacles if text not in known)]
            if surprises and not runs.options.repeat:
                raise RerunAbandoned(f"in a rerun, unlike in the first run, {surprises[0]}")
            if attempt == "first" and seen.opened_descriptors and await self._leaks_descriptors(index):
                raise RerunAbandoned("every run leaves a file descriptor open")
            if attempt == "settled" or not (seen.run.syscalls and seen.run.syscalls.total):
                return
            if seen.run.seconds > _QUICK_SECONDS or runs.options.repeat:
                return
            for _ in range(2):  # malloc takes a few runs to stop asking the kernel for memory
                await self._plain_run(index)

    async def _leaks_descriptors(self, index: int) -> bool:
        """An open file that a result holds closes when the result goes. A leaked one would pile up."""
        counts = []
        for runs in (0, _LEAK_RUNS):
            for _ in range(runs):
                await self._plain_run(index)
            self._reset(index)
            gc.collect()
            counts.append(descriptor_count())
        return counts[1] - counts[0] >= _LEAK_RUNS - 1  # the kernel's own threads open and close one too

    def _learn(self, ran: Ran) -> None:
        """Add what only a rerun changes, such as the values that the first run put in a cache."""
        snapshot, began = self._runs.snapshot, time.perf_counter()
        fresh = set(snapshot.differences(ran.start)) - ran.changed
        self._looking_seconds += time.perf_counter() - began
        fresh -= {index for other in self._runs.variants for index in other.warmed}
        if fresh:
            ran.changed |= fresh
            ran.warmed |= snapshot.warmed(fresh)
            self._plan_resets()

    async def _plain_run(self, index: int) -> None:
        self._reset(index)
        await run_plainly([self._runs.variants[index].workload.rerun], self._runs.shield)

    async def _peak_memory(self, index: int) -> Memory:
        allocated, resident = await self._metered_run(index, AllocatedPeak())
        if resident > allocated + _RESIDENT_NOISE_BYTES:
            # Native allocations, or only tracemalloc's own tables? A run without it tells.
            _, resident = await self._metered_run(index, None)
        return Memory(
            resident if resident > allocated + _RESIDENT_NOISE_BYTES else allocated, lower_bound=False
        )

    async def _metered_run(self, index: int, allocations: AllocatedPeak | None) -> tuple[int, int]:
        step, resident = self._runs.variants[index].workload.rerun, ResidentPeak()
        peak, kept = 0, []

        async def metered() -> None:
            nonlocal peak
            try:
                if allocations:
                    allocations.start()
                value = step.call()
                if step.awaits:
                    value = await value
                kept.append(value)  # still resident when the peak is read
            except BaseException as error:
                raise CodeRaised(error) from None
            finally:
                peak = allocations.stop() if allocations else 0

        self._reset(index)
        resident.start()
        try:
            await self._runs.shield.exposed(metered)
        finally:
            if allocations:
                allocations.close()  # an interrupt may have cut `stop` short
            grown = resident.stop()
        return peak, grown

    async def _sample(self) -> None:
        with RunQueueClock() as queue, self._l2_flusher() as flush:
            paired = len(self._between) > 1 or not self._partner.samples_alone
            self._stopwatches = [
                Stopwatch(
                    ran.workload.rerun, between, queue, Device(ran.seen.gpu.waiters, flush), paired=paired
                )
                for ran, between in zip(self._runs.variants, self._between, strict=True)
            ]
            if self._partner.samples_alone:
                await self._sample_alone()
            await self._runs.shield.exposed(partial(self._partner.sample, self._take, self._estimates))

    async def _sample_alone(self) -> None:
        waiting = partial(self._report, "waiting for another perfnb process to finish timing")
        with timing_turn(waiting) as note:
            self.notes += [note] if note else []
            await self._runs.shield.exposed(self._take_rounds)

    async def _take_rounds(self) -> None:
        await self._sampler.run(self._estimates, self._after_round)
        if self._is_slower_than_stored():
            self._report("slower than its golden trace; measuring again")
            # The pause also lets a passing disturbance pass.
            self.other_cores = others_load(_PAUSE_SECONDS)
            second = Sampler(len(self._runs.variants), self._runs.options, self._take, time.perf_counter)
            await second.run(self._estimates, self._after_round)
            self.second_samples = second.samples

    def _is_slower_than_stored(self) -> bool:
        return any(
            statistics.median(sample.seconds for sample in self.samples if sample.variant == index) > limit
            for index, ran in enumerate(self._runs.variants)
            if (limit := self._time_limits.get(ran.workload.name))
        )

    @contextmanager
    def _l2_flusher(self) -> Iterator[Callable[[], None] | None]:
        flusher = None
        if self._runs.options.flush_l2:
            try:
                flusher = L2Flusher() if device_waiter() else None
                cause = "this process uses no CUDA device"
            except CudaError as error:
                cause = str(error)
            self.notes.append(
                "L2 was flushed before each timed run." if flusher else f"--flush-l2 did nothing: {cause}."
            )
        try:
            yield flusher
        finally:
            if flusher:
                flusher.close()

    async def _take(self, index: int, count: int) -> Timing:
        self._reset(index)
        timing = await self._stopwatches[index].take(count)
        self._runs.end_stray_child()
        return timing

    async def _after_round(self) -> None:
        if time.perf_counter() >= self._next_progress:
            so_far = "".join(
                f", {ran.workload.name} takes {format_number(ratio.ratio)}× the time"
                for ran, ratio in zip(self._runs.variants[1:], self._sampler.ratios, strict=True)
                if ratio.ratio
            )
            self._report(f"timing: {counted(self._sampler.rounds, 'round')}{so_far}")
        if any(ran.workload.rerun.awaits for ran in self._runs.variants):
            await asyncio.sleep(0)  # an awaiting cell hears of an interrupt only through its event loop

    def _report(self, text: str) -> None:
        if time.perf_counter() >= self._next_progress:
            with Shield(), self._silence.lifted():  # half muted, the console would stay so
                self._progress(text)
            self._next_progress = time.perf_counter() + _PROGRESS_EVERY_SECONDS

    def close(self) -> None:
        """Break the cycle through the sampler, which would keep the user's objects alive."""
        vars(self).clear()
