"""The syscalls tab: every row, to sort and filter."""

from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from perfnb.model.syscalls import SyscallRow
from perfnb.render.table import Table
from perfnb.render.wording import clipped
from perfnb.report.abridging import short_table
from perfnb.report.explorer.tab import Tab, labelled, sentence
from perfnb.report.syscall_table import COLUMNS, syscall_cells, total_text
from perfnb.report.templating import part

_ORDERS = {
    "calls": "calls",
    "time": "seconds",
    "bytes": "bytes",
    "errors": "errors",
    "line": "line",
    "name": "syscall",
}
_MAX_ROWS = 300


class SyscallsTab(Tab):
    title = "Syscalls"

    def controls(self) -> list[Any]:
        self.filter = labelled(widgets.Text, "filter", "250px", placeholder="a name, a line or some code")
        self.order = labelled(widgets.Dropdown, "sort by", "150px", options=list(_ORDERS))
        self.first = labelled(widgets.Checkbox, "the first run", indent=False)
        return [self.watched(control) for control in (self.filter, self.order, self.first)]

    def prepare(self) -> None:
        both = self.variant.syscalls is not None and self.variant.first_syscalls is not None
        self.first.disabled = not both
        self.first.value = self.first.value if both else self.variant.first_syscalls is not None

    def content(self) -> Markup:
        trace = self.variant.first_syscalls if self.first.value else self.variant.syscalls
        self.show_controls(trace is not None)
        if trace is None:
            cause = self.check.measurement.unmeasured.get("syscalls", "nothing recorded them")
            return sentence(f"syscalls were not measured: {cause}")
        if not trace.rows:
            return sentence(f"no syscall was seen: {trace.gap}" if trace.gap else "this run made no syscall")
        rows = sorted(filter(self._matches, trace.rows), key=self._rank)
        calls = sum(row.calls for row in rows if trace.counts(row.syscall))
        title = total_text(trace)
        rows.sort(key=lambda row: not trace.counts(row.syscall))
        listed = (syscall_cells(row, self.variant, trace, unknown="?") for row in rows)
        cells = [(*figures, clipped(code, 44)) for *figures, code in listed]
        remarks = ["* not in the total."] * any(not trace.counts(row.syscall) for row in rows)
        remarks += [f"The counts are lower bounds: {trace.gap}."] * bool(trace.gap)
        title = f"{calls:,} of {title} match" if self.filter.value.strip() else title
        table = Table(title, COLUMNS, cells, " ".join(remarks)).unstyled()
        return part("table", short_table(table, _MAX_ROWS))

    def _matches(self, row: SyscallRow) -> bool:
        """Whether a row passes the filter. A syscall's name matches that call, not code that mentions it."""
        wanted: str = self.filter.value.strip().lower()
        if wanted.isdecimal():
            return str(row.line) == wanted
        if wanted in row.syscall:
            return True
        traces = filter(None, (self.variant.syscalls, self.variant.first_syscalls))
        is_name = any(wanted in name for trace in traces for name in trace.by_name())
        code = self.variant.source and self.variant.source.line(row.line)
        return not is_name and wanted in (code or "").lower()

    def _rank(self, row: SyscallRow) -> tuple[bool, Any]:
        field = _ORDERS[self.order.value]
        value = getattr(row, field)
        return value is None, value if field in ("line", "syscall") and value is not None else -(value or 0)
