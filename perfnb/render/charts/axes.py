"""Scales, ticks and legends that the charts share."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from perfnb.model.units import Dimension
from perfnb.render.charts.canvas import label, labels

_UNITS: dict[str, tuple[tuple[float, str], ...]] = {
    "seconds": ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")),
    "bytes": ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B")),
}
_PLAIN = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
_LOG_FROM_RATIO = 8


def is_wide(low: float, high: float) -> bool:
    return low > 0 and high / low >= _LOG_FROM_RATIO


def scale(axis: Axis, name: str, dimension: Dimension, low: float, high: float, *, ticks: int = 5) -> None:
    """Label an axis that shows values from ``low`` to ``high``, logarithmically if they are far apart."""
    units = _UNITS.get(dimension, _PLAIN)
    if is_wide(low, high):

        def tick(value: float) -> str:
            size, unit = _unit(value * 1.001, units)
            return f"{value / size:g}{' ' * (units is not _PLAIN)}{unit}"

        logarithmic(axis, low, high, tick)
        axis.set_label_text(f"{label(name, 40)} (log scale)")
    else:
        size, unit = _unit(high, units) if units is not _PLAIN else (1.0, "")
        axis.set_major_locator(
            MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=dimension == "count" and high > 4)
        )
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / size:,.8g}"))
        axis.set_label_text(label(name, 40) + (f" ({unit})" if unit else ""))


def logarithmic(axis: Axis, low: float, high: float, tick: Callable[[float], str]) -> None:
    getattr(axis.axes, f"set_{getattr(axis, 'axis_name', 'x')}scale")("log")
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 100 else (1,), numticks=7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: tick(value)))


def name_rows(axes: Axes, names: Sequence[str], most: int = 24) -> None:
    """One row for each name, the first at the top."""
    axes.set_yticks(range(len(names)), labels(names, most))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def legend(axes: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Add a legend above the data. Its names are set afterwards, since matplotlib drops ``_name``."""
    if len(names) > 1:
        box = axes.legend(
            handles,
            ["?"] * len(names),
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=3,
            borderaxespad=0.1,
            borderpad=0,
            handlelength=1.2,
            handletextpad=0.4,
            columnspacing=1.2,
        )
        for text, name in zip(box.get_texts(), labels(names, 16 if len(names) > 2 else 26), strict=True):
            text.set_text(name)


def _unit(value: float, units: tuple[tuple[float, str], ...]) -> tuple[float, str]:
    return next((unit for unit in units if abs(value) >= unit[0]), units[-1])
