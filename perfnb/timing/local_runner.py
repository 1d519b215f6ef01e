"""Running one variant in this process, with its state put back by a sandbox."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Collection, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

from perfnb.collect.gpu.clocks import kernel_timing_for
from perfnb.collect.lines.tally import Tally
from perfnb.collect.stacks.core_pinning import one_core
from perfnb.forking.threads import ThreadWatch
from perfnb.model.errors import UsageError
from perfnb.model.kernel_time import KernelTiming
from perfnb.model.measurement import Memory
from perfnb.model.reasons import Kind, Reason
from perfnb.model.stacks import Profile
from perfnb.sandbox.entropy import seeded_from
from perfnb.sandbox.first_imports import keeping_import_settings
from perfnb.sandbox.guard import Guard
from perfnb.sandbox.origin import is_users_module
from perfnb.sandbox.resets import Changes, ResetPlan
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.static_effects import likely_side_effects, opens_raw_descriptors
from perfnb.sandbox.workload import Step, Workload
from perfnb.timing.cold_runs import users_caches
from perfnb.timing.instruments import Instruments
from perfnb.timing.lines import sample_lines
from perfnb.timing.local_timer import LocalTimer
from perfnb.timing.observe import CodeRaised, Observation, Probe, observe, run_plainly
from perfnb.timing.peak_memory import Metered, MeteredRun, measure_peak, real_run_meter
from perfnb.timing.replay import Replay, guarded, reporting_stop
from perfnb.timing.runner import ColdRun, Timing, WarmTrace
from perfnb.timing.stacks import sample_reruns
from perfnb.timing.warm_trace import WarmTracer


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

        ``paired`` says that its time will be compared with another's, and ``awaits`` that it runs in an event
        loop even if its own code does not await. A ``prelude`` leads to its starting state.
        """
        self.workload, self.prelude = workload, prelude
        self.used_threads = False
        """Whether that run gave work to threads that outlived it."""
        self.imported: list[str] = []
        """The installed modules that it was the first to import."""
        self.filled_caches: tuple[str, ...] = ()
        """The user's ``functools`` caches to which it added."""
        self.estimate = 0.0
        self.kernel_timing: KernelTiming | None = None
        """How its kernels are timed, going by its latest trace."""
        self.awaits = awaits or any(part.rerun.awaits for part in (workload, prelude) if part)
        self._instruments, self._sandbox = instruments, layers[0][0]
        self._replay = Replay(workload, instruments, plan, layers, awaits=self.awaits)
        self._paired = paired
        self._timer, self._tracer = LocalTimer(self._replay, paired=paired), WarmTracer(self._replay)

    @property
    def first(self) -> Observation | None:
        """What the tracers saw of its first run."""
        return self._replay.first

    @first.setter
    def first(self, seen: Observation | None) -> None:
        self._replay.first = seen

    @property
    def uses_unknown_library(self) -> bool:
        return any(each.kind is Kind.UNKNOWN_LIBRARY for each in self._sandbox.rerun_blockers)

    @property
    def kernels_timed(self) -> KernelTiming | None:
        """``kernel_timing``, with the reason if its clock could not give a sample."""
        return self._timer.with_gap(self.kernel_timing)

    async def run_prelude(self, guard: Guard | None = None) -> None:
        """Run its prelude, if it has one, and take the state that follows for its start."""
        if self.prelude:
            with reporting_stop(guard):
                await run_plainly(guarded([self.prelude.rerun], guard), self._instruments.shield)
            self._replay.changes[0].start = self._sandbox.follow_rebound_names()

    async def run(
        self,
        collectors: Collection[str] = (),
        steps: Sequence[Step] | None = None,
        guard: Guard | None = None,
        *,
        stands: bool = False,
    ) -> Any:
        """Run it from the state that is in place, and return its value. Only the first run is watched.

        With ``stands``, the run is visible, and will not be undone.
        """
        workload = self.workload
        *before, last = guarded(steps or workload.first, guard)
        with reporting_stop(guard), seeded_from(self._instruments.seed) if self._paired else nullcontext():
            if self.first:
                waiting = Step(self._replay.device.waiting(*last), last.awaits)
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
        return self._replay.learn()

    def reset(self) -> None:
        self._replay.reset()

    async def prepare_only_run(self) -> None:
        """In a fresh copy, whose state is the start: from now on a call runs it once, with no reset."""
        self._replay.repeats = False
        if self.prelude:
            self.reset()
            await run_plainly([self.prelude.rerun], self._instruments.shield)

    async def time(self, runs: int) -> Timing:
        return await self._timer.time(runs, self.kernel_timing)

    async def time_cold(self, *, everywhere: bool = True) -> ColdRun | None:
        """Time one run without the caches that reruns leave warm. ``None`` if there are none to empty.

        Only a copy empties caches ``everywhere``, those of libraries included.
        """
        return await self._timer.time_cold(everywhere=everywhere)

    async def vet(self) -> None:
        await self._tracer.vet(self.estimate)

    async def trace(self) -> WarmTrace:
        traced, self.estimate = await self._tracer.trace(self.estimate)
        if self._replay.repeats:
            self.kernel_timing = kernel_timing_for(traced.observation.gpu.trace)
        return traced

    async def peak_memory(self) -> Memory:
        return await measure_peak(self.metered_run)

    async def metered_run(self, traces_allocations: bool) -> Metered:
        self.reset()
        run = MeteredRun(self.workload, self._replay.whole_rerun, self._sandbox, self._instruments)
        return await run.run(traces_allocations)

    async def sample_lines(self, seconds: float) -> Tally | None:
        step, seconds = self._replay.whole_rerun, seconds if self._replay.repeats else 0.0
        with self._replay.tracking_work():
            tally = await sample_lines(
                self.workload,
                step,
                self._replay.settle,
                self._instruments.shield,
                seconds,
                batches=self._can_batch,
            )
        self._instruments.end_stray_child()
        return tally

    async def profile(self, seconds: float, shares_core: bool) -> Profile | str:
        options, workload = self._instruments.options, self.workload
        with ExitStack() as stack:
            if shares_core and not (options.native or workload.rerun.awaits):
                stack.enter_context(one_core())
            return await sample_reruns(
                workload,
                self._instruments,
                self._replay.device,
                self._replay.settle,
                seconds,
                can_batch=self._can_batch,
            )

    @property
    def _can_batch(self) -> bool:
        return not self._replay.between()

    def _first_probe(self, collectors: Collection[str]) -> Probe:
        instruments = self._instruments
        return Probe(
            instruments.tracer,
            collectors,
            real_run_meter(self._sandbox, instruments) if "memory" in collectors else None,
            has_gpu=not instruments.in_copy,
            unknown_code=self.uses_unknown_library or instruments.options.once,  # which surveys no code
            samples_lines=bool(collectors or instruments.options.flamegraph),
            scopes=self.workload.scopes,
        )

    async def _first_run(self, steps: Sequence[Step], collectors: Collection[str]) -> tuple[Any, Observation]:
        known, threads, misses = set(sys.modules), ThreadWatch(), users_caches(self._sandbox.walk.reached())
        try:
            value, seen = await observe(
                steps, self.workload.codes, self._first_probe(collectors), self._instruments.shield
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
