"""When a comparison of slow code has enough runs, and which variants each further round needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from perfnb.checks.stopping import DEFAULT_SECONDS, STRETCH_SECONDS, UntilDecided, stretch_rounds
from perfnb.model.options import Options
from perfnb.model.samples import Span, TracedRuns
from perfnb.stats import separation
from perfnb.stats.paired import min_pairs
from perfnb.timing.sampler import Round, T

_CHEAP_SHARE, _CHEAP_SAMPLES = 0.03, 40  # of the slowest run: more samples make a bound tighter
_MAX_QUICK_SAMPLES = 200
_MIN_ROUND_SECONDS = 0.005  # quick code is batched, and its evidence is to stay small


class UntilSeparated(UntilDecided[T]):
    """A stopping rule that spends as few runs of slow code as a verdict takes."""

    def __init__(
        self,
        runners: Sequence[T],
        options: Options,
        traced: Sequence[TracedRuns | None],
        spent: float = 0.0,
        must_sample: Collection[int] = (),
        warm_factors: Callable[[], Sequence[float]] | None = None,
    ) -> None:
        """The variants at the indexes ``must_sample`` get a sample even if their ``traced`` runs would do."""
        super().__init__(runners, options, spent, warm_factors)
        self._runners, self._must_sample = list(runners), must_sample
        self._traced, self._timed = traced, [list[Span]() for _ in runners]
        self.wanted = [self._runners[index] for index in sorted(self._wanted())]

    @property
    def is_separated(self) -> bool:
        """Whether any verdict rests on a bound, for lack of pairs."""
        return any(map(self._is_separated, range(1, self._variants)))

    def __call__(self, taken: Round[Any]) -> bool:
        known = len(self.samples)
        self._add(taken)
        for sample in self.samples[known:]:
            self._timed[sample.variant].append(sample.span)
        wanted, cap = sorted(self._wanted()), self.options.max_seconds
        if cap is not None and self._spent + taken.elapsed + sum(map(self._seconds, wanted)) > cap:
            wanted = []
        self.wanted[:] = [self._runners[index] for index in wanted]
        return not wanted

    def seconds_left(self, elapsed: float) -> float:
        """About how long the verdicts will take, if the runs go on as they have."""
        missing = [0] * self._variants
        for index in range(1, self._variants):
            for each, runs in self._missing_runs(index).items():
                missing[each] = max(missing[each], runs)
        left = sum(runs * self._seconds(index) for index, runs in enumerate(missing))
        cap = self.options.max_seconds
        return left if cap is None else max(0.0, min(left, cap - self._spent - elapsed))

    def _wanted(self) -> set[int]:
        everyone = range(self._variants)
        wanted = {each for index in everyone[1:] for each in self._missing_runs(index)}
        # Without a sample, a variant's time is its real run's, which a rerun must then have borne out.
        unsampled = (index for index in everyone if not self._timed[index])
        wanted |= {index for index in unsampled if index in self._must_sample or len(self._runs(index)) < 2}
        wanted |= {index for index in everyone[1:] if self._budget_needs_samples(index)}
        cheap = _CHEAP_SHARE * max(map(self._seconds, everyone))
        counts = ((index, len(self._timed[index]) + 1) for index in everyone)
        return wanted | {i for i, n in counts if n <= _CHEAP_SAMPLES and n * self._seconds(i) <= cheap}

    def _missing_runs(self, index: int) -> dict[int, int]:
        """How many more runs its comparison should take, for each side that needs any."""
        ratio = self.ratios[index - 1]
        if ratio.verdict(self.options.margin) != "inconclusive" or self._is_separated(index):
            return {}
        quick, slow = sorted((0, index), key=self._seconds)
        if self._seconds(slow) >= separation.MIN_SECONDS and (missing := self._to_separate(slow, quick)):
            return missing
        a_round, rounds = self._seconds(slow) + self._seconds(quick), stretch_rounds(self._variants)
        if self.options.max_seconds is not None:
            return dict.fromkeys((slow, quick), max(1, rounds - len(ratio)))
        if rounds * a_round > STRETCH_SECONDS:
            return {}
        left = max(rounds, int(DEFAULT_SECONDS / max(a_round, _MIN_ROUND_SECONDS))) - len(ratio)
        return dict.fromkeys((slow, quick), left) if left > 0 else {}

    def _to_separate(self, slow: int, quick: int) -> dict[int, int]:
        """How many more runs each side needs for a bound. Empty if the runs so far leave no hope of one."""
        slow_runs, quick_runs = self._runs(slow), self._runs(quick)
        if slow_runs and quick_runs:
            gap = separation.typical_gap(slow_runs, quick_runs)
            is_far = gap >= separation.FAR and separation.whole_gap(slow_runs, quick_runs) > separation.DRIFT
        else:
            is_far = self._seconds(slow) >= separation.FAR * self._seconds(quick)
        if is_far:
            needed = {slow: separation.MIN_SLOW_RUNS, quick: min_pairs(self._variants)}
            if missing := {i: n - len(self._runs(i)) for i, n in needed.items() if n > len(self._runs(i))}:
                return missing
            # A stall has stretched a quick run, and the median's interval sheds that with more of them.
            enough = min(
                _MAX_QUICK_SAMPLES, 2 * max(needed[quick], self._seconds(slow) / self._seconds(quick))
            )
            return {quick: 1} if len(quick_runs) < enough else {}
        timed = self._timed[slow], self._timed[quick]
        if all(timed) and separation.whole_gap(*timed) <= separation.DRIFT * (1 + self.options.margin):
            return {}
        runs = separation.runs_in_turns(self._variants)
        if min(map(len, timed)) >= runs:
            return {}
        return dict.fromkeys((slow, quick), max(1, runs - min(len(slow_runs), len(quick_runs))))

    def _budget_needs_samples(self, index: int) -> bool:
        count, seconds = len(self._timed[index]), max(self._seconds(index), _MIN_ROUND_SECONDS)
        stretch = stretch_rounds(1) if stretch_rounds(1) * seconds <= STRETCH_SECONDS else 1
        has_time = count < max(stretch, DEFAULT_SECONDS / seconds)
        return has_time and not all(count and self._decides(b, index) for b in self.options.time_budgets)

    def _is_separated(self, index: int) -> bool:
        if self.ratios[index - 1].interval:
            return False
        return bool(separation.bound(self._known(0), self._known(index), self._variants, self.options.margin))

    def _known(self, index: int) -> separation.Runs:
        return separation.Runs(self._traced[index], self._timed[index], self._factors[index])

    def _runs(self, index: int) -> list[Span]:
        return self._known(index).spans()

    def _seconds(self, index: int) -> float:
        times = self._medians[index]["time"]
        return times.median if times else max(self._runners[index].estimate or 0.0, 1e-9)
