"""A variant's first rerun, which is traced and guarded: it may take another path than the real run did."""

from __future__ import annotations

import gc
import math
import time

from msgspec.structs import replace

from perfnb.model.reasons import Kind, Reason, because
from perfnb.model.samples import Span
from perfnb.sandbox.footprint import descriptor_count
from perfnb.sandbox.guard import Guard
from perfnb.sandbox.hooks import SEES_ALL
from perfnb.sandbox.workload import Step
from perfnb.timing.observe import Observation, Probe, observe
from perfnb.timing.relocation import relocated
from perfnb.timing.replay import Replay, guarded, reporting_stop
from perfnb.timing.runner import WarmTrace

_QUICK_SECONDS = 0.02
_GUARD_SECONDS, _GUARD_SHARE = 0.25, 0.02
_MAX_TRACER_SHARE, _MAX_WIDTH = 0.05, 1.4
_LEAK_RUNS = 4
_SURE_COMPILE_SECONDS = 2.0


class WarmTracer:
    """Traces and guards a variant's first reruns. Each method takes the ``estimate`` of one run's seconds."""

    def __init__(self, replay: Replay) -> None:
        self._replay, self._instruments = replay, replay.instruments
        self._is_vetted = replay.instruments.options.repeat

    async def vet(self, estimate: float) -> None:
        if guard := self._first_guard(estimate):
            await self._replay.run_plainly(1, guard)

    async def trace(self, estimate: float) -> tuple[WarmTrace, float]:
        """Trace a warm rerun. Also returns a better estimate of its time."""
        replay, options, guard = self._replay, self._instruments.options, self._first_guard(estimate)
        if not replay.repeats:
            return WarmTrace(await self._traced_run(), None, 0.0), estimate
        with replay.sandbox.new_obstacles() as obstacles:
            with reporting_stop(guard):
                seen = await self._traced_run(guard)
            span = _span(seen, self._guard_seconds(guard, estimate, seen))
            began = time.perf_counter()
            replay.learn()  # a rerun may change more, such as the values that the first run put in a cache
            comparing_seconds = time.perf_counter() - began
        if seen.unfinished:
            return WarmTrace(seen, because(Kind.UNFINISHED, seen.unfinished), comparing_seconds), estimate
        blocker = self._surprise(*seen.effects, *obstacles)
        replay.recompiles = not blocker and await self._compiles_again(seen)
        if not blocker and seen.opened_descriptors and await self._leaks_descriptors():
            blocker = Reason(Kind.LEAKS_DESCRIPTORS)
        made_calls = seen.run.syscalls and seen.run.syscalls.total
        is_unsettled = made_calls and seen.run.seconds <= _QUICK_SECONDS and not options.repeat
        # The guard slows the host, which would pass for a device that is kept waiting.
        if not blocker and not replay.recompiles and (is_unsettled or (guard and seen.gpu.waiters)):
            await replay.run_plainly(2 if is_unsettled else 0)  # malloc takes a few runs to stop asking
            seen, guard = await self._traced_run(), None
            blocker = self._surprise(*seen.effects)
        estimate = min(estimate, seen.untraced_seconds) if guard else seen.untraced_seconds
        if replay.recompiles and seen.run.compiling:
            estimate += seen.run.compiling.seconds
        else:
            seen = seen._replace(run=replace(seen.run, compiling=None))
        return WarmTrace(seen, blocker, comparing_seconds, span), estimate

    def _first_guard(self, estimate: float) -> Guard | None:
        """The guard for the first rerun in the kernel. Later ones start from the same state, so need none."""
        is_vetted, self._is_vetted = self._is_vetted or self._instruments.in_copy, True
        return None if is_vetted else Guard(self._allowance(estimate))

    def _allowance(self, estimate: float) -> float | None:
        return self._replay.sandbox.guard_allowance(_GUARD_SECONDS) if estimate > _GUARD_SECONDS else None

    def _guard_seconds(self, guard: Guard | None, estimate: float, seen: Observation) -> float:
        """About the most that the guard may have added to a run."""
        if guard is None:
            return 0.0
        allowance = self._allowance(estimate)
        return (
            math.inf
            if allowance is None
            else allowance * (not SEES_ALL) + _GUARD_SHARE * seen.run.cpu_seconds
        )

    async def _traced_run(self, guard: Guard | None = None) -> Observation:
        instruments, workload = self._instruments, self._replay.workload
        self._replay.reset()
        probe = Probe(
            instruments.tracer,
            {"gpu"} & set(instruments.options.trace),
            has_gpu=not instruments.in_copy,
            scopes=workload.scopes,
        )
        _, seen = await observe(guarded([workload.rerun], guard), workload.codes, probe, instruments.shield)
        return seen

    async def _compiles_again(self, seen: Observation) -> bool:
        """After a first rerun: whether every run compiles. Some compilers specialise at the second call."""
        if not seen.run.compiling or seen.run.compiling.seconds > _SURE_COMPILE_SECONDS:
            return bool(seen.run.compiling)
        self._replay.reset()
        workload = self._replay.workload
        call, awaits = workload.rerun
        step = Step(relocated(call) if workload.scopes else call, awaits)
        probe = Probe(None, has_gpu=not self._instruments.in_copy)
        return bool((await observe([step], (), probe, self._instruments.shield))[1].run.compiling)

    def _surprise(self, *effects: Reason) -> Reason | None:
        is_blocked = effects and not self._instruments.options.repeat
        return because(Kind.RERUN_DIFFERED, effects[0]) if is_blocked else None

    async def _leaks_descriptors(self) -> bool:
        """Whether every run leaks a descriptor.

        One that a result holds closes with the result, and does not count.
        """
        counts = []
        for runs in (0, _LEAK_RUNS):
            await self._replay.run_plainly(runs)
            self._replay.reset()
            gc.collect()
            counts.append(descriptor_count())
        return counts[1] - counts[0] >= _LEAK_RUNS - 1  # the kernel's own threads open and close one too


def _span(seen: Observation, guard_seconds: float) -> Span | None:
    """``None`` unless tracing, imports and compiling were a negligible part of the run."""
    run = seen.run
    overhead = run.seconds - seen.untraced_seconds
    if seen.gpu.waiters or overhead > _MAX_TRACER_SHARE * run.seconds:
        return None
    # The guard costs nothing while the code sleeps.
    overhead += min(guard_seconds, run.cpu_seconds)
    span = Span.of(run.seconds, run.cpu_seconds, seen.effort.waited_seconds, overhead)
    return span if span.high <= _MAX_WIDTH * span.low else None


def real_span(real: Observation) -> Span | None:
    return _span(real, _GUARD_SHARE * real.run.cpu_seconds)
