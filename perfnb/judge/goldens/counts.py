"""Comparing a run's counts with its golden trace: what is new, gone or grown."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from perfnb.judge.budgets import costliest_line
from perfnb.judge.goldens.comparable import ALLOCATOR_CALLS, InterpreterChange, by_family, family_of
from perfnb.judge.goldens.making import GPU_COUNTS, calls_by_line, steady_counts, traced_counts
from perfnb.model.check import Check, Finding
from perfnb.model.golden import GoldenVariant
from perfnb.model.measurement import Variant
from perfnb.model.metrics import collector_of, dimension_of, syscall_of
from perfnb.model.units import format_quantity

DEFAULT_DEVIATION = 0.10

_SLACK = {
    "memory": 1e6,
    "syscalls": 30,  # catches many small growths that each stay within their own slack
    **{f"syscalls.{name}": 16 for name in ALLOCATOR_CALLS},  # they depend on the heap's past
}
_CALL_SLACK = 3
_IDLE_FUTEX_CALLS = 20
_THREADED_MEMORY_FACTOR = 4  # how many threads hold their temporaries at one moment is luck


class Wording(NamedTuple):
    """The words that depend on where the old counts come from."""

    source: str
    remedy: str
    """Added to the message of a regression."""
    without_memory: str


_GOLDEN = Wording(
    "the golden trace",
    "; if that is intended, accept it with --update-golden (perfnb check or run: --update; pytest: "
    "--perfnb-update)",
    "it does not gate memory",
)


def judge_counts(
    check: Check,
    variant: Variant,
    golden: GoldenVariant,
    deviation: float,
    change: InterpreterChange | None,
    wording: Wording = _GOLDEN,
) -> Iterator[Finding]:
    figures = check.figures[variant.name]
    old = {metric: golden.metrics[metric] for metric in ("memory", *GPU_COUNTS) if metric in golden.metrics}
    if variant.gpu and variant.gpu.events and old.keys().isdisjoint(GPU_COUNTS):
        old |= {metric: 0.0 for metric in GPU_COUNTS if metric in figures}  # it used no GPU then
    new = {metric: figures[metric].value for metric in old if metric in figures}
    trace = check.measurement.trace_of(variant)
    then, now = steady_counts(golden.metrics), traced_counts(trace) if trace else {}
    if "syscalls" in golden.metrics:
        families = dict.fromkeys(sorted(by_family(then | now)), 0.0)
        old |= families | by_family(then) | {"syscalls": sum(then.values())}
        if trace:
            new |= families | by_family(now) | {"syscalls": sum(now.values())}
    limits = {
        metric: _limit(metric, old[metric], deviation) + (change.slack(metric, old) if change else 0)
        for metric in new
        if not (change and metric in change.ungated)
    }
    grown = [metric for metric, limit in limits.items() if new[metric] > limit]
    if any(syscall_of(metric) for metric in grown) and "syscalls" in grown:
        grown.remove("syscalls")  # the per-syscall findings are more specific
    # A family is reported under the name of its call that changed most.
    changes = sorted(then | now, key=lambda name: (now.get(name, 0) - then.get(name, 0), name))
    labels = {metric: metric for metric in old} | {family_of(name): name for name in changes}
    for metric in grown:
        finding = _regression(
            check, variant, golden, labels[metric], old[metric], new[metric], limits[metric]
        )
        yield replace(finding, message=finding.message + wording.remedy)
    causes = {
        _why_unproven(check, variant, metric): metric for metric in reversed(old) if metric not in grown
    }
    causes.pop(None, None)
    for cause, metric in causes.items():
        message = (
            f"{wording.source} holds {collector_of(metric)} figures, which were not measured in full: {cause}"
        )
        yield Finding("golden", "unmeasured", message, variant.name)
    if not grown and not causes and old:
        gated = {labels[metric]: (old[metric], new[metric]) for metric in limits}
        remarks = [
            *([] if "memory" in old else [wording.without_memory]),
            *([change.remark] if change else []),
        ]
        parts = [f"no count has grown beyond {wording.source}", *_changes(gated, deviation)[:6], *remarks]
        yield Finding("golden", "pass", "; ".join(parts), variant.name)


def _limit(metric: str, old: float, deviation: float) -> float:
    return old * (1 + deviation) + _SLACK.get(metric, _CALL_SLACK if syscall_of(metric) else 0)


def _why_unproven(check: Check, variant: Variant, metric: str) -> str | None:
    """Why a figure that did not grow still cannot count as a pass, or ``None``."""
    measurement, collector = check.measurement, collector_of(metric)
    figure = check.figures[variant.name].get("syscalls" if collector == "syscalls" else metric)
    if figure is None:
        causes = measurement.unmeasured | (check.gpu[variant.name].unmeasured if variant.gpu else {})
        return causes.get(metric) or causes.get(collector, "nothing recorded them")
    if figure.basis != "lower bound":
        return None
    record = {"syscalls": measurement.trace_of(variant), "gpu": variant.gpu, "memory": variant.memory}.get(
        collector
    )
    return (record and record.gap) or next(iter(measurement.ran_once), "only a lower bound is known")


def _regression(
    check: Check,
    variant: Variant,
    golden: GoldenVariant,
    metric: str,
    old: float,
    new: float,
    limit: float,
) -> Finding:
    before, after = (format_quantity(value, dimension_of(metric)) for value in (old, new))
    message = f"{metric} grew from {before} to {after}" if old else f"{metric} is new, at {after}"
    line = costliest_line(variant.gpu, metric) if variant.gpu else None
    if collector_of(metric) == "syscalls":
        growth: Counter[int] = Counter()
        stored = _lines_by_family(golden.lines)
        for family, lines in _lines_by_family(calls_by_line(check.measurement.trace_of(variant))).items():
            if syscall_of(metric) is None or family == family_of(metric):
                growth.update(_growth(stored.get(family, {}), lines))
        line = max(growth, key=growth.__getitem__, default=None)
    if line:
        code = ((variant.source and variant.source.line(line)) or "").strip()[:80]
        message += f", mostly on line {line}" + (f" ({code})" if code else "")
    may_be_scheduling = (
        metric == "memory" and new < old * _THREADED_MEMORY_FACTOR and _is_threaded(check, variant)
    )
    return Finding(
        f"golden {metric}",
        "warn" if may_be_scheduling else "fail",
        message,
        variant.name,
        new,
        limit,
        line,
        before=old,
    )


def _lines_by_family(calls: dict[str, dict[int, int]]) -> dict[str, dict[int, int]]:
    families: dict[str, Counter[int]] = {}
    for name, lines in calls.items():
        families.setdefault(family_of(f"syscalls.{name}"), Counter()).update(lines)
    return dict(families)


def _growth(old: dict[int, int], new: dict[int, int]) -> dict[int, int]:
    """The growth in calls by line.

    Lines may have moved, so a line with an old line's count is matched to it.
    """
    unmatched, growth = dict(old), {}
    for line in sorted(new, key=lambda line: old.get(line) != new[line]):
        twins = [number for number, calls in unmatched.items() if calls == new[line]]
        if twins:
            del unmatched[line if line in twins else twins[0]]
        else:
            growth[line] = new[line]
    return {line: calls - unmatched.get(line, 0) for line, calls in growth.items()}


def _is_threaded(check: Check, variant: Variant) -> bool:
    trace = check.measurement.trace_of(variant)
    calls = trace.by_name() if trace else Counter()
    return calls["clone"] + calls["clone3"] > 0 or calls["futex"] > _IDLE_FUTEX_CALLS


def _changes(counts: dict[str, tuple[float, float]], deviation: float) -> list[str]:
    """Describe the changes that are not regressions. ``counts`` holds each metric's old and new value."""
    changes = []
    for metric, (old, new) in counts.items():
        before, after = (format_quantity(value, dimension_of(metric)) for value in (old, new))
        if metric == "syscalls":
            continue
        if old and not new:
            changes.append(f"{metric} is gone (it was {before})")
        elif new and not old:
            changes.append(f"{metric} is new, at {after}, within the slack")
        elif _limit(metric, new, deviation) < old:
            changes.append(f"{metric} fell from {before} to {after}")
    return changes
