"""The card's main table: a row of figures for each variant."""

from msgspec.structs import replace

from perfnb.model.check import Check, Comparison, Figure
from perfnb.model.units import format_seconds
from perfnb.render.table import VARIANT, Column, Table, TimeBar, numbers
from perfnb.render.wording import figure_text, short_verdict


def variant_table(check: Check) -> Table:
    comparisons = {comparison.variant: comparison for comparison in check.comparisons}
    slowest = max((each["time"].value for each in check.figures.values() if "time" in each), default=0)
    rows, bars = [], []
    for variant in check.measurement.variants:
        if variant.first is None:
            continue
        figures, comparison = check.figures[variant.name], comparisons.get(variant.name)
        rows.append(
            (
                variant.name,
                figure_text("time", figures["time"]),
                short_verdict(comparison) if comparison else "baseline",
                comparison.outputs if comparison else "",
                _cpu_text(figures.get("cpu")),
                *(figure_text(metric, figures.get(metric)) for metric in ("memory", "syscalls")),
                _first_run_text(variant.first.seconds, figures.get("first.syscalls")),
            )
        )
        bars.append(TimeBar(figures["time"].value / slowest if slowest > 0 else 0, _tone(comparison)))
    columns = (
        VARIANT,
        Column("time", "time"),
        Column("verdict", "verdict", redundant=not comparisons),
        Column("results", "results", redundant=not comparisons),
        Column("CPU", text_heading="cpu"),
        *numbers("memory", "syscalls"),
        Column("first run", "faint", redundant=bool(check.measurement.ran_once)),
    )
    return Table("", columns, rows, bars=bars if comparisons else ())


def _cpu_text(cpu: Figure | None) -> str:
    """The time beside it says already that the run was traced."""
    return figure_text("cpu", replace(cpu, basis="run") if cpu and cpu.basis == "traced" else cpu)


def _first_run_text(seconds: float, calls: Figure | None) -> str:
    counted = f", {figure_text('syscalls', calls)} call{'s' * (calls.value != 1)}" if calls else ""
    return format_seconds(seconds) + counted


def _tone(comparison: Comparison | None) -> str:
    if comparison is None:
        return "baseline"
    return "wrong" if comparison.outputs == "different" else comparison.verdict
