"""Racing: short samples in shuffled rounds, in which clear losers drop out early.

Configurations enter in groups, called heats, and those that are left after all heats meet in a final.
Dropping out is a matter of economy and makes no claim, so it goes by a rule of thumb: a
configuration is out once even its quickest sample is well behind the leader's typical one. The
claim, that the winner beats the reference, comes from fresh pairs and a confidence sequence.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from perfnb.model.reasons import Kind, Reason
from perfnb.model.samples import Sample
from perfnb.stats.paired import PairedRatio, min_pairs
from perfnb.timing.runner import Timing
from perfnb.timing.sampler import Round, Sampler
from perfnb.tuning.errors import Failed, Failure
from perfnb.tuning.runner import ConfigurationRunner
from perfnb.tuning.settings import Settings
from perfnb.tuning.space import Configuration

MAX_FINALISTS = 16
_MAX_FAILURES = 5  # in a row
_FIRST_SLACK = 0.10
_KEPT_SHARE = 0.4
_HOPELESS, _STEADY = 1.5, 2.0
_SPARE_SECONDS, _SPARE_ROUNDS = 0.15, 40  # of cheap code, more rounds are nearly free
_USUAL_WARM_UPS = 3
_MAX_LEADERS = 3  # that get more than the samples asked for
_MIN_KNOWN, _MAX_SLOWING = 5, 2.0
_MAX_ADJUSTED_ROUNDS = 40
_CONFIRM_SECONDS, _MAX_PAIRS = 2.0, 200


@dataclass(eq=False)
class Candidate:
    """A configuration that passed its check, and its times. A failed sample is counted and retaken."""

    runner: ConfigurationRunner
    taken: int = 1
    """Its samples so far, of which the checked run was the first."""
    early: list[float] = field(default_factory=list)
    """The seconds per run in each warm-up."""
    times: list[float] = field(default_factory=list)
    """The seconds per run in each later sample."""
    own: dict[int, float] = field(default_factory=dict)
    """By round: the seconds per run, less the time that other processes took."""
    latest: Timing | None = None
    """Its last timing, even if that calibrated it or its round was never finished."""
    samples: list[Sample] = field(default_factory=list)
    """All its timings, by both clocks."""
    failed: int = 0
    failure: Failure | None = None
    is_broken: bool = False
    """Whether it failed too often in a row."""

    @property
    def configuration(self) -> Configuration:
        return self.runner.configuration

    @property
    def estimate(self) -> float | None:
        """The seconds of its first run, which was traced and so is only a rough guide."""
        return self.runner.estimate

    async def time(self, runs: int) -> Timing | None:
        for _ in range(0 if self.is_broken else _MAX_FAILURES):
            try:
                # A long batch of code that sometimes fails might never get through.
                self.latest = await self.runner.time(1 if self.failure else runs)
                self.samples.append(self.latest.as_sample(0, len(self.samples)))
                return self.latest
            except Failed as failed:
                self.failed, self.failure = self.failed + 1, failed.failure
        self.is_broken = True
        return None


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
        self._round = self._first_round = 0
        self._incumbent: Candidate | None = None
        """The best of the earlier heats. A stall or two in this one must not undo all that it has shown."""
        self._slowdowns: dict[int, float] = {}
        """By round: how slow the machine was, going by the candidates that had run before."""

    def adjusted_seconds(self, candidate: Candidate) -> float:
        """Its time with the machine's drift taken out, so that it compares with one from another heat."""
        rounds = [number for number in candidate.own if number in self._slowdowns][-_MAX_ADJUSTED_ROUNDS:]
        times = [candidate.own[number] / self._slowdowns[number] for number in rounds] or list(
            candidate.own.values()
        )
        return statistics.median(times) if len(times) > 2 else min(times)

    def ranked(self) -> list[Candidate]:
        """Those that have a time, the fastest first. Each sample counts against its own round."""
        timed = [candidate for candidate in self.candidates if candidate.own]
        current = [candidate for candidate in timed if max(candidate.own) >= self._first_round]
        whole = set.intersection(*(set(candidate.own) for candidate in current)) if current else set()
        whole = {number for number in whole if number >= self._first_round}
        if len(current) < len(timed) or len(whole) < 3:
            return sorted(timed, key=self.adjusted_seconds)
        typical = {
            number: statistics.median(candidate.own[number] for candidate in timed) for number in whole
        }
        return sorted(timed, key=lambda each: statistics.median(each.own[n] / typical[n] for n in whole))

    async def heat(self, newcomers: Iterable[Candidate], deadline: float, room: int = MAX_FINALISTS) -> None:
        """Warm the newcomers up beside those still in, and keep at most ``room`` of them all."""
        self._incumbent = min(
            (each for each in self.candidates if each.own), key=self.adjusted_seconds, default=None
        )
        self.candidates += newcomers
        self._first_round = self._round  # the machine's speed drifts, so older samples no longer count
        allowed = len(self.candidates)

        def is_narrowed(taken: Round[Candidate]) -> bool:
            nonlocal allowed
            self._add_round(taken)
            count, is_late = self._round - self._first_round, self._now() > deadline
            if count == 1 and self.settings.warmups <= _USUAL_WARM_UPS:
                self._drop_hopeless(room)
            if count < max(2, self.settings.warmups - 1) and not is_late:
                return False
            self._drop_losers()
            # Noise makes few losers clear, and must not make the search as long as an exhaustive one.
            allowed = room if is_late else max(room, math.ceil(allowed * _KEPT_SHARE))
            self._keep(allowed)
            return len(self.candidates) <= room or allowed == room

        await self._sampler.run(self.candidates, is_narrowed)
        self._incumbent = None

    async def final(self, deadline: float) -> list[Candidate]:
        """Give the contenders their samples, and return them, the fastest first."""
        wanted, first_round = self.settings.samples, self._round
        finished: list[Candidate] = []

        def is_ranked(taken: Round[Candidate]) -> bool:
            self._add_round(taken)
            self._drop_losers()
            count = self._round - first_round
            must_stop = self._now() > deadline or count >= 6 * max(wanted, _SPARE_ROUNDS)
            fewest = min((len(candidate.times) for candidate in self.candidates), default=0)
            if wanted / 2 <= fewest < wanted and taken.elapsed > _SPARE_SECONDS:
                self._keep(MAX_FINALISTS // 2)
            if fewest < wanted:
                return must_stop
            leader, *rest = self.ranked()
            if all(self.paired_ratio(leader, candidate).verdict(self.margin) == "same" for candidate in rest):
                return True
            if taken.elapsed < _SPARE_SECONDS and count < _SPARE_ROUNDS:
                return must_stop
            if len(leader.times) >= 3 * wanted:
                return True
            # Those behind have had their samples, and may yet be called tied.
            finished.extend(rest[_MAX_LEADERS - 1 if len(leader.times) < 2 * wanted else 1 :])
            self.candidates[:] = [c for c in self.candidates if c not in finished or c is self.anchor]
            return must_stop

        if self._now() <= deadline:
            await self._sampler.run(self.candidates, is_ranked)
        for candidate in [candidate for candidate in self.candidates if not candidate.own]:
            self._drop(candidate, None)
        self.candidates[:] = dict.fromkeys((*self.ranked(), *finished))
        return list(self.candidates)

    async def confirm(
        self, reference: Candidate, leader: Candidate, samples: list[Sample], deadline: float
    ) -> PairedRatio:
        """Time fresh pairs until there is a verdict, and add them to ``samples``."""
        ratio, wanted = PairedRatio(2), self.settings.samples
        least = max(min_pairs(2), wanted if len(leader.times) < wanted else 0)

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
                return taken.elapsed > _SPARE_SECONDS or len(ratio) >= _SPARE_ROUNDS
            return len(ratio) >= _MAX_PAIRS or (len(ratio) >= 2 * least and taken.elapsed > _CONFIRM_SECONDS)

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
        most = last * _MAX_SLOWING if len(known) < _MIN_KNOWN else math.inf
        self._slowdowns[number] = min(statistics.median(known), most) if known else last

    def _drop_hopeless(self, room: int) -> None:
        """Spare the last warm-up of those far behind in both runs, unless the two show them warming up."""
        ranked = sorted(self.candidates, key=lambda candidate: candidate.own[self._round - 1])
        for candidate in ranked[room:]:
            first, second = candidate.estimate, candidate.own[self._round - 1]
            bar = _HOPELESS * ranked[1].own[self._round - 1]  # the best single sample may be luck
            if first and candidate.taken == 2 and bar < min(first, second) and first < _STEADY * second:
                self._drop(candidate, Kind.DROPPED_EARLY)

    def _drop_losers(self) -> None:
        recent = {
            candidate: [seconds for number, seconds in candidate.own.items() if number >= self._first_round]
            for candidate in self.candidates
        }
        count = min(map(len, recent.values()), default=0)
        if count < 2 or len(recent) < 2:
            return
        steps = sorted(
            abs(math.log(new / old)) for times in recent.values() for old, new in itertools.pairwise(times)
        )
        noise = steps[len(steps) * 3 // 4]
        leader = min(recent, key=lambda candidate: statistics.median(recent[candidate]))
        typical = statistics.median(recent[leader])
        bar = typical * math.exp(self.margin + (_FIRST_SLACK + 2 * noise) / (count - 1))
        for candidate, times in recent.items():
            behind = (
                count >= min_pairs(2)
                and self.paired_ratio(leader, candidate).verdict(self.margin) == "slower"
            )
            if min(times) > bar or (behind and len(candidate.times) >= self.settings.samples):
                self._drop(
                    candidate,
                    Kind.SLOWER if len(candidate.times) >= self.settings.samples else Kind.DROPPED_EARLY,
                )

    def _keep(self, count: int) -> None:
        for candidate in self.ranked()[count:]:
            self._drop(candidate, Kind.DROPPED_EARLY)

    def _drop(self, candidate: Candidate, why: Kind | None) -> None:
        if candidate not in (self.anchor, self._incumbent) or candidate.is_broken:
            self.candidates.remove(candidate)
            self.dropped.append((candidate, Reason(why) if why else None))
