"""How often the tuner picks the best of 64 configurations, and for how much of an exhaustive sweep's time.

The routine is a tiled NumPy stencil with 64 tile shapes. Its true times are measured between the searches,
so that both see the same machine: a few shuffled rounds of all shapes, and many of those that are anywhere
near the best. The script prints how fine that measurement is. Run it while nothing else is using the
machine. It exits 1 if the target is missed, or if the true times are not known to within 1%.
"""

import argparse
import ctypes
import itertools
import math
import random
import statistics
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import perfnb

SPACE = {"rows": [8, 12, 16, 24, 32, 64, 128, 256], "columns": [64, 96, 128, 192, 256, 384, 512, 1024]}
SHAPES = list(itertools.product(*SPACE.values()))
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
WARM_UPS, SAMPLES = 3, 10
WITHIN, MAX_SHARE, MIN_HITS = 1.03, 0.5, 0.95
PILOT_ROUNDS, NEAR, MAX_ERROR = 12, 1.2, 0.01

Shape = tuple[int, int]
Times = dict[Shape, float]

FIELD = np.random.default_rng(0).random((1026, 1026))
FIELD.flags.writeable = False


def smooth(rows: int, columns: int) -> float:
    """The energy of a five-point stencil's residual, a tile at a time."""
    size, total = len(FIELD) - 2, 0.0
    for top in range(0, size, rows):
        for left in range(0, size, columns):
            tile = FIELD[top : top + rows + 2, left : left + columns + 2]
            residual = (
                tile[:-2, 1:-1] + tile[2:, 1:-1] + tile[1:-1, :-2] + tile[1:-1, 2:] - 4 * tile[1:-1, 1:-1]
            )
            total += float(np.sqrt(residual * residual + 1).sum())
    return total


def steady_the_allocator() -> None:
    """Whether glibc returns a temporary's pages depends on the heap's history, so no time would be true."""
    if sys.platform == "linux":
        for setting in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 2**25)


def one_round(shapes: Sequence[Shape] = SHAPES) -> Times:
    times = {}
    for shape in random.sample(shapes, len(shapes)):
        began = time.perf_counter()
        smooth(*shape)
        times[shape] = time.perf_counter() - began
    return {shape: times[shape] for shape in shapes}  # every round in one order, for `excesses`


def rounds_for(seconds: float, shapes: Sequence[Shape]) -> list[Times]:
    rounds, end = [one_round(shapes)], time.perf_counter() + seconds
    while time.perf_counter() < end:
        rounds.append(one_round(shapes))
    return rounds


def medians(rounds: list[Times]) -> Times:
    """Each time counts against its own round, so that a slow spell favours no shape."""
    paces = [statistics.geometric_mean(times.values()) for times in rounds]
    typical = statistics.median(paces)
    return {
        shape: typical
        * statistics.median(times[shape] / pace for times, pace in zip(rounds, paces, strict=True))
        for shape in rounds[0]
    }


class Excess(NamedTuple):
    """How far a shape is behind the best."""

    ratio: float
    error: float
    """Half the width of the ratio's 95% interval."""
    spread: float
    """The standard deviation of the ratio from one stretch of the measurement to another."""


def excesses(stretches: list[Times], best: Shape) -> dict[Shape, Excess]:
    """The error comes from resampling whole stretches, so it includes slow changes in the machine."""
    logs = np.log([list(times.values()) for times in stretches])
    logs -= logs[:, [list(stretches[0]).index(best)]]
    resampled = logs[np.random.default_rng(0).integers(len(logs), size=(2000, len(logs)))].mean(axis=1)
    low, high = np.quantile(resampled, [0.025, 0.975], axis=0)
    figures = zip(np.exp(logs.mean(axis=0)), (high - low) / 2, logs.std(axis=0, ddof=1), strict=True)
    return {shape: Excess(*each) for shape, each in zip(stretches[0], figures, strict=True)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20, help="searches to run")
    parser.add_argument("--rounds", type=int, default=3, help="exhaustive rounds beside each search")
    parser.add_argument("--seconds", type=float, default=11, help="spent on the near shapes, beside each")
    arguments = parser.parse_args()
    if arguments.trials < 2 or arguments.rounds < 2:
        parser.error("it takes at least 2 trials and 2 rounds")
    steady_the_allocator()
    pilot = medians([one_round() for _ in range(PILOT_ROUNDS)])
    near = [shape for shape in SHAPES if pilot[shape] <= NEAR * sorted(pilot.values())[1]]
    whole, stretches, searches, count = [], [], [], 0
    for _ in range(arguments.trials):
        beside = [one_round() for _ in range(arguments.rounds // 2)]
        began = time.perf_counter()
        best = perfnb.tune(smooth, SPACE, cache=False, quiet=True).best
        seconds = time.perf_counter() - began
        smooth(*SHAPES[-1])  # after a fork, the first write to each page faults
        beside += [one_round() for _ in range(arguments.rounds - len(beside))]
        whole.append(medians(beside))
        stretches.append(medians(rounds := rounds_for(arguments.seconds, near)))
        count += len(rounds)
        # One run fills a sample, for the tuner and for the exhaustive sweep alike.
        exhaustive = (WARM_UPS + SAMPLES) * statistics.median(sum(times.values()) for times in beside)
        searches.append((best and (best["rows"], best["columns"]), seconds, seconds / exhaustive))
    fastest = min(near, key=lambda shape: statistics.geometric_mean(each[shape] for each in stretches))
    truth, times = excesses(whole, fastest) | excesses(stretches, fastest), medians(whole)
    print(
        f"{arguments.trials * arguments.rounds} rounds of all shapes: the best takes "
        f"{min(times.values()) * 1e3:.2f} ms and the worst {max(times.values()) * 1e3:.2f} ms"
    )
    print(f"{count} rounds of the {len(near)} nearest; those within {2 * (WITHIN - 1):.0%} of the best:")
    close = sorted((each, shape) for shape, each in truth.items() if each.ratio < 2 * WITHIN - 1 + each.error)
    for (ratio, error, spread), shape in close:
        print(f"  {shape}: {ratio - 1:+.1%} ± {error:.1%}; it moves by {spread:.1%} between searches")
    error = max(each.error for each, _ in close)
    print(f"the true times are good to {error:.1%}, against a target of {WITHIN - 1:.0%}")
    hits = doubtful = 0
    for pick, seconds, share in searches:
        excess = truth[pick] if pick else Excess(math.inf, 0, 0)
        hits += excess.ratio <= WITHIN and share <= MAX_SHARE
        doubtful += abs(excess.ratio - WITHIN) < excess.error
        print(f"picked {pick}: {excess.ratio - 1:+.1%} in {seconds:.2f} s, {share:.0%} of an exhaustive run")
    shares = [share for *_, share in searches]
    print(f"time: a median of {statistics.median(shares):.0%}, and at most {max(shares):.0%}")
    print(
        f"{hits} of {len(searches)} searches were within 3% of the best in at most half the time; "
        f"{doubtful} picks are too close to 3% to tell"
    )
    return int(hits < MIN_HITS * len(searches) or error > MAX_ERROR)


if __name__ == "__main__":
    sys.exit(main())
