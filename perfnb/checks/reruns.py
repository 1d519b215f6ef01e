"""The invisible reruns, in passes: a warm trace, peak memory, the timed samples, stacks, then lines."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

from perfnb.checks.lines import is_like_reruns, needs_reruns, rerun_for_lines
from perfnb.checks.plan import Plan
from perfnb.checks.stopping import DEFAULT_SECONDS, STRETCH_SECONDS, UntilDecided, stretch_rounds
from perfnb.checks.warm_caches import ColdTimer, find_cache
from perfnb.collect.contention import others_load
from perfnb.collect.lines.tally import Tally
from perfnb.collect.stacks.core_pinning import can_share_core
from perfnb.collect.stacks.pyspy import SamplingFailed
from perfnb.model.measurement import Memory, WarmCache
from perfnb.model.metrics import collector_of
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason
from perfnb.model.samples import Sample
from perfnb.model.units import counted, format_number
from perfnb.render.reasons import explain
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.silence import Silence
from perfnb.timing.instruments import Instruments
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.lock import timing_turn
from perfnb.timing.observe import Observation
from perfnb.timing.runner import RerunAbandoned, Runner
from perfnb.timing.sampler import Round, Sampler
from perfnb.timing.stacks import Profiles

_PAUSE_SECONDS = 1.0
_PROGRESS_AFTER_SECONDS, _PROGRESS_EVERY_SECONDS = 1.0, 0.25
# Under --max-time, a pass that no budget needs runs only if the time left holds this many rounds.
_ROUNDS_TO_SPARE = {"syscalls": 4, "memory": 16, "lines": 16}
_LINES_SECONDS, _ALL_LINES_SECONDS = 1.0, 3.0
_PROFILE_SECONDS, _ALL_PROFILES_SECONDS, _MAX_PROFILES = 3.0, 12.0, 16


def too_slow(seconds: float, variants: int, options: Options) -> Reason | None:
    """Why a round that takes so long is not to be repeated."""
    if (limit := options.max_seconds) is None:
        limit = DEFAULT_SECONDS if variants == 1 else STRETCH_SECONDS / stretch_rounds(variants)
    kind = Kind.RUN_TOO_SLOW if variants == 1 else Kind.ROUND_TOO_SLOW
    return Reason(kind, amount=seconds, limit=limit) if seconds > limit else None


class Reruns:
    """It knows the variants only as runners. What it has measured survives an interrupt."""

    def __init__(self, plan: Plan, instruments: Instruments, silence: Silence | None, began: float) -> None:
        """``began`` is when the user started to wait. ``silence`` is on for reruns in this process."""
        self.traced: dict[int, Observation] = {}
        self.memory: dict[int, Memory] = {}
        self.caches: dict[int, WarmCache] = {}
        self.lines: dict[int, Tally] = {}
        self.samples: list[Sample] = []
        self.second_samples: list[Sample] = []
        self.other_cores: float | None = None
        self.notes: list[str] = []
        self.warm_factors: Callable[[], list[float]] | None = None
        """Where each run has a fresh copy."""
        self._plan, self._options = plan, plan.options
        self._instruments, self._silence = instruments, silence
        self._next_progress = began + _PROGRESS_AFTER_SECONDS
        self._names: list[str] = []
        self._runners: list[Runner] = []
        self._began = self._comparing_seconds = 0.0

    async def run(self, runners: Mapping[str, Runner], profiles: Profiles, *, stacks_only: bool) -> None:
        """Raises ``RerunAbandoned``, ``CodeRaised`` or an interrupt."""
        self._names, self._runners, self._began = list(runners), list(runners.values()), time.perf_counter()
        if stacks_only:  # code that py-spy's pass may run many times is first watched for side effects
            await self._trace(
                [i for i, each in enumerate(self._runners) if 2 * each.estimate < _PROFILE_SECONDS]
            )
        else:
            await self._trace(range(len(runners)) if self._has_time_for("syscalls") else ())
            compiles = any(seen.run.compiling for seen in self.traced.values())  # which no estimate held
            estimates = [each.estimate for each in self._runners]
            if compiles and (reason := too_slow(sum(estimates), len(estimates), self._options)):
                raise RerunAbandoned(reason)
            await self._measure_memory()
            await self._sample()
            if observer := self._plan.observer:
                await self._instruments.shield.exposed(partial(observer.after_reruns, runners))
        if self._options.flamegraph:
            await self._profile(profiles)

    async def look_for_caches(self, firsts: Sequence[LocalRunner], timers: Sequence[ColdTimer]) -> None:
        """After ``run``. Each of the ``timers`` reruns one variant with its caches emptied."""
        for index, (local, time_cold) in enumerate(zip(firsts, timers, strict=True)):
            warm = [each.seconds for each in self.samples if each.variant == index]
            if not self._plan.needs_samples and index in self.traced:  # the gate holds the samples
                warm = [self.traced[index].untraced_seconds]
            if warm and (cache := await find_cache(local, time_cold, statistics.median(warm))):
                self.caches[index] = cache

    async def find_lines(self, firsts: Sequence[LocalRunner]) -> None:
        """After ``run``. A feature that observes the check has many variants, and gets no reruns for this."""
        may_rerun = not self._plan.observer and self._has_time_for("lines")
        allowed = min(_LINES_SECONDS, _ALL_LINES_SECONDS / len(firsts))
        for index, (local, runner) in enumerate(zip(firsts, self._runners, strict=True)):
            warm = [each.seconds for each in self.samples if each.variant == index]
            if not (warm and (seen := local.first) and seen.lines):
                continue
            seconds = statistics.median(warm)
            real = seen.lines if is_like_reruns(seen.lines, seen, seconds) else None
            self.lines[index] = real or Tally()
            if may_rerun and needs_reruns(local.workload, real, seconds, always=self._options.flamegraph):
                self._report(f"sampling the lines of {self._names[index]}")
                self.lines[index] = await rerun_for_lines(runner, allowed) or self.lines[index]
            self.lines[index].stretch(seconds)
            self.lines[index].default_memory(seen.lines)

    def _has_time_for(self, collector: str) -> bool:
        options = self._options
        if options.max_seconds is None:
            return True
        needed = {collector_of(budget.metric) for budget in options.budgets if budget.metric[:6] != "first."}
        needed |= {"memory"} if "less-memory" in options.expect else set()
        needed |= {"syscalls"} if "gpu" in needed else set()  # one pass traces both
        left = options.max_seconds - (time.perf_counter() - self._began)
        rounds = 2 if collector in needed else _ROUNDS_TO_SPARE[collector]
        return left >= rounds * sum(runner.estimate for runner in self._runners)

    async def _trace(self, indexes: Sequence[int]) -> None:
        for index in indexes:
            self._report(f"tracing a warm run of {self._names[index]}")
            self.traced[index], blocker, seconds = await self._runners[index].trace()
            self._comparing_seconds += seconds
            if blocker:
                raise RerunAbandoned(blocker)
        self._instruments.close_tracer(before_timing=True)
        for runner in self._runners:
            await runner.vet()

    async def _measure_memory(self) -> None:
        if "memory" in self._options.trace and self._has_time_for("memory"):
            for index, runner in enumerate(self._runners):
                self._report(f"measuring the memory of {self._names[index]}")
                self.memory[index] = await runner.peak_memory()

    async def _sample(self) -> None:
        spent = time.perf_counter() - self._began
        if self._options.max_seconds is None:  # looking through a large input must not cost the samples
            spent -= self._comparing_seconds
        self.notes += self._instruments.start_flushing()
        if not self._plan.needs_samples:
            return
        self._instruments.times_kernels = True
        with timing_turn(
            partial(self._report, "waiting for another perfnb process to finish timing")
        ) as note:
            self.notes += [explain(note)] if note else []
            rule = UntilDecided(self._runners, self._options, spent, self.warm_factors)
            self.samples = rule.samples
            await self._take_rounds(rule)
            if self._is_slower_than_stored():
                self._report("slower than its golden trace; measuring again")
                # The pause also lets a passing disturbance pass.
                self.other_cores = self._instruments.shield.call_exposed(lambda: others_load(_PAUSE_SECONDS))
                await self._take_rounds(rule := UntilDecided(self._runners, self._options))
                self.second_samples = rule.samples

    async def _take_rounds(self, rule: UntilDecided) -> None:
        def should_stop(taken: Round[Runner]) -> bool:
            is_enough = rule(taken)
            if not is_enough and time.perf_counter() >= self._next_progress:
                so_far = "".join(
                    f", {name} takes {format_number(ratio.ratio)}× the time"
                    for name, ratio in zip(self._names[1:], rule.ratios, strict=True)
                    if ratio.ratio
                )
                self._report(f"timing: {counted(rule.rounds, 'round')}{so_far}")
            return is_enough

        sampler = Sampler[Runner]()
        # No cap on time cuts short the warm-up that the user asked for.
        await sampler.warm_up(self._runners, self._options.warmup_runs, self._options.warmup_seconds)
        await sampler.run(self._runners, should_stop)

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
            self._report(f"sampling the stacks of {self._names[index]}")
            samples, seen = [each for each in self.samples if each.variant == index], self.traced.get(index)
            shares_core = can_share_core(samples, seen and seen.run.syscalls)
            try:
                profiles.keep(index, await runner.profile(seconds, shares_core))
            except SamplingFailed as error:
                profiles.cause = str(error)
                return
        if len(chosen) < len(self._runners):
            profiles.cause = f"only the first {_MAX_PROFILES} of {len(self._runners)} variants were sampled"

    def _report(self, text: str) -> None:
        if time.perf_counter() >= self._next_progress:
            with (
                Shield(),
                self._silence.lifted() if self._silence else nullcontext(),
            ):  # half muted, the console would stay so
                self._plan.progress(text)
            self._next_progress = time.perf_counter() + _PROGRESS_EVERY_SECONDS
