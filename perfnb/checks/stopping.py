"""When a check has enough samples: the data have decided, or the time is up."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from itertools import combinations
from typing import Any, Generic

from perfnb.model.budgets import Budget
from perfnb.model.kernel_time import KERNEL_TIME
from perfnb.model.options import Options
from perfnb.model.samples import Sample
from perfnb.stats.contention import outweighs_contention
from perfnb.stats.median import MedianSequence
from perfnb.stats.paired import PairedRatio, min_pairs
from perfnb.timing.sampler import Round, T

DEFAULT_SECONDS = 2.0
_FRESH_COPIES_SECONDS, _PROMISING_SECONDS = 8.0, 30.0
"""The time allowed where each sample costs a fork, and the longer time while a difference may yet show."""
STRETCH_SECONDS = 60.0
LONE_SECONDS = 0.25
_FINE_MARGIN, _FINE_SECONDS = 0.01, 2.6
"""A finer margin gets more time and more pairs."""
_PRECISE_ROUNDS, _PRECISE_SECONDS = 30, 0.15  # the first interval is wide, and more rounds may be nearly free
_SHARP, _SHARP_SECONDS = 1.09, 0.9
"""Sampling a known difference stops once its interval's ends are this close, or after this many seconds."""


def stretch_rounds(variants: int) -> int:
    """The rounds that slow code is given, where they fit in ``STRETCH_SECONDS``."""
    return min_pairs(variants) + 2


class UntilDecided(Generic[T]):
    """A stopping rule for the sampler."""

    def __init__(
        self,
        runners: Sequence[T],
        options: Options,
        spent: float = 0.0,
        warm_factors: Callable[[], Sequence[float]] | None = None,
    ) -> None:
        """The baseline's runner is the first. Earlier reruns have ``spent`` some seconds of a cap.

        Fresh copies have ``warm_factors``, which make a range of each time.
        """
        self.options = options
        self.samples: list[Sample] = []
        """Whole rounds only, so that it is usable after an interrupt."""
        self.rounds = 0
        self.is_fine = options.margin < _FINE_MARGIN and len(runners) > 1
        self.wanted = list(runners)
        """The runners of the next round. It is the list to give to the sampler."""
        self._indexes = {runner: index for index, runner in enumerate(runners)}
        self._variants, self._spent, self._warm_factors = len(runners), spent, warm_factors
        self.ratios = [PairedRatio(self._variants) for _ in runners[1:]]
        pairs = list(combinations(range(self._variants), 2)) if options.pairing == "all" else []
        self._pairs = {pair: PairedRatio(len(pairs) + 1) for pair in pairs}  # they share one error rate
        self._kernel_ratios = [PairedRatio(self._variants) for _ in runners[1:]]
        self._medians = [
            {key: MedianSequence() for key in ("time", "cpu", "lost", KERNEL_TIME)} for _ in runners
        ]

    def __call__(self, taken: Round[Any]) -> bool:
        self._add(taken)
        return self._should_stop(taken.elapsed, taken.seconds)

    def seconds_left(self, elapsed: float) -> float:
        """The longest that sampling should still take."""
        if (cap := self.options.max_seconds) is not None:
            return max(0.0, cap - self._spent - elapsed)
        stretched = (stretch_rounds(self._rivals) - self.rounds) * elapsed / max(1, self.rounds)
        return max(0.0, self._allowed - elapsed, stretched)

    @property
    def _allowed(self) -> float:
        if not self._warm_factors:
            return _FINE_SECONDS if self.is_fine else DEFAULT_SECONDS
        is_promising = any(each.is_promising(self.options.margin) for each in self.ratios)
        return _PROMISING_SECONDS if is_promising else _FRESH_COPIES_SECONDS

    @property
    def _factors(self) -> Sequence[float]:
        return self._warm_factors() if self._warm_factors else [1.0] * self._variants

    @property
    def _rivals(self) -> int:
        return 1 if self.options.pairing == "none" else max(self._variants, len(self._pairs) + 1)

    def _add(self, taken: Round[Any]) -> None:
        indexed = ((self._indexes[runner], timing) for runner, timing in taken.timings.items() if timing)
        samples = {index: timing.as_sample(index, self.rounds) for index, timing in indexed}
        self.samples += samples.values()
        self.rounds += 1
        factors = self._factors
        compared = [((0, index), ratio) for index, ratio in enumerate(self.ratios, 1)]
        for (old, new), ratio in (*compared, *self._pairs.items()):
            ratio.factors = factors[old], factors[new]
            if old in samples and new in samples:
                ratio.add(samples[old].seconds, samples[new].seconds)
        kernels = {index: each.kernel_seconds for index, each in samples.items() if each.kernel_seconds}
        for index, ratio in enumerate(self._kernel_ratios, 1):
            if 0 in kernels and index in kernels:
                ratio.add(kernels[0], kernels[index])
        for index, sample in samples.items():
            medians = self._medians[index]
            medians["time"].add(sample.seconds)
            medians["cpu"].add(sample.cpu_seconds)
            medians["lost"].add(sample.lost_share or 0.0)
            if sample.kernel_seconds:
                medians[KERNEL_TIME].add(sample.kernel_seconds)

    def _should_stop(self, elapsed: float, round_seconds: float) -> bool:
        decided = self._budgets_decided()
        cap = self.options.max_seconds
        if cap is not None and self._spent + elapsed + round_seconds > cap:
            return True
        if self.options.pairing == "none":
            # Each case gets the time that it would get alone, but never leaves without an interval.
            enough = min(DEFAULT_SECONDS, LONE_SECONDS * self._variants)
            if decided and cap is None and elapsed > enough and self._medians[0]["time"].interval:
                return True
            decided &= self._fits_margin()
        elif self._variants > 1:
            ratios = (*self.ratios, *self._pairs.values(), *filter(self._is_sampled, self._kernel_ratios))
            decided &= all(ratio.verdict(self.options.margin) != "inconclusive" for ratio in ratios)
            # A modest gain cannot pass on contended samples, and the disturbance may well be over soon.
            if decided and self.options.expect and elapsed + round_seconds <= DEFAULT_SECONDS:
                decided = self._is_clear_of_contention()
        elif decided and cap is None and self._spent + elapsed + round_seconds > LONE_SECONDS:
            # Tracing a device may alone take that long, and must not cost its kernels their interval.
            kernels = self._medians[0][KERNEL_TIME]
            lacks_interval = self._is_sampled(kernels) and not kernels.interval
            return not lacks_interval or elapsed + round_seconds > self._allowed
        else:
            decided &= self._fits_margin()
        if decided:
            can_sharpen = self._is_vague() and self._spent + elapsed + round_seconds <= _SHARP_SECONDS
            return not can_sharpen and (self.rounds >= _PRECISE_ROUNDS or elapsed >= _PRECISE_SECONDS)
        if cap is not None or elapsed + round_seconds <= self._allowed:
            return False
        missing = stretch_rounds(self._rivals) - self.rounds
        return missing <= 0 or elapsed + missing * elapsed / self.rounds > STRETCH_SECONDS

    def _is_vague(self) -> bool:
        """Whether more rounds would usefully narrow the size of a difference. They cannot narrow a range."""
        if self.options.pairing != "baseline" or self._warm_factors:
            return False
        return any(ends[1] > _SHARP * ends[0] for each in self.ratios if (ends := each.interval))

    def _is_clear_of_contention(self) -> bool:
        if all(medians["lost"].median <= self.options.margin for medians in self._medians):
            return True
        baseline = [self._medians[0][key].median for key in ("time", "cpu", "lost")]
        return all(
            outweighs_contention(each.interval and each.interval[1], *baseline) for each in self.ratios
        )

    def _budgets_decided(self) -> bool:
        has_baseline = self._variants > 1 and self.options.pairing != "none"
        judged = range(has_baseline, self._variants)
        return all(self._decides(budget, index) for budget in self.options.time_budgets for index in judged)

    def _decides(self, budget: Budget, variant: int) -> bool:
        medians, count = self._medians[variant], len(self._medians[variant]["time"])
        work = self.options.work_of(variant).billions.get(budget.metric)
        # The judge chooses the clock of a rate, so both must decide.
        metrics = (budget.metric,) if work is None else ("time", KERNEL_TIME)
        intervals = [medians[each].interval for each in metrics if 2 * len(medians.get(each, ())) > count]
        if work is not None:
            intervals = [times and (work / times[1], work / times[0]) for times in intervals]
        return all(interval is not None and budget.holds(*interval) is not None for interval in intervals)

    def _is_sampled(self, values: Sized) -> bool:
        return 2 * len(values) > self.rounds

    def _fits_margin(self) -> bool:
        allowed = 1 + self.options.margin
        return all(
            (interval := times.interval) is not None
            and times.median / allowed <= interval[0] <= interval[1] <= times.median * allowed
            for times in (medians[metric] for medians in self._medians for metric in ("time", KERNEL_TIME))
            if self._is_sampled(times)
        )
