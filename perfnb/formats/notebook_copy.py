"""The copy of the evidence that goes into a notebook: cut down, but with whole figures and findings."""

from itertools import accumulate, takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from perfnb.formats.evidence import to_data
from perfnb.model.cells import NotebookProfile, costliest
from perfnb.model.check import Check, Evidence
from perfnb.model.measurement import Variant
from perfnb.model.samples import Samples
from perfnb.model.syscalls import SyscallRow, SyscallTrace
from perfnb.render.wording import clipped

_MAX_BYTES, _EVENT_BYTES, _STACK_BYTES = 60_000, 30_000, 30_000
_MIN_ROUNDS, _MIN_ROWS, _MAX_ROWS = 12, 4, 160
_MIN_GPU_ROWS = 16
_MAX_COSTS, _MAX_POINTS, _MAX_SOURCE = 12, 80, 300
_SHARES = (1.0, 0.5, 0.25, 0.1, 0.04)
_DEPTH = 6  # of an output's data in a notebook's JSON


def for_notebook(evidence: Evidence) -> dict[str, Any]:
    """Shrink evidence to fit in a notebook.

    Samples are dropped first, and then other detail, step by step.
    """
    if evidence.profile:
        return to_data(replace(evidence, profile=_shortened_profile(evidence.profile)))
    room = _EVENT_BYTES // max(1, sum(bool(check.gpu) for check in evidence.checks))
    whole = replace(
        evidence,
        checks=tuple(_fewer_line_costs(abridged(check, room), _MAX_COSTS) for check in evidence.checks),
    )
    copy = _with_samples_that_fit(whole)
    for share in _SHARES:
        if stored_bytes(copy) <= _MAX_BYTES:
            break
        copy = _with_samples_that_fit(_with_less_detail(whole, share, room))
    return to_data(copy)


def stored_bytes(value: object) -> int:
    """The size of a value in a saved notebook, where every number has an indented line of its own."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=1)
    return len(text) + _DEPTH * text.count(b"\n")


def _shortened_profile(profile: NotebookProfile) -> NotebookProfile:
    """The slowest and the largest of its cells and lines, and the peaks of its timeline."""
    cells, points = costliest(profile.cells, _MAX_COSTS), profile.timeline
    step = len(points) // _MAX_POINTS + 1
    return replace(
        profile,
        cells=tuple(replace(cell, source=clipped(cell.source, _MAX_SOURCE)) for cell in cells),
        lines=replace(profile.lines, rows=tuple(costliest(profile.lines.rows, _MAX_COSTS))),
        timeline=tuple(max(points[i : i + step], key=lambda p: p.bytes) for i in range(0, len(points), step)),
        stacks=profile.stacks and profile.stacks.within(_STACK_BYTES // 3),
        omitted_cells=profile.omitted_cells + len(profile.cells) - len(cells),
        omitted_seconds=max(0.0, profile.seconds - sum(cell.seconds for cell in cells)),
    )


def _with_samples_that_fit(evidence: Evidence) -> Evidence:
    if stored_bytes(evidence) <= _MAX_BYTES:
        return evidence

    def keeping(share: float) -> Evidence:
        return replace(evidence, checks=tuple(_fewer_samples(check, share) for check in evidence.checks))

    least = keeping(0)
    floor, ceiling = stored_bytes(least), stored_bytes(evidence)
    if floor >= _MAX_BYTES:
        return least
    return keeping((_MAX_BYTES - floor) / (ceiling - floor))


def _with_less_detail(evidence: Evidence, share: float, event_bytes: int) -> Evidence:
    traces = 2 * sum(len(check.measurement.variants) for check in evidence.checks)

    def shortened(check: Check) -> Check:
        check = _fewer_stacks(check, int(share * _STACK_BYTES / len(evidence.checks)))
        check = _fewer_lines(check, int(share * max(_MIN_ROWS, _MAX_ROWS / traces)))
        check = _fewer_line_costs(check, int(share * min(_MAX_COSTS, _MAX_ROWS / 4 / traces)))
        check = _fewer_gpu_rows(check, max(_MIN_GPU_ROWS, int(share * _MAX_ROWS / traces)))
        return abridged(check, int(share * event_bytes))

    return replace(evidence, checks=tuple(map(shortened, evidence.checks)))


def abridged(check: Check, max_bytes: int = _EVENT_BYTES) -> Check:
    """The check with as many of its GPU events as fit in ``max_bytes`` of JSON."""

    def shortened(variant: Variant) -> Variant:
        if variant.gpu is None:
            return variant
        events = variant.gpu.events
        sizes = accumulate(
            len(msgspec.json.encode(pair if variant.gpu.launches else pair[0]))
            for pair in variant.gpu.with_launches()
        )
        kept = sum(1 for _ in takewhile(lambda size: size <= max_bytes / len(check.gpu), sizes))
        return replace(
            variant,
            gpu=replace(
                variant.gpu,
                events=events[:kept],
                launches=variant.gpu.launches[:kept],
                new_uploads=variant.gpu.new_uploads[:kept],
                omitted=variant.gpu.omitted + len(events) - kept,
            ),
        )

    if not check.gpu:
        return check
    variants = tuple(map(shortened, check.measurement.variants))
    return replace(check, measurement=replace(check.measurement, variants=variants))


def _fewer_stacks(check: Check, max_bytes: int) -> Check:
    """Shrink the flamegraphs by folding the smallest frames into their callers."""
    variants = check.measurement.variants
    room = max_bytes // max(1, sum(each.profile is not None for each in variants))
    variants = tuple(replace(each, profile=each.profile and each.profile.within(room)) for each in variants)
    return replace(check, measurement=replace(check.measurement, variants=variants))


def _fewer_line_costs(check: Check, most: int) -> Check:
    """Shrink the line profiles to their slowest and largest lines."""

    def shortened(variant: Variant) -> Variant:
        if variant.lines is None or len(rows := variant.lines.rows) <= most:
            return variant
        kept = sorted(costliest(rows, most), key=lambda row: -row.seconds)
        return replace(variant, lines=replace(variant.lines, rows=tuple(kept)))

    variants = tuple(map(shortened, check.measurement.variants))
    if variants == check.measurement.variants:
        return check
    measurement = check.measurement
    notes = tuple(dict.fromkeys((*measurement.notes, "This copy holds only the costliest sampled lines.")))
    return replace(check, measurement=replace(measurement, variants=variants, notes=notes))


def _fewer_gpu_rows(check: Check, most: int) -> Check:
    gpu = {
        name: replace(each, lanes=each.lanes[:most], lines=each.lines[:most], ranges=each.ranges[:most])
        for name, each in check.gpu.items()
    }
    if gpu == check.gpu:
        return check
    return _noted(replace(check, gpu=gpu), f"This copy lists the first {most} GPU streams, lines and ranges.")


def _fewer_lines(check: Check, max_rows: int) -> Check:
    def shortened(variant: Variant) -> Variant:
        first = variant.first and replace(variant.first, syscalls=_merged(variant.first.syscalls, max_rows))
        return replace(variant, first=first, syscalls=_merged(variant.syscalls, max_rows))

    variants = tuple(map(shortened, check.measurement.variants))
    if variants == check.measurement.variants:
        return check
    return _noted(
        check, "This copy omits the line numbers of the lines with the fewest syscalls.", variants=variants
    )


def _merged(trace: SyscallTrace | None, max_rows: int) -> SyscallTrace | None:
    """The busiest rows, and one for each name that sums up the rest. Every total stays as it was."""
    if trace is None or len(trace.rows) <= max_rows:
        return trace
    rows = sorted(trace.rows, key=lambda row: (row.line is None, -row.calls))
    rest: dict[str, SyscallRow] = {}
    for row in rows[max_rows:]:
        if (old := rest.get(row.syscall)) is not None:
            amounts = {name: (getattr(old, name), getattr(row, name)) for name in row.__struct_fields__[2:]}
            row = replace(
                row, **{name: None if None in pair else sum(pair) for name, pair in amounts.items()}
            )
        rest[row.syscall] = replace(row, line=None)
    return replace(trace, rows=(*rows[:max_rows], *rest.values()))


def _fewer_samples(check: Check, share: float) -> Check:
    for field, noun in (("samples", "samples"), ("second_samples", "samples of the second measurement")):
        samples: Samples = getattr(check.measurement, field)
        if len((kept := _first_rounds(samples, share)).runs) < len(samples.runs):
            counts = f"{len(kept.runs):,} of {len(samples.runs):,}"
            note = f"This copy holds the first {counts} {noun}; its figures cover them all."
            check = _noted(check, note, **{field: kept})
    return check


def _first_rounds(samples: Samples, share: float) -> Samples:
    if not samples.round:
        return samples
    end = max(samples.round[0] + _MIN_ROUNDS, samples.round[max(0, int(len(samples.round) * share) - 1)])
    return Samples.of(sample for sample in samples.rows() if sample.round < end)


def _noted(check: Check, note: str, **changes: Any) -> Check:
    return replace(
        check, measurement=replace(check.measurement, notes=(*check.measurement.notes, note), **changes)
    )
