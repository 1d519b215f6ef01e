"""Which charts a check has, and ``Report.plot``."""

from collections.abc import Callable, Iterable

from matplotlib.figure import Figure

from perfnb.model.cases import size_text
from perfnb.model.check import Check, Evidence
from perfnb.model.errors import UsageError, choose
from perfnb.render.charts import bars, timeline, timing
from perfnb.render.charts.canvas import Chart, figure_of, label
from perfnb.render.charts.memory import memory_over_time
from perfnb.render.charts.pictures import picture_chart
from perfnb.render.panel import Panel
from perfnb.report.roofline import roofline_panel
from perfnb.tables.panel import cases_panel
from perfnb.tuning.panel import tuning_panel

Maker = Callable[[Check, str | None], Chart | str]

_MAKERS: dict[str, Maker] = {
    "paired": timing.paired,
    "distribution": timing.distribution,
    "order": timing.order,
    "syscalls": bars.syscalls,
    "budgets": bars.budgets,
    "gpu": timeline.gpu,
}
_PANELS: dict[str, tuple[Callable[[Check], Panel | None], str]] = {
    "tuning": (tuning_panel, "it tuned nothing that a curve or heat map could show"),
    "sweep": (cases_panel, "it is not a sweep over sizes"),
    "roofline": (roofline_panel, "that takes both --flops and --bytes, a time, and work on one device"),
}
KINDS = (*_PANELS, *_MAKERS)


def charts(check: Check, kind: str, variant: str | None = None) -> list[Chart] | str:
    """The charts of one kind, or the reason that there is none."""
    if kind in _PANELS:
        make, reason = _PANELS[kind]
        panel = make(check)
        return [picture_chart(picture) for picture in panel.pictures] if panel and panel.pictures else reason
    chart = _MAKERS[kind](check, variant)
    if isinstance(chart, str):
        return chart
    if (sweep := check.measurement.sweep) and kind != "budgets":
        place = f"{label(sweep.label, 12)} {size_text(sweep.steps[-1].size)}"
        chart = chart._replace(title=f"{chart.title} at {place}")
    return [chart]


def available(check: Check, kinds: Iterable[str], variant: str | None = None) -> list[Chart]:
    found = (charts(check, kind, variant) for kind in kinds)
    return [chart for each in found if not isinstance(each, str) for chart in each]


def plot(evidence: Evidence, kind: str | None, variant: str | None) -> Figure:
    if evidence.profile:
        choose("plot", kind or "memory", ("memory",))
        if isinstance(chart := memory_over_time(evidence.profile), str):
            raise UsageError(f"the profile has no plot: {chart}")
        return figure_of(chart)
    if len(evidence.checks) != 1:
        example = f", as in report[{evidence.checks[0].name!r}].plot()" if evidence.checks else ""
        raise UsageError(
            f"a plot shows one check, and this report has {len(evidence.checks)}; pick one{example}"
        )
    (check,) = evidence.checks
    if variant is not None:
        choose("variant", variant, (each.name for each in check.measurement.variants))
    if kind is None:
        found = available(check, KINDS, variant) or charts(check, "distribution", variant)
    else:
        found = charts(check, choose("plot", kind, KINDS), variant)
    if isinstance(found, str):
        raise UsageError(f"{check.name} has no {kind + ' ' if kind else ''}plot: {found}")
    return figure_of(*found)
