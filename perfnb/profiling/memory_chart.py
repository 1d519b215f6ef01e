"""The timeline of memory as columns of equal duration, which text and HTML can draw with no library."""

from bisect import bisect_left
from itertools import groupby
from typing import NamedTuple

from perfnb.model.cells import MemoryPoint, NotebookProfile
from perfnb.model.units import format_bytes, format_seconds

COLUMNS = 160
_BLOCKS = "▁▂▃▄▅▆▇█"
_TEXT_STEP = 2


class Stretch(NamedTuple):
    """The columns of one cell."""

    label: str
    heights: list[float]
    """The columns' heights, as shares of the peak."""
    peak: str

    def steps(self, pixels: int) -> list[tuple[int, int]]:
        """Each height in a chart so many pixels high, and the number of columns in a row that have it."""
        return [(top, len(list(run))) for top, run in groupby(round(pixels * each) for each in self.heights)]


class MemoryChart(NamedTuple):
    stretches: list[Stretch]
    peak: str
    duration: str
    caption: str

    @property
    def sparkline(self) -> str:
        heights = [height for stretch in self.stretches for height in stretch.heights]
        pairs = (max(heights[start : start + _TEXT_STEP]) for start in range(0, len(heights), _TEXT_STEP))
        return "".join(_BLOCKS[round(height * (len(_BLOCKS) - 1))] for height in pairs)


def memory_chart(profile: NotebookProfile) -> MemoryChart | None:
    points = sorted(profile.timeline, key=lambda point: point.seconds)
    top = max(points, key=lambda point: point.bytes, default=None)
    if top is None or not top.bytes or len(points) < 2:
        return None
    times = [point.seconds for point in points]
    columns = [_highest(points, times, column) for column in range(COLUMNS)]
    stretches = []
    for cell, group in groupby(columns, key=lambda point: point.cell):
        sizes = [point.bytes for point in group]
        stretches.append(
            Stretch(profile.label(cell), [s / top.bytes for s in sizes], format_bytes(max(sizes)))
        )
    caption = (
        f"Resident memory peaked at {format_bytes(top.bytes)} in {profile.label(top.cell)}. "
        f"It began at {format_bytes(points[0].bytes)} and ended at {format_bytes(points[-1].bytes)}."
    )
    return MemoryChart(stretches, format_bytes(top.bytes), format_seconds(times[-1]), caption)


def _highest(points: list[MemoryPoint], times: list[float], column: int) -> MemoryPoint:
    """The highest of the points whose time span overlaps the column."""
    first, last = (bisect_left(times, times[-1] * (edge / COLUMNS)) for edge in (column, column + 1))
    return max(points[first : last + 1], key=lambda point: point.bytes)
