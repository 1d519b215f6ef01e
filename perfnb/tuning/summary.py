"""The records of a search that has ended."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perfnb.checks.engine import missing_collectors
from perfnb.collect.gpu.watch import NO_LIBRARY
from perfnb.collect.host import describe_machine
from perfnb.model.gpu import GpuTrace
from perfnb.model.measurement import Measurement, Outputs, Variant, timestamp
from perfnb.model.samples import Sample, Samples
from perfnb.model.tuning import Tuning
from perfnb.timing.observe import Observation
from perfnb.tuning.faults import INTERRUPTS
from perfnb.tuning.job import Job
from perfnb.tuning.pool import Refused
from perfnb.tuning.race import Entrant
from perfnb.tuning.rig import Rig
from perfnb.tuning.search import Search
from perfnb.tuning.space import Configuration
from perfnb.tuning.stage import Stage


class Ending(NamedTuple):
    error: BaseException | None
    refusal: Refused | None
    warm: Mapping[int, Observation]
    """By position: a traced run, after the first."""
    fallback: Configuration
    """The one that runs where there is no winner."""


class Summary:
    def __init__(self, job: Job, rig: Rig, search: Search, ending: Ending) -> None:
        self._job, self._rig, self._search = job, rig, search
        self._error, self._refusal, self._warm, self._fallback = ending

    def measurement(self) -> Measurement:
        job, search, ledger = self._job, self._search, self._search.ledger
        winner, refusal = search.crown.winner, self._refusal
        interrupted = isinstance(self._error, INTERRUPTS)
        if refusal:
            for configuration in job.configurations:
                trial = ledger.trials.get(configuration.position)
                if trial is None or trial.status != "error":
                    ledger.record(configuration, "unchecked", refusal.reason)
        stopped = (
            "the search was interrupted" if interrupted else search.field.stopped or "the search stopped"
        )
        trials, counts = ledger.all_trials(stopped)
        chosen = winner.item.configuration if winner else None
        tuning = Tuning(
            best=dict(zip(chosen.params, chosen.labels, strict=True)) if chosen else None,
            parameters=tuple(job.space.axes),
            trials=trials,
            counts=counts,
            size=float(min(job.space.size, 10**300)),
            sampled=job.sampled,
            challenge=search.crown.challenge,
            confirmed=search.crown.confirmed,
            checked_by=search.field.gate.method,
            doubt=refusal.reason if refusal else search.field.gate.doubt,
            seconds=time.perf_counter() - search.began,
        )
        variants, samples = self._variants(tuning)
        last = self._warm.get(chosen.position if chosen else self._fallback.position)
        notes = [*ledger.notes]
        if refusal:
            ran = refusal.stage.configuration if refusal.stage else self._fallback
            notes.append(f"The run that stands is that of {ran.name}, and its results are unchecked.")
        if self._rig.setup_effect:
            notes.append(
                f"The set-up ran for each configuration, and has a side effect: {self._rig.setup_effect}."
            )
        tracer = self._rig.runs.tracer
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
            ran_once=("no configuration was chosen",) if winner is None else (),
            unmeasured=missing_collectors(job.options, tracer, last.gpu.trace if last else NO_LIBRARY),
            notes=tuple(notes),
            interrupted=interrupted,
            named=False,  # the winner, and with it every count, may change from run to run: no golden trace
            tuning=tuning,
        )

    def _variants(self, tuning: Tuning) -> tuple[tuple[Variant, ...], Sequence[Sample]]:
        """The reference and the winner, or the one that is both."""
        search = self._search
        winner, baseline = search.crown.winner, search.field.baseline
        if winner is None:
            stage = self._refusal and self._refusal.stage
            configuration = stage.configuration if stage else self._fallback
            seen = stage.seen if stage else self._warm.get(configuration.position)
            gpu = seen.gpu.trace if seen and isinstance(seen.gpu.trace, GpuTrace) else None
            source = self._job.subject.timed.source
            return (
                Variant(configuration.name, source, seen and seen.run, None, seen and seen.memory, None, gpu),
            ), ()
        if baseline is None or winner is not search.crown.challenger:
            return (self._variant(winner, None),), [
                sample for sample in search.crown.samples if sample.variant == 0
            ]
        outputs = Outputs("unchecked", tuning.doubt) if tuning.doubt else Outputs("equal", tuning.checked_by)
        return (self._variant(baseline, None), self._variant(winner, outputs)), search.crown.samples

    def _variant(self, entrant: Entrant[Stage], outputs: Outputs | None) -> Variant:
        stage = entrant.item
        warm = self._warm.get(stage.configuration.position)
        return Variant(
            stage.configuration.name,
            self._job.subject.timed.source,
            stage.seen and stage.seen.run,
            warm and warm.run.syscalls,
            warm and warm.memory,
            outputs,
            warm.gpu.trace if warm and isinstance(warm.gpu.trace, GpuTrace) else None,
        )
