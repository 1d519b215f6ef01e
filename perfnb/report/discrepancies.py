"""Saying why, where two figures on one card seem to contradict each other."""

import math
from collections.abc import Iterable, Iterator

from perfnb.model.check import Check, Comparison
from perfnb.model.measurement import Variant
from perfnb.model.units import format_bytes, format_number

_NOTICEABLE = 1.03  # three digits each for two times and their ratio can account for about half of this
_THREADS_FROM = 1.1


def ratio_remarks(check: Check, comparisons: Iterable[Comparison], metric: str) -> Iterator[str]:
    """Explain each verdict whose ratio is not the quotient of the two times beside it."""
    baseline, quotients = check.figures[check.measurement.variants[0].name].get(metric), []
    for each in comparisons:
        time = check.figures[each.variant].get(metric)
        if not (each.ratio and time and time.value and baseline and baseline.value) or each.from_range:
            continue
        quotient = time.value / baseline.value
        noticeable = _NOTICEABLE if each.verdict != "same" else _NOTICEABLE + check.measurement.options.margin
        if abs(math.log(quotient / each.ratio)) > math.log(noticeable):
            direction = "faster" if quotient < 1 else "slower"
            quotients.append(f"{each.variant} {format_number(max(quotient, 1 / quotient))}× {direction}")
    if quotients:
        yield (
            f"Dividing these times would make {' and '.join(quotients)}. The runs varied, so the verdict "
            "differs: it compares only runs that were taken side by side, and each time is the median of all."
        )


def cpu_remarks(check: Check) -> Iterator[str]:
    figures = [each for each in check.figures.values() if "cpu" in each and "time" in each]
    if any(each["cpu"].value > _THREADS_FROM * each["time"].value > 0 for each in figures):
        yield "CPU adds up all threads, so it can exceed the time."


def line_memory_remark(variant: Variant) -> str:
    """Explain a line that seems to have held more memory than the whole run. Empty if none does."""
    largest = max((row.peak_bytes or 0 for row in variant.lines.rows), default=0) if variant.lines else 0
    if not variant.memory or variant.memory.lower_bound or largest <= _NOTICEABLE * variant.memory.bytes:
        return ""
    return (
        "A line's memory is estimated from a sample of its allocations, so it can exceed the run's peak of "
        f"{format_bytes(variant.memory.bytes)}."
    )
