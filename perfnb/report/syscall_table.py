"""Syscalls by line, as the card's short tables and as the explorer's full one."""

from collections.abc import Iterator

from perfnb.model.measurement import Measurement, Variant
from perfnb.model.syscalls import SyscallRow, SyscallTrace
from perfnb.model.units import counted, format_bytes, format_seconds
from perfnb.render.table import Column, Table, numbers
from perfnb.render.wording import GOLDEN_BACKEND, code_text

COLUMNS = (
    Column("line"),
    Column("syscall", "identifier"),
    *numbers("calls", "errors", "time", "bytes"),
    Column("code", "code", text_heading=""),
)
_MAX_ROWS = 12


def syscall_tables(measurement: Measurement) -> Iterator[Table]:
    """Each variant's syscalls in a warm run, and a folded table of its first run if that differs."""
    for variant in measurement.variants:
        warm, first = variant.syscalls, variant.first_syscalls
        if warm and warm.rows:
            origin = "the golden trace" if warm.backend == GOLDEN_BACKEND else "the imported trace"
            yield _busiest(variant, warm, origin if warm.imported else "a warm run", first_run=False)
        if first and first.rows and (warm is None or first.total != warm.total):
            once = bool(measurement.ran_once)
            yield _busiest(variant, first, "its only run" if once else "the first run", first_run=not once)


def syscall_cells(row: SyscallRow, variant: Variant, trace: SyscallTrace, unknown: str = "") -> list[str]:
    """One row under ``COLUMNS``. ``unknown`` stands for errors or time that the trace does not hold."""
    return [
        str(row.line or "–"),
        row.syscall + "*" * (not trace.counts(row.syscall)),
        f"{row.calls:,}",
        unknown if row.errors is None else f"{row.errors:,}" if row.errors else "",
        unknown if row.seconds is None else format_seconds(row.seconds),
        "" if row.bytes is None else format_bytes(row.bytes),
        code_text(variant.source, row.line),
    ]


def total_text(trace: SyscallTrace) -> str:
    return f"{'at least ' * bool(trace.gap)}{counted(trace.total, 'syscall')}"


def _busiest(variant: Variant, trace: SyscallTrace, when: str, *, first_run: bool) -> Table:
    ranked = sorted(trace.rows, key=lambda row: (not trace.counts(row.syscall), -row.calls))
    shown, rest = ranked[:_MAX_ROWS], ranked[_MAX_ROWS:]
    rows, previous = [], object()
    for row in sorted(shown, key=lambda row: (row.line or 0, -row.calls)):
        cells = syscall_cells(row, variant, trace)
        rows.append(["", *cells[1:-1], ""] if row.line == previous else cells)
        previous = row.line
    remarks = ["* not in the total"] if any(not trace.counts(row.syscall) for row in shown) else []
    if not trace.imported and all(row.seconds is None for row in trace.rows):
        remarks.append("no times are shown, because tracing inflated them beyond the run's own time")
    if rest:
        frame = "first_syscalls" if first_run else "syscalls"
        remarks.append(f"{counted(sum(row.calls for row in rest), 'more call')} in report.{frame}")
    title = f"{variant.name}: {total_text(trace)} in {when}"
    return Table(title, COLUMNS, rows, "; ".join(remarks), folded=first_run)
