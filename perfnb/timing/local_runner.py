"""Running one variant in this process, with its state put back by a sandbox."""

from __future__ import annotations

import asyncio
import gc
import inspect
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from msgspec.structs import replace

from perfnb import adapters
from perfnb.collect.gpu.clocks import kernel_timing_for
from perfnb.collect.lines.tally import Tally
from perfnb.collect.stacks.core_pinning import one_core
from perfnb.forking.threads import ThreadWatch
from perfnb.model.errors import UsageError
from perfnb.model.kernel_time import KernelTiming
from perfnb.model.measurement import Memory
from perfnb.model.reasons import Kind, Reason, because
from perfnb.model.stacks import Profile
from perfnb.sandbox.first_imports import keeping_import_settings
from perfnb.sandbox.footprint import descriptor_count
from perfnb.sandbox.guard import Guard
from perfnb.sandbox.origin import is_users_module
from perfnb.sandbox.resets import Changes, ResetPlan, Writers
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.static_effects import likely_side_effects, opens_raw_descriptors
from perfnb.sandbox.workload import Step, Workload
from perfnb.timing.cold_runs import empty_caches, users_caches
from perfnb.timing.instruments import Instruments
from perfnb.timing.kernel_stopwatch import KernelStopwatch
from perfnb.timing.lines import sample_lines
from perfnb.timing.observe import CodeRaised, Observation, Probe, observe, run_plainly
from perfnb.timing.peak_memory import Metered, MeteredRun, measure_peak, real_run_meter
from perfnb.timing.relocation import relocated
from perfnb.timing.runner import ColdRun, RunStopped, Timing, WarmTrace
from perfnb.timing.stacks import sample_reruns
from perfnb.timing.stopwatch import Device, Stopwatch

_QUICK_SECONDS = 0.02
_GUARD_SECONDS = 0.25
_LEAK_RUNS = 4
_SURE_COMPILE_SECONDS = 2.0


class LocalRunner:
    """A ``Runner`` that can also make the real run, whose value and state stay in this process."""

    def __init__(
        self,
        workload: Workload,
        instruments: Instruments,
        plan: ResetPlan,
        layers: Sequence[tuple[Sandbox, Changes]],
        *,
        paired: bool,
        awaits: bool = False,
        prelude: Workload | None = None,
    ) -> None:
        """``layers`` holds its starting state in the main sandbox, and then in any nested one.

        ``paired`` says that its time will be held against another's, and ``awaits`` that it runs in an
        event loop even if its own code does not await. A ``prelude`` leads to its starting state.
        """
        self.workload, self.prelude = workload, prelude
        self.first: Observation | None = None
        """What the tracers saw of its first run."""
        self.used_threads = False
        """Whether that run gave work to threads that outlived it."""
        self.imported: list[str] = []
        """The installed modules that it was the first to import."""
        self.filled_caches: tuple[str, ...] = ()
        """The user's ``functools`` caches to which it added."""
        self.estimate = 0.0
        self.kernel_timing: KernelTiming | None = None
        """How its kernels are timed, going by its latest trace."""
        self._instruments, self._plan, self._layers, self._paired = instruments, plan, layers, paired
        self._sandbox = layers[0][0]
        self.awaits = awaits or any(part.rerun.awaits for part in (workload, prelude) if part)
        self._is_vetted = instruments.options.repeat
        self._repeats, self._recompiles = True, False
        self._stopwatch: Stopwatch | None = None
        self._kernel_stopwatch: KernelStopwatch | None = None

    @property
    def uses_unknown_library(self) -> bool:
        return any(each.kind is Kind.UNKNOWN_LIBRARY for each in self._sandbox.rerun_blockers)

    @property
    def kernels_timed(self) -> KernelTiming | None:
        """``kernel_timing``, with what has kept its clock from giving a sample."""
        how, stopwatch = self.kernel_timing, self._kernel_stopwatch
        return replace(how, gap=stopwatch.gap) if how and stopwatch else how

    async def run_prelude(self, guard: Guard | None = None) -> None:
        """Run its prelude, if it has one, and take the state that follows for its start."""
        if self.prelude:
            with _reporting_stop(guard):
                await run_plainly(_guarded([self.prelude.rerun], guard), self._instruments.shield)
            self._layers[0][1].start = self._sandbox.follow_rebound_names()

    async def run(
        self,
        collectors: Collection[str] = (),
        steps: Sequence[Step] | None = None,
        guard: Guard | None = None,
        *,
        stands: bool = False,
    ) -> Any:
        """Run it from the state that is in place, and return its value. Only the first run is watched.

        One that ``stands`` is visible, and will not be undone.
        """
        workload = self.workload
        *before, last = _guarded(steps or workload.first, guard)
        with _reporting_stop(guard):
            if self.first:
                waiting = Step(self._device.waiting(*last), last.awaits)
                value = await run_plainly([*before, waiting], self._instruments.shield)
            else:
                snapshot = self._sandbox.snapshot
                with nullcontext() if stands else keeping_import_settings(snapshot):
                    value, seen = await self._first_run([*before, last], collectors)
                if stands and seen.imported:
                    snapshot.adopt_settings()
        value = value if workload.has_value else None
        if not workload.scopes and inspect.iscoroutine(value):
            value.close()
            raise UsageError(
                f"{workload.name!r} returned a coroutine that it never awaited; pass an async def"
            )
        return value

    def side_effects(self) -> list[Reason]:
        """What its first run did to the world, or without a trace, what it may have done."""
        seen, walk = self.first, self._sandbox.walk
        if seen is None:
            return []
        found = list(seen.effects)
        if seen.run.syscalls is None:
            found += likely_side_effects(walk, writes_were_seen=seen.saw_writes)
        if seen.opened_descriptors and opens_raw_descriptors(walk):
            found.append(Reason(Kind.LEFT_DESCRIPTOR))
        return found

    def learn(self) -> list[set[int]]:
        """Just after a run: add what it changed to the plan. Returns the modified slots of each layer."""
        self._stopwatch = self._kernel_stopwatch = None
        return [self._plan.learn(changes) for _, changes in self._layers]

    def reset(self) -> None:
        self._instruments.end_stray_child()
        self._instruments.shield.raise_if_swallowed(awaits=self.awaits)
        if self._instruments.before_run:
            self._instruments.before_run()
        for sandbox, changes in self._layers if self._repeats else ():
            sandbox.reset(self._plan, changes)

    async def prepare_only_run(self) -> None:
        """In a fresh copy, whose state is the start: from now on a call runs it once, with no reset."""
        self._repeats = False
        if self.prelude:
            self.reset()
            await run_plainly([self.prelude.rerun], self._instruments.shield)

    async def time(self, runs: int) -> Timing:
        instruments = self._instruments
        if self._stopwatch is None:
            device = self._device._replace(flush=instruments.flush)
            # A compiler may take each copy of the code for a new function.
            paired = self._paired and not (self.first and self.first.run.compiling)
            self._stopwatch = Stopwatch(
                self.workload.rerun,
                self._between(),
                instruments.queue,
                device,
                paired=paired,
                new_code=self._recompiles and bool(self.workload.scopes),
            )
        began = time.thread_time_ns()
        self.reset()
        resetting_ns = time.thread_time_ns() - began
        with self._tracking_work():
            timing = await instruments.shield.exposed(partial(self._stopwatch.take, runs))
        instruments.end_stray_child()
        if self._device.waiters:
            instruments.gpu_load.look()
        if instruments.times_kernels and self._repeats:
            timing = timing._replace(kernel_ns=await self._time_kernels(timing))
        if self.awaits:  # an awaiting cell hears of an interrupt only through its event loop
            await instruments.shield.exposed(partial(asyncio.sleep, 0))
        return timing._replace(spent_ns=timing.spent_ns + resetting_ns)

    async def _time_kernels(self, wall: Timing) -> int | None:
        instruments, how = self._instruments, self.kernel_timing
        if how is None or how.gap:
            return None
        stopwatch = self._kernel_stopwatch = self._kernel_stopwatch or KernelStopwatch(
            self.workload.rerun,
            self._between(),
            self._device._replace(flush=instruments.flush),
            instruments.kernel_clock(how.clock),
        )
        if stopwatch.has_given_up:
            return None
        self.reset()
        with self._tracking_work():
            each_ns = await instruments.shield.exposed(partial(stopwatch.take, 1e9 * wall.own_seconds))
        instruments.end_stray_child()
        return None if each_ns is None else max(1, round(each_ns * wall.runs))

    async def time_cold(self, *, everywhere: bool = True) -> ColdRun | None:
        """Time one run without the caches that reruns leave warm. ``None`` if there are none to empty.

        Only a copy empties caches ``everywhere``, those of libraries included.
        """
        if not self._repeats:
            return None
        self.reset()
        layers = [changes for _, changes in self._layers]
        if (labels := empty_caches(layers, everywhere=everywhere and self._instruments.in_copy)) is None:
            return None
        stopwatch = Stopwatch(self.workload.rerun, (), self._instruments.queue, self._device, paired=False)
        timing = await self._instruments.shield.exposed(partial(stopwatch.take, 1))
        self._instruments.end_stray_child()
        return ColdRun(timing.own_seconds, labels)

    async def vet(self) -> None:
        if guard := self._first_guard():
            self.reset()
            with _reporting_stop(guard):
                await run_plainly(guard.around([self._whole_rerun]), self._instruments.shield)

    async def trace(self) -> WarmTrace:
        options, guard = self._instruments.options, self._first_guard()
        if not self._repeats:
            return WarmTrace(await self._traced_run(), None, 0.0)
        with self._sandbox.new_obstacles() as obstacles:
            with _reporting_stop(guard):
                seen = await self._traced_run(guard)
            began = time.perf_counter()
            self.learn()  # a rerun may change more, such as the values that the first run put in a cache
            comparing_seconds = time.perf_counter() - began
        if seen.unfinished:
            return WarmTrace(seen, because(Kind.UNFINISHED, seen.unfinished), comparing_seconds)
        blocker = self._surprise(*seen.effects, *obstacles)
        self._recompiles = not blocker and await self._compiles_again(seen)
        if not blocker and seen.opened_descriptors and await self._leaks_descriptors():
            blocker = Reason(Kind.LEAKS_DESCRIPTORS)
        made_calls = seen.run.syscalls and seen.run.syscalls.total
        is_unsettled = made_calls and seen.run.seconds <= _QUICK_SECONDS and not options.repeat
        # The guard slows the host, which would pass for a device that is kept waiting.
        if not blocker and not self._recompiles and (is_unsettled or (guard and seen.gpu.waiters)):
            await self._plain_runs(
                2 if is_unsettled else 0
            )  # malloc takes a few runs to stop asking for memory
            seen, guard = await self._traced_run(), None
            blocker = self._surprise(*seen.effects)
        self.estimate = min(self.estimate, seen.untraced_seconds) if guard else seen.untraced_seconds
        if self._recompiles and seen.run.compiling:
            self.estimate += seen.run.compiling.seconds
        else:
            seen = seen._replace(run=replace(seen.run, compiling=None))
        self.kernel_timing = kernel_timing_for(seen.gpu.trace)
        return WarmTrace(seen, blocker, comparing_seconds)

    async def peak_memory(self) -> Memory:
        return await measure_peak(self.metered_run)

    async def metered_run(self, traces_allocations: bool) -> Metered:
        self.reset()
        run = MeteredRun(self.workload, self._whole_rerun, self._sandbox, self._instruments)
        return await run.run(traces_allocations)

    async def sample_lines(self, seconds: float) -> Tally | None:
        step, seconds = self._whole_rerun, seconds if self._repeats else 0.0
        with self._tracking_work():
            tally = await sample_lines(
                self.workload, step, self._settle, self._instruments.shield, seconds, batches=self._can_batch
            )
        self._instruments.end_stray_child()
        return tally

    async def profile(self, seconds: float, shares_core: bool) -> Profile | str:
        options, workload = self._instruments.options, self.workload
        with ExitStack() as stack:
            if shares_core and not (options.native or workload.rerun.awaits):
                stack.enter_context(one_core())
            return await sample_reruns(
                workload, self._instruments, self._device, self._settle, seconds, can_batch=self._can_batch
            )

    def _settle(self) -> None:
        """Reset, and wait for what that gave the devices to do."""
        self.reset()
        self._device.wait()

    def _between(self) -> Writers:
        return [write for _, changes in self._layers for write in self._plan.between(changes)]

    @property
    def _can_batch(self) -> bool:
        return not self._between()

    @property
    def _device(self) -> Device:
        return Device(self.first.gpu.waiters if self.first else ())

    @contextmanager
    def _tracking_work(self) -> Iterator[None]:
        with ExitStack() as undo:
            for adapter in adapters.loaded() if self._device.waiters else ():
                adapter.track_work(undo)
            yield

    @property
    def _whole_rerun(self) -> Step:
        """A rerun that leaves nothing in a device's queue."""
        return Step(self._device.waiting(*self.workload.rerun), self.workload.rerun.awaits)

    def _probe(self, collectors: Collection[str]) -> Probe:
        instruments, unknown = self._instruments, self.uses_unknown_library and not self.first
        memory = real_run_meter(self._sandbox, instruments) if "memory" in collectors else None
        has_gpu, is_real = (
            not instruments.in_copy,
            bool(collectors or instruments.options.flamegraph) and not self.first,
        )
        return Probe(
            instruments.tracer,
            collectors,
            memory,
            has_gpu=has_gpu,
            unknown_code=unknown,
            samples_lines=is_real,
            scopes=self.workload.scopes,
        )

    async def _compiles_again(self, seen: Observation) -> bool:
        """After a first rerun: whether every run compiles. Some compilers specialise at the second call."""
        if not seen.run.compiling or seen.run.compiling.seconds > _SURE_COMPILE_SECONDS:
            return bool(seen.run.compiling)
        self.reset()
        call, awaits = self.workload.rerun
        step = Step(relocated(call) if self.workload.scopes else call, awaits)
        probe = Probe(None, has_gpu=not self._instruments.in_copy)
        return bool((await observe([step], (), probe, self._instruments.shield))[1].run.compiling)

    async def _first_run(self, steps: Sequence[Step], collectors: Collection[str]) -> tuple[Any, Observation]:
        known, threads, misses = set(sys.modules), ThreadWatch(), users_caches(self._sandbox.walk.reached())
        try:
            value, seen = await observe(
                steps, self.workload.codes, self._probe(collectors), self._instruments.shield
            )
        except CodeRaised as raised:
            self._note_first(raised.observation)
            raise
        self._note_first(seen)
        self.filled_caches = tuple(
            getattr(each, "__name__", "a cache")
            for each, old in misses.items()
            if each.cache_info().misses != old
        )
        self.used_threads = threads.stop(seen.untraced_seconds, imported=seen.imported)
        # Importing a module of the user's own again may have side effects.
        fresh = [(name, module) for name, module in list(sys.modules.items()) if name not in known]
        self.imported = [name for name, module in fresh if not is_users_module(module)]
        return value, seen

    def _note_first(self, seen: Observation | None) -> None:
        if seen:
            self.first, self.estimate = seen, seen.untraced_seconds
            self.kernel_timing = kernel_timing_for(seen.gpu.trace)

    def _first_guard(self) -> Guard | None:
        """For its first rerun in the kernel. The later ones start alike, and so take the same path."""
        is_vetted, self._is_vetted = self._is_vetted or self._instruments.in_copy, True
        if is_vetted:
            return None
        return Guard(
            self._sandbox.guard_allowance(_GUARD_SECONDS) if self.estimate > _GUARD_SECONDS else None
        )

    async def _traced_run(self, guard: Guard | None = None) -> Observation:
        instruments, workload = self._instruments, self.workload
        self.reset()
        probe = self._probe({"gpu"} & set(instruments.options.trace))
        return (await observe(_guarded([workload.rerun], guard), workload.codes, probe, instruments.shield))[
            1
        ]

    async def _plain_runs(self, count: int) -> None:
        for _ in range(count):
            self.reset()
            await run_plainly([self._whole_rerun], self._instruments.shield)

    def _surprise(self, *effects: Reason) -> Reason | None:
        is_blocked = effects and not self._instruments.options.repeat
        return because(Kind.RERUN_DIFFERED, effects[0]) if is_blocked else None

    async def _leaks_descriptors(self) -> bool:
        """An open file that a result holds closes when the result goes. A leaked one would pile up."""
        counts = []
        for runs in (0, _LEAK_RUNS):
            await self._plain_runs(runs)
            self.reset()
            gc.collect()
            counts.append(descriptor_count())
        return counts[1] - counts[0] >= _LEAK_RUNS - 1  # the kernel's own threads open and close one too


def _guarded(steps: Sequence[Step], guard: Guard | None) -> Sequence[Step]:
    return guard.around(steps) if guard else steps


@contextmanager
def _reporting_stop(guard: Guard | None) -> Iterator[None]:
    """Raise ``RunStopped`` if the guard stops the run inside, whatever the code made of that."""
    try:
        yield
    except CodeRaised as raised:
        if not (guard and guard.stopped and guard.stops) or isinstance(raised.error, KeyboardInterrupt):
            raise
    if guard and guard.stopped and guard.stops:
        raise RunStopped(guard.stopped)
