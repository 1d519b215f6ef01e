"""What a check's card says, as plain strings. The text and HTML forms only lay it out."""

from collections.abc import Iterator
from typing import NamedTuple

from perfnb.model.check import STATUSES, Check, Finding, Status
from perfnb.model.measurement import Measurement, Variant
from perfnb.model.metrics import collector_of
from perfnb.model.syscalls import SyscallTrace
from perfnb.model.units import counted, format_bytes, format_percent, format_seconds
from perfnb.render import wording
from perfnb.render.panel import Curves, HeatMap, Table
from perfnb.report.gpu_card import GpuCard, build_gpu_card
from perfnb.report.panels import panel_of

_MAX_SYSCALL_ROWS = 12


class VariantRow(NamedTuple):
    name: str
    time: str
    share: float
    """Its time over the slowest variant's, for a bar."""
    verdict: str
    tone: str
    results: str
    cpu: str
    memory: str
    syscalls: str
    first: str


class CallRow(NamedTuple):
    line: str
    syscall: str
    calls: str
    errors: str
    time: str
    bytes: str
    code: str


class CallTable(NamedTuple):
    title: str
    rows: list[CallRow]
    remark: str
    first_run: bool


class Card(NamedTuple):
    name: str
    status: Status
    headline: str
    problems: list[Finding]
    """The findings that did not pass, worst first."""
    passed: list[Finding]
    notes: list[str]
    variants: list[VariantRow]
    calls: list[CallTable]
    gpu: GpuCard | None
    method: list[str]
    unmeasured: list[str]
    machine: str
    tables: list[Table]
    pictures: list[HeatMap | Curves]

    @property
    def small_print(self) -> list[str]:
        return [*self.method, *self.unmeasured, *filter(None, [self.machine])]


def build_card(check: Check) -> Card:
    ordered = sorted(check.findings, key=lambda finding: -STATUSES.index(finding.status))
    gpu, panel, machine = build_gpu_card(check), panel_of(check), check.measurement.machine
    return Card(
        name=check.name,
        status=check.status,
        headline=panel.headline or wording.headline(check),
        problems=[finding for finding in ordered if finding.status != "pass"],
        passed=[finding for finding in ordered if finding.status == "pass"],
        notes=[*panel.notes, *_notes(check), *(gpu.notes if gpu else ())],
        variants=[] if panel.hides_variants else list(_variant_rows(check)),
        calls=[
            table
            for variant in check.measurement.variants
            for table in _call_tables(check.measurement, variant)
        ],
        gpu=gpu,
        method=[*panel.method, *_method(check)],
        unmeasured=[
            f"{'GPU' if collector == 'gpu' else collector.capitalize()} not measured: {cause}."
            for collector, cause in check.measurement.unmeasured.items()
            if collector != "baseline"
        ],
        machine=wording.machine_text(machine) if machine else "",
        tables=list(panel.tables),
        pictures=list(panel.pictures),
    )


def _variant_rows(check: Check) -> Iterator[VariantRow]:
    slowest = max(
        (figures["time"].value for figures in check.figures.values() if "time" in figures), default=0
    )
    comparisons = {comparison.variant: comparison for comparison in check.comparisons}
    for variant in check.measurement.variants:
        if variant.first is None:
            continue
        figures, comparison = check.figures[variant.name], comparisons.get(variant.name)
        text = {
            name: wording.figure_text(name, figures.get(name))
            for name in ("time", "cpu", "memory", "syscalls")
        }
        first = format_seconds(variant.first.seconds)
        if calls := figures.get("first.syscalls"):
            first += f", {wording.figure_text('syscalls', calls)} call{'s' * (calls.value != 1)}"
        yield VariantRow(
            name=variant.name,
            share=figures["time"].value / slowest if slowest > 0 else 0,
            verdict=wording.short_verdict(comparison) if comparison else "baseline",
            tone=("wrong" if comparison.outputs == "different" else comparison.verdict)
            if comparison
            else "baseline",
            results=comparison.outputs if comparison else "",
            first=first,
            **text | {"cpu": text["cpu"].removesuffix(" (traced)")},
        )


def _notes(check: Check) -> Iterator[str]:
    measurement = check.measurement
    yield from (f"Ran once: {reason}." for reason in measurement.ran_once)
    for variant in measurement.variants:
        trace = measurement.trace_of(variant)
        if trace and trace.gap:
            yield f"The counts for {variant.name} are lower bounds: {trace.gap}."
    costs = [v.first_syscalls.overhead_seconds for v in measurement.variants if v.first_syscalls]
    if measurement.ran_once and any(costs):
        yield (
            "The time is that of the traced run; tracing added about "
            f"{' and '.join(map(format_seconds, costs))}."
        )
    if not measurement.options.no_compare:
        for variant in measurement.variants:
            if (
                variant.outputs
                and variant.outputs.state == "unchecked"
                and "undone" not in variant.outputs.detail
            ):
                yield (
                    f"The results of {variant.name} are unchecked: "
                    f"{variant.outputs.detail}. --compare NAME picks one."
                )
    said = {collector_of(budget.metric) for budget in measurement.options.budgets}
    live = measurement.machine and "syscalls" in measurement.options.trace
    if live and "syscalls" in measurement.unmeasured.keys() - said:
        yield f"Syscalls were not measured: {measurement.unmeasured['syscalls']}."
    if cause := measurement.unmeasured.get("flamegraph"):
        yield f"There is no flamegraph: {cause}."
    if check.lost_share is not None and check.lost_share > measurement.options.margin:
        yield (
            "The cores were busy: the typical sample lost "
            f"{format_percent(check.lost_share)} waiting for a core."
        )
    yield from measurement.notes


def _call_tables(measurement: Measurement, variant: Variant) -> Iterator[CallTable]:
    warm, first = variant.syscalls, variant.first_syscalls
    if warm and warm.rows:
        origin = "the golden trace" if warm.backend == wording.GOLDEN_BACKEND else "the imported trace"
        yield _call_table(variant, warm, origin if warm.imported else "a warm run", first_run=False)
    if first and first.rows and (warm is None or first.total != warm.total):
        once = bool(measurement.ran_once)
        yield _call_table(variant, first, "its only run" if once else "the first run", first_run=not once)


def _call_table(variant: Variant, trace: SyscallTrace, when: str, *, first_run: bool) -> CallTable:
    busiest = sorted(trace.rows, key=lambda row: (not trace.counts(row.syscall), -row.calls))
    shown, rest = busiest[:_MAX_SYSCALL_ROWS], busiest[_MAX_SYSCALL_ROWS:]
    rows, previous = [], object()
    for row in sorted(shown, key=lambda row: (row.line or 0, -row.calls)):
        rows.append(
            CallRow(
                line=str(row.line or "–") if row.line != previous else "",
                syscall=row.syscall + "*" * (not trace.counts(row.syscall)),
                calls=f"{row.calls:,}",
                errors=f"{row.errors:,}" if row.errors else "",
                time="" if row.seconds is None else format_seconds(row.seconds),
                bytes="" if row.bytes is None else format_bytes(row.bytes),
                code=wording.code_text(variant.source, row.line) if row.line != previous else "",
            )
        )
        previous = row.line
    remarks = ["* not in the total"] if any(not trace.counts(row.syscall) for row in shown) else []
    if rest:
        frame = "first_syscalls" if first_run else "syscalls"
        remarks.append(f"{counted(sum(row.calls for row in rest), 'more call')} in report.{frame}")
    total = f"{'at least ' * bool(trace.gap)}{counted(trace.total, 'syscall')}"
    return CallTable(f"{variant.name}: {total} in {when}", rows, "; ".join(remarks), first_run)


def _method(check: Check) -> Iterator[str]:
    measurement = check.measurement
    samples = measurement.samples
    if samples.runs:
        rounds = counted(len(set(samples.round)), "round")
        order = ", in a fresh random order each" if len(check.figures) > 1 else ""
        margin = format_percent(measurement.options.margin)
        yield (
            f"Timed untraced, on fresh inputs: {counted(sum(samples.runs), 'run')} "
            f"in {rounds}{order}. Margin {margin}."
        )
        for name, figures in check.figures.items():
            if "time" in figures and (interval := wording.interval_text(figures["time"])):
                yield (
                    f"{name}: median {wording.figure_text('time', figures['time'])}, 99% interval {interval}."
                )
        if check.lost_share is None:
            yield "Contention cannot be measured on this system."
        else:
            yield f"The typical sample lost {format_percent(check.lost_share)} waiting for a core."
        if any(variant.first_syscalls for variant in measurement.variants):
            yield "The first run's time includes the tracer's cost."
    for variant in measurement.variants:
        if variant.outputs and variant.outputs.state == "equal" and not measurement.tuning:
            yield f"Compared for {variant.name}: {variant.outputs.detail}."
