"""What the user asked of a check."""

import operator
from typing import Literal

from perfnb.model.metrics import RATE_METRICS
from perfnb.model.record import Record

Operator = Literal["<", "<=", ">", ">=", "=="]
Claim = Literal["faster", "not-slower", "less-memory"]
Pairing = Literal["baseline", "none", "all"]

CLAIMS = ("faster", "not-slower", "less-memory")
TRACERS = ("syscalls", "gpu", "memory")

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


class Work(Record, frozen=True):
    """What one run does, as the user states it."""

    flops: float | None = None
    bytes_moved: float | None = None

    @property
    def billions(self) -> dict[str, float]:
        """By metric, what to divide by the time."""
        amounts = zip(RATE_METRICS, (self.flops, self.bytes_moved), strict=True)
        return {metric: amount / 1e9 for metric, amount in amounts if amount is not None}


class Options(Record, frozen=True):
    """The flags of ``%%perfcheck`` that shape a measurement and its verdict."""

    budgets: tuple[Budget, ...] = ()
    expect: tuple[Claim, ...] = ()
    once: bool = False
    repeat: bool = False
    max_seconds: float | None = None
    margin: float = 0.02
    trace: tuple[str, ...] = TRACERS
    trace_limit: int = 100_000
    copy_limit_bytes: float | None = None
    rtol: float | None = None
    atol: float | None = None
    compare: tuple[str, ...] = ()
    no_compare: bool = False
    flush_l2: bool = False
    update_golden: bool = False
    flamegraph: bool = False
    native: bool = False
    """Whether the flamegraph shows the frames of compiled code."""
    flops: float | None = None
    bytes_moved: float | None = None
    """The work of one run, as the user states it."""
    variant_work: tuple[Work, ...] = ()
    """In place of those two, where the variants do different amounts."""
    pairing: Pairing = "baseline"
    """Whose times are held against each other: named cases have no pairs, and a sweep has them all."""
    warmup_runs: int = 0
    warmup_seconds: float = 0.0
    """Untimed runs of each variant, beyond those that every check makes."""

    def work_of(self, variant: int) -> Work:
        if variant < len(self.variant_work):
            return self.variant_work[variant]
        return Work(self.flops, self.bytes_moved)

    @property
    def time_budgets(self) -> tuple[Budget, ...]:
        """The budgets that timed samples decide."""
        return tuple(budget for budget in self.budgets if budget.metric in ("time", "cpu", *RATE_METRICS))
