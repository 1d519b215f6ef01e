"""Finding the peak rate that a benchmark can reach."""

import time
from collections.abc import Callable

_LONG_SECONDS, _TRIES = 0.02, 5
_SECONDS = 0.3


def best_rate(work: Callable[[int], float], most: int) -> float:
    """The best rate that ``work`` reaches.

    It takes a size from 1 to ``most``, waits for its device, and returns the amount that it did.
    """
    work(1)  # it may compile, or touch new pages
    best, size, tries, end = 0.0, 1, 0, 0.0
    while tries < _TRIES or time.perf_counter() < end:
        began = time.perf_counter()
        amount = work(size)
        seconds = time.perf_counter() - began
        best = max(best, amount / seconds)
        if seconds < _LONG_SECONDS and 2 * size <= most:
            size *= 2
        else:
            tries, end = tries + 1, end or began + _SECONDS  # a device takes a while to raise its clock
    return best
