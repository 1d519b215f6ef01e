"""The copy of the evidence that goes into a notebook: cut down, but with whole figures and findings."""

import json
from itertools import accumulate, takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from perfnb.formats.evidence import to_data
from perfnb.model.check import Check, Evidence
from perfnb.model.measurement import Variant
from perfnb.model.samples import Samples
from perfnb.model.syscalls import SyscallRow, SyscallTrace

_MOST_BYTES, _EVENT_BYTES, _STACK_BYTES = 60_000, 30_000, 30_000
_LEAST_ROUNDS, _LEAST_ROWS, _MOST_ROWS = 12, 4, 160


def for_notebook(evidence: Evidence) -> dict[str, Any]:
    room = _EVENT_BYTES // max(1, sum(bool(check.gpu) for check in evidence.checks))
    checks = tuple(abridged(check, room) for check in evidence.checks)
    if _size(checks) > _MOST_BYTES:
        checks = tuple(_fewer_stacks(check, _STACK_BYTES // len(checks)) for check in checks)
        traces = 2 * sum(len(check.measurement.variants) for check in checks)
        checks = tuple(_fewer_lines(check, max(_LEAST_ROWS, _MOST_ROWS // traces)) for check in checks)
    if (excess := _size(checks) - _MOST_BYTES) > 0:
        share = 1 - excess / _size([check.measurement.samples for check in checks])
        checks = tuple(_fewer_samples(check, share) for check in checks)
    return to_data(replace(evidence, checks=checks))


def abridged(check: Check, most_bytes: int = _EVENT_BYTES) -> Check:
    """The check with as many of its GPU events as fit in ``most_bytes`` of JSON."""

    def shortened(variant: Variant) -> Variant:
        if variant.gpu is None:
            return variant
        events = variant.gpu.events
        sizes = accumulate(len(msgspec.json.encode(event)) for event in events)
        kept = sum(1 for _ in takewhile(lambda size: size <= most_bytes / len(check.gpu), sizes))
        return replace(
            variant,
            gpu=replace(variant.gpu, events=events[:kept], omitted=variant.gpu.omitted + len(events) - kept),
        )

    if not check.gpu:
        return check
    variants = tuple(map(shortened, check.measurement.variants))
    return replace(check, measurement=replace(check.measurement, variants=variants))


def _fewer_stacks(check: Check, most_bytes: int) -> Check:
    """The smallest frames go into their callers."""
    variants = check.measurement.variants
    room = most_bytes // max(1, sum(each.profile is not None for each in variants))
    variants = tuple(replace(each, profile=each.profile and each.profile.within(room)) for each in variants)
    return replace(check, measurement=replace(check.measurement, variants=variants))


def _fewer_lines(check: Check, most_rows: int) -> Check:
    def shortened(variant: Variant) -> Variant:
        first = variant.first and replace(variant.first, syscalls=_merged(variant.first.syscalls, most_rows))
        return replace(variant, first=first, syscalls=_merged(variant.syscalls, most_rows))

    variants = tuple(map(shortened, check.measurement.variants))
    if variants == check.measurement.variants:
        return check
    return _noted(
        check, "This copy gives the syscalls of quieter lines without their line.", variants=variants
    )


def _merged(trace: SyscallTrace | None, most_rows: int) -> SyscallTrace | None:
    """The busiest rows, and one for each name that sums up the rest. Every total stays as it was."""
    if trace is None or len(trace.rows) <= most_rows:
        return trace
    rows = sorted(trace.rows, key=lambda row: (row.line is None, -row.calls))
    rest: dict[str, SyscallRow] = {}
    for row in rows[most_rows:]:
        if (old := rest.get(row.syscall)) is not None:
            amounts = {name: (getattr(old, name), getattr(row, name)) for name in row.__struct_fields__[2:]}
            row = replace(
                row, **{name: None if None in pair else sum(pair) for name, pair in amounts.items()}
            )
        rest[row.syscall] = replace(row, line=None)
    return replace(trace, rows=(*rows[:most_rows], *rest.values()))


def _fewer_samples(check: Check, share: float) -> Check:
    """The first whole rounds."""
    samples = check.measurement.samples
    if not samples.round:
        return check
    end = max(samples.round[0] + _LEAST_ROUNDS, samples.round[max(0, int(len(samples.round) * share) - 1)])
    kept = Samples.of(sample for sample in samples.rows() if sample.round < end)
    if kept == samples:
        return check
    counts = f"{len(kept.runs):,} of {len(samples.runs):,}"
    return _noted(
        check, f"This copy holds the first {counts} samples; its figures cover them all.", samples=kept
    )


def _noted(check: Check, note: str, **changes: Any) -> Check:
    return replace(
        check, measurement=replace(check.measurement, notes=(*check.measurement.notes, note), **changes)
    )


def _size(records: object) -> int:
    return len(json.dumps(msgspec.to_builtins(records)))
