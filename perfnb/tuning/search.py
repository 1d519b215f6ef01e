"""A whole search: the reference, the cache, the heats, the final, and the confirmation of its winner."""

from __future__ import annotations

import math
import random
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext

from perfnb.collect.gpu.cuda.driver import CudaError
from perfnb.collect.gpu.cuda.waiting import L2Flusher, device_waiter
from perfnb.model.units import counted, format_seconds
from perfnb.sandbox.silence import Silence
from perfnb.tuning.cache import Cache
from perfnb.tuning.cache_file import Entry
from perfnb.tuning.correctness.reference_check import outvoted
from perfnb.tuning.fingerprint import search_key
from perfnb.tuning.job import DEFAULT_SECONDS, Job, Progress
from perfnb.tuning.pool import Field, Refused
from perfnb.tuning.race import MAX_FINALISTS, Entrant
from perfnb.tuning.rig import Rig
from perfnb.tuning.selection import Crown
from perfnb.tuning.space import Configuration
from perfnb.tuning.stage import Stage
from perfnb.tuning.trial_log import Ledger

_SCOUTS, _MAX_FINALS = 6, 3
_SHUFFLED_FROM = 17
_HEATS_SHARE, _FINAL_SHARE = 0.6, 0.8  # of the time allowed, by which each must end
_PROGRESS_AFTER_SECONDS, _PROGRESS_EVERY_SECONDS = 0.5, 0.25


class Search:
    """What it has found is in its attributes, however ``run`` ends."""

    def __init__(self, job: Job, rig: Rig) -> None:
        self._job, self._rig = job, rig
        self.began = time.perf_counter()
        self.ledger = Ledger(job)
        self.field = Field(job, rig, self.ledger, self._report)
        self.cache = Cache(job, self.ledger)
        self.crown = Crown(job, self.field, self.ledger)
        self._silence: Silence | None = None
        self._next_progress = self.began + _PROGRESS_AFTER_SECONDS

    async def run(self) -> None:
        """Raises ``Refused``, ``TuningError``, ``DeviceLost`` or an interrupt."""
        self.field.check_state()
        with ExitStack() as stack:
            self._silence = stack.enter_context(Silence(rerun=True))
            stack.callback(setattr, self, "_silence", None)
            await self._search(stack)

    async def _search(self, stack: ExitStack) -> None:
        job, field, ledger = self._job, self.field, self.ledger
        candidates = deque(job.configurations)
        first = await field.first_run(candidates)
        entry = None
        if job.settings.cache:
            on_gpu = bool(first.seen and first.seen.gpu.waiters)
            entry = self.cache.open(search_key(job, self._rig.runs.walk, on_gpu=on_gpu))
        baseline = await field.establish(candidates, self._scouts(list(candidates), entry))
        if baseline.item.configuration is not job.configurations[0]:
            self._note_new_reference(job.configurations[0], baseline)
        self._flush_l2(stack)
        if entry and entry.complete:
            if await self._reuse(entry, baseline):
                return
        elif entry and (count := self.cache.adopt(entry, baseline.item.configuration.position)):
            ledger.notes.append(
                f"Resumed from the cache, which held {counted(count, 'trial')}; --fresh starts over."
            )
        await self._heats(baseline)
        if job.trusts_first:
            self._report("checking the reference")
            if reason := await outvoted(baseline.item, self._rig, field.gate, ledger):
                raise Refused(reason)
        await self._final(baseline)

    async def _final(self, baseline: Entrant[Stage]) -> None:
        """A leader that turns out wrong may have knocked out the true winner, so those get another heat."""
        field, crown, deadline = self.field, self.crown, self._deadline(_FINAL_SHARE)
        for finals_left in reversed(range(_MAX_FINALS)):
            async with field.turn():
                crown.finalists = await field.race.final(deadline)
                struck = await crown.strike_wrong_leaders()
                if not (struck and finals_left):
                    await crown.award(baseline, crown.finalists, self._deadline(1.0))
                    crown.confirmed &= not struck
                    return
            field.record_entrants()
            racing = {each.item.configuration.position for each in (baseline, *field.race.entrants)}
            again = [each for each in self.ledger.fastest(MAX_FINALISTS // 2) if each.position not in racing]
            await field.sweep(
                again, deadline, first=crown.is_sound(baseline) and baseline not in field.race.entrants
            )
            if not (crown.is_sound(baseline) or self._job.vouched) and field.race.entrants:
                heir = min(field.race.entrants, key=lambda each: each.item.configuration.position)
                self._note_new_reference(baseline.item.configuration, heir)
                field.baseline = baseline = heir

    def _note_new_reference(self, old: Configuration, new: Entrant[Stage]) -> None:
        self.ledger.notes.append(f"{old.name} failed; the reference is {new.item.configuration.name}.")

    def _scouts(self, candidates: Sequence[Configuration], entry: Entry | None) -> list[Configuration]:
        if entry and entry.complete:
            return [
                each for each in candidates if (trial := entry.trials.get(str(each.position))) and trial.best
            ]
        if self._job.executor:  # whatever may crash is to do so on a worker
            return []
        known = entry.trials if entry else {}
        usable = [
            each for each in candidates if (t := known.get(str(each.position))) is None or t.status != "error"
        ]
        return usable[:: -max(1, math.ceil((len(usable) - 1) / _SCOUTS))][:_SCOUTS]

    async def _reuse(self, entry: Entry, baseline: Entrant[Stage]) -> bool:
        """A cached winner is checked and timed against the reference again. Only the search is saved."""
        field, ledger, own = self.field, self.ledger, dict(self.ledger.trials)
        best = next(
            each
            for each in self._job.configurations
            if (t := entry.trials.get(str(each.position))) and t.best
        )
        self.cache.adopt(entry, best.position)
        leader = baseline if best is baseline.item.configuration else await field.admit(best)
        if leader:
            async with field.turn():
                for entrant in dict.fromkeys((baseline, leader)):
                    for _ in range(self._job.settings.warmups - 1):
                        await field.race.sample(entrant)
                await self.crown.award(baseline, [leader], self._deadline(1.0))
        challenge = self.crown.challenge
        if leader and (self.crown.winner is leader or (challenge and challenge.ratio < 1)):
            self.cache.keep(entry)
            ledger.notes.append(
                "From the cache: the winner was checked and timed again; --fresh searches anew."
            )
            return True
        cause = ledger.trials[best.position].reason or "it is no faster than the reference"
        ledger.notes.append(
            f"The cached winner, {best.name}, no longer holds ({cause}), so the search was run anew."
        )
        ledger.start_over(own)
        self.crown = Crown(self._job, field, ledger)
        return False

    async def _heats(self, baseline: Entrant[Stage]) -> None:
        job, field, ledger, deadline = self._job, self.field, self.ledger, self._deadline(_HEATS_SHARE)
        untried = ledger.untried()
        random.Random(job.settings.seed).shuffle(untried)  # so that a search cut short is a fair sample
        untried = untried if len(untried) >= _SHUFFLED_FROM else ledger.untried()
        is_remote = job.executor is not None and not isinstance(job.executor, ThreadPoolExecutor)
        if is_remote:
            await field.sweep((), deadline, first=True)
            await self._dispatch(untried, baseline, deadline)
            untried, deadline = [], self._deadline(_FINAL_SHARE)
        elif job.executor is not None:
            ledger.notes.append("The executor was not used: threads share this process's memory and cores.")
        earlier = [
            each for each in ledger.fastest(MAX_FINALISTS // 2) if each is not baseline.item.configuration
        ]
        stopped, field.stopped = field.stopped, None
        await field.sweep([*earlier, *untried], deadline, first=not is_remote)
        field.stopped = stopped or field.stopped

    async def _dispatch(
        self, untried: list[Configuration], baseline: Entrant[Stage], deadline: float
    ) -> None:
        from perfnb.tuning.remote import Dispatcher
        from perfnb.tuning.worker import pack

        if not baseline.own:
            raise self.field.all_failed()
        self.field.record_entrants()  # the workers' ratios are scaled by the reference's time here

        async def dispatch() -> str | None:
            dispatcher = Dispatcher(
                self._job.executor, parcel, self.ledger, baseline.item.configuration, self._job.settings
            )
            return dispatcher.run(untried, deadline, self._report)

        self._rig.rest()
        silence, self._silence = self._silence, None
        with silence.lifted() if silence else nullcontext():  # or a worker forked now would stay mute
            parcel = pack(self._job, baseline.item.configuration)
            self.field.stopped = await self._rig.shield.exposed(dispatch)
        self._silence = silence
        self.ledger.notes.append(
            "Workers timed each configuration beside the reference, and those times are scaled to this "
            "machine's. The finalists were checked and timed here."
        )

    def _flush_l2(self, stack: ExitStack) -> None:
        if not self._job.options.flush_l2:
            return
        try:
            if device_waiter() is None:
                raise CudaError("this process uses no CUDA device")
            self._rig.flush = flusher = L2Flusher()
            stack.callback(flusher.close)
            self.ledger.notes.append("L2 was flushed before each timed run.")
        except CudaError as error:
            self.ledger.notes.append(f"--flush-l2 did nothing: {error}.")

    def _deadline(self, share: float) -> float:
        allowed = self._job.options.max_seconds
        return self.began + share * (DEFAULT_SECONDS if allowed is None else allowed)

    def _report(self, doing: str) -> None:
        if self.cache.is_save_due():
            self.field.record_entrants()
            self.cache.save()
        if time.perf_counter() < self._next_progress:
            return
        if challenger := self.crown.challenger:
            doing = f"confirming {challenger.item.configuration.name}"
        leaders = [(min(each.own.values()), each.item.configuration) for each in self.field.race.ranked()[:1]]
        if self._job.executor:
            leaders += (
                (self.ledger.trials[each.position].seconds or 0.0, each) for each in self.ledger.fastest(1)
            )
        for seconds, leader in sorted(leaders, key=lambda each: each[0])[:1]:
            doing = f"{leader.name} leads at {format_seconds(seconds)}; {doing}"
        with self._silence.lifted() if self._silence else nullcontext():
            self._job.progress(Progress(doing, len(self.ledger.trials), len(self._job.configurations)))
        self._next_progress = time.perf_counter() + _PROGRESS_EVERY_SECONDS
