"""Computing the quantities other than metrics that assertions test.

A string result says why one is missing.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from perfnb.judge.policy.context import VariantContext
from perfnb.model.gpu import GpuEvent
from perfnb.model.units import counted, format_seconds

_MAX_NAMES = 4


class Reading(NamedTuple):
    value: float
    text: str
    line: int | None
    gap: str | None = None
    """Why the value is only a lower bound."""


def format_share(share: float) -> str:
    """Format a share with enough digits to tell 35.2% from a limit of 35%."""
    return f"{round(share * 100, 2):g}%"


def call_count(context: VariantContext, names: tuple[str, ...]) -> Reading | str:
    """Count the calls to these syscalls, or to all if no names are given."""
    if not (trace := context.trace):
        return context.missing("syscalls")
    rows = [row for row in trace.rows if (row.syscall in names if names else trace.counts(row.syscall))]
    calls, made = sum(row.calls for row in rows), sorted({row.syscall for row in rows})
    what = f"{_listed(made or names, 'or')} call" if names else "syscall"
    text = f"it made {'at least ' * bool(trace.gap)}{counted(calls, what)}"
    return Reading(calls, text, _heaviest((row.line, row.calls) for row in rows), trace.gap)


def time_share(context: VariantContext, names: tuple[str, ...]) -> Reading | str:
    if not (trace := context.trace):
        return context.missing("syscalls")
    if trace.gap:
        return f"a share of syscall time needs a complete trace: {trace.gap}"
    rows = [row for row in trace.rows if row.calls and (trace.counts(row.syscall) or row.syscall in names)]
    named = [row for row in rows if row.syscall in names]
    if not named:
        return Reading(0.0, f"it made no {_listed(names, 'or')} calls, which is 0% of syscall time", None)
    total = sum(row.seconds or 0 for row in rows)
    if not total or any(row.seconds is None for row in rows):
        return "the trace does not say how long its syscalls took"
    seconds = sum(row.seconds or 0 for row in named)
    text = (
        f"{_listed(names, 'and')} took {format_share(seconds / total)} of syscall time "
        f"({format_seconds(seconds)} of {format_seconds(total)})"
    )
    return Reading(seconds / total, text, _heaviest((row.line, row.seconds or 0) for row in named))


def span_count(context: VariantContext, targets: tuple[str, ...]) -> Reading | str:
    events = _spans(context, targets[0])
    if isinstance(events, str):
        return events
    gap = context.variant.gpu.gap if context.variant.gpu else None
    text = f"{targets[0]} matches {'at least ' * bool(gap)}{counted(len(events), 'GPU event')}"
    return Reading(len(events), text, _heaviest((event.line, 1) for event in events), gap)


def longest_span(context: VariantContext, targets: tuple[str, ...]) -> Reading | str:
    events = _spans(context, targets[0])
    if isinstance(events, str):
        return events
    metric = "gpu.kernel_time" if targets[0].startswith("gpu_kernel:") else "gpu.transfer_time"
    if metric not in context.figures:
        return context.causes[metric]
    timed = [
        ((event.end_ns - event.start_ns) / 1e9, event)
        for event in events
        if event.start_ns is not None and event.end_ns is not None and event.start_ns <= event.end_ns
    ]
    if not timed:
        return f"{targets[0]} matches no GPU event that was timed"
    seconds, event = max(timed, key=lambda pair: pair[0])
    gap = context.variant.gpu.gap if context.variant.gpu else None
    gap = gap or ("some of the events have no times" if len(timed) < len(events) else None)
    return Reading(seconds, f"the longest {targets[0]} took {format_seconds(seconds)}", event.line, gap)


def _spans(context: VariantContext, pattern: str) -> list[GpuEvent] | str:
    """The GPU events that match a pattern: kernels by name, and transfers by direction ("h2d" or "d2h")."""
    if not (trace := context.variant.gpu):
        return context.missing("gpu")
    family, _, glob = pattern.partition(":")
    kernels = family == "gpu_kernel"
    if cause := trace.blind.get("gpu.launches" if kernels else "gpu.h2d_bytes"):
        return cause
    if kernels:
        return [event for event in trace.events if event.kind == "kernel" and fnmatchcase(event.name, glob)]
    directions = [each for each in ("h2d", "d2h") if fnmatchcase(each, glob)]
    if not directions:
        return f"{pattern} names no transfer; perfnb knows gpu_transfer:h2d and gpu_transfer:d2h"
    return [event for event in trace.events if event.kind == "copy" and event.direction in directions]


def _heaviest(weights: Iterable[tuple[int | None, float]]) -> int | None:
    by_line: dict[int, float] = {}
    for line, weight in weights:
        if line is not None:
            by_line[line] = by_line.get(line, 0) + weight
    return max(by_line, key=by_line.__getitem__, default=None)


def _listed(names: Iterable[str], word: str) -> str:
    *most, last = names
    if len(most) >= _MAX_NAMES:
        most, last = most[: _MAX_NAMES - 1], "other"
    return f"{', '.join(most)} {word} {last}" if most else last
