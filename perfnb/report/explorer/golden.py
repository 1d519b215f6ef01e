"""The golden tab: this run against the stored counts, and a button to accept it."""

from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from perfnb.model.errors import PerfnbError
from perfnb.model.metrics import dimension_of, syscall_of
from perfnb.model.units import format_quantity
from perfnb.render.table import Table, numbers, words
from perfnb.render.wording import clipped
from perfnb.report.causes import by_cause
from perfnb.report.explorer.services import GoldenView
from perfnb.report.explorer.tab import Tab, joined, sentence
from perfnb.report.templating import part


class GoldenTab(Tab):
    title = "Golden"

    def controls(self) -> list[Any]:
        self.accept = widgets.Button(description="Accept as the golden trace", layout={"width": "auto"})
        self.accept.on_click(self._accept)
        return [self.accept]

    def prepare(self) -> None:
        self._outcome = ""

    def content(self) -> Markup:
        self.accept.disabled = True  # until the view is known
        view = self.services.golden(self.check)
        self.accept.disabled = view.obstacle is not None
        parts = [part("note", self._outcome)] if self._outcome else []
        if not view.stored and not view.findings and not view.obstacle:
            parts.append(sentence(f"there is no golden trace yet; accepting writes {view.path}"))
        if view.obstacle:
            parts.append(sentence(f"this run cannot be accepted, because {view.obstacle}"))
        if not view.obstacle and (warning := _left_without(view)):
            parts.append(part("note", warning))
        parts += (part("table", _difference(view, name)) for name in view.current)
        findings = (
            *by_cause(self.check, view.findings),
            *(each for each in view.findings if each.status == "pass"),
        )
        parts += (part("finding", finding, len(view.current) > 1) for finding in findings)
        return joined(*parts)

    def _accept(self, _button: object) -> None:
        try:
            self.services.accept(self.check)
            self._outcome = (
                f"Stored in {self.services.golden(self.check).path}. Commit it to gate this check."
            )
        except PerfnbError as error:
            self._outcome = f"Nothing changed: {error}."
        self.redraw()


def _left_without(view: GoldenView) -> str:
    """What accepting this check alone means for the others."""
    names = clipped(", ".join(view.others_without), 300)
    if view.is_first:
        return (
            "Once the project has one golden trace, every named check needs its own, "
            "and is UNMEASURED without it."
            + f" Accepting this one leaves these without: {names}." * bool(names)
            + " Accept each here, or all at once with perfnb check --update."
        )
    return f"These checks have no golden trace, and are UNMEASURED until you accept each: {names}." * bool(
        names
    )


def _difference(view: GoldenView, name: str) -> Table:
    old, new = view.stored.get(name, {}), view.current[name]

    def value(metrics: dict[str, float], metric: str) -> float | None:
        # A whole trace without some call has counted none of it.
        return metrics.get(metric, 0 if syscall_of(metric) and "syscalls" in metrics else None)

    rows = []
    for metric in sorted(old.keys() | new.keys()):
        before, after = value(old, metric), value(new, metric)
        texts = [
            "–" if each is None else format_quantity(each, dimension_of(metric)) for each in (before, after)
        ]
        rows.append((metric, *texts, _change(before, after)))
    rows.sort(key=lambda row: not row[-1])
    title = f"{name} against {view.path}" if view.stored else name
    return Table(
        title,
        (*words("metric"), *numbers("golden", "this run", "change")),
        rows,
        remark="Calls that depend on timing, such as sleeps, are left out.",
    )


def _change(before: float | None, after: float | None) -> str:
    if before is None or after is None or before == after:
        return ""
    if not before or not after:
        return "gone" if before else "new"
    return f"{after / before:,.1f}×" if after >= 3 * before else f"{after / before - 1:+.1%}"
