"""The GPU's part of a card, as plain strings."""

from collections.abc import Iterator
from typing import NamedTuple

from perfnb.model.check import Check, Figure
from perfnb.model.gpu import Flow, GpuKernel, GpuLine, GpuSummary, GpuTrace
from perfnb.model.measurement import Variant
from perfnb.model.units import counted, format_bytes, format_seconds
from perfnb.render.devices import DIRECTIONS, device_text
from perfnb.render.table import VARIANT, Column, Table, numbers
from perfnb.render.wording import code_text, figure_text

_HEADINGS = {
    "gpu.h2d_bytes": "uploaded",
    "gpu.d2h_bytes": "read back",
    "gpu.launches": "launches",
    "gpu.readbacks": "readbacks",
    "gpu.scalar_syncs": "scalar syncs",
    "gpu.syncs": "syncs",
    "gpu.kernel_time": "kernels",
    "gpu.transfer_time": "transfers",
}
_LINE_COLUMNS = (
    *numbers("line", "uploads", "uploaded", "launches", "readbacks", "scalar syncs", "read back", "syncs"),
    Column("code", "code", html_width=42),
)
_KERNEL_COLUMNS = (
    *numbers("launches", "time", "grid", "block", "registers", "shared memory"),
    Column("kernel", "identifier", html_width=42),
)
_MAX_LINES, _MAX_KERNELS = 12, 6
_MANY_STREAMS = 16  # past this, a summary may list only some


class GpuDetail(NamedTuple):
    name: str
    lines: Table
    facts: list[str]
    kernels: Table


class GpuCard(NamedTuple):
    figures: Table
    details: list[GpuDetail]
    notes: list[str]

    @property
    def tables(self) -> list[Table]:
        parts = (table for detail in self.details for table in (detail.lines, detail.kernels))
        return [self.figures, *(table for table in parts if table.rows)]


def build_gpu_card(check: Check) -> GpuCard | None:
    """The GPU's part of a card. ``None`` unless a variant used a GPU, or a budget asks about one."""
    traced = [(variant, variant.gpu) for variant in check.measurement.variants if variant.gpu]
    asked = any(budget.metric in _HEADINGS for budget in check.measurement.options.budgets)
    if not any(trace.events or trace.omitted or asked for _, trace in traced):
        return None
    return GpuCard(
        figures=_figures_table(check, traced),
        details=[
            _detail(variant, trace, check.gpu[variant.name], check.figures[variant.name])
            for variant, trace in traced
        ],
        notes=list(
            dict.fromkeys(
                note for variant, trace in traced for note in _notes(trace, check.gpu[variant.name])
            )
        ),
    )


def _figures_table(check: Check, traced: list[tuple[Variant, GpuTrace]]) -> Table:
    figures = {variant.name: check.figures[variant.name] for variant, _ in traced}
    shown = [metric for metric in _HEADINGS if any(metric in each for each in figures.values())]
    rows = [
        [name, *(figure_text(metric, each.get(metric)) for metric in shown)] for name, each in figures.items()
    ]
    devices = dict.fromkeys(device_text(device) for _, trace in traced for device in trace.devices)
    columns = (VARIANT, *numbers(*(_HEADINGS[metric] for metric in shown)))
    return Table("GPU", columns, rows, subtitle="; ".join(devices))


def _notes(trace: GpuTrace, summary: GpuSummary) -> Iterator[str]:
    if trace.gap:
        yield f"The GPU figures are lower bounds: {trace.gap}."
    for cause in dict.fromkeys(cause for metric, cause in summary.unmeasured.items() if metric in _HEADINGS):
        metrics = [metric for metric in _HEADINGS if summary.unmeasured.get(metric) == cause]
        yield f"{', '.join(metrics)} not measured: {cause}."
    yield from trace.notes


def _detail(variant: Variant, trace: GpuTrace, summary: GpuSummary, figures: dict[str, Figure]) -> GpuDetail:
    facts = [_flow_text(flow) for flow in summary.flows]
    if summary.busy_seconds and summary.span_seconds:
        overlap, streams = summary.overlap_seconds, len(summary.lanes)
        facts.append(
            f"busy for {format_seconds(summary.busy_seconds)} of {format_seconds(summary.span_seconds)}, "
            f"on {'at least ' * (streams >= _MANY_STREAMS)}{counted(streams, 'stream')}"
            + ("" if overlap is None else f"; transfers overlapped kernels for {format_seconds(overlap)}")
        )
    extras = {"gpu.submissions": "submissions", "gpu.memory": "peak device memory"}
    facts += (
        f"{label}: {figure_text(metric, figures[metric])}"
        for metric, label in extras.items()
        if metric in figures
    )
    facts += (
        f"{DIRECTIONS[each.direction]}: bytes {each.start:,} to {each.end:,} of {each.buffer}"
        for each in summary.ranges[:_MAX_LINES]
    )
    facts.append(f"collected by {trace.collector}")
    known = [line for line in summary.lines if line.line is not None]
    busiest = set(sorted(summary.lines, key=lambda line: -line_events(line))[:_MAX_LINES]) if known else set()
    if known and len(summary.lines) > _MAX_LINES:
        facts.insert(0, f"these are the {_MAX_LINES} busiest lines; report.gpu has the rest")
    lines = [_line_row(line, variant, summary) for line in summary.lines if line in busiest]
    kernels = [_kernel_row(kernel) for kernel in summary.kernels[:_MAX_KERNELS]]
    if len(summary.kernels) > _MAX_KERNELS:
        facts.insert(0, f"these are the {_MAX_KERNELS} costliest kernels; report.gpu has the rest")
    return GpuDetail(
        variant.name,
        Table(f"{variant.name}: GPU work by line", _LINE_COLUMNS, lines),
        facts,
        Table(f"{variant.name}: kernels", _KERNEL_COLUMNS, kernels),
    )


def _kernel_row(kernel: GpuKernel) -> tuple[str, ...]:
    launch = kernel.launch
    return (
        f"{kernel.launches:,}",
        "?" if kernel.seconds is None else format_seconds(kernel.seconds),
        *(
            "×".join(map(str, sizes)).removesuffix("×1").removesuffix("×1")
            for sizes in (launch.grid, launch.block)
        ),
        "?" if launch.registers is None else str(launch.registers),
        "?" if launch.shared_bytes is None else format_bytes(launch.shared_bytes),
        kernel.name,
    )


def line_events(line: GpuLine) -> int:
    return line.uploads + line.launches + line.readbacks + line.scalar_syncs + line.syncs


def _flow_text(flow: Flow) -> str:
    parts = [f"{flow.copies:,} {'copy' if flow.copies == 1 else 'copies'}"]
    parts += [] if flow.bytes is None else [format_bytes(flow.bytes)]
    parts += [f"at {format_bytes(flow.bytes_per_second)}/s"] if flow.bytes_per_second else []
    for amount, memory in ((flow.pageable_bytes, "pageable"), (flow.pinned_bytes, "pinned")):
        parts += [f"{format_bytes(amount)} {memory}"] if amount else []
    return f"{DIRECTIONS[flow.direction]}: {', '.join(parts)}"


def _line_row(line: GpuLine, variant: Variant, summary: GpuSummary) -> tuple[str, ...]:
    def count(number: int, metric: str = "") -> str:
        return "?" if f"gpu.{metric}" in summary.unmeasured else f"{number:,}" if number else ""

    def size(amount: int | None) -> str:
        return "?" if amount is None else format_bytes(amount) if amount else ""

    return (
        *(str(line.line or "–"), count(line.uploads), size(line.h2d_bytes), count(line.launches, "launches")),
        *(
            count(line.readbacks, "readbacks"),
            count(line.scalar_syncs, "scalar_syncs"),
            size(line.d2h_bytes),
            count(line.syncs, "syncs"),
        ),
        code_text(variant.source, line.line),
    )
