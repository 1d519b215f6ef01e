"""Applying the advice rules. A rule is one function, and its advice carries that function's name."""

from collections.abc import Collection, Mapping
from heapq import nlargest

from perfnb.judge.advice.context import AdviceContext, AdviceHit
from perfnb.judge.advice.loop_rules import element_loop, growth_in_loop, list_search, row_loop
from perfnb.judge.advice.memory_rules import garbage_collection, large_copy, object_column
from perfnb.model.advice import Advice
from perfnb.model.lines import LineProfile

# Specific rules come first: a line gets the advice of the first rule that matches it.
_RULES = (growth_in_loop, row_loop, list_search, element_loop, large_copy, object_column, garbage_collection)

RULE_NAMES = tuple(rule.__name__ for rule in _RULES)
MIN_SHARE = 0.1
_MAX_PER_RULE = 10
_SPREAD = 1.2
"""A cost this many times the line's own must include other lines, of a loop or a callback."""


def advise(
    profile: LineProfile, thresholds: Mapping[str, float], off: Collection[str], variant: str | None = None
) -> list[Advice]:
    """Advise on a profile, costliest line first.

    ``thresholds`` overrides the share above which a rule fires.
    """
    found: dict[tuple[str, int], Advice] = {}
    for name, rule in zip(RULE_NAMES, _RULES, strict=True):
        context = AdviceContext(profile, thresholds.get(name, MIN_SHARE))
        hits = () if name in off else rule(context)
        for hit in nlargest(_MAX_PER_RULE, hits, key=lambda each: each.cost.share):
            found.setdefault((hit.row.file, hit.row.line), _advice(name, hit, variant))
    return sorted(found.values(), key=lambda each: (each.bytes is not None, -each.share))


def _advice(rule: str, hit: AdviceHit, variant: str | None) -> Advice:
    row, what, cost, fix = hit
    is_spread = (cost.seconds or 0.0) > _SPREAD * row.seconds
    evidence = f"{what}: {cost}{', over several lines' * is_spread}"
    place = row.file, row.line, row.source
    return Advice(rule, *place, evidence, fix, cost.share, cost.seconds, cost.bytes, variant, row.checked)
