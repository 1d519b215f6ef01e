"""The records of a search that has ended."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perfnb.collect.gpu.watch import NO_LIBRARY
from perfnb.collect.host import describe_machine
from perfnb.equivalence.frozen import unchecked
from perfnb.model.gpu import GpuTrace
from perfnb.model.measurement import Measurement, Outputs, Variant, WarmCache, timestamp
from perfnb.model.reasons import Kind, Reason
from perfnb.model.samples import Sample, Samples
from perfnb.model.tuning import Tuning
from perfnb.render.reasons import explain
from perfnb.timing.driving import INTERRUPTS
from perfnb.timing.instruments import missing_collectors
from perfnb.timing.observe import Observation
from perfnb.tuning.candidate import Candidate
from perfnb.tuning.job import Job
from perfnb.tuning.search import Search
from perfnb.tuning.shared_state import SharedState
from perfnb.tuning.space import Configuration


class Ending(NamedTuple):
    """How a search ended, and what was measured after its race."""

    error: BaseException | None
    refusal: Reason | None
    warm: Mapping[int, Observation]
    """By position: a traced run, after the first."""
    fallback: Configuration
    """The one that runs where there is no winner."""
    caches: Mapping[int, WarmCache | None]
    """By position: the cache that answered the timed runs."""

    def doubt(self, search: Search) -> Reason | None:
        """Why the results could not be checked."""
        return self.refusal or search.pool.checker.doubt

    def how_to_confirm(self, search: Search, job: Job) -> str:
        """What to do about a leader that was not confirmed."""
        if isinstance(self.error, INTERRUPTS):
            can_resume = search.cache.is_open and not job.settings.fresh
            return "Run it again to continue" if can_resume else "Run it again, and let it finish"
        if time.perf_counter() > search.began + job.max_seconds:
            return "The time ran out; raise --max-time"
        return "Raise --samples, or run it on a quieter machine"

    def why_untried(self, search: Search) -> Reason:
        if isinstance(self.error, INTERRUPTS):
            return Reason(Kind.SEARCH_INTERRUPTED)
        return search.pool.stopped or Reason(Kind.SEARCH_STOPPED)


class Summary:
    """Builds the ``Measurement`` of a search."""

    def __init__(self, shared: SharedState, search: Search, ending: Ending) -> None:
        self._job, self._shared, self._search, self._ending = shared.job, shared, search, ending
        self._only_run = search.pool.only_run and search.pool.only_run[0]
        self._error, self._refusal, self._warm, self._fallback, self._caches = ending

    def measurement(self) -> Measurement:
        job, search, log = self._job, self._search, self._search.log
        winner, refusal = search.selection.winner, self._refusal
        interrupted = isinstance(self._error, INTERRUPTS)
        if refusal:
            for configuration in job.configurations:
                trial = log.trials.get(configuration.position)
                if trial is None or trial.status != "error":
                    log.record(configuration, "unchecked", refusal)
        trials, counts = log.all_trials(self._ending.why_untried(search))
        doubt = self._ending.doubt(search)
        chosen = winner.configuration if winner else None
        passing = ("ok", "unchecked") if doubt else ("ok",)
        tuning = Tuning(
            best=dict(zip(chosen.params, chosen.labels, strict=True)) if chosen else None,
            parameters=tuple(job.space.axes),
            trials=trials,
            counts=counts,
            untimed=sum(each.status in passing and each.tried and not each.seconds for each in trials),
            size=float(min(job.space.size, 10**300)),
            sampled=job.sampled,
            challenge=search.selection.challenge,
            confirmed=search.selection.confirmed,
            checked_by=search.pool.checker.method,
            trusts_first=job.trusts_first,
            doubt=explain(doubt) if doubt else None,
            seconds=time.perf_counter() - search.began,
            clock=log.clock,
            why_wall=log.why_wall,
        )
        variants, samples = self._variants(tuning)
        last = self._warm.get(chosen.position if chosen else self._fallback.position)
        notes = [*log.notes]
        if refusal:
            ran = self._only_run.configuration if self._only_run else self._fallback
            notes.append(f"The variables are as one run of {ran.name} left them. Its results are unchecked.")
        for effect in self._shared.setup.effects[:1] if self._shared.setup else ():
            notes.append(f"The set-up ran for each configuration, and has a side effect: {explain(effect)}.")
        tracer = self._shared.instruments.tracer
        if not refusal and (tracer is None or tracer.obstacle):
            notes.append("Without a syscall trace, side effects were only partly checked.")
        return Measurement(
            name=job.name,
            created=timestamp(),
            machine=describe_machine(),
            options=job.options,
            setup=job.subject.setup.source if job.subject.setup else None,
            variants=variants,
            samples=Samples.of(samples),
            ran_once=(explain(Reason(Kind.NO_WINNER)),) if winner is None else (),
            unmeasured=missing_collectors(job.options, tracer, last.gpu.trace if last else NO_LIBRARY),
            notes=tuple(notes),
            interrupted=interrupted,
            named=False,  # the winner, and with it every count, may change from run to run: no golden trace
            tuning=tuning,
            reruns_in="kernel" if winner else None,
        )

    def _variants(self, tuning: Tuning) -> tuple[tuple[Variant, ...], Sequence[Sample]]:
        """The reference and the winner, or the one that is both."""
        search = self._search
        winner, baseline = search.selection.winner, search.pool.baseline
        if winner is None:
            runner = self._only_run
            configuration = runner.configuration if runner else self._fallback
            seen = runner.first if runner else self._warm.get(configuration.position)
            gpu = seen.gpu.trace if seen and isinstance(seen.gpu.trace, GpuTrace) else None
            source = self._job.subject.timed.source
            return (
                Variant(configuration.name, source, seen and seen.run, None, seen and seen.memory, None, gpu),
            ), ()
        fresh = search.selection.samples
        if not fresh:  # the search was stopped, and without samples its traced run would pass for its time
            return (self._variant(winner, None),), winner.latest_samples()
        if baseline is None or winner is not search.selection.challenger:
            return (self._variant(winner, None),), [sample for sample in fresh if sample.variant == 0]
        doubt = self._ending.doubt(search)
        remark = search.pool.checker.remarks.get(winner.configuration.position, "")
        outputs = unchecked(doubt) if doubt else Outputs("equal", tuning.checked_by, remark=remark)
        return (self._variant(baseline, None), self._variant(winner, outputs)), fresh

    def _variant(self, candidate: Candidate, outputs: Outputs | None) -> Variant:
        runner = candidate.runner
        warm = self._warm.get(runner.configuration.position)
        return Variant(
            runner.configuration.name,
            self._job.subject.timed.source,
            runner.first and runner.first.run,
            warm and warm.run.syscalls,
            warm and warm.memory,
            outputs,
            warm.gpu.trace if warm and isinstance(warm.gpu.trace, GpuTrace) else None,
            warm_cache=self._caches.get(runner.configuration.position),
            kernel_timing=self._shared.kernel_timing,
        )
