"""Where the time and memory of a run went, by line of the user's code."""

from __future__ import annotations

from functools import cached_property

from perfnb.model.advice import Pattern
from perfnb.model.record import Record

MIN_SAMPLES = 20
"""With fewer than this in a profile, its shares are not known."""
MAX_SHARE_ERROR = 0.05
"""A share that the syscall tracer may have moved by more is given as a range."""


class LibraryCall(Record, frozen=True, array_like=True):
    """The time that a line spent under a library's function that it called."""

    name: str
    """The module and the qualified name, as in ``pandas.core.frame.DataFrame.iterrows``."""
    seconds: float


class LineCost(Record, frozen=True, omit_defaults=True):
    """The cost of one line, including the library calls that it makes but not the user's own functions.

    The four times are for one run, and do not overlap.
    """

    file: str
    """``In[3]`` for a cell, and otherwise a path from the top of its package."""
    line: int
    function: str
    source: str
    python_seconds: float = 0.0
    native_seconds: float = 0.0
    waiting_seconds: float = 0.0
    gc_seconds: float = 0.0
    samples: int = 0
    peak_bytes: int | None = None
    """The most that its allocations held at once. ``None`` if that is little, or was not measured."""
    retained_bytes: int | None = None
    """What they still held when the run ended."""
    memory_is_lower_bound: bool = False
    calls: tuple[LibraryCall, ...] = ()
    """The library functions that it called, slowest first.

    Compiled functions have no frame, so are absent.
    """
    callbacks: tuple[LibraryCall, ...] = ()
    """The library's functions that called this line for the user, as ``DataFrame.apply`` calls a lambda."""
    checked: bool = False
    """Whether it is part of the checked code itself."""
    patterns: tuple[Pattern, ...] = ()
    """The possibly slow operations seen on it."""
    seconds_below: float = 0.0
    seconds_above: float = 0.0
    """How far its true time may lie from ``seconds``, since the syscall tracer's cost is only estimated."""

    @property
    def seconds(self) -> float:
        return self.python_seconds + self.native_seconds + self.waiting_seconds + self.gc_seconds

    @property
    def seconds_range(self) -> tuple[float, float]:
        return max(0.0, self.seconds - self.seconds_below), self.seconds + self.seconds_above


class LineProfile(Record, frozen=True, omit_defaults=True, dict=True):
    """A run's cost by line. Concurrent threads split the time, so the rows add up to no more than the run."""

    rows: tuple[LineCost, ...]
    """The slowest first."""
    seconds: float
    """The time of one run, while it was sampled."""
    samples: int
    runs: int = 1

    @property
    def has_enough_samples(self) -> bool:
        return self.samples >= MIN_SAMPLES

    def share(self, row: LineCost) -> float | None:
        """The part of the run's time, from 0 to 1. ``None`` if there are too few samples to say."""
        return min(1.0, row.seconds / self.seconds) if self.has_enough_samples and self.seconds else None

    def share_range(self, row: LineCost) -> tuple[float, float] | None:
        """The least and the most that its true share can be. ``None`` if both are close to ``share``."""
        if (share := self.share(row)) is None:
            return None
        rest, (below, above) = max(0.0, self.seconds - row.seconds), self._errors
        least_rest = max(0.0, rest - below + row.seconds_below)
        most_rest = max(rest, rest + above - row.seconds_above)
        least, most = row.seconds_range
        low, high = least and least / (least + most_rest), most and most / (most + least_rest)
        return (low, high) if max(share - low, high - share) > MAX_SHARE_ERROR else None

    @property
    def has_ranges(self) -> bool:
        return any(self.share_range(row) for row in self.rows)

    @cached_property
    def _errors(self) -> tuple[float, float]:
        return sum(row.seconds_below for row in self.rows), sum(row.seconds_above for row in self.rows)
