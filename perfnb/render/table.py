"""A table of a card or report, which text, Markdown and HTML each lay out in their own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from perfnb.render.names import short_names
from perfnb.render.wording import clipped

Style = Literal["number", "words", "name", "time", "verdict", "results", "faint", "identifier", "code"]
"""What a column holds, which sets its alignment, and in HTML its type face."""


class Column(NamedTuple):
    heading: str
    style: Style = "number"
    text_heading: str | None = None
    """The heading in plain text, where that is another."""
    html_width: int | None = None
    """About the most characters that HTML shows of a cell."""
    redundant: bool = False
    """Whether it repeats what the card says elsewhere. Only Markdown, which folds its tables, shows it."""

    @property
    def is_left_aligned(self) -> bool:
        return self.style in ("words", "name", "identifier", "code")


class TimeBar(NamedTuple):
    share: float
    """The row's time over the slowest row's."""
    tone: str
    """A verdict, "baseline" or "wrong". It sets the colour."""


class Table(NamedTuple):
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    """All of them, the most telling first. A card shows the first few, and a report page all."""
    remark: str = ""
    folded: bool = False
    """Whether it is detail, which a card folds away."""
    subtitle: str | None = None
    bars: Sequence[TimeBar] = ()
    """One for each row. HTML draws them beside the time."""

    @property
    def header(self) -> list[str]:
        return [column.heading for column in self.columns]

    @property
    def full_title(self) -> str:
        return self.title if self.subtitle is None else f"{self.title}: {self.subtitle}"

    def with_columns(self, indices: Sequence[int]) -> Table:
        return self._replace(
            columns=[self.columns[index] for index in indices],
            rows=[[row[index] for index in indices] for row in self.rows],
        )

    def without_redundant(self) -> Table:
        return self.with_columns([index for index, each in enumerate(self.columns) if not each.redundant])

    def with_short_names(self, most: int | None = None) -> Table:
        """Cut names to ``most`` characters, or else to their column's ``html_width``. They stay distinct."""
        columns = [
            _shortened(cells, column, most)
            for column, cells in zip(self.columns, zip(*self.rows, strict=True), strict=False)
        ]
        return self._replace(rows=list(zip(*columns, strict=True)))

    def unstyled(self) -> Table:
        """The same table in one type face."""
        columns = [
            Column(
                "" if each.style == "name" else each.heading, "words" if each.is_left_aligned else "number"
            )
            for each in self.columns
        ]
        return self._replace(columns=columns)


def _shortened(cells: Sequence[str], column: Column, most: int | None) -> Sequence[str]:
    if column.html_width is None:
        return cells
    most = most or column.html_width
    return [clipped(cell, most) for cell in cells] if column.style == "code" else short_names(cells, most)


VARIANT = Column("variant", "name", text_heading="", html_width=40)


def numbers(*headings: str) -> list[Column]:
    return [Column(heading) for heading in headings]


def words(*headings: str) -> list[Column]:
    return [Column(heading, "words") for heading in headings]
