"""The verdict on one variant's time against the baseline's."""

import math
from collections.abc import Iterable

from perfnb.model.check import Verdict
from perfnb.stats.median import ALPHA, MedianSequence, min_samples

_ALIKE, _NEARLY_ALIKE, _NEAR = 1.05, 1.15, 1.5
_WORTH_FINDING = 2.5
"""A difference of so many margins should be found or ruled out, wherever the estimate has strayed."""
_SPARE = 2.0  # the next measurement will not come out the same


def shared_alpha(variants: int) -> float:
    return ALPHA / max(1, variants - 1)


def min_pairs(variants: int) -> int:
    """The number of rounds that a verdict needs in a check of that many variants."""
    return min_samples(shared_alpha(variants))


def time_to_decide(ratio: float, low: float, high: float, margin: float) -> float:
    """How many times as much sampling should settle an inconclusive interval, if the ratio stays put."""
    size, reach = abs(math.log(ratio)), max(math.log(high / ratio), math.log(ratio / low))
    room = max(size - math.log1p(margin / 2), math.log1p(margin) - size)
    return _SPARE * max(1.0, reach / room) ** 2 if room > 0 else math.inf


def cancel(old: float, new: float) -> bool:
    """Whether both sides pay the same share for a cold start. Far from 1, the repeats did other work."""
    return max(old, new) / min(old, new) <= _ALIKE and all(1 / _NEAR <= each <= _NEAR for each in (old, new))


class PairedRatio:
    """The median ratio of paired times. All comparisons of one check share one error rate."""

    def __init__(
        self, variants: int, pairs: Iterable[tuple[float, float]] = (), factors: tuple[float, float] = (1, 1)
    ) -> None:
        self.factors = factors
        """Each side's true times lie between its samples and those times its factor."""
        logs = (math.log(candidate / baseline) for baseline, candidate in pairs)
        self._logs = MedianSequence(logs, shared_alpha(variants))

    def __len__(self) -> int:
        return len(self._logs)

    def add(self, baseline: float, candidate: float) -> None:
        self._logs.add(math.log(candidate / baseline))

    @property
    def ratio(self) -> float | None:
        return math.exp(self._logs.median) if self._logs else None

    @property
    def interval(self) -> tuple[float, float] | None:
        logs, (old, new) = self._logs.interval, (1.0, 1.0) if cancel(*self.factors) else self.factors
        return logs and (
            math.exp(logs[0]) * min(1, new) / max(1, old),
            math.exp(logs[1]) * max(1, new) / min(1, old),
        )

    def is_promising(self, margin: float) -> bool:
        """Whether more pairs may yet turn no verdict into a difference. They cannot narrow a range."""
        widest = max(map(abs, self._logs.interval or (0.0,)))
        is_beyond = bool(self._logs) and max(abs(self._logs.median), widest / _WORTH_FINDING) > math.log1p(
            margin
        )
        may_cancel = max(self.factors) <= _NEARLY_ALIKE * min(self.factors) and min(self.factors) >= 1 / _NEAR
        return is_beyond and may_cancel and self.verdict(margin) == "inconclusive"

    def verdict(self, margin: float) -> Verdict:
        if self.interval is None:
            return "inconclusive"
        low, high = self.interval
        # "Same" goes first: a difference known to be inside the margin does not matter.
        if low >= 1 / (1 + margin) and high <= 1 + margin:
            return "same"
        if low > 1 + margin / 2:
            return "slower"
        if high < 1 / (1 + margin / 2):
            return "faster"
        return "inconclusive"
