"""Slow ways of writing things that a run was seen to use, and the advice that they earn."""

from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from perfnb.model.record import Record

PatternKind = Literal[
    "row iteration",
    "row apply",
    "row indexing",
    "element loop",
    "growth",
    "list search",
    "copy",
    "object numbers",
    "object strings",
]
MEMORY_KINDS: tuple[PatternKind, ...] = ("copy", "object numbers", "object strings")
"""Those that may explain a line's memory."""
MIN_SECONDS = 0.005
"""Less than this in one run is not worth a rewrite, whatever its share."""


class Pattern(Record, frozen=True, omit_defaults=True):
    """Something that a line was seen to do, whatever it cost. The rules decide whether it matters."""

    kind: PatternKind
    subject: str
    """The expression that it is done to, as the code spells it."""
    seconds: float
    """The part of one run that it explains. That may include other lines of its loop."""
    samples: int
    length: int | None = None
    """The most rows or items that the subject was seen to hold."""
    bytes: int | None = None
    """The subject's size."""
    more_lines: int = 0
    """How many further lines its statement has."""
    remedy: str = ""
    """The usual fix, where the library's adapter knows one."""


class Advice(Record, frozen=True):
    """A costly line, and the usual fix. It never changes a status."""

    rule: str
    file: str
    line: int
    source: str
    evidence: str
    """What the line did, and what that cost."""
    fix: str
    share: float
    """Of the time, or of the memory if ``bytes`` is set."""
    seconds: float | None = None
    bytes: int | None = None
    variant: str | None = None
    checked: bool = False
    """Whether the line is part of the checked code itself."""


def summed(patterns: Iterable[Pattern]) -> tuple[Pattern, ...]:
    """One line's patterns from several runs, with those that are alike added up."""
    found: dict[tuple[str, str, bool], Pattern] = {}
    for each in patterns:
        key = each.kind, each.subject, each.bytes is None
        if other := found.get(key):
            longest = max(each, other, key=lambda pattern: pattern.length or 0)
            each = replace(
                longest, seconds=each.seconds + other.seconds, samples=each.samples + other.samples
            )
        found[key] = each
    return tuple(found.values())
