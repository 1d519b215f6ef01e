"""The kinds of assertion. Each is one function, with the config keys that it reads."""

import re
from collections.abc import Callable
from typing import NamedTuple

from perfnb.formats.config.limits import known_syscalls, limit_at, syscalls_in
from perfnb.formats.config.table import Table
from perfnb.model.budgets import Budget, Operator
from perfnb.model.config import Requirement, name_matches
from perfnb.model.errors import suggest
from perfnb.model.metrics import METRICS, dimension_of, syscall_of

_GPU_SPANS = ("gpu_kernel", "gpu_transfer")
_PATTERNS = {
    "tightloop": Requirement("rule", targets=("tight_syscall_loop",)),
    "pciebottleneck": Requirement("rule", targets=("pcie_bottleneck",)),
    "godprocess": Requirement("unknown", cause="perfnb does not divide a check's time among processes"),
}
_FILTERED = Requirement("unknown", cause="perfnb's events have no attributes for attribute_filter to test")


class Kind(NamedTuple):
    read: Callable[[Table], Requirement]
    keys: tuple[str, ...]


def pattern_at(table: Table, key: str) -> str | None:
    pattern = table.text(key)
    try:
        re.compile(pattern or "")
    except (re.error, OverflowError, RecursionError) as error:
        table.refuse(key, f"{pattern!r} is not a regular expression: {error}")
    return pattern


def span_count(pattern: str | None, limits: tuple[Budget, ...]) -> Requirement:
    """Read a limit on spans. In renacer these are syscalls, unless prefixed as in "gpu_kernel:gemm"."""
    if pattern is None or pattern == ".*":
        return Requirement("metric", limits)
    if _is_gpu(pattern):
        return Requirement("span count", limits, (pattern.replace(".*", "*"),))
    names = tuple(sorted(name for name in known_syscalls() if name_matches(name, pattern)))
    if not names:
        return Requirement("unknown", cause=f"{pattern!r} names no syscall, GPU kernel or GPU transfer")
    return Requirement("calls", limits, names)


def _is_gpu(pattern: str) -> bool:
    family, colon, _ = pattern.partition(":")
    return bool(colon) and family in _GPU_SPANS


def _limits(table: Table, stem: str, metric: str, unit: str = "") -> tuple[Budget, ...]:
    table.need(f"max_{stem}", f"min_{stem}")
    return limit_at(table, f"max_{stem}", metric, unit) + limit_at(table, f"min_{stem}", metric, unit)


def _time(table: Table) -> Requirement:
    return Requirement("metric", _limits(table, "time_ms", "time", "ms"))


def _syscall_count(table: Table) -> Requirement:
    names = syscalls_in(table)
    if len(names) > 1:
        return Requirement("calls", _limits(table, "count", "syscalls"), names)
    return Requirement("metric", _limits(table, "count", ".".join(("syscalls", *names))))


def _syscall_percentage(table: Table) -> Requirement:
    table.need("syscall", "syscalls")
    table.need("max_percentage", "min_percentage")
    bounds: dict[str, Operator] = {"max_percentage": "<=", "min_percentage": ">="}
    limits = tuple(
        Budget(key, "share", op, share)
        for key, op in bounds.items()
        if (share := table.fraction(key, 100, capped=True)) is not None
    )
    return Requirement("time share", limits, syscalls_in(table))


def _critical_path(table: Table) -> Requirement:
    table.need("max_duration_ms")
    return Requirement("metric", limit_at(table, "max_duration_ms", "time", "ms"))


def _memory_usage(table: Table) -> Requirement:
    # perfnb's figure is the larger of allocated and resident growth, so it answers for either mode.
    table.choice("tracking_mode", "mode", {"allocations": None, "rss": None})
    table.need("max_bytes")
    return Requirement("metric", limit_at(table, "max_bytes", "memory", "B"))


def _span_count(table: Table) -> Requirement:
    requirement = span_count(pattern_at(table, "span_name_pattern"), _limits(table, "spans", "syscalls"))
    return _FILTERED if table.table("attribute_filter").values else requirement


def _span_duration(table: Table) -> Requirement:
    table.need("max_duration_us", "max_duration_ms")
    key = table.one_of("max_duration_us", "max_duration_ms")
    limits, pattern = limit_at(table, key, "time", key[-2:]), pattern_at(table, "span_name_pattern")
    if table.table("attribute_filter").values:
        return _FILTERED
    if not pattern or not _is_gpu(pattern):
        return Requirement(
            "unknown", cause="perfnb times single spans only for gpu_kernel: and gpu_transfer:"
        )
    return Requirement("span time", limits, (pattern.replace(".*", "*"),))


def _anti_pattern(table: Table) -> Requirement:
    table.fraction("threshold", 1, capped=True)  # a confidence, which perfnb's rules do not have
    pattern = table.needed_text("pattern")
    if requirement := _PATTERNS.get(pattern.lower().replace("_", "")):
        return requirement
    hint = suggest(pattern, ("TightLoop", "PcieBottleneck", "GodProcess"))
    if hint:
        table.refuse("pattern", f"unknown pattern {pattern!r}{hint}")
    return Requirement("unknown", cause=f"perfnb has no detector for {pattern}")


def _metric(table: Table) -> Requirement:
    metric = table.needed_text("metric_name")
    if metric not in METRICS and syscall_of(metric) not in known_syscalls():
        return Requirement("unknown", cause=f"perfnb has no metric {metric!r}{suggest(metric, METRICS)}")
    unit = {"seconds": "s", "bytes": "B", "count": ""}[dimension_of(metric)]
    return Requirement("metric", _limits(table, "value", metric, unit))


_SPANS = ("span_name_pattern", "attribute_filter")
KINDS = {
    "syscall_percentage": Kind(
        _syscall_percentage, ("syscall", "syscalls", "max_percentage", "min_percentage")
    ),
    "syscall_count": Kind(_syscall_count, ("syscall", "syscalls", "max_count", "min_count")),
    "total_time": Kind(_time, ("max_time_ms", "min_time_ms")),
    "min_time": Kind(_time, ("min_time_ms",)),
    "critical_path": Kind(_critical_path, ("max_duration_ms",)),
    "span_count": Kind(_span_count, ("max_spans", "min_spans", *_SPANS)),
    "span_duration": Kind(_span_duration, ("max_duration_us", "max_duration_ms", *_SPANS)),
    "memory_usage": Kind(_memory_usage, ("max_bytes", "tracking_mode")),
    "anti_pattern": Kind(_anti_pattern, ("pattern", "threshold")),
    "metric": Kind(_metric, ("metric_name", "max_value", "min_value")),
}
