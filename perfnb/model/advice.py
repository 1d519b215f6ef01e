"""Records of slow coding patterns seen in a run, and of the advice given for them."""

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
"""The pattern kinds that can explain a line's memory use."""
MIN_SECONDS = 0.005
"""A cost below this, in one run, gets no advice, however large its share."""


class Pattern(Record, frozen=True, omit_defaults=True):
    """A possibly slow operation seen on a line. The advice rules decide whether its cost matters."""

    kind: PatternKind
    subject: str
    """The expression that it operates on, as written in the code."""
    seconds: float
    """The time in one run that it accounts for. That may include other lines of its loop."""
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
    """A costly line, and the usual fix. Advice alone does not change a check's status."""

    rule: str
    file: str
    line: int
    source: str
    evidence: str
    """What the line did, and what that cost."""
    fix: str
    share: float
    """Its share of the run's time, or of the memory if ``bytes`` is set."""
    seconds: float | None = None
    bytes: int | None = None
    variant: str | None = None
    checked: bool = False
    """Whether the line is part of the checked code itself."""


def summed(patterns: Iterable[Pattern]) -> tuple[Pattern, ...]:
    """Merge one line's patterns from several runs, adding up those that match."""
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
