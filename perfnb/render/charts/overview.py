"""The chart that opens a check in the HTML report."""

import random

from matplotlib.figure import FigureBase

from perfnb.model.check import Check
from perfnb.render.charts.axes import is_wide, name_rows, scale
from perfnb.render.charts.canvas import INK, Chart
from perfnb.render.palette import series_colour
from perfnb.render.wording import figure_text

_MAX_VARIANTS, _MAX_POINTS = 8, 150


def overview(check: Check) -> Chart | None:
    """Each variant's samples and median on one axis. ``None`` if nothing was timed."""
    measurement = check.measurement
    times = (
        (index, each.name, check.figures[each.name].get("time"))
        for index, each in enumerate(measurement.variants)
    )
    every = [(index, name, time) for index, name, time in times if time and time.value > 0]
    if not (shown := every[:_MAX_VARIANTS]):
        return None
    samples = [[each.seconds for each in measurement.samples.of_variant(index)] for index, _, _ in shown]
    points = [
        each[:: -(-len(each) // _MAX_POINTS)] if each else [time.value]
        for each, (_, _, time) in zip(samples, shown, strict=True)
    ]
    values = [*(value for each in points for value in each), *(time.value for _, _, time in shown)]
    low, high = min(values), max(values)

    def draw(figure: FigureBase) -> None:
        axes, jitter = figure.subplots(), random.Random(0)
        for row, ((index, _, time), dots) in enumerate(zip(shown, points, strict=True)):
            heights = [row + 0.12 + jitter.uniform(-0.13, 0.13) * (len(dots) > 1) for _ in dots]
            size = 5.0 if len(dots) < 60 else 3.0
            axes.plot(
                dots, heights, "o", color=series_colour(index), alpha=0.85, markersize=size, markeredgewidth=0
            )
            axes.plot([time.value] * 2, [row - 0.08, row + 0.32], color=INK, linewidth=1.4)
            axes.text(time.value, row - 0.16, figure_text("time", time), ha="center", fontweight="bold")
        name_rows(axes, [name for _, name, _ in shown], 18)
        room = (high / low) ** 0.15
        ends = (low / room, high * room) if is_wide(low, high) else (0.0, high * 1.2)
        scale(axes.xaxis, "time per run", "seconds", *ends, ticks=4)
        axes.set_xlim(ends)

    caption = "A dot for each sample, and a line at the median." if any(samples) else "Each is a single run."
    caption += " An even selection is drawn." * any(len(each) > _MAX_POINTS for each in samples)
    caption += f" The first {len(shown)} of {len(every)} variants." * (len(every) > len(shown))
    return Chart("Time per run", draw, 0.85 + 0.5 * len(shown), caption)
