"""The one timing loop: short samples in shuffled rounds, until a stopping rule has enough."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from perfnb.timing.runner import Timer, Timing

T = TypeVar("T", bound=Timer)

SAMPLE_SECONDS = 0.0005
"""The target length of a sample: shorter than a time slice, so that most are never preempted."""

_MAX_EQUAL_SECONDS = 0.05
_UNEXPOSED_SECONDS = 0.00002  # hardly ever preempted, and long enough for the clock
_MAX_CALIBRATIONS, _MAX_GROWTH = 6, 30
_CLOSE = 3
_SAMPLES_PER_DOUBLING, _ROUNDS_PER_DOUBLING = 400, 12
_FINE_LENGTH, _FINE_SAMPLES_PER_DOUBLING = 0.4, 6000


class Round(NamedTuple, Generic[T]):
    timings: dict[T, Timing | None]
    """In the order taken."""
    seconds: float
    elapsed: float
    """Since the first round began."""


StoppingRule = Callable[[Round[T]], bool]
"""Called after each round. It keeps what it needs of the samples, and returns whether they are enough."""


class _Cost(NamedTuple):
    """The seconds of one run."""

    timed: float = math.inf
    spent: float = math.inf
    """The time including the restoring of its inputs, which is off the clock."""


class Sampler(Generic[T]):
    """Takes timed samples of runners in shuffled rounds. It calibrates each once, however often it runs."""

    def __init__(
        self,
        *,
        equal_lengths: bool = False,
        batches_grow: bool = True,
        fine: bool = False,
        now: Callable[[], float] = time.perf_counter,
        seed: int | None = None,
    ) -> None:
        """With ``equal_lengths``, quick code is batched until its samples are as long as slow code's.

        Where ``batches_grow``, they double every few hundred samples, which keeps the evidence of a long
        measurement small. That suits only a rule that stops by the clock, and not one that counts samples.

        A ``fine`` comparison takes more and shorter samples. Much of a sample's noise, such as where its code
        lies in memory, does not shrink with its length.
        """
        self.now = now
        self._equal_lengths, self._batches_grow = equal_lengths, batches_grow
        self._length, self._samples_per_doubling = (
            (_FINE_LENGTH, _FINE_SAMPLES_PER_DOUBLING) if fine else (1.0, _SAMPLES_PER_DOUBLING)
        )
        self._random = random.Random(seed)  # never the global one, which is the user's
        self._costs: dict[T, _Cost] = {}

    async def warm_up(self, runners: Sequence[T], runs: int, seconds: float) -> None:
        """Run each runner ``runs`` times and then for ``seconds``, and keep no sample."""
        for runner in runners:
            if runs:
                await runner.time(runs)
            end = self.now() + seconds
            while self.now() < end:
                await runner.time(1)

    async def run(self, runners: Sequence[T], should_stop: StoppingRule[T]) -> None:
        """Take rounds until the rule says stop. It may remove runners from the list meanwhile."""
        began, taken = self.now(), 0
        while runners:
            round_began, order = self.now(), self._random.sample(runners, len(runners))
            calibrated = {each: await self._calibrate(each) for each in order if each not in self._costs}
            doublings = taken // max(self._samples_per_doubling, _ROUNDS_PER_DOUBLING * len(order))
            growth = self._length * (2**doublings if self._batches_grow else 1)
            batches, timings = self._batches(runners, growth), {}
            for runner in order:
                timing = calibrated.get(runner)
                # Slow code cannot spare a run, so the one that calibrated it is its first sample.
                is_usable = timing is not None and timing.runs == batches[runner] == 1
                timings[runner] = timing if is_usable else await runner.time(batches[runner])
            taken += len(order)
            now = self.now()
            if should_stop(Round(timings, now - round_began, now - began)):
                return

    async def _calibrate(self, runner: T) -> Timing | None:
        """Find what a run costs, by growing a batch until it fills a sample. Returns the last timing."""
        cost, runs, timing = _Cost(), 1, None
        length = SAMPLE_SECONDS * (4 if self._equal_lengths else 1)  # long batches need a finer cost
        # One reading may be a stall or a cold start, so it takes a second, for which the estimate will do.
        is_confirmed = (runner.estimate or math.inf) >= SAMPLE_SECONDS
        for _ in range(_MAX_CALIBRATIONS):
            if (timing := await runner.time(runs)) is None:
                break
            spent = min(cost.spent, timing.spent_ns / timing.runs / 1e9)
            cost = _Cost(min(cost.timed, timing.own_seconds, spent), spent)
            if timing.runs < runs or (is_confirmed and runs * spent >= length / 2):
                break
            runs, is_confirmed = max(1, min(_MAX_GROWTH * runs, round(length / spent))), True
        self._costs[runner] = cost
        return timing

    def _batches(self, runners: Sequence[T], growth: float) -> dict[T, int]:
        """How many runs of each make a sample.

        A busy machine interrupts a long sample and spares a short one. So where restoring its inputs leaves
        one runner little time on the clock, the others get as little.
        """
        costs = {each: cost for each in runners if (cost := self._costs[each]).spent < math.inf}
        if not costs:
            return dict.fromkeys(runners, 1)
        longest = max(cost.timed for cost in costs.values()) if self._equal_lengths else 0.0
        most = {each: _max_runs(cost, longest, growth) for each, cost in costs.items()}
        length = min(most[each] * cost.timed for each, cost in costs.items())
        batches = {each: min(most[each], round(length / cost.timed)) for each, cost in costs.items()}
        # Runners of similar cost get the same batch, so that a sample's fixed cost cannot tilt their ratio.
        first = next(iter(costs.values())).timed
        close = [each for each, cost in costs.items() if first / _CLOSE < cost.timed < first * _CLOSE]
        batches |= dict.fromkeys(close, min(batches[each] for each in close))
        return dict.fromkeys(runners, 1) | {
            each: max(1, batches[each], min(most[each], int(_UNEXPOSED_SECONDS / cost.timed)))
            for each, cost in costs.items()
        }


def _max_runs(cost: _Cost, longest: float, growth: float) -> int:
    """The runs that fill a sample, or that take as long as one run of the ``longest`` code."""
    matching = min(longest / cost.timed, _MAX_EQUAL_SECONDS / cost.spent)
    return max(1, round(growth * max(SAMPLE_SECONDS / cost.spent, matching)))
