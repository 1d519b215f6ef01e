"""Running a whole check: set-up, first runs, results, reruns."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from perfnb.checks.first_runs import FirstRuns
from perfnb.checks.partner import Partner
from perfnb.checks.reruns import NO_ROOM, RerunAbandoned, Reruns
from perfnb.checks.stack_sampling import SAMPLED_ONCE, WENT_TO_PY_SPY
from perfnb.collect.host import describe_machine
from perfnb.collect.syscalls.tracer import SyscallTracer
from perfnb.equivalence.results import compare_results
from perfnb.model.gpu import GpuTrace
from perfnb.model.measurement import Measurement, Outputs, Variant, timestamp
from perfnb.model.options import Options
from perfnb.model.samples import Samples
from perfnb.model.units import format_seconds
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.walk import Walk
from perfnb.sandbox.workload import Workload
from perfnb.timing.observe import Probe, observe, run_plainly
from perfnb.timing.sampler import DEFAULT_SECONDS, STRETCH_SECONDS, stretch_rounds

T = TypeVar("T")

_PARTLY_CHECKED = (
    "Without a syscall trace, side effects were only partly checked: "
    "by the process's I/O counters, and by what the code mentions."
)
_NOTHING_TIMED = "it was interrupted before any rerun was timed"


@dataclass(frozen=True)
class Plan:
    name: str
    options: Options
    variants: tuple[Workload, ...]
    setup: Workload | None = None
    named: bool = False
    """A named cell may be the baseline of a later --vs, which must know whether to repeat its set-up."""
    time_limits: Mapping[str, float] = field(default_factory=dict)
    """By variant: a time past this calls for a second measurement."""
    earlier: Workload | None = None
    """The baseline that --vs names, and the set-up to run before it."""
    earlier_setup: Workload | None = None
    no_baseline: str | None = None
    """Why the baseline that --vs names cannot run."""
    show: Callable[[Any], None] = lambda value: None
    """Called with the last variant's value, as soon as its real run ends."""
    progress: Callable[[str], None] = lambda text: None
    partner: Partner = field(default_factory=Partner)

    @property
    def awaits(self) -> bool:
        parts = (self.setup, self.earlier, self.earlier_setup, *self.variants)
        return any(part.rerun.awaits for part in parts if part)


class Outcome(NamedTuple):
    measurement: Measurement
    side_effect: str | None
    """One that the last variant had, or may have had."""
    setup_is_repeatable: bool
    interrupt: BaseException | None
    """An interrupt that came during the reruns. The caller reports what there is, then raises it."""


def finish_without_loop(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never really waits. One engine thus serves plain and awaiting cells."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("a check that awaits needs an event loop")


async def measure(plan: Plan) -> Outcome:
    """The user's own exception arrives as ``CodeRaised``."""
    with Shield() as shield:
        tracer = SyscallTracer(plan.options.trace_limit) if "syscalls" in plan.options.trace else None
        runs = FirstRuns(plan.options, tracer, shield)
        try:
            return await _Check(plan, runs).run()
        finally:
            if runs.tracer:
                runs.tracer.close()
            runs.walk.close()
            vars(runs).clear()


def missing_collectors(options: Options, tracer: SyscallTracer | None, gpu: GpuTrace | str) -> dict[str, str]:
    missing = {
        name: f"--trace left out {name}" for name in ("syscalls", "memory") if name not in options.trace
    }
    if tracer and tracer.obstacle:
        missing["syscalls"] = tracer.obstacle
    return missing | ({"gpu": gpu} if isinstance(gpu, str) else {})


class _Check:
    def __init__(self, plan: Plan, runs: FirstRuns) -> None:
        self._plan, self._runs = plan, runs
        self._no_baseline = plan.no_baseline

    async def run(self) -> Outcome:
        plan, runs = self._plan, self._runs
        setup_is_repeatable = await self._set_up()
        began = time.perf_counter()
        await self._first_runs()
        outputs, interrupt = await self._compare()
        await plan.partner.first_runs_done(runs)
        ran_once = self._reasons_to_run_once() or [_NOTHING_TIMED] * (interrupt is not None)
        reruns = Reruns(runs, plan.progress, began, plan.time_limits, plan.partner)
        try:
            if not ran_once:
                try:
                    await reruns.run()
                except RerunAbandoned as reason:
                    ran_once = [f"{reason}; --once avoids the attempt"]
                except (KeyboardInterrupt, asyncio.CancelledError) as error:
                    interrupt = error
                    ran_once = [] if reruns.samples else [_NOTHING_TIMED]
            elif not interrupt and self._is_only_slow():
                interrupt = await self._rerun_for_stacks(reruns)
            measurement = self._measurement(outputs, reruns, ran_once, interrupt is not None)
        finally:
            reruns.close()
        last = runs.variants[-1].seen
        gap = last.run.syscalls.gap if last.run.syscalls else None
        return Outcome(measurement, next(iter(last.effects), gap), setup_is_repeatable, interrupt)

    async def _set_up(self) -> bool:
        setup, runs = self._plan.setup, self._runs
        if setup is None:
            return False
        if not self._plan.named:
            await run_plainly(setup.first, runs.shield)
            return False
        _, seen = await observe(setup.first, setup.codes, Probe(runs.tracer), runs.shield)
        return seen.run.syscalls is not None and not seen.run.syscalls.gap and not seen.effects

    async def _first_runs(self) -> None:
        plan, runs = self._plan, self._runs
        earlier, prelude = plan.earlier, plan.earlier_setup
        if earlier and not plan.options.repeat and (blocker := _first_blocker(earlier)):
            self._no_baseline = f"{earlier.name} was not rerun, because {blocker}; --repeat reruns it anyway"
            earlier = None
        if earlier is None or (prelude and _first_blocker(prelude)):
            prelude = None
        workloads = [earlier, *plan.variants] if earlier else plan.variants
        await runs.shield.exposed(lambda: runs.save_state(workloads, prelude))
        if earlier and runs.unsaved:
            self._no_baseline = f"{earlier.name} was not rerun, because {runs.unsaved}"
        elif earlier and (error := await runs.run_earlier(earlier, prelude)):
            self._no_baseline = f"{earlier.name} raised {type(error).__name__} ({error}) on today's variables"
        for workload in plan.variants:
            await runs.run(workload, plan.show if workload is plan.variants[-1] else None)

    async def _compare(self) -> tuple[list[Outputs], BaseException | None]:
        """It runs the user's own ``==``, which may take any time, so an interrupt ends it."""
        runs, options = self._runs, self._plan.options
        candidates = len(runs.variants) - 1
        if not candidates:
            return [], None
        if runs.unkept and not options.no_compare and not runs.variants[0].irreversible:
            return [Outputs("unchecked", runs.unkept)] * candidates, None

        async def compare() -> list[Outputs]:
            return compare_results(runs, options)

        try:
            return await runs.shield.exposed(compare), None
        except KeyboardInterrupt as interrupt:
            runs.snapshot.restore(runs.variants[-1].end)
            return [Outputs("unchecked", "the comparison was interrupted")] * candidates, interrupt

    def _reasons_to_run_once(self) -> list[str]:
        runs, options = self._runs, self._plan.options
        if runs.is_forked:
            return ["this is the process that it forked"]
        if options.once:
            return ["--once was given"]
        if runs.unsaved:
            return [runs.unsaved]
        if runs.doubts and not options.repeat:
            return [f"{'; '.join(list(dict.fromkeys(runs.doubts))[:3])}; --repeat reruns it anyway"]
        seconds, count = sum(ran.seen.untraced_seconds for ran in runs.variants), len(runs.variants)
        limit = options.max_seconds
        if limit is None:
            limit = DEFAULT_SECONDS if count == 1 else STRETCH_SECONDS / stretch_rounds(count)
        if seconds > limit:
            took = f"{'one run' if count == 1 else 'one round'} takes {format_seconds(seconds)}"
            return [f"{took}, over the limit of {format_seconds(limit)}; a larger --max-time allows reruns"]
        return []

    def _is_only_slow(self) -> bool:
        """Whether a flamegraph is wanted of code that is too slow to time again, but safe to rerun."""
        runs, options = self._runs, self._plan.options
        if not options.flamegraph or options.once or options.max_seconds is not None:
            return False
        unsafe = runs.is_forked or runs.unsaved or (runs.doubts and not options.repeat)
        return not unsafe and sum(ran.seen.untraced_seconds for ran in runs.variants) <= STRETCH_SECONDS

    async def _rerun_for_stacks(self, reruns: Reruns) -> BaseException | None:
        try:
            await reruns.run(stacks_only=True)
        except RerunAbandoned as reason:
            self._runs.profiles.cause = f"{reason}; --once gives the only run to py-spy"
        except (KeyboardInterrupt, asyncio.CancelledError) as error:
            return error
        if self._runs.profiles.found:
            reruns.notes.append("The flamegraph comes from running it again, in silence; that was undone.")
        return None

    def _no_flamegraph(self, interrupted: bool) -> str | None:
        runs = self._runs
        if not self._plan.options.flamegraph or len(runs.profiles.found) == len(runs.variants):
            return None
        if runs.profiles.cause or interrupted:
            return runs.profiles.cause or "the check was interrupted before py-spy had finished"
        traced = any(ran.seen.run.syscalls for ran in runs.variants)
        got = "went to the syscall tracer, which py-spy cannot share" if traced else "was not sampled"
        return f"there was no rerun to sample, and the real run {got}; --once gives that run to py-spy"

    def _measurement(
        self, outputs: list[Outputs], reruns: Reruns, ran_once: list[str], interrupted: bool
    ) -> Measurement:
        plan, runs = self._plan, self._runs
        gpus = [ran.seen.gpu.trace if ran_once else reruns.gpu[i] for i, ran in enumerate(runs.variants)]
        unmeasured = missing_collectors(plan.options, runs.tracer, gpus[-1])
        if self._no_baseline:
            unmeasured["baseline"] = self._no_baseline
        if cause := self._no_flamegraph(interrupted):
            unmeasured["flamegraph"] = cause
        notes = list(reruns.notes)
        if runs.sampled:
            unmeasured.setdefault("syscalls", WENT_TO_PY_SPY)
            notes.append(SAMPLED_ONCE)
        if runs.saving_seconds > 1:
            notes.append(
                f"Saving all that the code can reach took {format_seconds(runs.saving_seconds)}; "
                "--once skips that."
            )
        if not ran_once:
            if len(reruns.traces) < len(runs.variants):
                unmeasured.setdefault("syscalls", NO_ROOM)
            if runs.doubts and plan.options.repeat:
                notes.append(f"Rerun because of --repeat, although {runs.doubts[0]}.")
        if not plan.options.once and any(ran.seen.run.syscalls is None for ran in runs.variants):
            notes.append(_PARTLY_CHECKED)
        notes += (
            f"What {ran.workload.name} did could not be undone before the "
            f"next variant ran: {ran.irreversible[0]}."
            for ran in runs.variants[:-1]
            if ran.irreversible
        )
        variants = (
            Variant(
                ran.workload.name,
                ran.workload.source,
                ran.seen.run,
                None if ran_once else reruns.traces.get(index),
                ran.seen.memory if ran_once else reruns.memory.get(index, ran.seen.memory),
                outputs[index - 1] if index else None,
                gpu if isinstance(gpu := gpus[index], GpuTrace) else None,
                runs.profiles.found.get(index),
            )
            for index, ran in enumerate(runs.variants)
        )
        return Measurement(
            name=plan.name,
            created=timestamp(),
            machine=describe_machine(),
            options=plan.options,
            setup=plan.setup.source if plan.setup else None,
            variants=tuple(variants),
            samples=Samples.of(() if ran_once else reruns.samples),
            ran_once=tuple(ran_once),
            unmeasured=unmeasured,
            notes=tuple(notes),
            interrupted=interrupted,
            second_samples=Samples.of(() if ran_once else reruns.second_samples),
            other_cores=reruns.other_cores,
            named=plan.named,
        )


def _first_blocker(workload: Workload) -> str | None:
    walk = Walk()
    try:
        workload.add_to(walk)
        walk.run()
        return next(iter(walk.blockers), None)
    finally:
        walk.close()
