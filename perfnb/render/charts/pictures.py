"""The heat maps and curves that panels describe."""

from matplotlib.figure import FigureBase
from matplotlib.patches import Rectangle

from perfnb.render.charts.axes import legend, scale
from perfnb.render.charts.canvas import INK, Chart, label, labels
from perfnb.render.palette import GREY, VERMILION, heat_scale, series_colour, series_marker
from perfnb.render.panel import Curves, HeatMap

_MAX_SERIES, _MAX_TICKS, _MAX_MARKERS, _MAX_TEXTS = 9, 10, 40, 12


def picture_chart(picture: HeatMap | Curves) -> Chart:
    return _heat_map(picture) if isinstance(picture, HeatMap) else _curves(picture)


def _curves(curves: Curves) -> Chart:
    series = {name: points for name, points in list(curves.series.items())[:_MAX_SERIES] if points}

    def draw(figure: FigureBase) -> None:
        axes, handles = figure.subplots(), []
        for index, points in enumerate(series.values()):
            colour, marker = series_colour(index), series_marker(index) * (len(points) <= _MAX_MARKERS)
            places = [point.x for point in points]
            handles += axes.plot(
                places, [p.y for p in points], f"{marker}-", color=colour, markersize=4, linewidth=1.4
            )
            if bounded := [p for p in points if p.low is not None and p.high is not None]:
                lows, highs = [p.low or 0.0 for p in bounded], [p.high or 0.0 for p in bounded]
                axes.vlines([p.x for p in bounded], lows, highs, color=colour, linewidth=1.2, alpha=0.7)
            for point in (point for point in points if point.chosen):
                axes.plot(point.x, point.y, "o", markersize=11, fillstyle="none", color=INK)
        for index, (place, text) in enumerate(curves.marks[:4]):
            axes.axvline(place, color=INK, linewidth=0.8, linestyle="--")
            spot = (place, 0.97 - 0.1 * index)
            middle = sorted(p.x for points in series.values() for p in points)
            left = bool(middle) and place > middle[len(middle) // 2]
            axes.annotate(
                label(text, 32),
                spot,
                (-4 if left else 4, 0),
                xycoords=("data", "axes fraction"),
                textcoords="offset points",
                ha="right" if left else "left",
                va="top",
                fontsize=8,
            )
        xs, ys = ([getattr(p, key) for points in series.values() for p in points] or [1.0] for key in "xy")
        scale(axes.yaxis, curves.y_label, curves.y_dimension, min(ys), max(ys))
        if curves.ticks:
            step = -(-len(curves.ticks) // _MAX_TICKS)
            names = labels(curves.ticks[::step], 14)
            slant = 30 * (max(map(len, names)) * len(names) > 44)
            axes.set_xticks(
                range(0, len(curves.ticks), step), names, rotation=slant, ha="right" if slant else "center"
            )
            axes.set_xlabel(label(curves.x_label, 40))
        else:
            scale(axes.xaxis, curves.x_label, "count", min(xs), max(xs))
        axes.grid(axis="y")
        legend(axes, handles, list(series))

    more = len(curves.series) > _MAX_SERIES
    caption = f"The first {_MAX_SERIES} of {len(curves.series)} curves." if more else ""
    return Chart(curves.title, draw, 2.8, caption)


def _heat_map(heat: HeatMap) -> Chart:
    colours = heat_scale(tile.seconds for row in heat.tiles for tile in row if tile)

    def draw(figure: FigureBase) -> None:
        axes = figure.subplots()
        for y, row in enumerate(heat.tiles):
            for x, tile in enumerate(row):
                if tile is None:
                    continue
                fill, ink = colours(tile.seconds) if tile.seconds else (GREY, "#111")
                edge = (
                    {"edgecolor": VERMILION, "linewidth": 2.5, "zorder": 2}
                    if tile.chosen
                    else {"linewidth": 0}
                )
                axes.add_patch(Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, facecolor=fill, **edge))
                if len(heat.columns) <= _MAX_TEXTS:
                    color = "#111111" if ink == "#111" else "#ffffff"
                    axes.text(x, y, label(tile.text, 10), ha="center", va="center", color=color, fontsize=7.5)
        step = -(-len(heat.columns) // 16)
        axes.set_xticks(range(0, len(heat.columns), step), labels(heat.columns[::step], 10))
        axes.set_yticks(range(len(heat.rows)), labels(heat.rows, 14))
        axes.set(xlim=(-0.55, len(heat.columns) - 0.45), ylim=(len(heat.rows) - 0.45, -0.55))
        axes.set(xlabel=label(heat.column_label, 40), ylabel=label(heat.row_label, 30))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    height = max(1.8, 0.9 + 0.28 * len(heat.rows))
    return Chart(heat.title, draw, height, heat.remark, wide=len(heat.columns) > 6)
