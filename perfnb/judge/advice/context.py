"""The input of an advice rule, and the cost tests that the rules share."""

from collections.abc import Iterator
from typing import NamedTuple

from perfnb.model.advice import MIN_SECONDS, Pattern, PatternKind
from perfnb.model.lines import LineCost, LineProfile
from perfnb.model.units import format_bytes, format_percent, format_seconds

MIN_LOOP_SAMPLES = 6
"""With four, a line of a few percent passed a 10% threshold by chance in one short run of 200."""
LARGE_BYTES = 50_000_000


class Cost(NamedTuple):
    share: float
    seconds: float | None = None
    bytes: int | None = None

    def __str__(self) -> str:
        if self.bytes is not None:
            return f"{format_bytes(self.bytes)}, {format_percent(self.share)} of the memory"
        return f"{format_seconds(self.seconds or 0.0)}, {format_percent(self.share)} of the time"


class AdviceHit(NamedTuple):
    row: LineCost
    what: str
    """What the line does, as a sentence's start."""
    cost: Cost
    fix: str


class AdviceContext(NamedTuple):
    profile: LineProfile
    threshold: float
    """The share that a cost must be above."""

    def patterns(self, *kinds: PatternKind, min_length: int = 0) -> Iterator[tuple[LineCost, Pattern]]:
        """The line's patterns of these kinds, unless the subject is known to be under ``min_length``."""
        for row in self.profile.rows:
            for each in row.patterns:
                if each.kind in kinds and (each.length is None or each.length >= min_length):
                    yield row, each

    def slow_loops(
        self, *kinds: PatternKind, min_length: int = 0
    ) -> Iterator[tuple[LineCost, Pattern, Cost]]:
        for row, each in self.patterns(*kinds, min_length=min_length):
            if each.samples >= MIN_LOOP_SAMPLES and (cost := self.time_cost(each.seconds)):
                yield row, each, cost

    def time_cost(self, seconds: float, floor: float = MIN_SECONDS) -> Cost | None:
        """These seconds as a cost, or ``None`` if they are too small a share of the run."""
        if not self.profile.has_enough_samples or seconds < floor or not self.profile.seconds:
            return None
        share = min(1.0, seconds / self.profile.seconds)
        return Cost(share, seconds=seconds) if share > self.threshold else None

    def memory_cost(self, first: LineCost, pattern: Pattern) -> Cost | None:
        """The pattern's memory cost, if its statement's share is large and the pattern explains that."""
        rows, lines = self.profile.rows, range(first.line, first.line + pattern.more_lines + 1)
        added = sum(row.peak_bytes or 0 for row in rows if row.file == first.file and row.line in lines)
        size = added if pattern.bytes is None else min(added, pattern.bytes)
        if size < LARGE_BYTES or 4 * size < max(added, pattern.bytes or 0):
            return None
        left = sum(max(0, row.retained_bytes or 0) for row in rows)
        share = size / max(size, left, *(row.peak_bytes or 0 for row in rows))
        return Cost(share, bytes=size) if share > self.threshold else None


def sized(pattern: Pattern, noun: str) -> str:
    """The pattern's subject, with its length if that is known."""
    return f"`{pattern.subject}`" + ("" if pattern.length is None else f" ({pattern.length:,} {noun})")
