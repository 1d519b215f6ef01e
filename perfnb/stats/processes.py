"""The ratio of two programs' times, where each process has a bias of its own.

More samples cannot average that bias away, so each pair of processes counts as one observation. There
are too few for a sign test, and so this is Student's interval for the mean of their log ratios. From
ten pairs on, a tenth is trimmed from each end (Tukey and McLaughlin's interval), so that one freak process
cannot keep the question open.
"""

import math
import statistics
from collections.abc import Sequence

from perfnb.stats.median import ALPHA
from perfnb.stats.paired import PairedRatio

_WIDEST = 100.0  # as a log: wide enough to say nothing, and still a finite number


class ProcessRatio(PairedRatio):
    """The geometric mean of the pairs' ratios. The planned ``looks`` share one error rate."""

    def __init__(self, ratios: Sequence[float], looks: int) -> None:
        self._observed, self._alpha = [math.log(ratio) for ratio in ratios], ALPHA / looks

    def __len__(self) -> int:
        return len(self._observed)

    def add(self, baseline: float, candidate: float) -> None:
        self._observed.append(math.log(candidate / baseline))

    @property
    def ratio(self) -> float | None:
        return math.exp(statistics.fmean(self._kept)) if self._observed else None

    @property
    def _kept(self) -> list[float]:
        cut = len(self) // 10
        return sorted(self._observed)[cut : len(self) - cut]

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.ratio is None or len(self) < 3:
            return None
        kept = self._kept
        clamped = [min(max(value, kept[0]), kept[-1]) for value in self._observed]
        error = statistics.stdev(clamped) * math.sqrt(len(self)) / len(kept)
        reach = math.exp(min(_WIDEST, student_quantile(self._alpha, len(kept) - 1) * error))
        return self.ratio / reach, self.ratio * reach


def student_quantile(alpha: float, freedom: int) -> float:
    """The ``t`` that Student's distribution exceeds in size with probability ``alpha``."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(angle, freedom) < 1 - alpha else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) tan(angle)): a finite series in the cosine, for whole degrees of freedom."""
    odd = freedom % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total
