"""A profile's timeline of memory."""

from itertools import groupby, pairwise

from matplotlib.figure import FigureBase

from perfnb.model.cells import NotebookProfile
from perfnb.render.charts.axes import scale
from perfnb.render.charts.canvas import Chart
from perfnb.render.palette import BLUE, SKY

_MIN_NAMED_SHARE = 0.05


def memory_over_time(profile: NotebookProfile) -> Chart | str:
    points = profile.timeline
    if len(points) < 2:
        return "no cell ran for long enough"

    def draw(figure: FigureBase) -> None:
        axes, end = figure.subplots(), points[-1].seconds
        for index, (cell, group) in enumerate(groupby(pairwise(points), key=lambda pair: pair[1].cell)):
            steps = list(group)
            edges = [steps[0][0].seconds, *(point.seconds for _, point in steps)]
            axes.stairs([point.bytes for _, point in steps], edges, fill=True, color=(BLUE, SKY)[index % 2])
            if edges[-1] - edges[0] >= _MIN_NAMED_SHARE * end:
                axes.annotate(
                    profile.label(cell), (edges[0], 0), (2, 3), textcoords="offset points", fontsize=7.5
                )
        scale(axes.xaxis, "running time", "seconds", 0, end)
        scale(axes.yaxis, "resident memory", "bytes", 0, max(point.bytes for point in points))
        axes.margins(x=0)

    return Chart("Memory over time", draw, wide=True)
