"""What a check's card says, as plain strings. Text, Markdown and HTML only lay it out."""

from collections.abc import Iterator
from typing import NamedTuple

from perfnb.judge.host.rules import RULE_NAMES
from perfnb.model.check import Check, Finding, Status
from perfnb.model.metrics import collector_of
from perfnb.model.reasons import Kind
from perfnb.model.units import counted, format_percent, format_seconds
from perfnb.render import wording
from perfnb.render.advice import AdviceItem, advice_items
from perfnb.render.lines import LineTable
from perfnb.render.panel import Curves, HeatMap
from perfnb.render.table import Table
from perfnb.report.causes import by_cause
from perfnb.report.gpu_card import GpuCard, build_gpu_card
from perfnb.report.kernel_times import kernel_time_notes, kernel_time_table
from perfnb.report.line_tables import lacking_samples, main_lines
from perfnb.report.panels import panel_of
from perfnb.report.syscall_table import syscall_tables
from perfnb.report.variant_table import variant_table

RERUN_IN_KERNEL = "Rerun in the kernel, with its state put back each time."


class Card(NamedTuple):
    name: str
    status: Status
    headline: str
    problems: list[Finding]
    """A finding for each cause that kept the check from passing, the worst first."""
    passed: list[Finding]
    notes: list[str]
    variants: Table
    calls: list[Table]
    gpu: GpuCard | None
    method: list[str]
    unmeasured: list[str]
    machine: str
    tables: list[Table]
    pictures: list[HeatMap | Curves]
    lines: list[LineTable]
    advice: list[AdviceItem]
    unfolds_calls: bool
    """Whether syscalls are what the check is about."""

    @property
    def small_print(self) -> list[str]:
        return [*self.method, *self.unmeasured, *filter(None, [self.machine])]


def build_card(check: Check) -> Card:
    gpu, panel, machine = build_gpu_card(check), panel_of(check), check.measurement.machine
    variants = variant_table(check)
    return Card(
        name=check.name,
        status=check.status,
        headline=panel.headline or wording.headline(check),
        problems=by_cause(check),
        passed=[finding for finding in check.findings if finding.status == "pass"],
        notes=[
            *panel.notes,
            *_notes(check),
            *dict.fromkeys(kernel_time_notes(check)),
            *(gpu.notes if gpu else ()),
        ],
        variants=variants._replace(rows=[], remark="") if panel.hides_variants else variants,
        calls=list(syscall_tables(check.measurement)),
        gpu=gpu,
        method=[*panel.method, *_method(check), *lacking_samples(check)],
        unmeasured=[
            f"{'GPU' if collector == 'gpu' else collector.capitalize()} not measured: {cause}."
            for collector, cause in check.measurement.unmeasured.items()
            if collector != "baseline"
        ],
        machine=wording.machine_text(machine) if machine else "",
        tables=[*panel.tables, *filter(None, [kernel_time_table(check)])],
        pictures=list(panel.pictures),
        lines=list(main_lines(check)),
        advice=advice_items(check.advice, {each.name: each.lines for each in check.measurement.variants}),
        unfolds_calls=_concerns_syscalls(check),
    )


def _concerns_syscalls(check: Check) -> bool:
    """Whether a budget or a rule is about syscalls, or the check is an imported trace."""
    measurement = check.measurement
    metrics = [budget.metric for budget in measurement.options.budgets]
    rules = {finding.rule for finding in check.findings if finding.status != "pass"}
    metrics += (rule.removeprefix("golden ") for rule in rules)
    return (
        not all(variant.first for variant in measurement.variants)
        or "syscalls" in map(collector_of, metrics)
        or not rules.isdisjoint(RULE_NAMES)
        or any(_points_at_calls(finding, check) for finding in check.findings)
    )


def _points_at_calls(finding: Finding, check: Check) -> bool:
    """Whether a finding names a line that made syscalls, as a project's own rules may."""
    traces = (check.measurement.trace_of(each) for each in check.measurement.variants if not each.gpu)
    lines = (row.line for trace in traces if trace for row in trace.rows)
    return finding.status != "pass" and finding.line is not None and finding.line in lines


def _notes(check: Check) -> Iterator[str]:
    measurement = check.measurement
    for reason in () if measurement.tuning else measurement.ran_once:  # a search says it in its headline
        if not any(reason in finding.message for finding in by_cause(check)):
            yield f"Ran once: {reason}."
    if measurement.reruns_in == "kernel":  # elsewhere, a note of the measurement says so and why
        yield RERUN_IN_KERNEL
    for variant in measurement.variants:
        trace = measurement.trace_of(variant)
        if trace and trace.gap:
            yield f"The counts for {variant.name} are lower bounds: {trace.gap}."
        if (
            (spent := variant.first and variant.first.compiling)
            and measurement.reruns_in
            and not variant.compiling
        ):
            yield (
                f"The first run of {variant.name} spent {format_seconds(spent.seconds)} compiling with "
                f"{spent.package}, which its time leaves out."
            )
    gaps = (variant.memory.gap for variant in measurement.variants if variant.memory and variant.memory.gap)
    yield from (f"Memory marked ≥ is a lower bound: {gap}." for gap in dict.fromkeys(gaps))
    costs = [v.first_syscalls.overhead_seconds for v in measurement.variants if v.first_syscalls]
    if measurement.ran_once and any(costs) and any("time" in each for each in check.figures.values()):
        yield (
            "The time is that of the traced run; tracing added about "
            f"{' and '.join(map(format_seconds, costs))}."
        )
    # A search, and evidence from version 0.1.0, have no finding that says this.
    if not measurement.options.no_compare and all(finding.rule != "outputs" for finding in check.findings):
        for variant in measurement.variants:
            if (
                variant.outputs
                and variant.outputs.state == "unchecked"
                and variant.outputs.kind != Kind.NOT_UNDONE
            ):
                advice = "" if measurement.options.compare else " --compare NAME picks one."
                yield f"The results of {variant.name} are unchecked: {variant.outputs.detail}.{advice}"
    for variant in measurement.variants:
        if variant.outputs and variant.outputs.remark:
            yield f"The values of {variant.name} agree, though {variant.outputs.remark}."
    budgeted = {collector_of(budget.metric) for budget in measurement.options.budgets}
    live = measurement.machine and "syscalls" in measurement.options.trace
    if live and "syscalls" in measurement.unmeasured.keys() - budgeted:
        yield f"Syscalls were not measured: {measurement.unmeasured['syscalls']}."
    if cause := measurement.unmeasured.get("flamegraph"):
        yield f"There is no flamegraph: {cause}."
    if check.lost_share is not None and check.lost_share > measurement.options.margin:
        yield (
            "The cores were busy: the typical sample lost "
            f"{format_percent(check.lost_share)} waiting for a core."
        )
    yield from measurement.notes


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
