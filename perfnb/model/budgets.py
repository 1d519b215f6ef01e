"""Budgets, and reading one from text such as ``time<2ms``."""

import operator
import re
from typing import Literal, cast

from perfnb.model.errors import UsageError, suggest
from perfnb.model.metrics import METRICS, dimension_of, syscall_of
from perfnb.model.record import Record
from perfnb.model.syscall_names import all_syscall_names
from perfnb.model.units import parse_quantity

Operator = Literal["<", "<=", ">", ">=", "=="]

_BUDGET = re.compile(r"\s*([^\s<>=!]+)\s*([<>=!]+)(.*)", re.DOTALL)
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}


class Budget(Record, frozen=True):
    """A limit on one metric, in seconds, bytes or counts."""

    text: str
    metric: str
    op: Operator
    limit: float

    def holds(self, low: float, high: float) -> bool | None:
        """Whether every value from ``low`` to ``high`` is within budget; ``None`` if only some are."""
        test = _OPERATORS[self.op]
        at_low, at_high = bool(test(low, self.limit)), bool(test(high, self.limit))
        if at_low != at_high or low < self.limit < high:
            return None
        return at_low


def parse_budget(text: str) -> Budget:
    match = _BUDGET.fullmatch(text)
    if not match:
        raise UsageError(f"budget {text!r} needs a metric, a comparison and a limit, as in time<2ms")
    metric, op, quantity = match.groups()
    try:
        _check_metric(metric)
        if op not in _OPERATORS:
            raise UsageError(f"{op!r} is not one of {', '.join(_OPERATORS)}")
        limit = parse_quantity(quantity, dimension_of(metric))
    except UsageError as error:
        raise UsageError(f"budget {text!r}: {error}") from None
    return Budget("".join(text.split()), metric, cast(Operator, op), limit)


def _check_metric(metric: str) -> None:
    if metric in METRICS:
        return
    syscalls = all_syscall_names()
    name = syscall_of(metric)
    if name in syscalls:
        return
    if name is None:
        hint = suggest(metric, [*METRICS, *(f"syscalls.{known}" for known in sorted(syscalls))])
        hint = hint or f"; the metrics are {', '.join(METRICS)} and syscalls.NAME"
        raise UsageError(f"unknown metric {metric!r}{hint}")
    family = metric.removesuffix(name)
    raise UsageError(f"unknown syscall {name!r}{suggest(metric, (family + s for s in sorted(syscalls)))}")
