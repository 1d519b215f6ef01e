"""Charts of the timed samples. Each function gives a chart, or the reason that there is none."""

import random
from collections.abc import Sequence, Sized
from typing import TypeVar

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.ticker import FuncFormatter, MaxNLocator

from perfnb.model.check import Check
from perfnb.model.units import format_percent, format_seconds
from perfnb.render.charts.axes import is_wide, legend, logarithmic, name_rows, scale
from perfnb.render.charts.canvas import INK, Chart, labels
from perfnb.render.palette import GREY, series_colour, series_marker

T = TypeVar("T")

_MAX_VARIANTS, _MAX_POINTS = 6, 1200


def paired(check: Check, variant: str | None) -> Chart | str:
    measurement = check.measurement
    if reason := _no_samples(check):
        return reason
    names = [each.name for each in measurement.variants]
    compared = [
        each for each in check.comparisons if each.ratio and variant in (None, names[0], each.variant)
    ]
    if not compared:
        return "there is no baseline to pair the samples with"
    if not (compared := [each for each in compared if each.pairs]):
        return "the slow variant has no timed samples to pair"
    shown, margin = compared[:_MAX_VARIANTS], measurement.options.margin
    ratios = [
        [new.seconds / old.seconds for old, new in measurement.samples.pairs(names.index(each.variant))]
        for each in shown
    ]
    bounds = [bound for each in shown for bound in (each.ratio, each.low, each.high) if bound]
    bodies = [bound for each in ratios for bound in _body(each)]
    low, high = min(*bounds, *bodies, 1 - 2 * margin, 0.99), max(*bounds, *bodies, 1 + 2 * margin, 1.01)
    low = max(low, min(*bounds, *bodies) / 2)

    def draw(figure: FigureBase) -> None:
        axes, jitter = figure.subplots(), random.Random(0)
        axes.axvspan(1 / (1 + margin), 1 + margin, color=GREY, alpha=0.25, linewidth=0)
        axes.axvline(1, color=INK, linewidth=0.7)
        for row, (comparison, values) in enumerate(zip(shown, ratios, strict=True)):
            points = np.clip(_thinned(values, _MAX_POINTS // len(shown)), low, high)
            heights = [row - 0.1 + jitter.uniform(-0.17, 0.17) for _ in points]
            colour = series_colour(names.index(comparison.variant))
            axes.plot(
                points, heights, "o", color=colour, alpha=0.7, markersize=_dot(points), markeredgewidth=0
            )
            if comparison.low and comparison.high:
                axes.plot([comparison.low, comparison.high], [row + 0.24] * 2, "|-", color=INK, linewidth=1.4)
            axes.plot([comparison.ratio or 1], [row + 0.24], "D", color=INK, markersize=4)
        baseline, *rows = labels([names[0], *(each.variant for each in shown)], 18)
        name_rows(axes, rows)
        if is_wide(low, high):
            logarithmic(axes.xaxis, low, high, lambda value: f"{value:g}×")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
        axes.set_xlabel(f"time relative to {baseline} (left is faster)")

    caption = (
        "A dot for each round. The diamond is the median"
        f"{', with its 99% interval' * any(each.low and not each.from_range for each in shown)}; "
        f"the grey band is the margin of {format_percent(margin)}."
        + _outliers([value for each in ratios for value in each], low, high)
        + _left_out(len(compared))
    )
    return Chart("Paired differences", draw, max(2.5, 1.1 + 0.45 * len(shown)), caption)


def distribution(check: Check, variant: str | None) -> Chart | str:
    if reason := _no_samples(check):
        return reason
    series = _series(check, variant)
    shown = series[:_MAX_VARIANTS]
    bodies = [_body(times) for _, _, times in shown]
    common = min(low for low, _ in bodies), max(high for _, high in bodies)
    medians = [float(np.median(times)) for _, _, times in shown]
    shared = max(medians) < 2 * min(medians)

    def draw(figure: FigureBase) -> None:
        column = figure.subplots(len(shown), sharex=shared, squeeze=False)[:, 0]
        names = labels([name for _, name, _ in shown])
        for axes, (index, _, times), name, body, median in zip(
            column, shown, names, bodies, medians, strict=True
        ):
            low, high = common if shared else body
            low, high = low * 0.999, high * 1.001
            bins = min(40, max(12, len(times) // 2))
            edges = (np.geomspace if is_wide(low, high) else np.linspace)(low, high, bins + 1)
            counts, _ = np.histogram(np.clip(times, low, high), edges)
            axes.stairs(counts, edges, fill=True, color=series_colour(index), alpha=0.85)
            axes.axvline(median, color=INK, linewidth=1)
            title = f"{name}: median {format_seconds(median)}"
            axes.set_title(title, fontsize=8.5, fontweight="normal", pad=3)
            axes.yaxis.set_major_locator(MaxNLocator(2, integer=True))
            axes.set_ylabel("samples")
            scale(axes.xaxis, "time per run", "seconds", low, high)
            if shared and axes is not column[-1]:
                axes.set_xlabel("")

    strays = sum(
        not low <= seconds <= high
        for (_, _, times), body in zip(shown, bodies, strict=True)
        for low, high in [common if shared else body]
        for seconds in times
    )
    caption = "" if shared else "Each has a time axis of its own. "
    caption += f"Far outliers ({strays:,}) are counted in the end bars." if strays else ""
    height = max(2.5, 0.5 + len(shown) * (0.75 if shared else 1.05))
    return Chart("Distribution", draw, height, caption.strip() + _left_out(len(series)))


def order(check: Check, variant: str | None) -> Chart | str:
    if reason := _no_samples(check):
        return reason
    series = _series(check, variant)
    shown, owners = series[:_MAX_VARIANTS], np.array(check.measurement.samples.variant)
    low, high = min(min(times) for _, _, times in shown), max(max(times) for _, _, times in shown)
    most = _MAX_POINTS // len(shown)

    def draw(figure: FigureBase) -> None:
        axes, handles = figure.subplots(), []
        for index, _, times in shown:
            points = list(zip(np.flatnonzero(owners == index) + 1, times, strict=True))
            slowest = sorted(points, key=lambda point: point[1])[-20:] if len(points) > most else []
            handles += axes.plot(
                *zip(*_thinned(points, most), *slowest, strict=True),
                series_marker(index),
                color=series_colour(index),
                markersize=_dot(times),
                markeredgewidth=0,
                alpha=0.8,
            )
        scale(axes.yaxis, "time per run", "seconds", low, high)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.set_xlabel("sample, in the order taken")
        axes.grid(axis="y")
        legend(axes, handles, [name for _, name, _ in shown])

    caption = "A drift or a step here means that the machine changed speed."
    if any(len(times) > most for _, _, times in shown):
        caption += " An even selection is drawn, with the slowest 20 of each."
    return Chart("Samples in order", draw, caption=caption + _left_out(len(series)))


def _no_samples(check: Check) -> str | None:
    measurement = check.measurement
    if measurement.samples.runs:
        return None
    if measurement.ran_once:
        return f"it ran once, because {measurement.ran_once[0]}"
    return "it has no timed samples" if measurement.machine else "an imported trace has no timed samples"


def _series(check: Check, variant: str | None) -> list[tuple[int, str, list[float]]]:
    """All variants, or the one asked for beside its baseline."""
    variants = check.measurement.variants
    times: list[list[float]] = [[] for _ in variants]
    for sample in check.measurement.samples.rows():
        times[sample.variant].append(sample.seconds)
    every = [(index, each.name, times[index]) for index, each in enumerate(variants) if times[index]]
    baseline = variants[0].name if check.comparisons else None
    chosen = [each for each in every if each[1] in (variant, baseline)]
    return every if variant in (None, baseline) or not chosen else chosen


def _body(values: Sequence[float]) -> tuple[float, float]:
    """The range without far outliers, which would squeeze the rest into a line."""
    first, third = np.log(np.quantile(values, [0.25, 0.75]))
    reach = max(4 * (third - first), 0.05)
    return max(min(values), float(np.exp(first - reach))), min(max(values), float(np.exp(third + reach)))


def _dot(points: Sized) -> float:
    return 5.0 if len(points) < 60 else 3.0


def _thinned(values: Sequence[T], most: int) -> Sequence[T]:
    return values[:: -(-len(values) // most) or 1]


def _outliers(values: Sequence[float], low: float, high: float) -> str:
    strays = sum(not low <= value <= high for value in values)
    return f" Far outliers ({strays:,}) are drawn at the edges." if strays else ""


def _left_out(count: int) -> str:
    return f" The first {_MAX_VARIANTS} of {count} variants." if count > _MAX_VARIANTS else ""
