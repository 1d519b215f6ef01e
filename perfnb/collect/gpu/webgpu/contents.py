"""Telling from samples of their contents whether an upload may have been computed from a readback."""

import statistics
from collections import Counter, deque
from typing import Any

_SAMPLED_WORDS = 128
_KEPT_READBACKS = 4
_MIN_CORRELATION = 0.5
"""Over five times what chance gives for unrelated samples."""

_Sample = list[int]


class Readbacks:
    """Samples of the latest readbacks of each size. They last for one run, and enter no record."""

    def __init__(self) -> None:
        self._samples: dict[int, deque[_Sample]] = {}

    def add(self, data: Any) -> None:
        if sample := _sample(view := memoryview(data).cast("B")):
            self._samples.setdefault(view.nbytes, deque(maxlen=_KEPT_READBACKS)).append(sample)

    def are_unrelated_to(self, data: Any, start: int, size: int) -> bool:
        """Whether some were of that size, and the uploaded bytes follow none of them."""
        earlier, view = self._samples.get(size), memoryview(data)
        if not earlier or not view.c_contiguous:
            return False
        sample = _sample(view.cast("B")[start : start + size])
        return not any(_follows(sample, each) for each in earlier)


def _sample(view: memoryview) -> _Sample:
    words = view[: view.nbytes & ~3].cast("i")
    step = len(words) // _SAMPLED_WORDS
    return words[:: step - 1 | 1][: 2 * _SAMPLED_WORDS].tolist() if step else []  # odd, to meet every column


def _follows(upload: _Sample, readback: _Sample) -> bool:
    """Whether it repeats the readback, or rises or falls with its values or with their sizes."""
    if upload == readback:
        return True
    if len(set(upload)) == 1 or len(set(readback)) == 1:
        return False
    ranks = _ranks(_as_floats(upload))
    return any(
        len(set(keys)) > 1 and abs(statistics.correlation(ranks, _ranks(keys))) >= _MIN_CORRELATION
        for keys in (_as_floats(readback), [word & 0x7FFFFFFF for word in readback])
    )


def _as_floats(words: _Sample) -> _Sample:
    """Integers in the order of the floats that the words stand for."""
    return [word ^ 0x7FFFFFFF if word < 0 else word for word in words]


def _ranks(keys: _Sample) -> list[float]:
    below, middles = 0, {}
    for key, count in sorted(Counter(keys).items()):
        middles[key], below = below + count / 2, below + count
    return [middles[key] for key in keys]
