"""What tuning, a table of cases or a comparison of revisions adds to a card, free of any layout."""

from collections.abc import Sequence
from typing import NamedTuple

from perfnb.model.units import Dimension
from perfnb.render.table import Table


class Tile(NamedTuple):
    text: str
    """Short: a time, or a word such as "wrong"."""
    seconds: float | None
    """It sets the colour. A tile without it is grey."""
    chosen: bool = False
    tip: str = ""


class HeatMap(NamedTuple):
    title: str
    row_label: str
    column_label: str
    rows: Sequence[str]
    columns: Sequence[str]
    tiles: Sequence[Sequence[Tile | None]]
    """By row, then by column. ``None`` where nothing was tried."""
    remark: str = ""


class Point(NamedTuple):
    x: float
    y: float
    low: float | None = None
    high: float | None = None
    chosen: bool = False


class Curves(NamedTuple):
    title: str
    x_label: str
    y_label: str
    series: dict[str, Sequence[Point]]
    y_dimension: Dimension = "seconds"
    ticks: Sequence[str] = ()
    """If given, ``x`` is an index into these names."""
    marks: Sequence[tuple[float, str]] = ()
    """Vertical lines, with their labels."""


class Panel(NamedTuple):
    headline: str | None = None
    """In place of the card's own sentence."""
    tables: Sequence[Table] = ()
    pictures: Sequence[HeatMap | Curves] = ()
    notes: Sequence[str] = ()
    method: Sequence[str] = ()
    hides_variants: bool = False
    """Whether its tables take the place of the card's table of variants."""
