"""Finding the patterns in what a run's watch has kept."""

from contextlib import suppress

from msgspec.structs import replace

from perfnb.collect.lines.patterns.data import copies, scanned_objects, stored_objects
from perfnb.collect.lines.patterns.loops import (
    element_loop,
    growth,
    list_search,
    row_apply,
    row_indexing,
    row_iteration,
)
from perfnb.collect.lines.patterns.sampled import Found, sampled_files
from perfnb.collect.lines.patterns.watch import PatternWatch

_FINDERS = (
    row_iteration,
    row_apply,
    row_indexing,
    element_loop,
    growth,
    list_search,
    copies,
    scanned_objects,
    stored_objects,
)
_MAX_PATTERNS = 100


def find_patterns(watch: PatternWatch, seconds: float, queued: float) -> list[Found]:
    """Find the costliest patterns.

    The runs took ``seconds`` in all, and waited ``queued`` of them for a core.
    """
    found: list[Found] = []
    for file in sampled_files(watch):
        for finder in _FINDERS:
            with suppress(RecursionError):  # an expression with hundreds of terms
                found += finder(file)
    found.sort(key=lambda each: (-each[1].seconds, each[0]))
    slowed = 1 + queued / watch.cpu_seconds if watch.cpu_seconds else 1.0
    factor = min(slowed, seconds / watch.total_seconds)  # a tick may span a pause
    return [(place, replace(each, seconds=each.seconds * factor)) for place, each in found[:_MAX_PATTERNS]]
