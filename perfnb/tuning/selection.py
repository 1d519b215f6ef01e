"""Choosing the winner: a leader is checked again, and meets the reference on fresh pairs."""

from __future__ import annotations

import time
from collections.abc import Sequence

from perfnb.model.samples import Sample
from perfnb.model.tuning import Challenge
from perfnb.stats.paired import PairedRatio, min_pairs
from perfnb.tuning.faults import Failed, SideEffect
from perfnb.tuning.job import Job
from perfnb.tuning.pool import Field
from perfnb.tuning.race import Entrant
from perfnb.tuning.stage import Stage
from perfnb.tuning.trial_log import Ledger

_PLAIN_GAIN_MARGINS = 5


def is_settled(ratio: PairedRatio, margin: float) -> bool:
    """Whether there is a verdict, or else enough pairs, and no sign in them of a gain over the margin."""
    if ratio.verdict(margin) != "inconclusive":
        return True
    return bool(ratio.ratio and ratio.interval and ratio.ratio * (1 + margin) >= 1)


class Crown:
    """What it has settled is in its attributes, however ``award`` ends."""

    def __init__(self, job: Job, field: Field, ledger: Ledger) -> None:
        self._job, self._field, self._ledger = job, field, ledger
        self.winner: Entrant[Stage] | None = None
        self.challenger: Entrant[Stage] | None = None
        self.challenge: Challenge | None = None
        self.confirmed = False
        self.samples: list[Sample] = []
        """Fresh ones: of the reference as variant 0, and of its challenger as variant 1."""
        self.finalists: list[Entrant[Stage]] = []
        self._rechecked: Entrant[Stage] | None = None

    async def strike_wrong_leaders(self) -> bool:
        """Check finalists again until one is still right, and say whether any was not."""
        struck = False
        while self.finalists and not await self._is_still_right(self.finalists[0]):
            self._field.strike(self.finalists.pop(0))
            struck = True
        self._rechecked = next(iter(self.finalists), None)
        return struck

    async def award(
        self, baseline: Entrant[Stage], ranked: Sequence[Entrant[Stage]], deadline: float
    ) -> None:
        race = self._field.race
        for leader in ranked:
            if leader is not self._rechecked and not await self._is_still_right(leader):
                continue
            self.samples, self.challenger, self.challenge = [], None, None
            if leader is baseline or not self.is_sound(baseline):
                self.winner = leader
                break
            self.challenger = leader
            ratio = await race.confirm(baseline, leader, self.samples, deadline)
            if not leader.is_broken:
                self._decide(baseline, leader, ratio)
                return
        else:
            self.samples, self.challenger = [], None
            if not (self.is_sound(baseline) and await self._is_still_right(baseline)):
                self.record()
                raise self._field.all_failed()
            self.winner = baseline
        winner, wanted = self.winner, max(min_pairs(2), self._job.settings.samples)
        while len(self.samples) < wanted and not winner.is_broken and time.perf_counter() < deadline:
            self.samples += filter(None, [await race.sample(winner, 0, len(self.samples))])
        if winner.is_broken:
            self.winner = None
            self.record()
            raise self._field.all_failed()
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
        self.confirmed = is_settled(ratio, margin) and not baseline.is_broken

    async def _is_still_right(self, entrant: Entrant[Stage]) -> bool:
        """A kernel with a data race may pass once and fail later."""
        configuration = entrant.item.configuration
        for _ in range(3):  # one that fails now and then has had those samples dropped, and may still win
            try:
                ruling = await self._field.gate.check(entrant.item)
            except Failed as failure:
                entrant.failed, entrant.failure = entrant.failed + 1, failure
                continue
            except SideEffect as effect:
                self._ledger.record(configuration, "error", str(effect))
                return False
            if ruling.status in ("wrong", "error") or (ruling.status == "unchecked" and self._job.is_strict):
                self._ledger.record(configuration, "wrong", f"it passed at first, and then {ruling.reason}")
                return False
            return True
        assert entrant.failure
        self._ledger.record(configuration, "error", entrant.failure.reason, entrant.failure.error)
        return False

    def is_sound(self, entrant: Entrant[Stage]) -> bool:
        status = self._ledger.trials[entrant.item.configuration.position].status
        return status in ("ok", "unchecked") and not entrant.is_broken

    def settle_for_leader(self) -> None:
        """After an interrupt."""
        leaders = [each for each in self.finalists or self._field.race.ranked() if self.is_sound(each)]
        self.winner = self.winner or next(iter(leaders), None)

    def record(self) -> None:
        """Bring the ledger up to date with the race."""
        field, race = self._field, self._field.race
        field.record_entrants()
        for entrant in (field.baseline, self.challenger):
            if entrant and entrant not in race.entrants:
                configuration = entrant.item.configuration
                self._ledger.record_times(
                    configuration, entrant, self._ledger.trials[configuration.position].reason
                )
        if field.baseline:
            configuration = field.baseline.item.configuration
            is_clean = (
                self._ledger.trials[configuration.position].status == "ok" and not field.baseline.failed
            )
            self._ledger.amend(configuration, reference=True, **({"reason": ""} if is_clean else {}))
        if winner := self.winner:
            field.undo_drift(winner)
            seconds = self._ledger.trials[winner.item.configuration.position].seconds
            if seconds and field.baseline and self.challenger and self.challenge:  # the fresh pairs know best
                other, power = (field.baseline, -1) if winner is self.challenger else (self.challenger, 1)
                self._ledger.rescale(other.item.configuration.position, seconds * self.challenge.ratio**power)
            for entrant in filter(self.is_sound, self.finalists):
                is_tied = race.is_tied(winner, entrant)
                if entrant is self.challenger and self.challenge:  # not shown to be slower on fresh pairs
                    is_tied = (self.challenge.low or 0) <= 1 + self._job.options.margin / 2
                self._ledger.amend(entrant.item.configuration, tied=is_tied)
            self._ledger.amend(winner.item.configuration, best=True, tied=False)
            if self.challenger is winner and field.baseline:
                self._ledger.amend(field.baseline.item.configuration, tied=False)
            if not self._ledger.trials[winner.item.configuration.position].failed and not field.gate.doubt:
                self._ledger.amend(winner.item.configuration, reason="")
        self._ledger.align()
