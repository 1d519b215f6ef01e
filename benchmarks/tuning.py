"""How often the tuner picks the best of 64 configurations, and for how much of an exhaustive sweep's time.

The routine is a tiled NumPy stencil. Its true times come from a long measurement of all 64 tile shapes,
in shuffled rounds that are spread between the searches, so that both see the same machine. Run it while
nothing else is using the machine. It exits 1 if the target is missed, or if the two halves of the long
measurement disagree on the best by more than the 3% that a pick is held to.
"""

import argparse
import ctypes
import itertools
import math
import random
import statistics
import sys
import time

import numpy as np

import perfnb

SPACE = {"rows": [8, 12, 16, 24, 32, 64, 128, 256], "columns": [64, 96, 128, 192, 256, 384, 512, 1024]}
SHAPES = list(itertools.product(*SPACE.values()))
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
WARM_UPS, SAMPLES = 3, 10
WITHIN, MAX_SHARE, MIN_HITS = 1.03, 0.5, 0.95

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


def one_round() -> dict[tuple[int, int], float]:
    times = {}
    for shape in random.sample(SHAPES, len(SHAPES)):
        began = time.perf_counter()
        smooth(*shape)
        times[shape] = time.perf_counter() - began
    return times


def medians(rounds: list[dict[tuple[int, int], float]]) -> dict[tuple[int, int], float]:
    """Each time counts against its own round, so that a slow spell favours no shape."""
    paces = [statistics.geometric_mean(times.values()) for times in rounds]
    typical = statistics.median(paces)
    return {
        shape: typical
        * statistics.median(times[shape] / pace for times, pace in zip(rounds, paces, strict=True))
        for shape in SHAPES
    }


def own_error(rounds: list[dict[tuple[int, int], float]]) -> float:
    """How far the best of one half of the rounds is from the best, according to the other half."""
    halves = medians(rounds[::2]), medians(rounds[1::2])
    return max(
        other[min(one, key=one.__getitem__)] / min(other.values()) for one, other in (halves, halves[::-1])
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20, help="searches to run")
    parser.add_argument("--rounds", type=int, default=6, help="exhaustive rounds beside each search")
    arguments = parser.parse_args()
    if arguments.trials < 1 or arguments.rounds < 2:
        parser.error("it takes at least 1 trial and 2 rounds")
    steady_the_allocator()
    one_round()
    rounds, searches = [], []
    for _ in range(arguments.trials):
        began = time.perf_counter()
        best = perfnb.tune(smooth, SPACE, cache=False, quiet=True).best
        seconds = time.perf_counter() - began
        beside = [one_round() for _ in range(arguments.rounds)]
        rounds += beside
        # One run fills a sample, for the tuner and for the exhaustive sweep alike.
        exhaustive = (WARM_UPS + SAMPLES) * statistics.median(sum(times.values()) for times in beside)
        searches.append((best and (best["rows"], best["columns"]), seconds, seconds / exhaustive))
    truth = medians(rounds)
    fastest = min(truth.values())
    near = sum(seconds <= WITHIN * fastest for seconds in truth.values())
    print(
        f"{len(rounds)} exhaustive rounds: the best takes {fastest * 1e3:.2f} ms and the worst "
        f"{max(truth.values()) * 1e3:.2f} ms; {near} of {len(SHAPES)} are within 3% of the best"
    )
    error = own_error(rounds)
    print(f"judged by its other half, each half of that measurement picks within {error - 1:.1%} of the best")
    hits = 0
    for pick, seconds, share in searches:
        excess = truth[pick] / fastest if pick else math.inf
        hits += excess <= WITHIN and share <= MAX_SHARE
        print(f"picked {pick}: {excess - 1:+.1%} in {seconds:.2f} s, {share:.0%} of the exhaustive time")
    shares = [share for *_, share in searches]
    print(f"time: a median of {statistics.median(shares):.0%}, and at most {max(shares):.0%}")
    print(f"{hits} of {len(searches)} searches were within 3% of the best in at most half the time")
    return int(hits < MIN_HITS * len(searches) or error > WITHIN)


if __name__ == "__main__":
    sys.exit(main())
