"""Figures that neither read nor change the user's matplotlib settings, and their SVG."""

from __future__ import annotations

import io
import logging
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from xml.etree import ElementTree

import matplotlib.style
from matplotlib.figure import Figure, FigureBase

from perfnb.render.names import short_names

INK = "#1f2328"
WIDTH_INCHES = 4.5
_CAPTION_LETTERS, _CAPTION_LINE_INCHES = 78, 0.13

_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "grid.color": INK,
    "grid.alpha": 0.12,
    "svg.fonttype": "none",
}
_FONTS = "system-ui,-apple-system,'Segoe UI',Roboto,'DejaVu Sans',sans-serif"


class Chart(NamedTuple):
    """A chart that is not yet drawn, so that it can go into a figure or a page."""

    title: str
    draw: Callable[[FigureBase], None]
    height_inches: float = 2.5
    caption: str = ""
    wide: bool = False


@contextmanager
def _own_style() -> Iterator[None]:
    fonts = logging.getLogger("matplotlib.font_manager")
    level = fonts.level
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        fonts.setLevel(logging.ERROR)
        try:
            yield
        finally:
            fonts.setLevel(level)


class ChartFigure(Figure):
    """A figure that is drawn in perfnb's style, which matters because ticks are made while drawing."""

    def draw(self, renderer: Any) -> None:
        with _own_style():
            super().draw(renderer)

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with _own_style():
            super().savefig(*arguments, **keywords)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=192)
        return image.getvalue(), {"width": round(self.get_figwidth() * 96)}


def figure_of(*charts: Chart, captioned: bool = True) -> ChartFigure:
    """Lay charts out in one figure, narrow ones two to a row, each above its caption."""

    def caption(chart: Chart) -> list[str]:
        text = label(chart.caption.strip(), 600) if captioned else ""
        return textwrap.wrap(text, _CAPTION_LETTERS * (1 + chart.wide))

    narrow = [chart for chart in charts if not chart.wide]
    rows = [narrow[start : start + 2] for start in range(0, len(narrow), 2)]
    rows += [[chart] for chart in charts if chart.wide]
    columns = 2 if len(charts) > 1 or charts[0].wide else 1
    heights = [
        max(chart.height_inches + _CAPTION_LINE_INCHES * len(caption(chart)) for chart in row) for row in rows
    ]
    with _own_style():
        figure = ChartFigure(figsize=(WIDTH_INCHES * columns, sum(heights)), layout="constrained")
        grid = figure.add_gridspec(len(rows), columns, height_ratios=heights) if len(charts) > 1 else None
        for row, members in enumerate(rows):
            for column, chart in enumerate(members):
                place = grid and (grid[row, :] if chart.wide else grid[row, column])
                part = figure.add_subfigure(place) if place else figure
                chart.draw(part)
                part.suptitle(label(chart.title, 60), x=0.01, ha="left", fontweight="bold", fontsize=9.5)
                if lines := caption(chart):
                    part.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=7, alpha=0.7)
    return figure


def svg_of(chart: Chart, ink: str = "currentColor") -> str:
    """A chart as SVG to put inline. It has no style sheet, and its text takes the page's colour."""
    text = io.StringIO()
    figure_of(chart, captioned=False).savefig(text, format="svg", transparent=True)
    root = ElementTree.fromstring(text.getvalue())
    for parent in root.iter():
        parent[:] = [child for child in parent if _plain(child.tag) not in ("metadata", "style")]
    for element in root.iter():
        element.tag, element.tail = _plain(element.tag), None
        element.attrib = {_plain(key): value.replace(INK, ink) for key, value in element.attrib.items()}
        if element.tag == "g":
            element.attrib.pop("id", None)
        if element.tag == "text":
            element.set("style", f"{element.get('style', '')};font-family:{_FONTS}")
        else:
            element.text = None
        if path := element.get("d"):
            element.set("d", " ".join(map(_rounded, path.split())))
    width = round(float(root.attrib.pop("width").removesuffix("pt")) * 4 / 3)
    del root.attrib["height"]
    root.attrib |= {
        "xmlns": "http://www.w3.org/2000/svg",
        "role": "img",
        "aria-label": label(chart.title, 60),
    }
    root.attrib |= {"width": str(width), "style": "max-width:100%;height:auto;stroke-linejoin:round"}
    return ElementTree.tostring(root, encoding="unicode")


def labels(texts: Sequence[str], most: int = 24) -> list[str]:
    """Users' names, fit for a chart: short, distinct, on one line, and legal in XML."""
    return short_names(
        ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in text) for text in texts], most
    )


def label(text: str, most: int = 24) -> str:
    return labels([text], most)[0]


def _plain(name: str) -> str:
    return name.rpartition("}")[2]


def _rounded(word: str) -> str:
    return f"{float(word):.2f}" if "." in word else word
