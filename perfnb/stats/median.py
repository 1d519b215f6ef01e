"""An anytime-valid confidence sequence for a median.

If ``m`` is the median, each sample falls below it like a fair coin. Betting on a biased coin, with
the bias drawn from Jeffreys' Beta(1/2, 1/2) prior, gives a martingale that starts at 1. By Ville's
inequality it ever reaches ``1 / alpha`` with probability at most ``alpha``, so the sampler may look
after every round and stop when it likes. The values of ``m`` not yet refuted lie between two order
statistics.
"""

import bisect
import math
from collections.abc import Iterable
from functools import lru_cache

ALPHA = 0.01


def _log_wealth(below: int, count: int) -> float:
    log_beta = math.lgamma(below + 0.5) + math.lgamma(count - below + 0.5) - math.lgamma(count + 1)
    return count * math.log(2) + log_beta - math.log(math.pi)


@lru_cache(maxsize=4096)
def refuted_ranks(count: int, alpha: float) -> int:
    """How many of the counts 0, 1, 2, ... of samples below ``m`` refute it. Zero: no interval yet."""
    threshold = -math.log(alpha)
    # The wealth falls as the split nears a half, so the refuted counts are a prefix.
    return bisect.bisect_left(range(count // 2 + 1), True, key=lambda k: _log_wealth(k, count) < threshold)


def min_samples(alpha: float) -> int:
    """The number of samples from which an interval exists."""
    count = 1
    while not refuted_ranks(count, alpha):
        count += 1
    return count


class MedianSequence:
    """A growing sample, with its median and the median's interval."""

    def __init__(self, values: Iterable[float] = (), alpha: float = ALPHA) -> None:
        self._sorted = sorted(values)
        self._alpha = alpha

    def __len__(self) -> int:
        return len(self._sorted)

    def add(self, value: float) -> None:
        bisect.insort(self._sorted, value)

    @property
    def median(self) -> float:
        middle = len(self) // 2
        return (self._sorted[middle] + self._sorted[~middle]) / 2

    @property
    def interval(self) -> tuple[float, float] | None:
        rank = refuted_ranks(len(self), self._alpha)
        return (self._sorted[rank - 1], self._sorted[-rank]) if rank else None
