"""Finding the fastest candidate by successive halving: time them all, drop the slower half, and repeat.

Candidates enter in groups, called heats, and those that are left after all heats meet in a final.
Dropping one saves time and claims nothing. The claim, that the winner beats the reference, comes from
fresh pairs and a confidence sequence.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable

from perfnb.model.reasons import Kind, Reason
from perfnb.model.samples import Sample
from perfnb.stats.paired import PairedRatio, min_pairs
from perfnb.timing.runner import Timing
from perfnb.timing.sampler import Round, Sampler
from perfnb.tuning.candidate import Candidate
from perfnb.tuning.settings import Settings

MAX_FINALISTS = 16
CONTENDERS = MAX_FINALISTS // 2
"""So many get ``--samples``, half as many get twice that, and so on."""
_FAR_BEHIND = 1.5
_STALL = 2.0  # a change of speed that is no noise
_MAX_ADJUSTED_ROUNDS = 40
_SPARE_SECONDS, _SPARE_PAIRS = 0.15, 40  # after a verdict on cheap code, these narrow the interval
_CONFIRM_SECONDS, _MAX_PAIRS = 2.0, 200


class Race:
    """Times candidates beside each other, and drops those that cannot win."""

    def __init__(self, settings: Settings, margin: float, sampler: Sampler[Candidate]) -> None:
        self.settings, self.margin = settings, margin
        self.candidates: list[Candidate] = []
        """Those that are still in. The sampler reads this very list, so it is changed in place."""
        self.dropped: list[tuple[Candidate, Reason | None]] = []
        """Those that have left and why, until the caller takes them."""
        self.anchor: Candidate | None = None
        """A candidate that runs in every round, however slow."""
        self.by_kernels = False
        """Whether a candidate's times are those of its kernels."""
        self.unclocked: tuple[str, str] | None = None
        """Where they are: the name of one that gave a sample without a kernel time, and the cause."""
        self.least_wall_seconds = math.inf
        """The quickest run of any, by the wall clock."""
        self._sampler, self._now = sampler, sampler.now
        self._round = 0
        self._incumbent: Candidate | None = None
        """The best of the earlier heats. A stall or two in this one must not undo all that it has shown."""
        self._slowdowns: dict[int, float] = {}
        """By round: how slow the machine was, going by the candidates that had run before."""

    def adjusted_seconds(self, candidate: Candidate) -> float:
        """Its time with the machine's drift taken out, so that it compares with one from another heat."""
        times = self._adjusted(candidate)
        return _middle_mean(times) if len(times) > 2 else min(times)

    def ranked(self) -> list[Candidate]:
        """Those that have a time, the fastest first."""
        return sorted((each for each in self.candidates if each.own), key=self.adjusted_seconds)

    def samples_due(self, count: int) -> int:
        """The samples that each of so many finalists gets before the slower half is dropped."""
        return math.ceil(self.settings.samples * CONTENDERS / max(count, 3))

    async def heat(self, newcomers: Iterable[Candidate], deadline: float, room: int = MAX_FINALISTS) -> None:
        """Warm the newcomers up beside those still in, and keep at most ``room`` of them all."""
        self._incumbent = next(iter(self.ranked()), None)
        self.candidates += newcomers
        entered, first_round = len(self.candidates), self._round

        def is_narrowed(taken: Round[Candidate]) -> bool:
            self._add_round(taken)
            count, is_late = self._round - first_round, self._now() > deadline
            if count == 1 and self.settings.warmups <= Settings().warmups:
                self._spare_warm_ups(room)
            if count < max(2, self.settings.warmups - 1) and not is_late:
                return False
            allowed = room if is_late else max(room, entered >> count)
            self._drop_clear_losers()
            self._keep(allowed)
            return len(self.candidates) <= room or allowed == room

        await self._sampler.run(self.candidates, is_narrowed)
        self._incumbent = None

    async def final(self, deadline: float) -> list[Candidate]:
        """Halve the finalists until two are left. Returns those that got ``--samples``, the fastest first."""
        wanted = self.settings.samples
        finished: list[Candidate] = []

        def is_ranked(taken: Round[Candidate]) -> bool:
            self._add_round(taken)
            self._drop_clear_losers()
            if not self.candidates or self._now() > deadline:
                return True
            leader, *rest = ranked = self.ranked()
            fewest = min(len(each.times) for each in ranked)
            if fewest >= wanted and all(
                self.paired_ratio(leader, each).verdict(self.margin) != "inconclusive" for each in rest
            ):
                return True
            if fewest < self.samples_due(len(ranked)):
                return False
            if len(ranked) > CONTENDERS:
                self._keep(CONTENDERS)
                return False
            half = max(2, len(ranked) // 2)
            behind = [each for each in ranked[half:] if each is not self.anchor]
            finished[:0] = behind  # they may yet be called tied
            self.candidates[:] = [each for each in ranked if each not in behind]
            return not behind

        if self._now() <= deadline:
            await self._sampler.run(self.candidates, is_ranked)
        for candidate in [candidate for candidate in self.candidates if not candidate.own]:
            self._drop(candidate, None)
        self.candidates[:] = (*self.ranked(), *finished)
        return list(self.candidates)

    async def confirm(
        self, reference: Candidate, leader: Candidate, samples: list[Sample], deadline: float
    ) -> PairedRatio:
        """Time fresh pairs until there is a verdict, and add them to ``samples``."""
        ratio = PairedRatio(2)
        least = max(min_pairs(2), self.settings.samples)

        def is_confirmed(taken: Round[Candidate]) -> bool:
            timings = self._record(taken)
            if len(timings) < 2:
                return True
            samples.extend(
                timing.as_sample(int(each is leader), len(ratio)) for each, timing in timings.items()
            )
            ratio.add(*(self._clocked(timings[each]).seconds for each in (reference, leader)))
            if self._now() > deadline:
                return True
            if len(ratio) >= least and ratio.verdict(self.margin) != "inconclusive":
                return taken.elapsed > _SPARE_SECONDS or len(ratio) >= _SPARE_PAIRS
            return len(ratio) >= 2 * least and (len(ratio) >= _MAX_PAIRS or taken.elapsed > _CONFIRM_SECONDS)

        if self._now() <= deadline:
            await self._sampler.run([reference, leader], is_confirmed)
        return ratio

    async def time_alone(
        self, candidate: Candidate, count: int, samples: list[Sample], deadline: float = math.inf
    ) -> None:
        """Add its samples to the list, as variant 0, until that holds ``count``."""

        def has_enough(taken: Round[Candidate]) -> bool:
            samples.extend([timing.as_sample(0, len(samples)) for timing in self._record(taken).values()])
            return len(samples) >= count or candidate.is_broken or self._now() > deadline

        if len(samples) < count and self._now() <= deadline:
            await self._sampler.run([candidate], has_enough)

    def keep_unfinished_round(self) -> None:
        """After an interrupt: give a time to the newcomers that have run, but in no whole round."""
        for candidate in self.candidates:
            if candidate.latest and not candidate.own:
                latest = self._clocked(candidate.latest)
                candidate.own[self._round] = latest.own_seconds
                candidate.early.append(latest.seconds)

    def paired_ratio(self, leader: Candidate, other: Candidate) -> PairedRatio:
        """The other's time over the leader's, from the rounds in which both ran."""
        return PairedRatio(
            2, ((leader.own[n], seconds) for n, seconds in other.own.items() if n in leader.own)
        )

    def is_tied(self, leader: Candidate, other: Candidate) -> bool:
        """Not shown to be slower, and typically close."""
        ratio = self.paired_ratio(leader, other)
        if ratio.ratio is None or len(other.times) < self.settings.samples:
            return False
        return ratio.verdict(self.margin) != "slower" and ratio.ratio <= 1 + 2 * self.margin

    def _adjusted(self, candidate: Candidate) -> list[float]:
        rounds = [number for number in candidate.own if number in self._slowdowns][-_MAX_ADJUSTED_ROUNDS:]
        return [candidate.own[n] / self._slowdowns[n] for n in rounds] or list(candidate.own.values())

    def _clocked(self, timing: Timing) -> Timing:
        """By the clock that ranks. Where that gave no reading, the race is void: see ``unclocked``."""
        if self.by_kernels and timing.kernel_ns:
            return timing._replace(wall_ns=timing.kernel_ns, cpu_ns=0, delay_ns=0)
        return timing

    def _record(self, taken: Round[Candidate]) -> dict[Candidate, Timing]:
        """Add a round's times to its candidates, and return those that have one."""
        timings = {candidate: timing for candidate, timing in taken.timings.items() if timing}
        for candidate, timing in timings.items():
            is_warm = candidate.taken >= self.settings.warmups
            (candidate.times if is_warm else candidate.early).append(self._clocked(timing).seconds)
            if self.by_kernels and not timing.kernel_ns:
                self.unclocked = candidate.configuration.name, candidate.runner.kernel_gap
            self.least_wall_seconds = min(self.least_wall_seconds, timing.seconds)
            candidate.taken += 1
        return timings

    def _add_round(self, taken: Round[Candidate]) -> None:
        number, timings = self._round, self._record(taken)
        self._round += 1
        for candidate in taken.timings:
            if candidate in timings:
                candidate.own[number] = self._clocked(timings[candidate]).own_seconds
            else:
                self._drop(candidate, None)
        known = [
            each.own[number] / self.adjusted_seconds(each) for each in self.candidates if len(each.own) > 1
        ]
        last = self._slowdowns.get(number - 1, 1.0)
        # Where few have run before, a stall of theirs would make every newcomer look quick.
        most = last * _STALL if len(known) < CONTENDERS else math.inf
        self._slowdowns[number] = min(statistics.median([last, *known]), most)

    def _spare_warm_ups(self, room: int) -> None:
        """Drop those far behind in both of their first two runs, unless the two show them warming up."""
        ranked = self.ranked()
        for candidate in ranked[room:]:
            first, second = candidate.estimate, candidate.own[self._round - 1]
            bar = _FAR_BEHIND * ranked[1].own[self._round - 1]  # the best single sample may be luck
            if first and candidate.taken == 2 and bar < min(first, second) and first < _STALL * second:
                self._drop(candidate, Kind.DROPPED_EARLY)

    def _drop_clear_losers(self) -> None:
        """Drop those whose quickest sample is behind the leader's typical one. Few samples get slack."""
        ranked = self.ranked()
        typical = self.adjusted_seconds(ranked[0]) if ranked else 0.0
        for candidate in ranked[1:]:
            times = self._adjusted(candidate)
            slack = self.margin + (_FAR_BEHIND - 1) / max(1, len(times) - 1) ** 2
            if len(times) > 1 and min(times) > (1 + slack) * typical:
                is_sampled = len(candidate.times) >= self.settings.samples
                self._drop(candidate, Kind.SLOWER if is_sampled else Kind.DROPPED_EARLY)

    def _keep(self, count: int) -> None:
        for candidate in self.ranked()[count:]:
            self._drop(candidate, Kind.DROPPED_EARLY)

    def _drop(self, candidate: Candidate, why: Kind | None) -> None:
        if candidate not in (self.anchor, self._incumbent) or candidate.is_broken:
            self.candidates.remove(candidate)
            self.dropped.append((candidate, Reason(why) if why else None))


def _middle_mean(values: list[float]) -> float:
    """The mean of the middle half. Like a median it ignores spikes, and it needs fewer samples."""
    cut = math.ceil(len(values) / 4)
    return statistics.fmean(sorted(values)[cut:-cut])
