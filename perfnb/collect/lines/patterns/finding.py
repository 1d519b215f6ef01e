"""Finding the patterns in what a run's watch has kept."""

from contextlib import suppress

from perfnb.collect.lines.patterns.data import copies, scanned_objects, stored_objects
from perfnb.collect.lines.patterns.loops import (
    element_loop,
    growth,
    list_search,
    row_apply,
    row_indexing,
    row_iteration,
)
from perfnb.collect.lines.patterns.sampled import sampled_files
from perfnb.collect.lines.patterns.watch import PatternWatch
from perfnb.model.advice import Pattern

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


def find_patterns(watch: PatternWatch) -> list[Pattern]:
    """The costliest first. Their files are as in ``co_filename``, and their seconds those of all runs."""
    found: list[Pattern] = []
    for file in sampled_files(watch):
        for finder in _FINDERS:
            with suppress(RecursionError):  # an expression with hundreds of terms
                found += finder(file)
    return sorted(found, key=lambda each: (-each.seconds, each.file, each.line))[:_MAX_PATTERNS]
