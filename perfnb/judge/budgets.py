"""Checking a variant's metrics against the budgets."""

import math
from collections import Counter
from collections.abc import Callable

from perfnb.judge.figures import divided
from perfnb.judge.hidden_costs import qualify_budget
from perfnb.model.budgets import Budget
from perfnb.model.check import Figure, Finding, Status
from perfnb.model.gpu import SCALAR_BYTES, GpuEvent, GpuTrace
from perfnb.model.measurement import Measurement, Variant
from perfnb.model.metrics import RATE_METRICS, collector_of, dimension_of, syscall_of
from perfnb.model.syscalls import SyscallTrace
from perfnb.model.units import counted, format_percent, format_quantity, format_seconds
from perfnb.render.devices import load_text
from perfnb.render.wording import figure_text

_NEWER_CALLS = {"open": "openat", "stat": "newfstatat", "lstat": "newfstatat", "fork": "clone"}
_NO_WORK = {
    "gflops": "the number of operations in one run is unknown; give it with --flops",
    "gb_per_s": "the number of bytes that one run moves is unknown; give it with --bytes",
}
_GPU_SHARES: dict[str, Callable[[GpuEvent], float]] = {
    "gpu.h2d_bytes": lambda event: (event.direction == "h2d") * (event.bytes or 0),
    "gpu.d2h_bytes": lambda event: (event.direction == "d2h") * (event.bytes or 0),
    "gpu.launches": lambda event: event.kind == "kernel",
    "gpu.readbacks": lambda event: event.direction == "d2h" and (event.bytes or 0) > SCALAR_BYTES,
    "gpu.scalar_syncs": lambda event: event.direction == "d2h" and (event.bytes or 0) <= SCALAR_BYTES,
    "gpu.syncs": lambda event: event.kind == "sync",
    "gpu.kernel_time": lambda event: (event.kind == "kernel") * _duration(event),
    "gpu.transfer_time": lambda event: (event.direction in ("h2d", "d2h")) * _duration(event),
}


def unmeasured_budget(budget: Budget, variant: Variant, causes: dict[str, str]) -> Finding:
    """The finding for a budget whose metric has no figure. ``causes`` says why, by metric or by collector."""
    if variant.first and variant.first.unfinished:
        causes = causes | {"time": variant.first.unfinished}
    cause = (_NO_WORK | causes).get(budget.metric) or causes.get(
        collector_of(budget.metric), "nothing recorded it"
    )
    message = f"{budget.metric} was not measured: {cause}"
    return Finding(f"budget {budget.text}", "unmeasured", message, variant.name, None, budget.limit)


def judge_budget(
    budget: Budget, measurement: Measurement, variant: Variant, figure: Figure, lost: float
) -> Finding:
    """Check one figure against its budget.

    ``lost`` is the share of the typical sample that went to other processes, if it was contended.
    """
    rule, collector = f"budget {budget.text}", collector_of(budget.metric)
    trace = variant.first_syscalls if budget.metric.startswith("first.") else measurement.trace_of(variant)
    work = 0.0
    if budget.metric in RATE_METRICS:
        work = measurement.options.work_of(measurement.variants.index(variant)).billions[budget.metric]
        low, high, caveat = _rate_range(work, figure, trace, lost)
    elif budget.metric == "memory" and figure.basis == "lower bound":
        low, high, caveat = figure.value, math.inf, why_memory_is_bound(variant)
    else:
        low, high, caveat = _range(budget.metric, figure, variant.gpu if collector == "gpu" else trace, lost)
    if measurement.gpu_slowdown > 1 and figure.basis == "samples" and budget.metric != "cpu":
        worst, caveat = measurement.gpu_slowdown, load_text(measurement.gpu_load)
        low, high = (low, high * worst) if budget.metric in RATE_METRICS else (low / worst, high)
    holds = budget.holds(low, high)
    status: Status = "pass" if holds else "fail"
    value, limit = (
        format_quantity(amount, dimension_of(budget.metric)) for amount in (figure.value, budget.limit)
    )
    value = figure_text(budget.metric, figure) if figure.basis == "range" else value
    message = f"{budget.metric} is {'at least ' * (figure.basis == 'lower bound')}{value}"
    if holds is None:
        is_traced = collector in ("syscalls", "gpu") and figure.basis != "samples"
        status = "unmeasured" if is_traced else "inconclusive"
        message += f", which does not settle {budget.op} {limit}: {caveat}"
    else:
        message += f", {'within' if holds else 'against'} a budget of {budget.op} {limit}"
    line = None
    if collector == "syscalls" and trace:
        line, remark = _where(trace, syscall_of(budget.metric))
        message += remark if not holds or not figure.value else ""
    elif collector == "gpu" and variant.gpu and (line := costliest_line(variant.gpu, budget.metric)):
        message += "" if holds else f"; the largest share is from line {line}"
    finding = Finding(rule, status, message, variant.name, float(figure.value), budget.limit, line)
    return qualify_budget(finding, budget, variant, figure, work)


def why_memory_is_bound(variant: Variant) -> str:
    gap = variant.memory and variant.memory.gap
    return gap or "memory was not measured in a separate rerun, so some of it may have gone unseen"


def _rate_range(
    work: float, rate: Figure, trace: SyscallTrace | None, lost: float
) -> tuple[float, float, str]:
    """Where a rate's true value may lie, from the uncertainty of the time behind it."""
    if not rate.value:
        return 0.0, 0.0, ""
    shortest, longest, caveat = _range("time", divided(work, rate), trace, lost)
    return work / longest, work / shortest if shortest else math.inf, caveat


def _range(
    metric: str, figure: Figure, trace: SyscallTrace | GpuTrace | None, lost: float
) -> tuple[float, float, str]:
    """Where the true value may lie, and why that is not one point."""
    if figure.basis == "lower bound":
        return figure.value, math.inf, (trace and trace.gap) or "the trace is incomplete"
    if figure.basis == "traced" and isinstance(trace, SyscallTrace):
        # The cost is an estimate, so allow for twice as much.
        caveat = f"the run was traced, which added about {format_seconds(trace.overhead_seconds)}"
        return max(0.0, figure.value - 2 * trace.overhead_seconds), figure.value, caveat
    low = figure.value if figure.low is None else figure.low
    high = figure.value if figure.high is None else figure.high
    if figure.basis == "range":
        return low * (1 - lost), high, "the run is too short to time more precisely in a fresh forked copy"
    on_host = isinstance(trace, GpuTrace) and any(device.source == "software" for device in trace.devices)
    if lost and (metric == "time" or (on_host and figure.basis == "samples")):
        return low * (1 - lost), high, f"the typical sample lost {format_percent(lost)} waiting for a core"
    return low, high, f"the median's 99% interval is {format_seconds(low)} to {format_seconds(high)}"


def _where(trace: SyscallTrace, name: str | None) -> tuple[int | None, str]:
    """The line that made most of the calls, and a remark about it."""
    rows = [row for row in trace.rows if (row.syscall == name if name else trace.counts(row.syscall))]
    if not rows:
        newer = _NEWER_CALLS.get(name or "", "")
        calls = trace.by_name()[newer]
        return (
            None,
            f"; it made {counted(calls, newer + ' call')}, which this budget does not count" if calls else "",
        )
    by_line: Counter[int | None] = Counter()
    for row in rows:
        by_line[row.line] += row.calls
    line = by_line.most_common(1)[0][0]
    top = max((row for row in rows if row.line == line), key=lambda row: row.calls)
    return line, f"; {f'line {line}' if line else 'it'} made {counted(top.calls, top.syscall + ' call')}"


def costliest_line(trace: GpuTrace, metric: str) -> int | None:
    by_line: dict[int | None, float] = {}
    if share_of := _GPU_SHARES.get(metric):
        for event in trace.events:
            if share := share_of(event):
                by_line[event.line] = by_line.get(event.line, 0) + share
    return max(by_line, key=by_line.__getitem__, default=None)


def _duration(event: GpuEvent) -> int:
    return 0 if event.start_ns is None or event.end_ns is None else event.end_ns - event.start_ns
