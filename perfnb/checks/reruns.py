"""The invisible reruns, in passes: a warm trace, peak memory, the timed samples, stacks, then lines."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from perfnb.checks import time_allowed
from perfnb.checks.lines import is_like_reruns, needs_reruns, rerun_for_lines
from perfnb.checks.plan import Plan
from perfnb.checks.progress import Progress
from perfnb.checks.slow_stopping import UntilSeparated
from perfnb.checks.stopping import UntilDecided
from perfnb.checks.warm_caches import ColdTimer, find_cache
from perfnb.collect.contention import others_load
from perfnb.collect.lines.tally import Tally
from perfnb.collect.stacks.core_pinning import can_share_core
from perfnb.collect.stacks.pyspy import SamplingFailed
from perfnb.model.measurement import Memory, WarmCache
from perfnb.model.samples import Pace, Sample, Span, TracedRuns
from perfnb.render.reasons import explain
from perfnb.sandbox.silence import Silence
from perfnb.timing.instruments import Instruments
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.lock import timing_turn
from perfnb.timing.observe import Observation
from perfnb.timing.runner import RerunAbandoned, Runner
from perfnb.timing.sampler import Round, Sampler
from perfnb.timing.stacks import Profiles
from perfnb.timing.warm_trace import real_span

_NO_MEMORY_RERUN = "slow code is not rerun for its memory"
_FROM_FEW_RUNS = (
    "Slow code was run only a few times, so the verdict is a bound. "
    "For an interval and exact memory, add --max-time {}."
)
_PAUSE_SECONDS = 1.0
_TRACEMALLOC_SLOWDOWN = 12
_LINES_SECONDS, _ALL_LINES_SECONDS = 1.0, 3.0
_PROFILE_SECONDS, _ALL_PROFILES_SECONDS, _MAX_PROFILES = 3.0, 12.0, 16


class Reruns:
    """Runs the passes over the variants' runners. What it has measured survives an interrupt."""

    def __init__(
        self,
        plan: Plan,
        instruments: Instruments,
        real: Sequence[Observation],
        silence: Silence | None,
        began: float,
    ) -> None:
        """``began`` is when the user started to wait. ``silence`` is on for reruns in this process."""
        self.traced: dict[int, Observation] = {}
        self.memory: dict[int, Memory] = {}
        self.caches: dict[int, WarmCache] = {}
        self.printing_seconds: dict[int, float] = {}
        self.lines: dict[int, Tally] = {}
        self.samples: list[Sample] = []
        self.second_samples: list[Sample] = []
        self.traced_runs: dict[int, TracedRuns] = {}
        self.pace: Pace | None = None
        self.other_cores: float | None = None
        self.notes: list[str] = []
        self.warm_factors: Callable[[], list[float]] | None = None
        """Each variant's cold-start factor, if each run has a fresh copy."""
        self._plan, self._options = plan, plan.options
        self._instruments, self._progress = instruments, Progress(plan.progress, silence, began)
        self._names: list[str] = []
        self._runners: list[Runner] = []
        self._began = self._comparing_seconds = 0.0
        self._real, self._check_began = real, began
        self._spans: dict[int, Span | None] = {}
        self._deadline = math.inf
        """For slow code: by when the passes that nothing depends on must end."""

    async def run(self, runners: Mapping[str, Runner], profiles: Profiles, *, stacks_only: bool) -> None:
        """Run the passes. Raises ``RerunAbandoned``, ``CodeRaised`` or an interrupt."""
        self._names, self._runners, self._began = list(runners), list(runners.values()), time.perf_counter()
        if stacks_only:  # code that py-spy's pass may run many times is first watched for side effects
            await self._trace(
                [i for i, each in enumerate(self._runners) if 2 * each.estimate < _PROFILE_SECONDS]
            )
        else:
            is_traced = self._is_slow or self._has_time_for("syscalls")
            await self._trace(range(len(runners)) if is_traced else ())
            compiles = any(seen.run.compiling for seen in self.traced.values())  # which no estimate held
            if compiles and (reason := time_allowed.too_slow(self._plan, self._estimates)):
                raise RerunAbandoned(reason)
            if self._is_slow:  # the verdict first, since a run under tracemalloc may take ten times as long
                await self._sample(is_slow=True)
                await self._measure_memory()
            else:
                await self._measure_memory()
                await self._sample(is_slow=False)
            if observer := self._plan.observer:
                await self._instruments.shield.exposed(partial(observer.after_reruns, runners))
        if self._options.flamegraph:
            await self._profile(profiles)

    async def look_for_caches(self, firsts: Sequence[LocalRunner], timers: Sequence[ColdTimer]) -> None:
        """After ``run``, look for warm caches.

        Each of the ``timers`` reruns one variant with its caches emptied.
        """
        for index, (local, time_cold) in enumerate(zip(firsts, timers, strict=True)):
            warm = [each.seconds for each in self.samples if each.variant == index]
            if not self._plan.needs_samples and index in self.traced:  # the gate holds the samples
                warm = [self.traced[index].untraced_seconds]
            if warm and (cache := await find_cache(local, time_cold, statistics.median(warm))):
                self.caches[index] = cache

    async def find_lines(self, firsts: Sequence[LocalRunner]) -> None:
        """After ``run``, profile the lines.

        A check with an observer has many variants, and gets no reruns for this.
        """
        may_rerun = not self._plan.observer and self._has_time_for("lines")
        allowed, always = min(_LINES_SECONDS, _ALL_LINES_SECONDS / len(firsts)), self._options.flamegraph
        for index, seconds in self._seconds_with_lines().items() if may_rerun else ():
            real, workload = self._real_lines(index, seconds), firsts[index].workload
            spare = math.inf if always else self._deadline - time.perf_counter() - seconds
            if spare > 0 and needs_reruns(workload, real, seconds, always=always):
                self._report_run("sampling the lines", index)
                if tally := await rerun_for_lines(self._runners[index], min(allowed, spare), workload):
                    self._keep_lines(index, tally, seconds)
        self.keep_real_lines()

    def keep_real_lines(self) -> None:
        """Take the lines of each real run that is like its reruns. It runs nothing."""
        for index, seconds in self._seconds_with_lines().items():
            if index not in self.lines:
                self._keep_lines(index, self._real_lines(index, seconds) or Tally(), seconds)

    def _seconds_with_lines(self) -> dict[int, float]:
        """The time of a warm run, for each variant whose lines were sampled."""
        found = {index: self._warm_seconds(index) for index, seen in enumerate(self._real) if seen.lines}
        return {index: seconds for index, seconds in found.items() if seconds}

    def _real_lines(self, index: int, seconds: float) -> Tally | None:
        seen = self._real[index]
        # The time of a slow variant that has no samples is its real run's.
        is_unsampled = all(each.variant != index for each in self.samples)
        is_alike = is_unsampled or (seen.lines and is_like_reruns(seen.lines, seen, seconds))
        return seen.lines if is_alike else None

    def _keep_lines(self, index: int, tally: Tally, seconds: float) -> None:
        self.lines[index] = tally
        tally.stretch(seconds)
        if real := self._real[index].lines:
            tally.default_memory(real)

    def _warm_seconds(self, index: int) -> float | None:
        warm = [each.seconds for each in self.samples if each.variant == index]
        if not warm and self.samples and index in self.traced_runs:
            return self._real[index].run.seconds
        return statistics.median(warm) if warm else None

    @property
    def _estimates(self) -> list[float]:
        return [each.estimate for each in self._runners]

    @property
    def _is_slow(self) -> bool:
        return time_allowed.is_slow_comparison(self._plan, self._estimates)

    def _has_time_for(self, collector: str) -> bool:
        spent = time.perf_counter() - self._began
        return time_allowed.has_time_for(self._plan, collector, self._estimates, spent)

    async def _trace(self, indexes: Sequence[int]) -> None:
        for index in indexes:
            self._report_run("tracing a warm run", index)
            self.traced[index], blocker, seconds, self._spans[index] = await self._runners[index].trace()
            self._comparing_seconds += seconds
            if blocker:
                raise RerunAbandoned(blocker)
        self._instruments.close_tracer(before_timing=True)
        for runner in self._runners:
            await runner.vet()

    async def _measure_memory(self) -> None:
        if "memory" in self._options.trace and self._has_time_for("memory"):
            is_needed = time_allowed.is_needed(self._plan, "memory")
            for index, runner in enumerate(self._runners):
                if (
                    is_needed
                    or time.perf_counter() + _TRACEMALLOC_SLOWDOWN * runner.estimate < self._deadline
                ):
                    self._report_run("measuring the memory", index)
                    self.memory[index] = await runner.peak_memory()
                elif real := self._real[index].memory:
                    self.memory[index] = replace(real, gap=_NO_MEMORY_RERUN)

    async def _sample(self, *, is_slow: bool) -> None:
        spent = before = time.perf_counter() - self._began
        if self._options.max_seconds is None:  # looking through a large input must not cost the samples
            spent -= self._comparing_seconds
        self.notes += self._instruments.start_flushing()
        if not self._plan.needs_samples:
            return
        self._instruments.times_kernels = True
        with timing_turn(
            partial(self._progress.report, "waiting for another perfnb process to finish timing")
        ) as note:
            self.notes += [explain(note)] if note else []
            rule = self._rule(spent, is_slow=is_slow)
            self.samples, began = rule.samples, time.perf_counter()
            try:
                await self._take_rounds(rule)
            finally:
                self.pace = Pace(before, time.perf_counter() - began)
            if isinstance(rule, UntilSeparated):
                self._limit_later_passes(is_bound=rule.is_separated)
            if self._is_slower_than_stored():
                self._progress.report("slower than its golden trace; measuring again")
                # The pause also lets a passing disturbance pass.
                self.other_cores = self._instruments.shield.call_exposed(lambda: others_load(_PAUSE_SECONDS))
                await self._take_rounds(rule := self._rule(0.0, is_slow=is_slow))
                self.second_samples = rule.samples

    def _limit_later_passes(self, *, is_bound: bool) -> None:
        now, estimates = time.perf_counter(), self._estimates
        self._deadline = now + time_allowed.spare_seconds(
            estimates, now - self._check_began, is_bound=is_bound
        )
        if is_bound:
            self.notes.append(_FROM_FEW_RUNS.format(time_allowed.enough_for_everything(estimates)))

    def _rule(self, spent: float, *, is_slow: bool) -> UntilDecided[Runner]:
        options = self._options
        if not is_slow:
            return UntilDecided(self._runners, options, spent, self.warm_factors)
        if not (options.warmup_runs or options.warmup_seconds):
            self.traced_runs = {
                i: TracedRuns(real_span(seen), self._spans.get(i)) for i, seen in enumerate(self._real)
            }
        limited = [i for i, name in enumerate(self._names) if name in self._plan.time_limits]
        traced = [self.traced_runs.get(index) for index in range(len(self._runners))]
        return UntilSeparated(self._runners, options, traced, spent, limited, self.warm_factors)

    async def _take_rounds(self, rule: UntilDecided[Runner]) -> None:
        def should_stop(taken: Round[Runner]) -> bool:
            is_enough = rule(taken)
            for index, runner in enumerate(self._runners):
                if timing := taken.timings.get(runner):  # the least, since a warning may show only once
                    known = self.printing_seconds.get(index, math.inf)
                    self.printing_seconds[index] = min(known, round(timing.printing_seconds, 6))
            if not is_enough:
                self._progress.after_round(rule, self._names, taken.elapsed)
            return is_enough

        sampler = Sampler[Runner](fine=rule.is_fine)
        # No cap on time cuts short the warm-up that the user asked for.
        await sampler.warm_up(self._runners, self._options.warmup_runs, self._options.warmup_seconds)
        self._progress.before_rounds(rule)
        await sampler.run(rule.wanted, should_stop)

    def _is_slower_than_stored(self) -> bool:
        return any(
            statistics.median(sample.seconds for sample in self.samples if sample.variant == index) > limit
            for index, name in enumerate(self._names)
            if (limit := self._plan.time_limits.get(name))
        )

    async def _profile(self, profiles: Profiles) -> None:
        chosen, allowed = self._runners[:_MAX_PROFILES], self._options.max_seconds or _ALL_PROFILES_SECONDS
        seconds = min(_PROFILE_SECONDS, min(_ALL_PROFILES_SECONDS, allowed) / len(chosen))
        for index, runner in enumerate(chosen):
            self._progress.report(f"sampling the stacks of {self._names[index]}")
            samples, seen = [each for each in self.samples if each.variant == index], self.traced.get(index)
            shares_core = can_share_core(samples, seen and seen.run.syscalls)
            try:
                profiles.keep(index, await runner.profile(seconds, shares_core))
            except SamplingFailed as error:
                profiles.cause = str(error)
                return
        if len(chosen) < len(self._runners):
            profiles.cause = f"only the first {_MAX_PROFILES} of {len(self._runners)} variants were sampled"

    def _report_run(self, doing: str, index: int) -> None:
        self._progress.before_run(f"{doing} of {self._names[index]}", self._runners[index].estimate)
