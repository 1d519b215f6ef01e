"""Users' own rules."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar, overload

from perfnb.api.report import Report
from perfnb.config.options import check_name
from perfnb.judge.host import custom
from perfnb.model.check import Finding, Status
from perfnb.model.config import Severity
from perfnb.model.errors import UsageError, choose, suggest
from perfnb.model.exceptions import described

if TYPE_CHECKING:
    import pandas as pd

F = TypeVar("F", bound=Callable[["Run"], object])

_STATUSES: dict[str, Status] = {"info": "pass", "warning": "warn", "error": "fail"}
_FIELDS = ("message", "observed", "limit", "line")
_applying = ContextVar("perfnb_applying_rules", default=False)


class _NotMeasured(Exception):
    """A rule asked for a frame that would be empty only because its collector gave nothing."""


class Run:
    """One variant of a check, as a user's rule sees it. Each access builds a new frame."""

    def __init__(self, report: Report, index: int) -> None:
        self._report, self._measurement = report, report.evidence.checks[0].measurement
        self._variant = self._measurement.variants[index]
        self.check: str = report.name
        self.variant: str = self._variant.name

    @property
    def metrics(self) -> pd.Series[float]:
        """By the names that budgets use; NaN where not measured."""
        return self._report.metrics.T[self.variant]

    @property
    def samples(self) -> pd.DataFrame:
        """This variant's rows of ``Report.samples``."""
        return self._own(self._report.samples)

    @property
    def syscalls(self) -> pd.DataFrame:
        """This variant's rows of ``Report.syscalls``. Without a trace, the rule is unmeasured."""
        self._need("syscalls", self._measurement.trace_of(self._variant))
        return self._own(self._report.syscalls)

    @property
    def first_syscalls(self) -> pd.DataFrame:
        """The same for the first run."""
        self._need("syscalls", self._variant.first_syscalls)
        return self._own(self._report.first_syscalls)

    @property
    def gpu(self) -> pd.DataFrame:
        """This variant's rows of ``Report.gpu``. Without a trace, the rule is unmeasured."""
        self._need("gpu", self._variant.gpu)
        return self._own(self._report.gpu)

    def _need(self, collector: str, trace: object) -> None:
        if trace is None:
            cause = self._measurement.unmeasured.get(collector, "this check has no such trace")
            raise _NotMeasured(f"the rule needs the {collector} trace: {cause}")

    def _own(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame[frame["variant"] == self.variant].reset_index(drop=True)


class _Decorator:
    """Register a function as a rule for every later check in this process.

    It takes one variant, with the frames ``metrics``, ``syscalls``, ``first_syscalls``, ``gpu`` and
    ``samples``. It returns ``None``, a message, or a dict with ``message`` and any of ``observed``,
    ``limit`` and ``line``.

    >>> @perfnb.rule("no_fsync", severity="error")
    ... def no_fsync(run):
    ...     if "fsync" in set(run.syscalls["syscall"]):
    ...         return "it waits for the disk; sync once, at the end"
    >>> perfnb.rule.remove("no_fsync")

    Args:
        name: The rule's name. The default, as under a bare ``@perfnb.rule``, is the function's name.
        severity: What a hit does to the check: "info" passes, "warning" warns and "error" fails.

    Returns:
        A decorator, which returns the function unchanged.

    Raises:
        UsageError: The name, the severity or the function cannot be used.
    """

    @overload
    def __call__(self, name: F, *, severity: Severity = ...) -> F: ...

    @overload
    def __call__(self, name: str | None = None, *, severity: Severity = ...) -> Callable[[F], F]: ...

    def __call__(self, name: Any = None, *, severity: Severity = "warning") -> Any:
        status = _STATUSES[choose("severity", severity, _STATUSES)]
        if callable(name):
            return _register(None, name, status)
        return lambda function: _register(name, function, status)

    def remove(self, name: str) -> None:
        """Stop applying one of your rules.

        Args:
            name: The name that it was registered with.

        Raises:
            UsageError: No rule of yours has that name.
        """
        if name not in self.names():
            raise UsageError(f"no rule of yours is named {name!r}{suggest(str(name), self.names())}")
        custom.unregister(name)

    def names(self) -> tuple[str, ...]:
        """List your rules.

        Returns:
            The names of those that are registered.
        """
        return custom.custom_rule_names()


rule = _Decorator()


def custom_findings(report: Report) -> list[Finding]:
    """Apply the users' rules to each variant that budgets apply to."""
    rules = custom.custom_rules()
    if not rules or _applying.get():  # a rule may load a report of its own
        return []
    token = _applying.set(True)
    try:
        findings = []
        for one in report.checks:
            measurement = one.evidence.checks[0].measurement
            count = len(measurement.variants)
            for index in range(count - len(measurement.judged), count):
                findings += [found for each in rules if (found := _apply(each, Run(one, index)))]
        return findings
    finally:
        _applying.reset(token)


def _register(name: object, function: F, status: Status) -> F:
    from perfnb.judge.gpu.rules import RULE_NAMES as GPU_RULES
    from perfnb.judge.host.rules import RULE_NAMES as HOST_RULES

    if not callable(function) or inspect.iscoroutinefunction(function):
        raise UsageError(f"a rule must be a plain function of one argument, not {function!r}")
    if name is None and not (name := getattr(function, "__name__", "")).isidentifier():
        raise UsageError('this rule\'s function has no name; give it one, as in perfnb.rule("name")')
    if name in (*HOST_RULES, *GPU_RULES):
        raise UsageError(
            f"{name!r} is a built-in rule; choose another name, or adjust the built-in one in the config"
        )
    custom.register(custom.CustomRule(check_name("rule", name), function, status))
    return function


def _apply(each: custom.CustomRule, run: Run) -> Finding | None:
    try:
        answer = each.function(run)
        return None if answer is None or answer is False else _finding(each, run.variant, answer)
    except _NotMeasured as missing:
        cause = str(missing)
    except (Exception, SystemExit) as error:
        cause = f"the rule raised {described(error)}"
    return Finding(each.name, "unmeasured", cause, run.variant)


def _finding(each: custom.CustomRule, variant: str, answer: object) -> Finding:
    if isinstance(answer, str):
        answer = {"message": answer}
    elif not isinstance(answer, Mapping):
        answer = {field: getattr(answer, field, None) for field in _FIELDS}
    fields = {choose("field", key, _FIELDS): value for key, value in answer.items()}
    message = fields.get("message")
    if not isinstance(message, str) or not message.strip():
        raise TypeError("return None, a message, or a dict with a message")
    observed, limit, line = (_number(field, fields.get(field)) for field in _FIELDS[1:])
    return Finding(each.name, each.status, message, variant, observed, limit, int(line) if line else None)


def _number(field: str, value: object) -> float | None:
    """Convert a rule's number to a plain float, since JSON cannot hold NumPy's numbers or NaN."""
    if value is None:
        return None
    if not isinstance(value, Real):
        raise TypeError(f"{field} must be a number, not {value!r}")
    return float(value) if math.isfinite(value) else None
