"""Running a search, and leaving the program as one run of its winner would."""

from __future__ import annotations

import statistics
import time
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from perfnb.collect.gpu.watch import NO_LIBRARY
from perfnb.forking.copy import CopyFailed
from perfnb.model.check import Finding
from perfnb.model.errors import TuningError, UsageError
from perfnb.model.exceptions import described
from perfnb.model.measurement import Measurement, WarmCache
from perfnb.model.reasons import Kind, Reason, because
from perfnb.model.tuning import Trial
from perfnb.render.reasons import explain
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
from perfnb.tuning.supervisor import Supervisor, why_in_kernel
from perfnb.tuning.tracing import SearchTracer
from perfnb.tuning.trial_watch import TrialLost

_RESTART = "A CUDA error of this kind ruins the device for the whole process, so restart the kernel"
_ATTEMPTS = 3
_NOT_WORTH_A_NOTE = (Kind.FORK_SWITCHED_OFF, Kind.FORK_NEEDS_LINUX)


class Tuned(NamedTuple):
    """The outcome of a search."""

    measurement: Measurement
    findings: tuple[Finding, ...]
    best: dict[str, Any] | None
    """The winner's values themselves, where the records may hold only their names."""
    error: BaseException | None
    """For the caller to raise once it has reported the rest."""


class _Won(NamedTuple):
    """What a forked copy sends to the kernel when its search has a winner."""

    tuned: Tuned
    """Without ``best``, whose values need not pickle."""
    place: int
    """The winner's index among the configurations."""
    attempts: int
    is_traced: bool


class _NotWon(NamedTuple):
    """What a forked copy sends to the kernel when its search has none."""

    trials: dict[int, Trial]
    error: BaseException | None
    notes: tuple[str, ...] = ()
    refusal: Reason | None = None
    stopped: Reason | None = None


async def tune(job: Job) -> Tuned:
    """Run a search, and then its winner once more, visibly."""
    with Instruments(job.options, SearchTracer) as instruments, SharedState(job, instruments) as shared:
        search = Search(shared, time.perf_counter())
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


async def _search_in_copy(shared: SharedState, began: float) -> _Won | _NotWon:
    try:
        return await _SearchRun(shared, Search(shared, began)).for_kernel()
    except UsageError as error:
        return _NotWon({}, error)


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
        """Search in forked copies if possible, and otherwise in this process."""
        search, shared = self._search, self._shared
        why_here = None if self._job.executor else why_in_kernel(shared)
        if not (self._job.executor or why_here):
            supervisor = Supervisor(shared, _search_in_copy)
            try:
                found = supervisor.run()
            except CopyFailed as failure:
                why_here, search.began = failure.reason, time.perf_counter()
            except KeyboardInterrupt as interrupt:
                progress = supervisor.last_progress
                return await self._take_over(_NotWon(dict(progress.trials if progress else {}), interrupt))
            else:
                self._error = supervisor.interrupt
                return await (self._run_winner(found) if isinstance(found, _Won) else self._take_over(found))
        if await self._find_winner():
            await self._leave_result()
        if why_here:
            self._say_why_here(why_here)
        return self._tuned()

    async def for_kernel(self) -> _Won | _NotWon:
        """Search in a forked copy. The winner's visible run is left to the kernel."""
        search, log = self._search, self._search.log
        await self._find_winner()
        if winner := search.selection.winner:
            position = winner.configuration.position
            tuned = self._tuned()._replace(best=None, error=self._error and KeyboardInterrupt())
            attempts = _ATTEMPTS if winner.failed else 1
            return _Won(tuned, self._shared.watch.index_of(position), attempts, position in self._warm)
        cause = self._error and self._error.__cause__
        if cause and not isinstance(cause, TrialLost) and not self._shared.sandbox.rerun_blockers:
            # The kernel can show its traceback, and the copy itself may have been the cause.
            raise CopyFailed(Reason(Kind.COPY_RAISED, detail=described(cause)))
        error = KeyboardInterrupt() if isinstance(self._error, INTERRUPTS) else self._error
        return _NotWon(log.trials, error, tuple(log.notes), self._refusal, search.pool.stopped)

    async def _run_winner(self, won: _Won) -> Tuned:
        configuration, self._error = self._job.configurations[won.place], self._error or won.tuned.error
        await self._run_visibly(configuration, won.attempts, is_traced=won.is_traced)
        measurement, blockers = won.tuned.measurement, self._shared.sandbox.rerun_blockers
        assert measurement.tuning
        notes = [
            explain(because(Kind.RERUN_IN_COPY, blocker))
            for blocker in blockers[:1]
            if not self._job.options.repeat
        ]
        measurement = replace(
            measurement,
            tuning=replace(measurement.tuning, seconds=time.perf_counter() - self._search.began),
            unmeasured=measurement.unmeasured | {"gpu": NO_LIBRARY},
            notes=(*notes, *measurement.notes),
            interrupted=isinstance(self._error, INTERRUPTS),
            reruns_in="copy",
        )
        return Tuned(measurement, won.tuned.findings, dict(configuration.params), self._error)

    async def _take_over(self, found: _NotWon) -> Tuned:
        search = self._search
        if isinstance(found.error, UsageError):
            raise found.error
        search.log.trials, search.pool.stopped = found.trials, found.stopped
        search.log.notes += found.notes
        self._error, self._refusal = self._error or found.error, found.refusal
        await self._leave_result()
        return self._tuned()

    def _say_why_here(self, why: Reason) -> None:
        winner, refusal = self._search.selection.winner, self._refusal
        causes = list(refusal.with_causes()) if refusal else []
        if winner and why.kind not in _NOT_WORTH_A_NOTE:
            used_gpu = winner.runner.first and winner.runner.first.gpu.waiters
            kind = Kind.SEARCHED_ON_GPU if used_gpu else Kind.SEARCHED_IN_KERNEL
            self._search.log.notes.append(explain(because(kind, why)))
        elif refusal and why not in causes and any(each.kind is Kind.UNKNOWN_LIBRARY for each in causes):
            self._refusal = replace(refusal, causes=(*refusal.causes, because(Kind.NO_COPY, why)))

    async def _find_winner(self) -> bool:
        """Run the search and store its trials. Returns false if the device was lost."""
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
            return False
        except INTERRUPTS as interrupt:
            self._error, self._instruments.shield.interrupted = interrupt, False
            shared.sandbox.snapshot.repair({})
            search.selection.settle_for_leader()
        except BaseException:
            shared.restore()
            raise
        self._store()
        return True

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
        """Trace a rerun of the reference and the winner. The visible run follows a set-up, so it is cold."""
        instruments, search = self._instruments, self._search
        for candidate in filter(None, dict.fromkeys((search.pool.baseline, search.selection.winner))):
            runner = candidate.runner
            probe = Probe(instruments.tracer, self._job.options.trace, has_gpu=not instruments.in_copy)
            with Silence(rerun=True), suppress(Failed):
                await runner.enter()
                with runner.watched():
                    _, seen = await observe(
                        [runner.timed.rerun], runner.timed.codes, probe, instruments.shield
                    )
                self._warm[runner.configuration.position] = seen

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
        configuration = winner.configuration if winner else self._fallback()
        if search.pool.has_run:
            shared.restore()
        if winner or (self._refusal and not self._is_lost(configuration)):
            attempts = _ATTEMPTS if winner and winner.failed else 1
            await self._run_visibly(configuration, attempts, is_traced=configuration.position in self._warm)

    async def _run_visibly(self, configuration: Configuration, attempts: int, *, is_traced: bool) -> None:
        for attempts_left in reversed(range(attempts)):
            try:
                await self._real_run(configuration, is_traced=is_traced)
                return
            except CodeRaised as raised:
                if not attempts_left or isinstance(raised.error, INTERRUPTS):
                    self._error = raised.error
                    return
            except INTERRUPTS as interrupt:
                self._error = interrupt
                return
            self._shared.restore()

    def _is_lost(self, configuration: Configuration) -> bool:
        watch = self._shared.watch
        return watch.index_of(configuration.position) in watch.lost

    def _fallback(self) -> Configuration:
        """With no winner, the first configuration that is not known to fail."""
        trials = self._search.log.trials
        sound = (
            each
            for each in self._job.configurations
            if (each.position not in trials or trials[each.position].status != "error")
            and not self._is_lost(each)
        )
        return next(sound, self._job.configurations[0])

    async def _real_run(self, configuration: Configuration, *, is_traced: bool) -> None:
        subject, params, shield = self._job.subject, configuration.params, self._instruments.shield
        subject.bind(params)
        steps = subject.setup_steps(params)
        made = (await observe(steps, (), Probe(None), shield))[0] if steps else None
        timed = subject.prepared(params, made).timed
        probe = Probe(None) if is_traced else Probe(self._instruments.tracer, self._job.options.trace)
        value, seen = await observe(timed.first, timed.codes, probe, shield)
        self._warm.setdefault(configuration.position, seen)
        self._job.show(value if timed.has_value else None)

    def _tuned(self) -> Tuned:
        ending = Ending(self._error, self._refusal, self._warm, self._fallback(), self._caches)
        winner = self._search.selection.winner
        best = dict(winner.configuration.params) if winner else None
        measurement = Summary(self._shared, self._search, ending).measurement()
        measurement = replace(measurement, gpu_load=self._instruments.gpu_load.result())
        doubt, stopped = ending.doubt(self._search), ending.why_untried(self._search)
        assert measurement.tuning
        findings = tuning_findings(
            measurement.tuning,
            self._error,
            doubt,
            stopped,
            ending.how_to_confirm(self._search, self._job),
            no_compare=self._job.options.no_compare,
        )
        return Tuned(measurement, tuple(findings), best, self._error)
