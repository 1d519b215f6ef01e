"""The result of a rule that fires, and the wording that the rules share."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from perfnb.model.units import format_seconds


class RuleHit(NamedTuple):
    evidence: str
    fix: str
    observed: float
    limit: float
    line: int | None
    calls: Collection[str] = ()
    """The calls that this cause accounts for, on any line."""
    whole_line: bool = False
    """Whether it accounts for all that its line did."""


def heaviest_line(weights: Counter[int | None]) -> int | None:
    """The line with the most weight, preferring a known line to the events that have none."""
    return next((line for line, _ in weights.most_common() if line is not None), None)


def subject(line: int | None) -> str:
    return "the run" if line is None else f"line {line}"


def mostly_from(line: int | None) -> str:
    return "" if line is None else f", with line {line} contributing most"


def format_ns(nanoseconds: float) -> str:
    return format_seconds(nanoseconds / 1e9)
