"""Where the time and memory of a run went, by line of the user's code."""

from __future__ import annotations

from perfnb.model.advice import Pattern
from perfnb.model.record import Record

MIN_SAMPLES = 20
"""With fewer than this in a profile, its shares are not known."""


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

    @property
    def seconds(self) -> float:
        return self.python_seconds + self.native_seconds + self.waiting_seconds + self.gc_seconds


class LineProfile(Record, frozen=True, omit_defaults=True):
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
