"""The explorer itself: pickers, tabs that draw when opened, and the export control."""

from collections.abc import Sequence

import ipywidgets as widgets

from perfnb.model.check import Check
from perfnb.render.escaping import escape_controls
from perfnb.render.wording import clipped
from perfnb.report.explorer.budgets import BudgetsTab
from perfnb.report.explorer.exporting import Exporter
from perfnb.report.explorer.golden import GoldenTab
from perfnb.report.explorer.history import HistoryTab
from perfnb.report.explorer.services import Services
from perfnb.report.explorer.syscalls import SyscallsTab
from perfnb.report.explorer.tab import Tab, framed, labelled, row, sentence
from perfnb.report.explorer.views import FlamegraphTab, GpuTab, SourceTab, SummaryTab, TimingTab
from perfnb.report.templating import macro

TABS = (
    SummaryTab,
    SourceTab,
    TimingTab,
    SyscallsTab,
    GpuTab,
    BudgetsTab,
    GoldenTab,
    FlamegraphTab,
    HistoryTab,
)
_CHANGING = (GoldenTab, HistoryTab)  # they show what files and later runs may have changed


class Explorer(widgets.VBox):  # type: ignore[misc]
    def __init__(self, checks: Sequence[Check], services: Services, start: int = 0) -> None:
        self._checks, self._services = checks, services
        self._opened: dict[int, Tab] = {}
        self._drawn: set[int] = set()
        self._switching = False
        options = _check_options(checks)
        self.check_picker = labelled(widgets.Dropdown, "check", "290px", options=options, index=start)
        self.variant_picker = labelled(widgets.Dropdown, "variant", "230px")
        self.tabs = widgets.Tab([widgets.VBox() for _ in TABS])
        for index, kind in enumerate(TABS):
            self.tabs.set_title(index, kind.title)
        self.exporter = Exporter(services)
        self.exporter.offer_all(len(checks) > 1)
        self._style = widgets.HTML(str(macro("explorer.html", "style")), layout={"display": "none"})
        children = [self._style, row(self.check_picker, self.variant_picker), self.tabs, self.exporter.box]
        super().__init__(children, layout={"max_width": "940px"})
        self.add_class("perfnb-explorer")
        self.check_picker.observe(self._pick_check, "value")
        self.variant_picker.observe(self._pick_variant, "value")
        self.tabs.observe(self._draw, "selected_index")
        self._pick_check()

    def go_to(self, title: str) -> Tab:
        """Go to a tab, as a click on it would."""
        index = [kind.title for kind in TABS].index(title)
        self.tabs.selected_index = index
        return self._opened[index]

    def show_runs(self, checks: Sequence[Check]) -> None:
        """Take newer runs, and stay on the same check, variant and tab."""
        shown, variant = self._checks[self.check_picker.value], self.variant_picker.label
        names = [check.name for check in checks]
        self._checks, self._switching = checks, True
        self.check_picker.options = _check_options(checks)
        self.check_picker.value = names.index(shown.name) if shown.name in names else len(checks) - 1
        self._switching = False
        self.exporter.offer_all(len(checks) > 1)
        if checks[self.check_picker.value] is not shown:
            self._pick_check(variant=variant)

    def retire(self, why: str) -> None:
        self.children = [self._style, widgets.HTML(framed(sentence(why)))]

    def __repr__(self) -> str:
        return "perfnb's explorer, which needs a running kernel and a front end with ipywidgets"

    def _pick_check(self, _change: object = None, variant: str | None = None) -> None:
        if self._switching:
            return
        check = self._checks[self.check_picker.value]
        variants = check.measurement.variants
        self._switching = True
        self.variant_picker.options = options = _options([_option(each.name) for each in variants])
        self.variant_picker.value = dict(options).get(variant or "", len(variants) - 1)
        self.variant_picker.disabled = len(variants) == 1
        self._switching = False
        self.exporter.show(check)
        self._pick_variant()

    def _pick_variant(self, _change: object = None) -> None:
        if not self._switching:
            self._drawn.clear()
            self._draw()

    def _draw(self, _change: object = None) -> None:
        index = self.tabs.selected_index
        if index is None or (index in self._drawn and TABS[index] not in _CHANGING):
            return
        if index not in self._opened:
            tab = self._opened[index] = TABS[index](self._services)
            self.tabs.children[index].children = [tab.bar, tab.body]
        check = self._checks[self.check_picker.value]
        self._opened[index].show(check, check.measurement.variants[self.variant_picker.value])
        self._drawn.add(index)


def _check_options(checks: Sequence[Check]) -> list[tuple[str, int]]:
    return _options([f"{_option(_place(check, checks))} ({check.status})" for check in checks])


def _place(check: Check, checks: Sequence[Check]) -> str:
    shared = sum(each.name == check.name for each in checks) > 1
    return (
        f"{check.name}, {check.measurement.notebook}" if shared and check.measurement.notebook else check.name
    )


def _options(labels: list[str]) -> list[tuple[str, int]]:
    """A dropdown's options, numbered if two are alike, since it would always pick the first of those."""
    alike = len({" ".join(label.split()) for label in labels}) < len(labels)
    return [(f"{index + 1}. {label}" if alike else label, index) for index, label in enumerate(labels)]


def _option(name: str) -> str:
    return clipped(escape_controls(name), 60)
