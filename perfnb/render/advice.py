"""Advice as a card words it."""

from collections.abc import Iterable
from typing import NamedTuple

from perfnb.model.advice import Advice


class AdviceItem(NamedTuple):
    rule: str
    where: str
    source: str
    text: str
    """What the line does, its cost, and the usual fix."""

    @property
    def sentence(self) -> str:
        return f"{self.rule}: {self.where} {self.text}"


def advice_items(advice: Iterable[Advice], *, several: bool = False) -> list[AdviceItem]:
    """With ``several`` variants, each item names its own."""
    return [
        AdviceItem(
            each.rule + (f" [{each.variant}]" if several and each.variant else ""),
            f"line {each.line}" if each.checked else f"{each.file}:{each.line}",
            each.source,
            f"{each.evidence}. Fix: {each.fix}.",
        )
        for each in advice
    ]
