"""A whole search: the reference, the cache, the heats, the final, and the confirmation of its winner."""

from __future__ import annotations

import math
import random
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from perfnb.model.reasons import Reason
from perfnb.model.units import counted
from perfnb.sandbox.silence import Silence
from perfnb.tuning.cache import Cache
from perfnb.tuning.cache_file import Entry
from perfnb.tuning.candidate import Candidate
from perfnb.tuning.clock_choice import ClockChoice, WrongClock
from perfnb.tuning.correctness.reference_check import suspect_reference
from perfnb.tuning.errors import Refused
from perfnb.tuning.fingerprint import search_key
from perfnb.tuning.pool import CandidatePool
from perfnb.tuning.progress import ProgressMeter
from perfnb.tuning.race import CONTENDERS
from perfnb.tuning.selection import WinnerSelection
from perfnb.tuning.shared_state import SharedState
from perfnb.tuning.space import Configuration
from perfnb.tuning.trial_log import TrialLog

_PROBES, _MAX_FINALS = 6, 3
_SHUFFLED_FROM = 17
_HEATS_SHARE, _FINAL_SHARE = 0.6, 0.8  # of the time allowed, by which each must end
_PROGRESS_AFTER_SECONDS, _PROGRESS_EVERY_SECONDS = 0.5, 0.25


class Search:
    """Finds the fastest correct configuration. Partial results survive an interrupt."""

    def __init__(self, shared: SharedState, began: float) -> None:
        self._shared = shared
        self._job = job = shared.job
        self.began = began
        self.log = TrialLog(job)
        self.pool = CandidatePool(shared, self.log)
        self.cache = Cache(job, self.log, shared.files)
        self.selection = WinnerSelection(job, self.pool, self.log)
        self._clocks = ClockChoice(shared, self.log)
        self._meter = ProgressMeter(job, self.pool, self.log)
        self._silence: Silence | None = None
        self._next_progress = self.began + _PROGRESS_AFTER_SECONDS

    async def run(self) -> None:
        """Run the search. Raises ``Refused``, ``TuningError``, ``DeviceLost`` or an interrupt."""
        self.pool.check_state()
        self._shared.on_progress = self._report
        with Silence(rerun=True) as self._silence:
            try:
                await self._search()
            finally:
                self._silence = None

    async def _search(self) -> None:
        job, pool, log = self._job, self.pool, self.log
        pending = deque(job.configurations)
        seen = (await pool.first_run(pending)).first
        entry = None
        if job.settings.cache:
            on_gpu = bool(seen and seen.gpu.waiters)
            self._shared.files.add_named(self._shared.sandbox.walk)
            entry = self.cache.open(search_key(job, self._shared.sandbox.walk, on_gpu=on_gpu))
        baseline = await pool.establish_baseline(pending, self._probes(list(pending), entry))
        if baseline.configuration is not job.configurations[0]:
            self._note_new_reference(job.configurations[0], baseline)
        log.notes += self._shared.instruments.start_flushing()
        await self._clocks.choose(baseline, pool, entry)
        try:
            await self._rank(baseline, entry if entry and entry.clock == log.clock else None)
        except WrongClock:
            self.selection = WinnerSelection(job, pool, log)
            await self._rank(pool.start_over(), None)

    async def _rank(self, baseline: Candidate, entry: Entry | None) -> None:
        job, pool, log = self._job, self.pool, self.log
        if entry and entry.complete:
            if await self._reuse(entry, baseline):
                return
        elif entry and (count := self.cache.adopt(entry, baseline.configuration.position)):
            log.notes.append(
                f"Resumed from the cache, which held {counted(count, 'trial')}; --fresh starts over."
            )
        await self._heats(baseline)
        if job.trusts_first:
            self._report("checking the reference")
            if reason := await suspect_reference(baseline.runner, self._shared, pool.checker, log):
                raise Refused(reason)
        await self._final(baseline)

    async def _final(self, baseline: Candidate) -> None:
        """Run the final and choose the winner. If a leader proves wrong, those that it beat race again."""
        pool, selection, deadline = self.pool, self.selection, self._deadline(_FINAL_SHARE)
        for finals_left in reversed(range(_MAX_FINALS)):
            with pool.timing_lock():
                selection.finalists = await pool.race.final(deadline)
                pool.record_dropped()
                found_wrong = await selection.disqualify_wrong_leaders()
                if not (found_wrong and finals_left):
                    if selection.finalists:
                        await self._clocks.verify(selection.finalists[0], pool.race)
                    await selection.select(baseline, selection.finalists, self._deadline(1.0))
                    self._clocks.verify_readings(pool.race)
                    selection.confirmed &= not found_wrong
                    return
            pool.record_candidates()
            racing = {each.configuration.position for each in (baseline, *pool.race.candidates)}
            again = [each for each in self.log.fastest(CONTENDERS) if each.position not in racing]
            await pool.run_heats(
                again,
                deadline,
                with_baseline=selection.is_sound(baseline) and baseline not in pool.race.candidates,
            )
            if not (selection.is_sound(baseline) or self._job.reference_given) and pool.race.candidates:
                successor = min(pool.race.candidates, key=lambda each: each.configuration.position)
                self._note_new_reference(baseline.configuration, successor)
                pool.baseline = baseline = successor

    def _note_new_reference(self, old: Configuration, new: Candidate) -> None:
        self.log.notes.append(f"{old.name} failed; the reference is {new.configuration.name}.")

    def _probes(self, pending: Sequence[Configuration], entry: Entry | None) -> list[Configuration]:
        if entry and entry.complete:
            return [
                each for each in pending if (trial := entry.trials.get(str(each.position))) and trial.best
            ]
        if self._job.executor:  # whatever may crash is to do so on a worker
            return []
        known = entry.trials if entry else {}
        usable = [
            each for each in pending if (t := known.get(str(each.position))) is None or t.status != "error"
        ]
        return usable[:: -max(1, math.ceil((len(usable) - 1) / _PROBES))][:_PROBES]

    async def _reuse(self, entry: Entry, baseline: Candidate) -> bool:
        """Check and time a cached winner against the reference again. Returns whether it still wins."""
        pool, log, own = self.pool, self.log, dict(self.log.trials)
        best = next(
            each
            for each in self._job.configurations
            if (t := entry.trials.get(str(each.position))) and t.best
        )
        self.cache.adopt(entry, best.position)
        leader = baseline if best is baseline.configuration else await pool.admit(best)
        if leader:
            with pool.timing_lock():
                for candidate in dict.fromkeys((baseline, leader)):
                    await pool.race.time_alone(candidate, self._job.settings.warmups - 1, [])
                await self.selection.select(baseline, [leader], self._deadline(1.0))
        self._clocks.verify_readings(pool.race)
        challenge = self.selection.challenge
        if leader and (self.selection.winner is leader or (challenge and challenge.ratio < 1)):
            self.cache.keep(entry)
            log.notes.append("From the cache: the winner was checked and timed again; --fresh starts over.")
            return True
        cause = log.trials[best.position].reason or "it is no faster than the reference"
        log.notes.append(
            f"The cached winner, {best.name}, no longer holds ({cause}), so the search started over."
        )
        log.start_over(own)
        self.selection = WinnerSelection(self._job, pool, log)
        return False

    async def _heats(self, baseline: Candidate) -> None:
        job, pool, log, deadline = self._job, self.pool, self.log, self._deadline(_HEATS_SHARE)
        untried = log.untried()
        random.Random(job.settings.seed).shuffle(untried)  # so that a search cut short is a fair sample
        untried = untried if len(untried) >= _SHUFFLED_FROM else log.untried()
        is_remote = job.executor is not None and not isinstance(job.executor, ThreadPoolExecutor)
        if is_remote:
            await pool.run_heats((), deadline, with_baseline=True)
            self._dispatch(untried, baseline, deadline)
            untried, deadline = [], self._deadline(_FINAL_SHARE)
        elif job.executor is not None:
            log.notes.append("The executor was not used: threads share this process's memory and cores.")
        earlier = [each for each in log.fastest(CONTENDERS) if each is not baseline.configuration]
        stopped, pool.stopped = pool.stopped, None
        with_baseline = not is_remote and self.selection.is_sound(baseline)
        await pool.run_heats([*earlier, *untried], deadline, with_baseline=with_baseline)
        pool.stopped = stopped or pool.stopped

    def _dispatch(self, untried: list[Configuration], baseline: Candidate, deadline: float) -> None:
        from perfnb.tuning.remote import Dispatcher
        from perfnb.tuning.worker import pack

        if not baseline.own:
            raise self.pool.all_failed()
        self.pool.record_candidates()  # the workers' ratios are scaled by the reference's time here

        def dispatch() -> Reason | None:
            dispatcher = Dispatcher(
                self._job.executor, payload, self.log, baseline.configuration, self._job.settings
            )
            return dispatcher.run(untried, deadline, self._report)

        self._shared.restore()
        silence, self._silence = self._silence, None
        with silence.lifted() if silence else nullcontext():  # or a worker forked now would stay mute
            payload = pack(self._job, baseline.configuration)
            self.pool.stopped = self._shared.instruments.shield.call_exposed(dispatch)
        self._silence = silence
        self.log.notes.append(
            "Workers timed each configuration beside the reference, and those times are scaled to this "
            "machine's. The finalists were checked and timed here."
        )

    def _deadline(self, share: float) -> float:
        return self.began + share * self._job.max_seconds

    def _report(self, doing: str) -> None:
        if self.cache.is_save_due():
            self.pool.record_candidates()
            self.cache.save()
        if time.perf_counter() < self._next_progress:
            return
        progress = self._meter.read(doing, self.selection, time.perf_counter() - self.began)
        with self._silence.lifted() if self._silence else nullcontext():
            self._job.progress(progress)
        self._next_progress = time.perf_counter() + _PROGRESS_EVERY_SECONDS
