"""Bar charts of syscalls and budgets. Each function gives a chart, or the reason that there is none."""

from collections import Counter

from matplotlib.figure import FigureBase
from matplotlib.ticker import FuncFormatter, MaxNLocator

from perfnb.model.check import Check
from perfnb.render.budget_bars import budget_bars
from perfnb.render.charts.axes import legend, name_rows, scale
from perfnb.render.charts.canvas import INK, Chart
from perfnb.render.palette import BLUE, ORANGE, VERMILION, series_colour

_MAX_CALLS, _MAX_VARIANTS, _MAX_BUDGETS = 6, 4, 16
_LONGEST_BAR = 2.0


def syscalls(check: Check, variant: str | None) -> Chart | str:
    measurement = check.measurement
    traces = [
        (index, each.name, trace)
        for index, each in enumerate(measurement.variants)
        if variant in (None, each.name) and (trace := measurement.trace_of(each))
    ]
    if not traces:
        return (
            f"syscalls were not measured: {measurement.unmeasured.get('syscalls', 'nothing recorded them')}"
        )
    shown = traces[:_MAX_VARIANTS]
    counts = [
        Counter({name: calls for name, calls in trace.by_name().items() if trace.counts(name)})
        for _, _, trace in shown
    ]
    totals = sum(counts, Counter[str]())
    if not totals:
        return "it made no syscall"
    names = [name for name, _ in totals.most_common(_MAX_CALLS)]

    def draw(figure: FigureBase) -> None:
        axes, handles, thickness = figure.subplots(), [], 0.8 / len(shown)
        for place, ((index, _, trace), calls) in enumerate(zip(shown, counts, strict=True)):
            rows = [row - 0.4 + thickness * (place + 0.5) for row in range(len(names))]
            handles.append(
                axes.barh(rows, [calls[name] for name in names], thickness, color=series_colour(index))
            )
            texts = [f"{'≥ ' * bool(trace.gap)}{calls[name]:,}" for name in names]
            axes.bar_label(handles[-1], texts, padding=3, fontsize=7.5)
        name_rows(axes, names)
        spare = max(0, 3 - len(names)) / 2  # or a lone bar would fill the chart
        axes.set_ylim(len(names) - 0.5 + spare, -0.5 - spare)
        most = max(max(calls.values(), default=0) for calls in counts)
        axes.set_xlim(0, most * 1.2)
        scale(axes.xaxis, "calls in one run", "count", 0, max(most, 5), ticks=4)
        legend(axes, handles, [name for _, name, _ in shown])

    caption = f"The commonest {len(names)} of {len(totals)} kinds." if len(totals) > len(names) else ""
    caption += f" The first {len(shown)} of {len(traces)} variants." if len(traces) > len(shown) else ""
    return Chart("Syscalls", draw, 1.0 + max(3, len(names)) * (0.06 + 0.12 * len(shown)), caption.strip())


def budgets(check: Check, variant: str | None) -> Chart | str:
    every = budget_bars(check, variant)
    if not every:
        return "it has no budget"
    bars = sorted(every, key=lambda bar: bar.status == "pass")[:_MAX_BUDGETS]

    def draw(figure: FigureBase) -> None:
        axes = figure.subplots()
        lengths = [min(bar.used or 0, _LONGEST_BAR) for bar in bars]
        colours = [{"pass": BLUE, "fail": VERMILION}.get(bar.status, ORANGE) for bar in bars]
        axes.barh(range(len(bars)), lengths, 0.55, color=colours)
        axes.axvline(1, color=INK, linewidth=1)
        end = max(1.0, *lengths) * 1.03
        name_rows(axes, [bar.label for bar in bars], 34)
        axes.set_xlim(0, end)
        for row, bar in enumerate(bars):
            text = bar.text if bar.used is None else f"{bar.text}, {bar.status}"
            axes.annotate(
                text, (end, row), (4, 0), textcoords="offset points", va="center", annotation_clip=False
            )
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 5, 10]))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0%}"))
        axes.set_xlabel("share of the limit")

    caption = "Bars stop at twice the limit." if any((bar.used or 0) > _LONGEST_BAR for bar in bars) else ""
    caption += f" {len(bars)} of {len(every)} budgets." if len(every) > len(bars) else ""
    return Chart("Budgets", draw, 0.9 + 0.3 * len(bars), caption.strip())
