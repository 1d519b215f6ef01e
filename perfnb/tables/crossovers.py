"""Where one variant of a sweep overtakes another, and which size to measure next to narrow that."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

from perfnb.model.cases import Crossover, Matchup, Size, Step, wrong_variants

RESOLUTION = 1.05
"""Two sizes closer than this are not worth another between them."""


def find_crossovers(steps: Sequence[Step]) -> tuple[Crossover, ...]:
    """Each lies between two opposite verdicts. A variant that is wrong at any size takes no part."""
    ordered = tuple(sorted(steps, key=lambda step: step.size))
    wrong = wrong_variants(ordered)
    names = [each.variant for each in ordered[0].readings if each.variant not in wrong] if ordered else []
    found = (each for earlier, later in combinations(names, 2) for each in _of_pair(ordered, later, earlier))
    return tuple(sorted(found, key=lambda each: each.size))


def next_size(steps: Sequence[Step], multiple_of: Size | None) -> Size | None:
    """The middle of the widest gap that may still narrow a crossover.

    Sizes without a winner may lie inside one. Only the gaps at its two ends can then move its bounds.
    """
    sizes = sorted(step.size for step in steps)
    gaps: set[tuple[Size, Size]] = set()
    for crossover in find_crossovers(steps):
        inside = [size for size in sizes if crossover.low <= size <= crossover.high]
        gaps |= {(inside[0], inside[1]), (inside[-2], inside[-1])}
    for low, high in sorted(gaps, key=lambda gap: (gap[0] / gap[1], gap)):
        if high / low > RESOLUTION and (middle := _middle(low, high, multiple_of)) is not None:
            return middle
    return None


def _middle(low: Size, high: Size, multiple_of: Size | None) -> Size | None:
    middle = float(f"{math.sqrt(low) * math.sqrt(high):.3g}")  # a round number reads better
    if multiple_of is None:
        return middle
    below = math.floor(middle / multiple_of)
    near = sorted(
        (count * multiple_of for count in range(below - 1, below + 3)), key=lambda s: abs(s - middle)
    )
    return next((size for size in near if low < size < high), None)


def _of_pair(steps: Sequence[Step], variant: str, other: str) -> Iterator[Crossover]:
    matchups = [(step.size, matchup) for step in steps if (matchup := step.matchup(variant, other))]
    decided = [(size, matchup.winner) for size, matchup in matchups if matchup.winner]
    for (low, before), (high, after) in pairwise(decided):
        if before != after:
            estimate = _estimate([(size, matchup) for size, matchup in matchups if low <= size <= high])
            yield Crossover(after, before, min(max(estimate, low), high), low, high)


def _estimate(matchups: Sequence[tuple[Size, Matchup]]) -> float:
    """Where the ratio passes 1, on logarithmic axes. Noise may make it do so several times."""
    curve = [(math.log(size), math.log(matchup.ratio)) for size, matchup in matchups if matchup.ratio]
    roots = [
        x0 + (x1 - x0) * y0 / (y0 - y1) for (x0, y0), (x1, y1) in pairwise(curve) if (y0 > 0) != (y1 > 0)
    ]
    return math.exp(sum(roots) / len(roots))
