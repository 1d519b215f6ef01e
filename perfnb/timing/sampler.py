"""The paired sampler: short samples in rounds, in a fresh random order each round, until the data decide."""

from __future__ import annotations

import math
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from perfnb.model.budgets import Budget
from perfnb.model.options import Options
from perfnb.model.samples import Sample
from perfnb.stats.median import MedianSequence
from perfnb.stats.paired import PairedRatio, min_pairs

DEFAULT_SECONDS = 2.0
STRETCH_SECONDS = 60.0
LONE_SECONDS = 0.25
_SAMPLE_SECONDS = 0.0005  # shorter than a time slice, so that most samples are never preempted
_SAMPLES_PER_DOUBLING = 400  # batches grow on long measurements, which keeps the evidence small
_PRECISE_ROUNDS, _PRECISE_SECONDS = 30, 0.15  # the first interval is wide, and more rounds may be nearly free


class Timing(NamedTuple):
    wall_ns: int
    cpu_ns: int
    delay_ns: int | None


Take = Callable[[int, int], Awaitable[Timing]]
"""Times some runs of a variant: ``take(variant, runs)``."""


def stretch_rounds(variants: int) -> int:
    return min_pairs(variants) + 2


def all_pairs(variants: int) -> dict[tuple[int, int], PairedRatio]:
    """An empty ratio for each two variants, the earlier one first. They share one error rate."""
    pairs = list(combinations(range(variants), 2))
    return {pair: PairedRatio(len(pairs) + 1) for pair in pairs}


@dataclass
class Sampler:
    variants: int
    options: Options
    take: Take
    now: Callable[[], float]
    spent: float = 0.0
    """The seconds that earlier reruns have used of a cap."""
    seed: int | None = None

    def __post_init__(self) -> None:
        self.samples: list[Sample] = []
        """Whole rounds only, so that it is usable after an interrupt."""
        self.ratios = [PairedRatio(self.variants) for _ in range(self.variants - 1)]
        self._pairs = all_pairs(self.variants) if self.options.pairing == "all" else {}
        self._medians = [
            {key: MedianSequence() for key in ("time", "cpu", "lost")} for _ in range(self.variants)
        ]
        self._random = random.Random(self.seed)  # never the global one, which is the user's

    @property
    def rounds(self) -> int:
        return len(self.samples) // self.variants

    async def run(self, estimates: Sequence[float], after_round: Callable[[], Awaitable[None]]) -> None:
        """``estimates`` are the seconds that one run of each variant is expected to take."""
        await self._warm_up()
        began = self.now()
        batches = await self._batch_sizes(estimates)
        order = list(range(self.variants))
        per_doubling = max(_SAMPLES_PER_DOUBLING, stretch_rounds(1) * self.variants)  # for large tables
        while True:
            round_began = self.now()
            growth = 2 ** (len(self.samples) // per_doubling)
            self._random.shuffle(order)
            taken = []
            for variant in order:
                runs = max(1, round(batches[variant] * growth))
                taken.append(Sample(variant, self.rounds, runs, *await self.take(variant, runs)))
            self._add(taken)
            if self._should_stop(self.now() - began, self.now() - round_began):
                return
            await after_round()

    async def _warm_up(self) -> None:
        """The warm-up that the user asked for, which no cap on time cuts short."""
        for variant in range(self.variants):
            if self.options.warmup_runs:
                await self.take(variant, self.options.warmup_runs)
            if self.options.warmup_seconds:
                end = self.now() + self.options.warmup_seconds
                while self.now() < end:
                    await self.take(variant, 1)

    async def _batch_sizes(self, estimates: Sequence[float]) -> list[float]:
        """Warm up, and return how many runs of each variant fill a sample."""
        costs = []
        for variant, cost in enumerate(estimates):
            if cost < 10 * _SAMPLE_SECONDS:
                cost, runs = math.inf, 1
                for _ in range(6):
                    began = self.now()
                    await self.take(variant, runs)
                    cost = min(cost, max(self.now() - began, 1e-9) / runs)
                    runs = max(1, min(30 * runs, round(_SAMPLE_SECONDS / cost)))
            costs.append(cost)
        # Close rivals get the same batch, so that a sample's fixed cost cannot tilt their ratio.
        costs = [costs[0] if 1 / 3 < cost / costs[0] < 3 else cost for cost in costs]
        return [_SAMPLE_SECONDS / cost for cost in costs]

    def _add(self, taken: list[Sample]) -> None:
        self.samples += taken
        baseline, *others = ordered = sorted(taken)
        for ratio, sample in zip(self.ratios, others, strict=True):
            ratio.add(baseline.seconds, sample.seconds)
        for (earlier, later), ratio in self._pairs.items():
            ratio.add(ordered[earlier].seconds, ordered[later].seconds)
        for medians, sample in zip(self._medians, ordered, strict=True):
            medians["time"].add(sample.seconds)
            medians["cpu"].add(sample.cpu_seconds)
            medians["lost"].add(sample.lost_share or 0.0)

    def _should_stop(self, elapsed: float, round_seconds: float) -> bool:
        decided = self._budgets_decided()
        cap = self.options.max_seconds
        if cap is not None and self.spent + elapsed + round_seconds > cap:
            return True
        if self.options.pairing == "none":
            # Each case gets the time that it would get alone, but never leaves without an interval.
            enough = min(DEFAULT_SECONDS, LONE_SECONDS * self.variants)
            if decided and cap is None and elapsed > enough and self._medians[0]["time"].interval:
                return True
            decided &= self._fits_margin()
        elif self.variants > 1:
            ratios = (*self.ratios, *self._pairs.values())
            decided &= all(ratio.verdict(self.options.margin) != "inconclusive" for ratio in ratios)
            # A claim cannot pass on contended samples, and the disturbance may well be over soon.
            if decided and self.options.expect and elapsed + round_seconds <= DEFAULT_SECONDS:
                decided = all(medians["lost"].median <= self.options.margin for medians in self._medians)
        elif decided and cap is None and self.spent + elapsed + round_seconds > LONE_SECONDS:
            return True
        else:
            decided &= self._fits_margin()
        if decided:
            return self.rounds >= _PRECISE_ROUNDS or elapsed >= _PRECISE_SECONDS
        if cap is not None or elapsed + round_seconds <= DEFAULT_SECONDS:
            return False
        rivals = 1 if self.options.pairing == "none" else max(self.variants, len(self._pairs) + 1)
        missing = stretch_rounds(rivals) - self.rounds
        return missing <= 0 or elapsed + missing * elapsed / self.rounds > STRETCH_SECONDS

    def _budgets_decided(self) -> bool:
        has_baseline = self.variants > 1 and self.options.pairing != "none"
        judged = range(has_baseline, self.variants)
        return all(self._decides(budget, index) for budget in self.options.time_budgets for index in judged)

    def _decides(self, budget: Budget, variant: int) -> bool:
        medians = self._medians[variant]
        if budget.metric in medians:
            interval = medians[budget.metric].interval
        elif (work := self.options.work_of(variant).billions.get(budget.metric)) is None:
            return True  # no sample will measure it
        else:
            times = medians["time"].interval
            interval = times and (work / times[1], work / times[0])
        return interval is not None and budget.holds(*interval) is not None

    def _fits_margin(self) -> bool:
        allowed = 1 + self.options.margin
        return all(
            (interval := times.interval) is not None
            and times.median / allowed <= interval[0] <= interval[1] <= times.median * allowed
            for times in (medians["time"] for medians in self._medians)
        )
