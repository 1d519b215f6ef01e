"""A check's flamegraphs, as fragments of HTML."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files
from typing import NamedTuple

from perfnb.model.check import Check, Evidence
from perfnb.render.flame.boxes import INK, Box, Flame, percent
from perfnb.render.flame.difference import difference_flame
from perfnb.render.flame.profile import notebook_flame, profile_flame

_MIN_BYTES = 6_000
_FIGURE_SHARE, _LABEL_SHARE = 0.12, 0.004
_ROW = "height:21px"
_TEXT = "font-size:12px;line-height:21px;white-space:nowrap;text-align:left;text-indent:5px"
_LEGEND = "margin-top:4px;font-size:12px"
_SWATCH = "display:inline-block;width:10px;height:10px;border-radius:2px;margin-right:5px"


class Graph(NamedTuple):
    variant: str
    title: str
    html: str
    """Script-free, with inline styles and every user's text escaped. It fills the width that it is given."""
    remark: str


def flames(check: Check) -> list[Flame]:
    """One for each variant with stacks, then a differential one for each against the baseline."""
    variants = check.measurement.variants
    found = [
        profile_flame(check, each, each.profile) for each in variants if each.profile and each.profile.samples
    ]
    compared = variants[1:] if check.comparisons else ()  # a table of cases has no baseline
    return found + [flame for each in compared if (flame := difference_flame(check, variants[0], each))]


def flame_graphs(check: Check, *, max_bytes: int | None = None, search: str = "") -> list[Graph]:
    """``max_bytes`` caps their HTML together, by leaving out the narrowest frames, then whole graphs.

    Frames that do not hold the text ``search`` are faded.
    """
    every = flames(check)
    shown = every if max_bytes is None else every[: max(1, max_bytes // _MIN_BYTES)]
    graphs = [
        _graph(flame, None if max_bytes is None else max_bytes // len(shown), search) for flame in shown
    ]
    if len(shown) < len(every):
        more = f" A saved report has {len(every) - len(shown)} more."
        graphs[-1] = graphs[-1]._replace(remark=graphs[-1].remark + more)
    return graphs


def notebook_graphs(evidence: Evidence, max_bytes: int | None = None) -> list[Graph]:
    """A profiled notebook's one flamegraph, or none."""
    flame = notebook_flame(evidence)
    return [_graph(flame, max_bytes, "")] if flame else []


def flame_script() -> str:
    """JavaScript that adds zoom and search to every graph on a page."""
    return files("perfnb.render.flame").joinpath("zoom.js").read_text(encoding="utf-8")


def _graph(flame: Flame, max_bytes: int | None, search: str) -> Graph:
    # A caller is at least as wide as its callees and is walked first, so any start of this is a tree.
    ranked = sorted(flame.root.walk(), key=lambda box: -box.weight)
    count, search = len(ranked), search.strip()
    while True:
        html = _html(flame, {id(box) for box in ranked[:count]}, search, scrolls=max_bytes is not None)
        size = len(html.encode())
        if max_bytes is None or size <= max_bytes or count == 1:
            break
        count = max(1, int(count * min(0.9, max_bytes / size)))
    remark = flame.remark
    if count < len(ranked):
        remark += f" The {len(ranked) - count:,} narrowest frames are left out here."
    if search:
        share = percent(_matched(flame.root, search) / flame.root.weight)
        remark = f"“{search}” is in {share} of the graph. {remark}"
    return Graph(flame.variant, flame.title, html, remark)


def _matched(box: Box, search: str) -> float:
    return sum(child.weight if child.matches(search) else _matched(child, search) for child in box.children)


def _html(flame: Flame, kept: set[int], search: str, *, scrolls: bool) -> str:
    """Nested floats: they need no positions, and every sanitiser that keeps styles keeps these."""
    whole = flame.root.weight

    def draw(box: Box, parent: float) -> Iterator[str]:
        # Rounded down, or the last of a row would wrap.
        yield f'<div style="float:left;width:{int(1e5 * box.weight / parent) / 1e3:g}%">'
        colour = box.waiting_colour if box.waiting == 1 else box.colour
        faded = ";opacity:.4" if search and box is not flame.root and not box.matches(search) else ""
        yield (
            f'<div title="{escape(box.tooltip)}" style="{_ROW};margin:0 1px 1px 0;overflow:hidden;'
            f'text-overflow:ellipsis;border-radius:2px;background-color:{colour}{faded}">'
        )
        if 0 < box.waiting < 1:
            width = f"{100 * box.waiting:.1f}%"
            yield (
                f'<div style="float:right;{_ROW};width:{width};margin-left:-{width};'
                f'background-color:{box.waiting_colour}"></div>'
            )
        if not scrolls or box.weight >= _LABEL_SHARE * whole:
            figure = f"<b>{box.figure}</b> " if box.figure and box.weight >= _FIGURE_SHARE * whole else ""
            yield f'{figure}{escape(box.name)} <span style="opacity:.8">{escape(box.place)}</span>'
        yield "</div>"
        for child in box.children:
            if id(child) in kept:
                yield from draw(child, box.weight)
        yield "</div>"

    legend = " ".join(
        f'<span style="margin-right:10px;white-space:nowrap">'
        f'<span style="{_SWATCH};background-color:{colour}"></span>{meaning}</span>'
        for colour, meaning in flame.legend
    )
    limit = "max-height:440px;overflow-y:auto" if scrolls else "overflow:hidden"
    return (
        '<div class="perfnb-flame tex2jax_ignore mathjax_ignore">'
        f'<div style="{limit};color:{INK};{_TEXT}">{"".join(draw(flame.root, whole))}</div>'
        f'<div style="{_LEGEND}">{legend}</div></div>'
    )
