"""How far a fresh copy's time may lie from the kernel's.

A fresh copy's only run finds the processor's caches cold, and its heap in another state than many runs
would leave. So a short run is repeated in the same copy. A repeat need not be the same work, as a generator
is empty by then. It is therefore never a sample, and only marks the other end of a range.
"""

import statistics
from collections.abc import Callable, Sequence

from perfnb.stats.paired import cancel
from perfnb.timing.runner import Timing

_MIN_REPEATS, _MAX_REPEATS, _REPEATS_SECONDS = 2, 24, 0.02
_MAX_COST_SECONDS = 0.005
_TOLERANCE = 1.08  # the 10% that a copy's time may be off, less some noise
_MIN_RATIO = 1e-3
_FIRST_COPIES, _THEN_EVERY = 16, 4


def is_affected(cold: Timing) -> bool:
    """Whether the run is short enough for a cold start to matter."""
    return cold.own_seconds < 10 * _MAX_COST_SECONDS


def is_repeated(sample: int) -> bool:
    """Whether this sample's copy also repeats its run. Not all do, since that costs as much as a fork."""
    return sample < _FIRST_COPIES or sample % _THEN_EVERY == 0


def warmed_up(run: Callable[[], Timing]) -> Timing:
    """The time of a typical later repeat. Caches and the interpreter's specialisation take several runs."""
    timings = [run() for _ in range(_MIN_REPEATS)]
    while len(timings) < _MAX_REPEATS and sum(each.own_seconds for each in timings) < _REPEATS_SECONDS:
        timings.append(run())
    later = sorted(timings[len(timings) // 2 :], key=lambda each: each.own_seconds)
    return later[(len(later) - 1) // 2]


def repeat_ratio(cold: Timing, repeat: Timing | None) -> float:
    """The repeat's time over the first run's, as far as a cold start can explain. ``None``: it failed."""
    first, again = cold.own_seconds, repeat.own_seconds if repeat else 0.0
    explained = min(max(again, first - _MAX_COST_SECONDS), first + _MAX_COST_SECONDS)
    return max(_MIN_RATIO, explained / first)


def warm_factors(ratios: Sequence[Sequence[float]]) -> list[float]:
    """The factor by which each variant's time in the kernel may differ from its samples'.

    It is 1 where the repeats agree with the samples. A factor that cancels another's in a verdict is kept
    with that one, on whichever side of the limit it is.
    """
    medians = [statistics.median(each or [1.0]) for each in ratios]
    far = [each for each in medians if not 1 / _TOLERANCE <= each <= _TOLERANCE]
    return [each if any(each == other or cancel(each, other) for other in far) else 1.0 for each in medians]
