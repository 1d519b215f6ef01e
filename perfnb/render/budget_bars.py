"""Each budget's figure against its limit."""

from collections.abc import Iterable
from typing import NamedTuple

from perfnb.model.budgets import Budget
from perfnb.model.cases import size_text
from perfnb.model.check import Check, Finding, Status
from perfnb.model.measurement import Variant
from perfnb.model.metrics import dimension_of
from perfnb.model.units import format_quantity
from perfnb.render.wording import NOT_MEASURED


class Bar(NamedTuple):
    label: str
    status: Status
    used: float | None
    """The figure over the limit: infinite if only the limit is zero, and ``None`` if it was not measured."""
    text: str
    message: str


def has_budgets(check: Check, variant: Variant) -> bool:
    """Whether budgets apply to the variant. They do to the first too, if --vs found no baseline."""
    measurement = check.measurement
    return "baseline" in measurement.unmeasured or any(variant is each for each in measurement.judged)


def own_budgets(check: Check) -> list[Budget]:
    """The check's budgets, without those that stand in for a config's assertions during measuring."""
    rules = {finding.rule for finding in check.findings}
    return [budget for budget in check.measurement.options.budgets if f"budget {budget.text}" in rules]


def budget_bars(check: Check, variant: str | None = None) -> list[Bar]:
    by_rule = {f"budget {budget.text}": budget for budget in check.measurement.options.budgets}
    findings = (each for each in check.findings if each.rule in by_rule and variant in (None, each.variant))
    return bars(check, ((by_rule[each.rule], each) for each in findings))


def bars(check: Check, judged: Iterable[tuple[Budget, Finding]]) -> list[Bar]:
    several = len(check.measurement.judged) > 1
    found = []
    for budget, finding in judged:
        value, dimension = finding.observed, dimension_of(budget.metric)
        used = None
        if value is not None:
            used = value / budget.limit if budget.limit else float("inf") if value else 0.0
        figure = check.figures.get(finding.variant or "", {}).get(budget.metric)
        whose = [finding.variant or ""] * several
        if (sweep := check.measurement.sweep) and (size := finding.size or sweep.steps[-1].size):
            figure = figure if size == sweep.steps[-1].size else None
            whose.append(f"at {size_text(size)}")
        text = NOT_MEASURED if value is None else format_quantity(value, dimension)
        found.append(
            Bar(
                f"{budget.metric} {budget.op} {format_quantity(budget.limit, dimension)}"
                + (f" ({' '.join(whose)})" if whose else ""),
                finding.status,
                used,
                f"≥ {text}" if figure and figure.basis == "lower bound" else text,
                finding.message,
            )
        )
    return found
