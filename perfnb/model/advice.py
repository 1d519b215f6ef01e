"""Slow ways of writing things that a run was seen to use, and the advice that they earn."""

from typing import Literal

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


class Pattern(Record, frozen=True, omit_defaults=True):
    """Something that a line was seen to do, whatever it cost. The rules decide whether it matters."""

    kind: PatternKind
    file: str
    line: int
    source: str
    subject: str
    """The expression that it is done to, as the code spells it."""
    seconds: float
    """The part of one run that it explains. That may include other lines of its loop."""
    samples: int
    length: int | None = None
    """The most rows or items that the subject was seen to hold."""
    bytes: int | None = None
    """The subject's size."""
    last_line: int | None = None
    """Where its statement ends, if that is on a later line."""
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
