"""Correcting traced syscall times so that they fit within the untraced run.

A tracer's stop costs far more than a quick call, and on a busy machine its cost varies by more than the run.
"""

import statistics

from msgspec.structs import replace

from perfnb.model.measurement import Measurement, Variant
from perfnb.model.syscalls import SyscallTrace

_MAX_EXCESS = 2.0
_ROUNDING = 1 - 1e-9


def with_fitting_times(measurement: Measurement) -> Measurement:
    variants = (
        _fitted_variant(variant, [each.seconds for each in measurement.samples.of_variant(index)])
        for index, variant in enumerate(measurement.variants)
    )
    return replace(measurement, variants=tuple(variants))


def fitted(trace: SyscallTrace, run_seconds: float) -> SyscallTrace:
    """The trace with times that add up to no more than the run's, or with counts alone."""
    if trace.imported or _seconds(trace) <= run_seconds:
        return trace
    # Idle threads wait in the scheduler's calls all the while, which says nothing against the other times.
    rows = (row if trace.counts(row.syscall) else replace(row, seconds=None) for row in trace.rows)
    trace = replace(trace, rows=tuple(rows))
    if (total := _seconds(trace)) <= run_seconds:
        return trace
    scale = _ROUNDING * run_seconds / total if total <= _MAX_EXCESS * run_seconds else None
    rows = (replace(row, seconds=scale and row.seconds and row.seconds * scale) for row in trace.rows)
    return replace(trace, rows=tuple(rows))


def _fitted_variant(variant: Variant, samples: list[float]) -> Variant:
    if (first := variant.first) is None:
        return variant
    warm_seconds = statistics.median(samples) if samples else first.seconds
    return replace(
        variant,
        first=replace(first, syscalls=first.syscalls and fitted(first.syscalls, first.seconds)),
        syscalls=variant.syscalls and fitted(variant.syscalls, warm_seconds),
    )


def _seconds(trace: SyscallTrace) -> float:
    return sum(row.seconds or 0 for row in trace.rows)
