"""Running one variant in this process, with its state put back by a sandbox."""

from __future__ import annotations

import asyncio
import gc
import inspect
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from perfnb.collect.stacks.core_pinning import one_core
from perfnb.model.errors import UsageError
from perfnb.model.measurement import Memory
from perfnb.model.reasons import Kind, Reason, because
from perfnb.model.stacks import Profile
from perfnb.sandbox.footprint import descriptor_count
from perfnb.sandbox.resets import Changes, ResetPlan
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.static_effects import likely_side_effects, opens_raw_descriptors
from perfnb.sandbox.workload import Step, Workload
from perfnb.timing.instruments import Instruments
from perfnb.timing.observe import CodeRaised, Observation, Probe, observe, run_plainly
from perfnb.timing.peak_memory import measure_peak
from perfnb.timing.runner import Timing, WarmTrace
from perfnb.timing.stacks import sample_reruns
from perfnb.timing.stopwatch import Device, Stopwatch

_QUICK_SECONDS = 0.02
_LEAK_RUNS = 4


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
    ) -> None:
        """``layers`` holds its starting state in the main sandbox, and then in any nested one.

        ``paired`` says that its time will be held against another's, and ``awaits`` that it runs in an
        event loop even if its own code does not await.
        """
        self.workload = workload
        self.first: Observation | None = None
        """What the tracers saw of its first run."""
        self.estimate = 0.0
        self._instruments, self._plan, self._layers, self._paired = instruments, plan, layers, paired
        self._sandbox = layers[0][0]
        self._awaits = awaits or workload.rerun.awaits
        self._stopwatch: Stopwatch | None = None

    async def run(self, collectors: Collection[str] = (), steps: Sequence[Step] | None = None) -> Any:
        """Run it from the state that is in place, and return its value. Only the first run is watched."""
        workload, shield = self.workload, self._instruments.shield
        *before, last = steps or workload.first
        if self.first:
            waiting = Step(self._device.waiting(*last), last.awaits)
            value = await run_plainly([*before, waiting], shield)
        else:
            probe = Probe(self._instruments.tracer, collectors)
            try:
                value, seen = await observe([*before, last], workload.codes, probe, shield)
            except CodeRaised as raised:
                self._note_first(raised.observation)
                raise
            self._note_first(seen)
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
        self._stopwatch = None
        return [self._plan.learn(changes) for _, changes in self._layers]

    def reset(self) -> None:
        self._instruments.end_stray_child()
        self._instruments.shield.raise_if_swallowed(awaits=self._awaits)
        for sandbox, changes in self._layers:
            sandbox.reset(self._plan, changes)

    async def time(self, runs: int) -> Timing:
        instruments = self._instruments
        if self._stopwatch is None:
            between = [write for _, changes in self._layers for write in self._plan.between(changes)]
            device = self._device._replace(flush=instruments.flush)
            self._stopwatch = Stopwatch(
                self.workload.rerun, between, instruments.queue, device, paired=self._paired
            )
        began = time.thread_time_ns()
        self.reset()
        resetting_ns = time.thread_time_ns() - began
        timing = await instruments.shield.exposed(partial(self._stopwatch.take, runs))
        instruments.end_stray_child()
        if self._awaits:  # an awaiting cell hears of an interrupt only through its event loop
            await instruments.shield.exposed(partial(asyncio.sleep, 0))
        return timing._replace(spent_ns=timing.spent_ns + resetting_ns)

    async def trace(self) -> WarmTrace:
        options = self._instruments.options
        with self._sandbox.new_obstacles() as obstacles:
            seen = await self._traced_run()
            began = time.perf_counter()
            self.learn()  # a rerun may change more, such as the values that the first run put in a cache
            comparing_seconds = time.perf_counter() - began
        blocker = self._surprise(*seen.effects, *obstacles)
        if not blocker and seen.opened_descriptors and await self._leaks_descriptors():
            blocker = Reason(Kind.LEAKS_DESCRIPTORS)
        made_calls = seen.run.syscalls and seen.run.syscalls.total
        if not blocker and made_calls and seen.run.seconds <= _QUICK_SECONDS and not options.repeat:
            await self._plain_runs(2)  # malloc takes a few runs to stop asking the kernel for memory
            seen = await self._traced_run()
            blocker = self._surprise(*seen.effects)
        self.estimate = seen.untraced_seconds
        return WarmTrace(seen, blocker, comparing_seconds)

    async def peak_memory(self) -> Memory:
        return await measure_peak(self.workload.rerun, self.reset, self._instruments.shield)

    async def profile(self, seconds: float, *, shares_core: bool) -> Profile | str:
        options, workload = self._instruments.options, self.workload
        can_batch = not any(self._plan.between(changes) for _, changes in self._layers)
        with ExitStack() as stack:
            if shares_core and not (options.native or workload.rerun.awaits):
                stack.enter_context(one_core())
            return await sample_reruns(
                workload, self._instruments, self._device, self.reset, seconds, can_batch=can_batch
            )

    @property
    def _device(self) -> Device:
        return Device(self.first.gpu.waiters if self.first else ())

    def _note_first(self, seen: Observation | None) -> None:
        if seen:
            self.first, self.estimate = seen, seen.untraced_seconds
            if seen.imported:
                self._sandbox.snapshot.adopt_settings()

    async def _traced_run(self) -> Observation:
        instruments, workload = self._instruments, self.workload
        self.reset()
        probe = Probe(instruments.tracer, {"gpu"} & set(instruments.options.trace))
        return (await observe([workload.rerun], workload.codes, probe, instruments.shield))[1]

    async def _plain_runs(self, count: int) -> None:
        for _ in range(count):
            self.reset()
            await run_plainly([self.workload.rerun], self._instruments.shield)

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
