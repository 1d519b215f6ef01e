"""Running a search, and leaving the program as one run of its winner would."""

from __future__ import annotations

import statistics
from contextlib import suppress
from typing import Any, NamedTuple

from perfnb.model.check import Finding
from perfnb.model.errors import TuningError
from perfnb.model.measurement import Measurement, WarmCache
from perfnb.model.reasons import Reason
from perfnb.sandbox.silence import Silence
from perfnb.timing.driving import INTERRUPTS
from perfnb.timing.instruments import Instruments
from perfnb.timing.observe import CodeRaised, Observation, Probe, observe
from perfnb.tuning.errors import Failed, Refused
from perfnb.tuning.faults import DeviceLost, flush_devices
from perfnb.tuning.findings import tuning_findings
from perfnb.tuning.job import Job
from perfnb.tuning.search import Search
from perfnb.tuning.shared_state import SharedState
from perfnb.tuning.space import Configuration
from perfnb.tuning.summary import Ending, Summary
from perfnb.tuning.tracing import SearchTracer

_RESTART = "A CUDA error of this kind ruins the device for the whole process, so restart the kernel"
_ATTEMPTS = 3


class Tuned(NamedTuple):
    measurement: Measurement
    findings: tuple[Finding, ...]
    best: dict[str, Any] | None
    """The winner's values themselves, where the records may hold only their names."""
    error: BaseException | None
    """For the caller to raise once it has reported the rest."""


async def tune(job: Job) -> Tuned:
    with Instruments(job.options, SearchTracer) as instruments, SharedState(job, instruments) as shared:
        search = Search(shared)
        try:
            flush_devices()
        except DeviceLost as lost:
            raise TuningError(f"earlier work failed with {lost.reason}. {_RESTART}") from None
        shared.save()
        try:
            return await _SearchRun(shared, search).run()
        finally:
            shared.touched.clear()  # what stands now is the user's, so releasing must put nothing back
            search.pool.release_all()


class _SearchRun:
    """Runs the search, and handles every way in which it can end."""

    def __init__(self, shared: SharedState, search: Search) -> None:
        self._shared, self._search = shared, search
        self._job, self._instruments = shared.job, shared.instruments
        self._error: BaseException | None = None
        self._refusal: Reason | None = None
        self._warm: dict[int, Observation] = {}
        """By position: a traced run, after the first."""
        self._caches: dict[int, WarmCache | None] = {}

    async def run(self) -> Tuned:
        search, shared = self._search, self._shared
        try:
            await search.run()
            await self._trace_warm_runs()
            await self._look_for_caches()
        except Refused as refusal:
            self._refusal = refusal.reason
        except TuningError as error:
            self._error = error
        except DeviceLost as lost:
            culprit = f" in {shared.current.name}" if shared.current else ""
            self._error = TuningError(f"the search stopped at {lost.reason}{culprit}. {_RESTART}")
            search.selection.winner = None
            search.selection.record()
            if shared.current:  # so that the search, resumed after the restart, goes round it
                search.log.record(shared.current, "error", lost.as_reason())
            search.cache.save()
            shared.sandbox.salvage()
            return self._tuned()
        except INTERRUPTS as interrupt:
            self._error, self._instruments.shield.interrupted = interrupt, False
            shared.sandbox.snapshot.repair({})
            search.selection.settle_for_leader()
        except BaseException:
            shared.restore()
            raise
        self._store()
        await self._leave_result()
        return self._tuned()

    def _store(self) -> None:
        search = self._search
        search.selection.record()
        if self._refusal or type(self._error) is TuningError:
            search.cache.forget()  # its cause will be mended, perhaps where the key cannot see
        else:
            search.cache.save(
                complete=not self._error and search.selection.confirmed and not search.log.untried()
            )

    async def _trace_warm_runs(self) -> None:
        """The real run follows a set-up of its own, and so may be a cold one."""
        instruments, search = self._instruments, self._search
        for candidate in filter(None, dict.fromkeys((search.pool.baseline, search.selection.winner))):
            runner, probe = candidate.runner, Probe(instruments.tracer, self._job.options.trace)
            with Silence(rerun=True), suppress(Failed):
                await runner.enter()
                try:
                    _, seen = await observe(
                        [runner.timed.rerun], runner.timed.codes, probe, instruments.shield
                    )
                    self._warm[runner.configuration.position] = seen
                except CodeRaised as raised:
                    if isinstance(raised.error, INTERRUPTS):
                        raise raised.error from None

    async def _look_for_caches(self) -> None:
        selection = self._search.selection
        timed = (
            (self._search.pool.baseline, selection.challenger)
            if selection.challenger
            else (selection.winner,)
        )
        for index, candidate in enumerate(timed):
            times = [each.seconds for each in selection.samples if each.variant == index]
            if candidate and times:
                with Silence(rerun=True), suppress(Failed):
                    cache = await candidate.runner.warm_cache(statistics.median(times))
                    self._caches[candidate.configuration.position] = cache

    async def _leave_result(self) -> None:
        """Make the one run that is visible and is not undone, or else restore the starting state."""
        search, shared, winner = self._search, self._shared, self._search.selection.winner
        if search.pool.only_run:
            self._job.show(search.pool.only_run[1])
            return
        search.pool.release_all()
        if winner or self._refusal:
            configuration = winner.configuration if winner else self._fallback()
            for attempts_left in reversed(range(_ATTEMPTS if winner and winner.failed else 1)):
                if winner or search.pool.has_run:
                    shared.restore()
                try:
                    await self._real_run(configuration)
                    return
                except CodeRaised as raised:
                    if not attempts_left or isinstance(raised.error, INTERRUPTS):
                        self._error = raised.error
                        return
                except INTERRUPTS as interrupt:
                    self._error = interrupt
                    return
        shared.restore()

    def _fallback(self) -> Configuration:
        """With no winner, the first configuration that is not known to fail."""
        trials = self._search.log.trials
        sound = (
            each
            for each in self._job.configurations
            if each.position not in trials or trials[each.position].status != "error"
        )
        return next(sound, self._job.configurations[0])

    async def _real_run(self, configuration: Configuration) -> None:
        subject, params, shield = self._job.subject, configuration.params, self._instruments.shield
        subject.bind(params)
        steps = subject.setup_steps(params)
        made = (await observe(steps, (), Probe(None), shield))[0] if steps else None
        timed = subject.prepared(params, made).timed
        is_traced = configuration.position in self._warm
        probe = Probe(None) if is_traced else Probe(self._instruments.tracer, self._job.options.trace)
        value, seen = await observe(timed.first, timed.codes, probe, shield)
        self._warm.setdefault(configuration.position, seen)
        self._job.show(value if timed.has_value else None)

    def _tuned(self) -> Tuned:
        ending = Ending(self._error, self._refusal, self._warm, self._fallback(), self._caches)
        winner = self._search.selection.winner
        best = dict(winner.configuration.params) if winner else None
        measurement = Summary(self._shared, self._search, ending).measurement()
        doubt, stopped = ending.doubt(self._search), ending.why_untried(self._search)
        assert measurement.tuning
        findings = tuning_findings(
            measurement.tuning,
            self._error,
            doubt,
            stopped,
            no_compare=self._job.options.no_compare,
        )
        return Tuned(measurement, tuple(findings), best, self._error)
