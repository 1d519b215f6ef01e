"""Advice as a card words it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from perfnb.model.advice import Advice
from perfnb.model.lines import LineProfile

_NOTICEABLE_SHARE = 0.03


class AdviceItem(NamedTuple):
    rule: str
    where: str
    source: str
    text: str
    """What the line does, its cost, and the usual fix."""

    @property
    def sentence(self) -> str:
        return f"{self.rule}: {self.where} {self.text}"


def advice_items(advice: Iterable[Advice], lines: Mapping[Any, LineProfile | None]) -> list[AdviceItem]:
    """Word each piece of advice. ``lines`` holds each variant's profile."""
    return [
        AdviceItem(
            each.rule + (f" [{each.variant}]" if len(lines) > 1 and each.variant else ""),
            f"line {each.line}" if each.checked else f"{each.file}:{each.line}",
            each.source,
            f"{each.evidence}{_against_line(each, lines.get(each.variant))}. Fix: {each.fix}.",
        )
        for each in advice
    ]


def _against_line(advice: Advice, profile: LineProfile | None) -> str:
    """Why its share of the time is not the one that the table of lines shows."""
    if advice.seconds is None or profile is None:
        return ""
    place = advice.file, advice.line
    share = sum(profile.share(row) or 0 for row in profile.rows if (row.file, row.line) == place)
    if abs(share - advice.share) < _NOTICEABLE_SHARE:
        return ""
    return ", with the lines that it runs" if share < advice.share else f" (the whole line takes {share:.0%})"
