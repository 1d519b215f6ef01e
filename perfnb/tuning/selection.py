"""Choosing the winner: a leader is checked again, and meets the reference on fresh pairs."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from perfnb.model.reasons import Kind, because
from perfnb.model.samples import Sample
from perfnb.model.tuning import Confirmation
from perfnb.stats.paired import PairedRatio, min_pairs
from perfnb.tuning.candidate import Candidate
from perfnb.tuning.errors import Failed, SideEffect
from perfnb.tuning.job import Job
from perfnb.tuning.pool import CandidatePool
from perfnb.tuning.trial_log import TrialLog

_PLAIN_GAIN_MARGINS = 5


def is_settled(ratio: PairedRatio, margin: float) -> bool:
    """Whether there is a verdict, or else enough pairs, and no sign in them of a gain over the margin."""
    if ratio.verdict(margin) != "inconclusive":
        return True
    return bool(ratio.ratio and ratio.interval and ratio.ratio * (1 + margin) >= 1)


class WinnerSelection:
    """Verify the fastest configuration against the reference. Partial results survive an interrupt."""

    def __init__(self, job: Job, pool: CandidatePool, log: TrialLog) -> None:
        self._job, self._pool, self._log = job, pool, log
        self.winner: Candidate | None = None
        self.challenger: Candidate | None = None
        """The leader that is timed in fresh pairs with the reference."""
        self.challenge: Confirmation | None = None
        self.confirmed = False
        self.samples: list[Sample] = []
        """Fresh ones: of the reference as variant 0, and of its challenger as variant 1."""
        self.finalists: list[Candidate] = []
        self._rechecked: Candidate | None = None

    async def disqualify_wrong_leaders(self) -> bool:
        """Check finalists again until one is still right, and say whether any was not."""
        found_wrong = False
        while self.finalists and not await self._is_still_right(self.finalists[0]):
            self._pool.disqualify(self.finalists.pop(0))
            found_wrong = True
        self._rechecked = next(iter(self.finalists), None)
        return found_wrong

    async def select(self, baseline: Candidate, ranked: Sequence[Candidate], deadline: float) -> None:
        """Choose between the baseline and the first of ``ranked`` that passes a second check."""
        race = self._pool.race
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
                raise self._pool.all_failed()
            self.winner = baseline
        winner, wanted = self.winner, max(min_pairs(2), self._job.settings.samples)
        await race.time_alone(winner, wanted, self.samples, deadline)
        if winner.is_broken:
            self.winner = None
            self.record()
            raise self._pool.all_failed()
        self.confirmed = winner is baseline and len(self.samples) >= wanted

    def _decide(self, baseline: Candidate, leader: Candidate, ratio: PairedRatio) -> None:
        margin, verdict = self._job.options.margin, ratio.verdict(self._job.options.margin)
        if ratio.ratio:
            low, high = ratio.interval or (None, None)
            self.challenge = Confirmation(leader.configuration.name, ratio.ratio, low, high, len(ratio))
        seen = (
            ratio.ratio
            or (leader.own and baseline.own and min(leader.own.values()) / min(baseline.own.values()))
            or 1.0
        )
        # Without a verdict, only a gain that noise could hardly explain beats the reference.
        wins = seen * (1 + margin * (1 if verdict == "faster" else _PLAIN_GAIN_MARGINS)) < 1
        self.winner = leader if wins or baseline.is_broken else baseline
        self.confirmed = is_settled(ratio, margin) and not baseline.is_broken

    async def _is_still_right(self, candidate: Candidate) -> bool:
        """Check its results again, since a kernel with a data race may pass once and fail later."""
        configuration = candidate.configuration
        for _ in range(3):  # one that fails now and then has had those samples dropped, and may still win
            try:
                result = await self._pool.checker.check(candidate.runner)
            except Failed as failed:
                candidate.failed, candidate.failure = candidate.failed + 1, failed.failure
                continue
            except SideEffect as effect:
                self._log.record(configuration, "error", effect.reason)
                return False
            if result.reason and (result.status != "unchecked" or self._job.is_strict):
                self._log.record(configuration, "wrong", because(Kind.FAILED_RECHECK, result.reason))
                return False
            return True
        assert candidate.failure
        self._log.record(configuration, "error", *candidate.failure)
        return False

    def is_sound(self, candidate: Candidate) -> bool:
        status = self._log.trials[candidate.configuration.position].status
        return status in ("ok", "unchecked") and not candidate.is_broken

    def settle_for_leader(self) -> None:
        """After an interrupt: take the fastest so far as the winner, unconfirmed."""
        self._pool.race.keep_unfinished_round()
        leaders = [each for each in self.finalists or self._pool.race.ranked() if self.is_sound(each)]
        self.winner = self.winner or next(iter(leaders), None)

    def _adopt_fresh_time(self, winner: Candidate) -> None:
        """Give the winner's trial the time that the card shows for it. The other trials follow its scale."""
        fresh = [each.seconds for each in self.samples if each.variant == (winner is self.challenger)]
        if fresh and not self._pool.race.by_kernels:
            self._log.rescale(winner.configuration.position, statistics.median(fresh))

    def record(self) -> None:
        """Bring the log up to date with the race."""
        pool, race = self._pool, self._pool.race
        pool.record_candidates()
        for candidate in (pool.baseline, self.challenger):
            if candidate and candidate not in race.candidates:
                self._log.record_times(candidate, self._log.reasons[candidate.configuration.position])
        if pool.baseline:
            configuration = pool.baseline.configuration
            self._log.amend(configuration, reference=True)
            if self._log.trials[configuration.position].status == "ok" and not pool.baseline.failed:
                self._log.set_reason(configuration, None)
        if winner := self.winner:
            self._adopt_fresh_time(winner)
            pool.undo_drift(winner)
            seconds = self._log.trials[winner.configuration.position].seconds
            if (
                seconds and pool.baseline and self.challenger and self.challenge
            ):  # their ratio is the most exact
                other, power = (pool.baseline, -1) if winner is self.challenger else (self.challenger, 1)
                self._log.rescale(other.configuration.position, seconds * self.challenge.ratio**power)
            for candidate in filter(self.is_sound, self.finalists):
                is_tied = race.is_tied(winner, candidate)
                if candidate is self.challenger and self.challenge:  # not shown to be slower on fresh pairs
                    is_tied = (self.challenge.low or 0) <= 1 + self._job.options.margin / 2
                self._log.amend(candidate.configuration, tied=is_tied)
            self._log.amend(winner.configuration, best=True, tied=False)
            if self.challenger is winner and pool.baseline:
                self._log.amend(pool.baseline.configuration, tied=False)
            if not self._log.trials[winner.configuration.position].failed and not pool.checker.doubt:
                self._log.set_reason(winner.configuration, None)
        self._log.align()
