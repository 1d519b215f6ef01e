"""What the card says of a table of cases, a sweep, or the rates that stated work gives."""

from perfnb.model.cases import CaseTable, Cell
from perfnb.model.check import Check, Figure
from perfnb.model.metrics import RATE_METRICS
from perfnb.model.options import Options
from perfnb.model.units import counted, format_bytes, format_number, format_quantity, format_seconds
from perfnb.render.panel import Panel
from perfnb.render.table import Table, numbers, words
from perfnb.render.wording import clipped, figure_text, interval_text
from perfnb.tables.sweep_panel import sweep_panel

_MAX_CELL_CHARACTERS = 40


def cases_panel(check: Check) -> Panel | None:
    measurement = check.measurement
    rates = [metric for metric in RATE_METRICS if any(metric in each for each in check.figures.values())]
    if measurement.sweep:
        panel = sweep_panel(measurement.sweep, measurement.options.margin)
    elif measurement.cases:
        panel = Panel(_headline(check), [_cases(check, measurement.cases, rates)], hides_variants=True)
    elif rates:
        panel = Panel(tables=[_throughput(check, rates)])
    else:
        return None
    return panel._replace(
        method=[*panel.method, *_warm_up(measurement.options, bool(measurement.samples.runs))]
    )


def _headline(check: Check) -> str | None:
    times = sorted((each["time"].value, name) for name, each in check.figures.items() if "time" in each)
    if len(times) < 2:
        return None
    quickest, slowest = (f"{format_seconds(seconds)} ({name})" for seconds, name in (times[0], times[-1]))
    if not check.measurement.samples.runs:
        return f"{len(times):,} cases each ran once, in {quickest} to {slowest}"
    return f"{len(times):,} cases take from {quickest} to {slowest} a call"


def _cases(check: Check, table: CaseTable, rates: list[str]) -> Table:
    failed = {finding.variant for finding in check.findings if finding.status == "fail"}
    rows = []
    for name in sorted(check.figures, key=lambda name: name not in failed):
        figures, cells = check.figures[name], table.columns.get(name, {})
        time = figures.get("time")
        row = [name, figure_text("time", time), (time and interval_text(time)) or "–"]
        row.append(_rate(Figure(1 / time.value, time.basis) if time and time.value else None))
        row += (_rate(figures.get(metric)) for metric in rates)
        row += (_cell(cells.get(heading)) for heading in table.headings)
        rows.append([*row, *(figure_text(metric, figures.get(metric)) for metric in _host_metrics(check))])
    columns = words("case") + numbers(
        "time", "99% interval", "calls/s", *(RATE_METRICS[each] for each in rates)
    )
    for heading in table.headings:
        is_text = any(isinstance(cells.get(heading), str) for cells in table.columns.values())
        columns += words(heading) if is_text else numbers(heading)
    return Table("Cases", columns + numbers(*_host_metrics(check)), rows)


def _host_metrics(check: Check) -> list[str]:
    return [name for name in ("memory", "syscalls") if any(name in each for each in check.figures.values())]


def _throughput(check: Check, rates: list[str]) -> Table:
    wrong = {each.variant for each in check.comparisons if each.outputs == "different"}
    columns = words("") + numbers(*(text for each in rates for text in (RATE_METRICS[each], "99% interval")))
    rows = [
        [
            name + " (wrong results)" * (name in wrong),
            *(text for metric in rates for text in (_rate(each.get(metric)), _interval(each.get(metric)))),
        ]
        for name, each in check.figures.items()
    ]
    work = check.measurement.options.work_of(0)
    stated = [] if work.flops is None else [f"{format_quantity(work.flops, 'count')} operations"]
    stated += [] if work.bytes_moved is None else [format_bytes(work.bytes_moved)]
    return Table("Throughput", columns, rows, remark=f"From the stated {' and '.join(stated)} a run.")


def _warm_up(options: Options, sampled: bool) -> list[str]:
    if not sampled or not (options.warmup_runs or options.warmup_seconds):
        return []
    amount = (
        counted(options.warmup_runs, "call")
        if options.warmup_runs
        else format_seconds(options.warmup_seconds)
    )
    return [f"Each was first warmed up for {amount}."]


def _rate(figure: Figure | None) -> str:
    return "–" if figure is None else format_number(figure.value) + " (traced)" * (figure.basis == "traced")


def _interval(figure: Figure | None) -> str:
    if figure is None or figure.low is None or figure.high is None:
        return "–"
    return f"{format_number(figure.low)} to {format_number(figure.high)}"


def _cell(cell: Cell | None) -> str:
    if cell is None or isinstance(cell, bool):
        return "–" if cell is None else str(cell)
    if isinstance(cell, str):
        return clipped(" ".join(cell.splitlines()), _MAX_CELL_CHARACTERS)
    return f"{cell:,}" if isinstance(cell, int) else f"{cell:,.6g}"
