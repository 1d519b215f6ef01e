"""Evaluating the config's assertions. Each gives one finding for each variant that it applies to."""

import math
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from perfnb.judge.budgets import judge_budget, unmeasured_budget
from perfnb.judge.policy import readings
from perfnb.judge.policy.built_in import why_unmeasured
from perfnb.judge.policy.context import VariantContext
from perfnb.judge.policy.readings import Reading
from perfnb.model.budgets import Budget
from perfnb.model.check import STATUSES, Figure, Finding, Status
from perfnb.model.config import Assertion, Requirement
from perfnb.model.metrics import syscall_of
from perfnb.model.units import format_quantity, format_seconds

_Reader = Callable[[VariantContext, tuple[str, ...]], Reading | str]


def _format_count(value: float) -> str:
    return format_quantity(value, "count")


_READERS: dict[str, tuple[_Reader, Callable[[float], str]]] = {
    "calls": (readings.call_count, _format_count),
    "time share": (readings.time_share, readings.format_share),
    "span count": (readings.span_count, _format_count),
    "span time": (readings.longest_span, format_seconds),
}


def judge_assertion(assertion: Assertion, context: VariantContext, fired: Iterable[Finding]) -> Finding:
    """Evaluate one assertion.

    ``fired`` holds the built-in rules' findings, for ``anti_pattern`` assertions.
    """
    requirement = assertion.requirement
    if requirement.subject == "unknown":
        outcomes = [_plain("unmeasured", f"{requirement.cause}; to skip this assertion, set enabled = false")]
    elif requirement.subject == "rule":
        outcomes = [_on_rule(requirement.targets[0], context, fired)]
    elif requirement.subject == "metric":
        outcomes = [_on_metric(limit, context) for limit in requirement.limits]
    else:
        outcomes = [_on_reading(limit, requirement, context) for limit in requirement.limits]
    finding = max(outcomes, key=lambda each: STATUSES.index(each.status))
    if finding.status == "fail":
        status: Status = "fail" if assertion.fail_on_violation else "warn"
        purpose = f" ({assertion.description})" if assertion.description else ""
        finding = replace(finding, status=status, message=finding.message + purpose)
    elif finding.status == "unmeasured" and not assertion.fail_on_violation:
        finding = replace(finding, status="warn", message=f"not evaluated: {finding.message}")
    return replace(finding, rule=f"assertion {assertion.name}", variant=context.variant.name)


def _plain(status: Status, message: str, limit: float | None = None) -> Finding:
    return Finding("", status, message, limit=limit)


def _on_metric(limit: Budget, context: VariantContext) -> Finding:
    figure, causes = context.figures.get(limit.metric), context.causes
    trace = context.variant.first_syscalls if limit.metric.startswith("first.") else context.trace
    if figure is None and trace and (name := syscall_of(limit.metric)):
        figure = Figure(trace.by_name()[name], "lower bound" if trace.gap else "count")
    if figure is not None:
        return judge_budget(limit, context.measurement, context.variant, figure, context.lost)
    if trace and trace.imported:
        causes = {"time": "an imported trace holds only the time spent in syscalls, not wall time"} | causes
    return unmeasured_budget(limit, context.variant, causes)


def _on_reading(limit: Budget, requirement: Requirement, context: VariantContext) -> Finding:
    read, written = _READERS[requirement.subject]
    reading = read(context, requirement.targets)
    if isinstance(reading, str):
        return _plain("unmeasured", reading, limit.limit)
    holds = limit.holds(reading.value, math.inf if reading.gap else reading.value)
    bound = f"{limit.op} {written(limit.limit)}"
    status: Status
    if holds is None:
        status, ending = "unmeasured", f"which does not settle {bound}: {reading.gap}"
    elif holds:
        status, ending = "pass", f"within a limit of {bound}"
    else:
        place = f"; the largest share is from line {reading.line}" if reading.line else ""
        status, ending = "fail", f"against a limit of {bound}{place}"
    return Finding("", status, f"{reading.text}, {ending}", None, reading.value, limit.limit, reading.line)


def _on_rule(rule: str, context: VariantContext, fired: Iterable[Finding]) -> Finding:
    if finding := next((each for each in fired if each.rule == rule), None):
        return replace(finding, status="fail")
    if cause := why_unmeasured(rule, context):
        return _plain("unmeasured", cause)
    return _plain("pass", f"the rule {rule} found nothing")
