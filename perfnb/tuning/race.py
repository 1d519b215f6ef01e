"""Racing: short samples in shuffled rounds, in which clear losers drop out early.

Dropping out is a matter of economy and makes no claim, so it goes by a rule of thumb: a
configuration is out once even its quickest sample is well behind the leader's typical one. The
claim, that the winner beats the reference, comes from fresh pairs and a confidence sequence.
"""

from __future__ import annotations

import itertools
import math
import random
import statistics
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from perfnb.model.samples import Sample
from perfnb.stats.paired import PairedRatio, min_pairs
from perfnb.timing.sampler import Timing
from perfnb.tuning.faults import Failed
from perfnb.tuning.settings import Settings

T = TypeVar("T")

MAX_FINALISTS = 16
_SAMPLE_SECONDS = 0.0005
_MAX_FAILURES = 5  # in a row
_FIRST_SLACK = 0.10
_KEPT_SHARE = 0.4
_HOPELESS, _STEADY = 1.5, 2.0
_SPARE_SECONDS, _SPARE_ROUNDS = 0.15, 40  # of cheap code, more rounds are nearly free
_USUAL_WARM_UPS = 3
_PLAY_OFF = 3
_MIN_WITNESSES, _MAX_SLOWING = 5, 2.0
_MAX_LEVEL_ROUNDS = 40
_CONFIRM_SECONDS, _MAX_PAIRS = 2.0, 200


def own_ns(timing: Timing | Sample) -> float:
    """The time less what other processes took, but never less than the code itself used.

    A wait while inputs were being put back is shared out over the sample, which may have lost nothing.
    """
    wall_ns = timing.wall_ns
    return max(wall_ns - (timing.delay_ns or 0), min(wall_ns, timing.cpu_ns), wall_ns / 100)


@dataclass(eq=False)
class Entrant(Generic[T]):
    item: T
    gate_seconds: float | None = None
    """Its first run, which was traced and so is only a rough guide."""
    runs: int = 0
    """In one sample. Zero until it is known."""
    taken: int = 1
    """Its samples so far, of which the gate's run was the first."""
    early: list[float] = field(default_factory=list)
    """The seconds a run in its warm-ups."""
    times: list[float] = field(default_factory=list)
    """And after them."""
    own: dict[int, float] = field(default_factory=dict)
    """By round: the seconds a run, less the time that other processes took."""
    failed: int = 0
    failing: int = 0
    failure: Failed | None = None

    @property
    def is_broken(self) -> bool:
        return self.failing >= _MAX_FAILURES


@dataclass
class Race(Generic[T]):
    take: Callable[[T, int], Awaitable[Timing]]
    """Raises ``Failed``."""
    drop: Callable[[Entrant[T], str], None]
    """Told of each entrant that leaves the race, and why."""
    after_sample: Callable[[], Awaitable[None]]
    now: Callable[[], float]
    settings: Settings
    margin: float
    entrants: list[Entrant[T]] = field(default_factory=list)
    pacer: Entrant[T] | None = None
    """An entrant that runs in every round, however slow."""
    seed: int | None = None

    def __post_init__(self) -> None:
        self._random = random.Random(self.seed)
        self._round = self._first_round = 0
        self._champion: Entrant[T] | None = None
        """The best of the earlier heats. A stall or two in this one must not undo all that it has shown."""
        self._paces: dict[int, float] = {}
        """By round: how slow the machine was, going by the entrants that had run before."""

    def level(self, entrant: Entrant[T]) -> float:
        """Its time with the machine's drift taken out, so that it compares with one from another heat."""
        rounds = [number for number in entrant.own if number in self._paces][-_MAX_LEVEL_ROUNDS:]
        times = [entrant.own[number] / self._paces[number] for number in rounds] or list(entrant.own.values())
        return statistics.median(times) if len(times) > 2 else min(times)

    def ranked(self) -> list[Entrant[T]]:
        """Those that have a time, the fastest first. Each sample counts against its own round."""
        timed = [entrant for entrant in self.entrants if entrant.own]
        current = [entrant for entrant in timed if max(entrant.own) >= self._first_round]
        whole = set.intersection(*(set(entrant.own) for entrant in current)) if current else set()
        whole = {number for number in whole if number >= self._first_round}
        if len(current) < len(timed) or len(whole) < 3:
            return sorted(timed, key=self.level)
        typical = {number: statistics.median(entrant.own[number] for entrant in timed) for number in whole}
        return sorted(timed, key=lambda e: statistics.median(e.own[n] / typical[n] for n in whole))

    async def heat(self, newcomers: Iterable[Entrant[T]], deadline: float, room: int = MAX_FINALISTS) -> None:
        """Warm the newcomers up beside those still in, and keep at most ``room`` of them all."""
        self._champion = min((each for each in self.entrants if each.own), key=self.level, default=None)
        self.entrants += newcomers
        self._first_round = self._round  # the machine's speed drifts, so older samples no longer count
        least = max(2, self.settings.warmups - 1)
        allowed = len(self.entrants)
        for count in itertools.count(1):
            await self._one_round()
            if count == 1 and self.settings.warmups <= _USUAL_WARM_UPS:
                self._drop_hopeless(room)
            if count >= least or self.now() > deadline:
                self._drop_losers()
                # Noise makes few losers clear, and must not make the search as long as an exhaustive one.
                allowed = room if self.now() > deadline else max(room, math.ceil(allowed * _KEPT_SHARE))
                self._keep(allowed)
                if len(self.entrants) <= room or allowed == room:
                    self._champion = None
                    return

    async def final(self, deadline: float) -> list[Entrant[T]]:
        """Give the contenders their samples, and return them, the fastest first."""
        began, wanted, finished = self.now(), self.settings.samples, []
        for count in range(1, 6 * max(wanted, _SPARE_ROUNDS)):
            if not self.entrants or self.now() > deadline:
                break
            await self._one_round()
            self._drop_losers()
            fewest = min((len(entrant.times) for entrant in self.entrants), default=0)
            if wanted / 2 <= fewest < wanted and self.now() - began > _SPARE_SECONDS:
                self._keep(MAX_FINALISTS // 2)
            if fewest < wanted:
                continue
            leader, *rest = self.ranked()
            if all(self.against(leader, entrant).verdict(self.margin) == "same" for entrant in rest):
                break
            if self.now() - began < _SPARE_SECONDS and count < _SPARE_ROUNDS:
                continue
            if len(leader.times) >= 3 * wanted:
                break
            # Those behind have had their samples, and may yet be called tied.
            finished += rest[_PLAY_OFF - 1 if len(leader.times) < 2 * wanted else 1 :]
            self.entrants = [each for each in self.entrants if each not in finished or each is self.pacer]
        for entrant in [entrant for entrant in self.entrants if not entrant.own]:
            self._drop(entrant, "")
        self.entrants = list(dict.fromkeys((*self.ranked(), *finished)))
        return list(self.entrants)

    async def confirm(
        self, reference: Entrant[T], leader: Entrant[T], samples: list[Sample], deadline: float
    ) -> PairedRatio:
        """Time fresh pairs until there is a verdict, and add them to ``samples``."""
        began, ratio, order = self.now(), PairedRatio(2), list(enumerate((reference, leader)))
        least = max(min_pairs(2), self.settings.samples if len(leader.times) < self.settings.samples else 0)
        while not (reference.is_broken or leader.is_broken or self.now() > deadline):
            self._random.shuffle(order)
            taken = [await self.sample(entrant, index, len(ratio)) for index, entrant in order]
            if pair := None not in taken and [sample for sample in taken if sample]:
                samples += pair
                ratio.add(*(sample.seconds for sample in sorted(pair)))
            elapsed = self.now() - began
            if len(ratio) >= least and ratio.verdict(self.margin) != "inconclusive":
                if elapsed > _SPARE_SECONDS or len(ratio) >= _SPARE_ROUNDS:
                    break
            elif len(ratio) >= _MAX_PAIRS or (len(ratio) >= 2 * least and elapsed > _CONFIRM_SECONDS):
                break
        return ratio

    def against(self, leader: Entrant[T], other: Entrant[T]) -> PairedRatio:
        return PairedRatio(
            2, ((leader.own[n], seconds) for n, seconds in other.own.items() if n in leader.own)
        )

    def is_tied(self, leader: Entrant[T], other: Entrant[T]) -> bool:
        """Not shown to be slower, and typically close."""
        ratio = self.against(leader, other)
        if ratio.ratio is None or len(other.times) < self.settings.samples:
            return False
        return ratio.verdict(self.margin) != "slower" and ratio.ratio <= 1 + 2 * self.margin

    async def sample(self, entrant: Entrant[T], variant: int = 0, number: int = 0) -> Sample | None:
        """A sample that fails is dropped and counted."""
        try:
            runs = entrant.runs or await self._batch_size(entrant)
            timing = await self.take(entrant.item, runs) if entrant.runs else self._first
            entrant.runs = runs
        except Failed as failure:
            entrant.failed, entrant.failing, entrant.failure = (
                entrant.failed + 1,
                entrant.failing + 1,
                failure,
            )
            entrant.runs = 1  # a long batch of code that sometimes fails might never get through
            await self.after_sample()
            return None
        sample = Sample(variant, number, runs, *timing)
        (entrant.early if entrant.taken < self.settings.warmups else entrant.times).append(sample.seconds)
        entrant.taken, entrant.failing = entrant.taken + 1, 0
        await self.after_sample()
        return sample

    async def _batch_size(self, entrant: Entrant[T]) -> int:
        """How many runs fill a sample. The last attempt is the entrant's first sample."""
        runs = 1
        for attempt in range(5):
            began = self.now()
            self._first = await self.take(entrant.item, runs)
            # Putting inputs back takes time too, but so does the first take's own set-up.
            seconds = self._first.wall_ns / 1e9 if runs == 1 else self.now() - began
            if seconds >= _SAMPLE_SECONDS / 2 or attempt == 4:
                break
            runs = min(30 * runs, round(runs * _SAMPLE_SECONDS / max(seconds, 1e-9)))
        return runs

    async def _one_round(self) -> None:
        number, order = self._round, list(self.entrants)
        self._round += 1
        self._random.shuffle(order)
        for entrant in order:
            while not (sample := await self.sample(entrant)) and not entrant.is_broken:
                pass
            if sample:
                entrant.own[number] = own_ns(sample) / 1e9 / sample.runs
            else:
                self._drop(entrant, "")
        known = [each.own[number] / self.level(each) for each in self.entrants if len(each.own) > 1]
        last = self._paces.get(number - 1, 1.0)
        # Where few have run before, a stall of theirs would make every newcomer look quick.
        most = last * _MAX_SLOWING if len(known) < _MIN_WITNESSES else math.inf
        self._paces[number] = min(statistics.median(known), most) if known else last

    def _drop_hopeless(self, room: int) -> None:
        """Spare the last warm-up of those far behind in both runs, unless the two show them warming up."""
        ranked = sorted(self.entrants, key=lambda entrant: entrant.own[self._round - 1])
        for entrant in ranked[room:]:
            first, second = entrant.gate_seconds, entrant.own[self._round - 1]
            bar = _HOPELESS * ranked[1].own[self._round - 1]  # the best single sample may be luck
            if first and entrant.taken == 2 and bar < min(first, second) and first < _STEADY * second:
                self._drop(entrant, "dropped early")

    def _drop_losers(self) -> None:
        recent = {
            entrant: [seconds for number, seconds in entrant.own.items() if number >= self._first_round]
            for entrant in self.entrants
        }
        count = min(map(len, recent.values()), default=0)
        if count < 2 or len(recent) < 2:
            return
        steps = sorted(
            abs(math.log(new / old)) for times in recent.values() for old, new in itertools.pairwise(times)
        )
        noise = steps[len(steps) * 3 // 4]
        leader = min(recent, key=lambda entrant: statistics.median(recent[entrant]))
        typical = statistics.median(recent[leader])
        bar = typical * math.exp(self.margin + (_FIRST_SLACK + 2 * noise) / (count - 1))
        for entrant, times in recent.items():
            behind = count >= min_pairs(2) and self.against(leader, entrant).verdict(self.margin) == "slower"
            if min(times) > bar or (behind and len(entrant.times) >= self.settings.samples):
                self._drop(
                    entrant, "slower" if len(entrant.times) >= self.settings.samples else "dropped early"
                )

    def _keep(self, count: int) -> None:
        for entrant in self.ranked()[count:]:
            self._drop(entrant, "dropped early")

    def _drop(self, entrant: Entrant[T], why: str) -> None:
        if entrant not in (self.pacer, self._champion) or entrant.is_broken:
            self.entrants.remove(entrant)
            self.drop(entrant, why)
