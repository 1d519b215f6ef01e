"""The card's main table: a row of figures for each variant."""

from msgspec.structs import replace

from perfnb.model.check import Check, Comparison, Figure
from perfnb.model.syscalls import SyscallTrace
from perfnb.model.units import format_bytes, format_seconds
from perfnb.render.table import VARIANT, Column, Table, TimeBar, numbers
from perfnb.render.wording import NOT_MEASURED, figure_text, short_verdict
from perfnb.report.discrepancies import cpu_remarks, ratio_remarks


def variant_table(check: Check) -> Table:
    comparisons = {comparison.variant: comparison for comparison in check.comparisons}
    slowest = max((each["time"].value for each in check.figures.values() if "time" in each), default=0)
    traces = [variant.first_syscalls for variant in check.measurement.variants if variant.first]
    wrote = any(map(_wrote_files, traces))
    # With no trace, any of them may have written files.
    are_single_runs = bool(comparisons and check.measurement.ran_once) and (wrote or None in traces)
    shows_writes = wrote or are_single_runs
    rows, bars = [], []
    for variant in check.measurement.variants:
        if variant.first is None:
            continue
        figures, comparison = check.figures[variant.name], comparisons.get(variant.name)
        time = figures.get("time")
        rows.append(
            (
                variant.name,
                figure_text("time", time),
                short_verdict(comparison) if comparison else "baseline",
                comparison.outputs if comparison else "",
                *[_written_text(variant.first_syscalls)] * shows_writes,
                _cpu_text(figures.get("cpu")),
                *(figure_text(metric, figures.get(metric)) for metric in ("memory", "syscalls")),
                _first_run_text(variant.first.seconds, figures.get("first.syscalls")),
            )
        )
        bars.append(TimeBar(time.value / slowest if time and slowest > 0 else 0, _tone(comparison)))
    columns = (
        VARIANT,
        Column("single run" if are_single_runs else "time", "time"),
        Column("verdict", "verdict", redundant=not comparisons),
        Column("results", "results", redundant=not comparisons),
        *numbers(*["written to files"] * shows_writes),
        Column("CPU", text_heading="cpu"),
        *numbers("memory", "syscalls"),
        Column("first run", "faint", redundant=bool(check.measurement.ran_once)),
    )
    has_bars = comparisons and all("time" in each for each in check.figures.values())
    table = Table("", columns, rows, bars=bars if has_bars else ())
    if not are_single_runs:
        remarks = (*ratio_remarks(check, check.comparisons, "time"), *cpu_remarks(check))
        return table._replace(remark=" ".join(remarks))
    remark = "Each ran once, in this order, so a later one may gain from warm caches."
    if wrote and not (check.measurement.options.once or check.measurement.options.repeat):
        remark += " For a verdict add --repeat, which writes the files many times."
    return table._replace(title="Single runs", subtitle="no verdict on speed", remark=remark)


def _wrote_files(trace: SyscallTrace | None) -> bool:
    return bool(trace and (trace.written_bytes or trace.has_uncounted_writes))


def _written_text(trace: SyscallTrace | None) -> str:
    is_bound = bool(trace and (trace.gap or trace.has_uncounted_writes))
    if trace is None or trace.written_bytes is None or (is_bound and not trace.written_bytes):
        return NOT_MEASURED
    return "≥ " * is_bound + format_bytes(trace.written_bytes)


def _cpu_text(cpu: Figure | None) -> str:
    """The CPU time, without the mark "(traced)", which the time beside it has."""
    return figure_text("cpu", replace(cpu, basis="run") if cpu and cpu.basis == "traced" else cpu)


def _first_run_text(seconds: float, calls: Figure | None) -> str:
    counted = f", {figure_text('syscalls', calls)} call{'s' * (calls.value != 1)}" if calls else ""
    return format_seconds(seconds) + counted


def _tone(comparison: Comparison | None) -> str:
    if comparison is None:
        return "baseline"
    return "wrong" if comparison.outputs == "different" else comparison.verdict
