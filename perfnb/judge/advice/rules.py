"""Applying the rules of advice. A rule is one function, and its advice carries that function's name."""

from collections.abc import Collection, Mapping

from perfnb.judge.advice.context import AdviceContext
from perfnb.judge.advice.loop_rules import element_loop, growth_in_loop, list_search, row_loop
from perfnb.judge.advice.memory_rules import garbage_collection, large_copy, object_column
from perfnb.model.advice import Advice
from perfnb.model.lines import LineProfile

# Particular causes come first, and a line gets the advice of the first rule that has any for it.
_RULES = (growth_in_loop, row_loop, list_search, element_loop, large_copy, object_column, garbage_collection)

RULE_NAMES = tuple(rule.__name__ for rule in _RULES)
MIN_SHARE = 0.1


def advise(
    profile: LineProfile, thresholds: Mapping[str, float], off: Collection[str], variant: str | None = None
) -> list[Advice]:
    """The costliest first. A rule advises above a share of the whole, which ``thresholds`` can set."""
    found: dict[tuple[str, int], Advice] = {}
    for name, rule in zip(RULE_NAMES, _RULES, strict=True):
        context = AdviceContext(profile, thresholds.get(name, MIN_SHARE))
        for place, what, cost, fix in () if name in off else rule(context):
            where = place.file, place.line
            evidence = f"{what}: {cost}"
            figures = cost.share, cost.seconds, cost.bytes
            found.setdefault(where, Advice(name, *where, place.source, evidence, fix, *figures, variant))
    return sorted(found.values(), key=lambda each: (each.bytes is not None, -each.share))
