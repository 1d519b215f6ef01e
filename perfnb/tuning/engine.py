"""Running a search, and leaving the program as one run of its winner would."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from perfnb.collect.contention import RunQueueClock
from perfnb.model.errors import TuningError
from perfnb.model.measurement import Measurement
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.silence import Silence
from perfnb.timing.observe import CodeRaised, Observation, Probe, observe
from perfnb.tuning.faults import INTERRUPTS, DeviceLost, Failed, flush_devices
from perfnb.tuning.job import Job
from perfnb.tuning.pool import Refused
from perfnb.tuning.rig import Rig
from perfnb.tuning.search import Search
from perfnb.tuning.space import Configuration
from perfnb.tuning.summary import Ending, Summary
from perfnb.tuning.tracing import SearchTracer

_RESTART = "A CUDA error of this kind ruins the device for the whole process, so restart the kernel"
_ATTEMPTS = 3


class Tuned(NamedTuple):
    measurement: Measurement
    best: dict[str, Any] | None
    """The winner's values themselves, where the records may hold only their names."""
    error: BaseException | None
    """For the caller to raise once it has reported the rest."""


async def tune(job: Job) -> Tuned:
    with Shield() as shield, RunQueueClock() as queue:
        tracer = SearchTracer(job.options.trace_limit) if "syscalls" in job.options.trace else None
        rig = Rig(job, tracer, shield, queue)
        search = Search(job, rig)
        try:
            try:
                flush_devices()
            except DeviceLost as lost:
                raise TuningError(f"earlier work failed with {lost.reason}. {_RESTART}") from None
            await rig.save_state()
            return await _Conclusion(job, rig, search).run()
        finally:
            if tracer:
                tracer.close()
            rig.runs.walk.close()
            for part in (
                rig.runs,
                rig,
                search.field.gate.poison,
                search.field.gate,
                search.field.race,
                search.field,
                search.crown,
                search,
            ):
                vars(part).clear()  # their cycles would keep the user's objects alive


class _Conclusion:
    """The search, and every way in which it can end."""

    def __init__(self, job: Job, rig: Rig, search: Search) -> None:
        self._job, self._rig, self._search = job, rig, search
        self._error: BaseException | None = None
        self._refusal: Refused | None = None
        self._warm: dict[int, Observation] = {}
        """By position: a traced run, after the first."""

    async def run(self) -> Tuned:
        search, rig = self._search, self._rig
        try:
            await search.run()
            await self._trace_warm_runs()
        except Refused as refusal:
            self._refusal = refusal.with_traceback(None)
        except TuningError as error:
            self._error = error
        except DeviceLost as lost:
            culprit = f" in {rig.last.configuration.name}" if rig.last else ""
            self._error = TuningError(f"the search stopped at {lost.reason}{culprit}. {_RESTART}")
            search.crown.winner = None
            search.crown.record()
            if rig.last:  # so that the search, resumed after the restart, goes round it
                search.ledger.record(rig.last.configuration, "error", lost.reason)
            search.cache.save()
            rig.salvage()
            return self._tuned()
        except INTERRUPTS as interrupt:
            self._error, rig.shield.interrupted = interrupt, False
            rig.snapshot.repair({})
            search.crown.settle_for_leader()
        except BaseException:
            rig.rest()
            raise
        self._store()
        await self._leave()
        return self._tuned()

    def _store(self) -> None:
        search = self._search
        search.crown.record()
        if self._refusal or type(self._error) is TuningError:
            search.cache.forget()  # its cause will be mended, perhaps where the key cannot see
        else:
            search.cache.save(
                complete=not self._error and search.crown.confirmed and not search.ledger.untried()
            )

    async def _trace_warm_runs(self) -> None:
        """The real run follows a set-up of its own, and so may be a cold one."""
        rig, search = self._rig, self._search
        for entrant in filter(None, dict.fromkeys((search.field.baseline, search.crown.winner))):
            stage, probe = entrant.item, Probe(rig.runs.tracer, self._job.options.trace)
            with Silence(rerun=True), suppress(Failed):
                await rig.enter(stage)
                try:
                    _, seen = await observe([stage.timed.rerun], stage.timed.codes, probe, rig.shield)
                    self._warm[stage.configuration.position] = seen
                except CodeRaised as raised:
                    if isinstance(raised.error, INTERRUPTS):
                        raise raised.error from None

    async def _leave(self) -> None:
        """The one run that counts: it is visible, and is not undone."""
        search, rig, winner = self._search, self._rig, self._search.crown.winner
        if self._refusal and self._refusal.stage:
            self._job.show(self._refusal.value)
            return
        search.field.release_all()
        if winner or self._refusal:
            configuration = winner.item.configuration if winner else self._fallback()
            for attempts_left in reversed(range(_ATTEMPTS if winner and winner.failed else 1)):
                if winner or search.field.has_run:
                    rig.rest()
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
        rig.rest()

    def _fallback(self) -> Configuration:
        """With no winner, the first configuration that is not known to fail."""
        trials = self._search.ledger.trials
        sound = (
            each
            for each in self._job.configurations
            if each.position not in trials or trials[each.position].status != "error"
        )
        return next(sound, self._job.configurations[0])

    async def _real_run(self, configuration: Configuration) -> None:
        subject, params, shield = self._job.subject, configuration.params, self._rig.shield
        subject.bind(params)
        steps = subject.setup_steps(params)
        made = (await observe(steps, (), Probe(None), shield))[0] if steps else None
        timed = subject.prepared(params, made).timed
        is_traced = configuration.position in self._warm
        probe = Probe(None) if is_traced else Probe(self._rig.runs.tracer, self._job.options.trace)
        value, seen = await observe(timed.first, timed.codes, probe, shield)
        self._warm.setdefault(configuration.position, seen)
        self._job.show(value if timed.has_value else None)

    def _tuned(self) -> Tuned:
        ending = Ending(self._error, self._refusal, self._warm, self._fallback())
        winner = self._search.crown.winner
        best = dict(winner.item.configuration.params) if winner else None
        return Tuned(Summary(self._job, self._rig, self._search, ending).measurement(), best, self._error)
