"""A bound on the ratio of two times from a few runs, for code too slow to give ten pairs.

It takes one of two kinds of evidence, each of which alike variants give in about one check of a hundred
at the very worst.

- Five runs a side or more, taken in turns, with every run of one side slower than every run of the other.
  Of the ``C(k + n, k)`` ways to rank such runs, two do that.
- Two runs of one side that are slower than all of ten or more of the other, and far slower than their median.
  If any run is slow with chance ``p``, that has chance ``2 p² (1 - p)¹⁰``, which is never above 0.9%.

So few runs say little of how much the machine's speed varies, so the gap that they show is discounted.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from perfnb.model.check import Verdict
from perfnb.model.samples import Span, TracedRuns
from perfnb.stats.contention import SHARED_HARDWARE
from perfnb.stats.median import MedianSequence
from perfnb.stats.paired import shared_alpha

MIN_SECONDS = 0.5
"""The slower side must take this long. Quicker code can afford pairs, and one stall may be all of its run."""
FAR = 2 * SHARED_HARDWARE
MIN_SLOW_RUNS = 2
DRIFT = 1.25
_ALIKE = 1.2
_MIN_RUNS_IN_TURNS = 5


class Runs(NamedTuple):
    """All that is known of one variant's time."""

    traced: TracedRuns | None
    timed: Sequence[Span]
    warm_factor: float = 1.0
    """Its true times lie between the timed ones and those times this."""

    def spans(self, *, with_traced: bool = True) -> list[Span]:
        low, high = sorted((1.0, self.warm_factor))
        timed = [Span(each.low * low, each.high * high) for each in self.timed]
        if not (with_traced and self.traced):
            return timed
        warm, real = [*filter(None, [self.traced.rerun]), *timed], self.traced.real
        # The real run may have met a cold cache, so it counts only where the first warm run is as slow.
        is_warm = real and warm and real.low <= warm[0].high * _ALIKE
        return [real, *warm] if real and is_warm else warm


class Bound(NamedTuple):
    """A verdict, and the ends of the candidate's ratio to the baseline."""

    verdict: Verdict
    low: float
    high: float


def runs_in_turns(variants: int) -> int:
    """How many alternating runs each side needs before their ranks alone can give a verdict."""
    runs = _MIN_RUNS_IN_TURNS
    while not _ranks_decide(runs, runs, variants):
        runs += 1
    return runs


def typical_gap(slow: Sequence[Span], quick: Sequence[Span]) -> float:
    """By how many times the quickest of the ``slow`` runs is slower than the typical ``quick`` one."""
    return min(each.low for each in slow) / statistics.median(each.high for each in quick)


def whole_gap(slow: Sequence[Span], quick: Sequence[Span]) -> float:
    """Like ``typical_gap``, but against the slowest of the ``quick`` runs."""
    return min(each.low for each in slow) / max(each.high for each in quick)


def bound(baseline: Runs, candidate: Runs, variants: int, margin: float) -> Bound | None:
    """A verdict with bounds on the ratio, or ``None`` unless the runs are far enough apart."""
    if (ends := _ends(baseline, candidate, variants)) and ends[0] > 1 + margin:
        return Bound("faster", 1 / ends[1], 1 / ends[0])
    if (ends := _ends(candidate, baseline, variants)) and ends[0] > 1 + margin:
        return Bound("slower", *ends)
    return None


def _ends(slow: Runs, quick: Runs, variants: int) -> tuple[float, float] | None:
    """The least and the most by which one is slower than the other."""
    slower, quicker = slow.spans(), quick.spans()
    if not slower or not quicker or min(each.high for each in slower) < MIN_SECONDS:
        return None
    # Traced runs are less exact, and may hide a gap that the timed ones show.
    timed = slow.spans(with_traced=False), quick.spans(with_traced=False)
    least = max(
        _by_distance(slower, quicker, variants),
        _by_ranks(slower, quicker, variants),
        _by_ranks(*timed, variants),
    )
    return least, SHARED_HARDWARE * max(each.high for each in slower) / min(each.low for each in quicker)


def _by_ranks(slow: Sequence[Span], quick: Sequence[Span], variants: int) -> float:
    return whole_gap(slow, quick) / DRIFT if _ranks_decide(len(slow), len(quick), variants) else 0.0


def _by_distance(slow: Sequence[Span], quick: Sequence[Span], variants: int) -> float:
    median = MedianSequence((each.high for each in quick), shared_alpha(variants)).interval
    if median is None or len(slow) < MIN_SLOW_RUNS or whole_gap(slow, quick) <= DRIFT:
        return 0.0
    gap = min(each.low for each in slow) / median[1]
    return gap / SHARED_HARDWARE if gap >= FAR else 0.0


def _ranks_decide(one: int, other: int, variants: int) -> bool:
    return min(one, other) >= _MIN_RUNS_IN_TURNS and 2 / math.comb(one + other, one) <= shared_alpha(variants)
