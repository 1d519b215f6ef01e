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
from perfnb.formats.tuning_cache import Entry
from perfnb.measure.silence import Silence
from perfnb.measure.tuning.dissent import outvoted
from perfnb.measure.tuning.faults import Failed
from perfnb.measure.tuning.field import Field, Refused
from perfnb.measure.tuning.fingerprint import search_key
from perfnb.measure.tuning.job import DEFAULT_SECONDS, Job, Progress
from perfnb.measure.tuning.ledger import Ledger
from perfnb.measure.tuning.race import MOST_FINALISTS, Entrant
from perfnb.measure.tuning.rig import Rig, SideEffect, Stage
from perfnb.measure.tuning.space import Configuration
from perfnb.model.samples import Sample
from perfnb.model.tuning import Challenge
from perfnb.model.units import counted, format_seconds
from perfnb.stats.paired import PairedRatio, fewest_pairs

_SCOUTS = 6
_SHUFFLED_FROM = 17
_HEATS_SHARE, _FINAL_SHARE = 0.6, 0.8  # of the time allowed, by which each must end
_PROGRESS_AFTER_SECONDS, _PROGRESS_EVERY_SECONDS = 0.5, 0.25
_PLAIN_GAIN_MARGINS = 5


class Search:
    """What it has found is in its attributes, however ``run`` ends."""

    def __init__(self, job: Job, rig: Rig) -> None:
        self._job, self._rig = job, rig
        self.began = time.perf_counter()
        self.ledger = Ledger(job)
        self.field = Field(job, rig, self.ledger, self._report)
        self.winner: Entrant[Stage] | None = None
        self.challenger: Entrant[Stage] | None = None
        self.challenge: Challenge | None = None
        self.confirmed = False
        self.samples: list[Sample] = []
        """Fresh ones: of the reference as variant 0, and of its challenger as variant 1."""
        self._finalists: list[Entrant[Stage]] = []
        self._silence: Silence | None = None
        self._next_progress = self.began + _PROGRESS_AFTER_SECONDS

    async def run(self) -> None:
        """Raises ``Refused``, ``TuningError``, ``DeviceLost`` or an interrupt."""
        self.field.check_state()
        with ExitStack() as stack:
            self._silence = stack.enter_context(Silence(rerun=True))
            stack.callback(setattr, self, "_silence", None)
            await self._search(stack)

    def settle_for_leader(self) -> None:
        """After an interrupt."""
        leaders = [each for each in self._finalists or self.field.race.ranked() if self._is_sound(each)]
        self.winner = self.winner or next(iter(leaders), None)

    def record(self) -> None:
        """Bring the ledger up to date with the race."""
        field, race = self.field, self.field.race
        field.record_entrants()
        for entrant in (field.baseline, self.challenger):
            if entrant and entrant not in race.entrants:
                configuration = entrant.item.configuration
                self.ledger.record_times(
                    configuration, entrant, self.ledger.trials[configuration.position].reason
                )
        if field.baseline:
            configuration = field.baseline.item.configuration
            is_clean = self.ledger.trials[configuration.position].status == "ok" and not field.baseline.failed
            self.ledger.amend(configuration, reference=True, **({"reason": ""} if is_clean else {}))
        if winner := self.winner:
            field.undo_drift(winner)
            seconds = self.ledger.trials[winner.item.configuration.position].seconds
            if seconds and field.baseline and self.challenger and self.challenge:  # the fresh pairs know best
                other, power = (field.baseline, -1) if winner is self.challenger else (self.challenger, 1)
                self.ledger.rescale(other.item.configuration.position, seconds * self.challenge.ratio**power)
            for entrant in filter(self._is_sound, self._finalists):
                ahead = (
                    entrant is self.challenger and winner is field.baseline
                )  # within the margin, or it had won
                self.ledger.amend(entrant.item.configuration, tied=ahead or race.is_tied(winner, entrant))
            self.ledger.amend(winner.item.configuration, best=True, tied=False)
            if self.challenger is winner and field.baseline:
                self.ledger.amend(field.baseline.item.configuration, tied=False)
            if not self.ledger.trials[winner.item.configuration.position].failed and not field.gate.doubt:
                self.ledger.amend(winner.item.configuration, reason="")

    async def _search(self, stack: ExitStack) -> None:
        job, field, ledger = self._job, self.field, self.ledger
        candidates = deque(job.configurations)
        first = await field.first_run(candidates)
        entry = None
        if job.settings.cache:
            on_gpu = bool(first.seen and first.seen.gpu.waiters)
            entry = ledger.open_cache(search_key(job, self._rig.runs.walk, on_gpu=on_gpu))
        baseline = await field.establish(candidates, self._scouts(list(candidates), entry))
        if baseline.item.configuration is not job.configurations[0]:
            ledger.notes.append(
                f"{job.configurations[0].name} failed; the reference is {baseline.item.configuration.name}."
            )
        self._flush_l2(stack)
        if entry and entry.complete:
            if await self._reuse(entry, baseline):
                return
        elif entry and (count := ledger.adopt(entry)):
            ledger.notes.append(
                f"Resumed from the cache, which held {counted(count, 'trial')}; --fresh starts over."
            )
        await self._heats(baseline)
        if not (job.vouched or job.oracle or job.validator):
            self._report("checking the reference")
            if reason := await outvoted(baseline.item, self._rig, field.gate, ledger):
                raise Refused(reason)
        async with field.turn():
            self._finalists = await field.race.final(self._deadline(_FINAL_SHARE))
            await self._crown(baseline, self._finalists)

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
        ledger.adopt(entry)
        leader = baseline if best is baseline.item.configuration else await field.admit(best)
        if leader:
            async with field.turn():
                for entrant in dict.fromkeys((baseline, leader)):
                    for _ in range(self._job.settings.warmups - 1):
                        await field.race.sample(entrant)
                await self._crown(baseline, [leader])
        if leader and (self.winner is leader or (self.challenge and self.challenge.ratio < 1)):
            ledger.notes.append(
                "From the cache: the winner was checked and timed again; --fresh searches anew."
            )
            return True
        cause = ledger.trials[best.position].reason or "it is no faster than the reference"
        ledger.notes.append(
            f"The cached winner, {best.name}, no longer holds ({cause}), so the search was run anew."
        )
        ledger.trials = own
        self.winner = self.challenger = self.challenge = None
        self.samples, self.confirmed = [], False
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
            each for each in ledger.fastest(MOST_FINALISTS // 2) if each is not baseline.item.configuration
        ]
        stopped, field.stopped = field.stopped, None
        await field.sweep([*earlier, *untried], deadline, first=not is_remote)
        field.stopped = stopped or field.stopped

    async def _dispatch(
        self, untried: list[Configuration], baseline: Entrant[Stage], deadline: float
    ) -> None:
        from perfnb.measure.tuning.remote import Dispatcher
        from perfnb.measure.tuning.worker import pack

        if not baseline.own:
            raise self.field.all_failed()

        async def dispatch() -> str | None:
            dispatcher = Dispatcher(self._job.executor, parcel, self.ledger, min(baseline.own.values()))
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

    async def _crown(self, baseline: Entrant[Stage], ranked: Sequence[Entrant[Stage]]) -> None:
        race, deadline = self.field.race, self._deadline(1.0)
        for leader in ranked:
            if not await self._is_still_right(leader):
                continue
            self.samples, self.challenger, self.challenge = [], None, None
            if leader is baseline or not self._is_sound(baseline):
                self.winner = leader
                break
            self.challenger = leader
            ratio = await race.confirm(baseline, leader, self.samples, deadline)
            if not leader.is_broken:
                self._decide(baseline, leader, ratio)
                return
        else:
            self.samples, self.challenger = [], None
            if not self._is_sound(baseline):
                self.record()
                raise self.field.all_failed()
            self.winner = baseline
        winner, wanted = self.winner, max(fewest_pairs(2), self._job.settings.samples)
        while len(self.samples) < wanted and not winner.is_broken and time.perf_counter() < deadline:
            self.samples += filter(None, [await race.sample(winner, 0, len(self.samples))])
        if winner.is_broken:
            self.winner = None
            self.record()
            raise self.field.all_failed()
        self.confirmed = winner is baseline and len(self.samples) >= wanted

    def _decide(self, baseline: Entrant[Stage], leader: Entrant[Stage], ratio: PairedRatio) -> None:
        margin, verdict = self._job.options.margin, ratio.verdict(self._job.options.margin)
        if ratio.ratio:
            low, high = ratio.interval or (None, None)
            self.challenge = Challenge(leader.item.configuration.name, ratio.ratio, low, high, len(ratio))
        seen = (
            ratio.ratio
            or (leader.own and baseline.own and min(leader.own.values()) / min(baseline.own.values()))
            or 1.0
        )
        # Without a verdict, only a gain that noise could hardly explain unseats the reference.
        wins = seen * (1 + margin * (1 if verdict == "faster" else _PLAIN_GAIN_MARGINS)) < 1
        self.winner = leader if wins or baseline.is_broken else baseline
        self.confirmed = verdict == "faster" or (not wins and ratio.interval is not None)

    async def _is_still_right(self, entrant: Entrant[Stage]) -> bool:
        """A kernel with a data race may pass once and fail later."""
        configuration = entrant.item.configuration
        for _ in range(3):  # one that fails now and then has had those samples dropped, and may still win
            try:
                ruling = await self.field.gate.check(entrant.item)
            except Failed as failure:
                entrant.failed, entrant.failure = entrant.failed + 1, failure
                continue
            except SideEffect as effect:
                self.ledger.record(configuration, "error", str(effect))
                return False
            if ruling.status in ("wrong", "error") or (ruling.status == "unchecked" and self._job.is_strict):
                self.ledger.record(configuration, "wrong", f"it passed at first, and then {ruling.reason}")
                return False
            return True
        assert entrant.failure
        self.ledger.record(configuration, "error", entrant.failure.reason, entrant.failure.error)
        return False

    def _is_sound(self, entrant: Entrant[Stage]) -> bool:
        status = self.ledger.trials[entrant.item.configuration.position].status
        return status in ("ok", "unchecked") and not entrant.is_broken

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
        if self.ledger.is_save_due():
            self.field.record_entrants()
            self.ledger.save()
        if time.perf_counter() < self._next_progress:
            return
        doing = f"confirming {self.challenger.item.configuration.name}" if self.challenger else doing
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
