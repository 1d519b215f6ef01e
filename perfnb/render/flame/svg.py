"""Flamegraphs as one script-free SVG file."""

import textwrap
from collections.abc import Iterator
from html import escape

from perfnb.model.check import Evidence
from perfnb.render.flame.boxes import INK, Box, Flame, one_line
from perfnb.render.flame.graphs import flames
from perfnb.render.flame.profile import notebook_flame

_WIDTH, _MARGIN, _ROW = 1200, 16, 22
_LETTER = 7.3  # a monospaced letter at 12 px: SVG cannot shorten text itself
_MUTED = "#59636e"


def flame_svg(evidence: Evidence) -> str:
    parts: list[str] = []
    y = _MARGIN
    if whole := notebook_flame(evidence):
        y = _draw(whole, whole.title, y, parts)
    for check in evidence.checks:
        for flame in flames(check):
            title = flame.title if flame.variant == check.name else f"{one_line(check.name)}: {flame.title}"
            y = _draw(flame, title, y, parts)
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" viewBox="0 0 {_WIDTH} {y}" '
        f'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="12" fill="{INK}">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _draw(flame: Flame, title: str, top: int, parts: list[str]) -> int:
    """Returns where the next graph starts."""
    parts.append(
        f'<text x="{_MARGIN}" y="{top + 14}" font-size="15" font-weight="bold">{escape(title)}</text>'
    )
    placed = list(_placed(flame.root, _MARGIN, top + 26, _WIDTH - 2 * _MARGIN))
    parts += (_box(*each) for each in placed)
    x, y = float(_MARGIN), max(y for _, _, y, _ in placed) + _ROW + 18
    for colour, meaning in flame.legend:
        parts.append(f'<rect x="{x:.0f}" y="{y - 9}" width="10" height="10" rx="2" fill="{colour}"/>')
        parts.append(f'<text x="{x + 15:.0f}" y="{y}">{meaning}</text>')
        x += 32 + _LETTER * len(meaning)
    for line in textwrap.wrap(flame.remark, int((_WIDTH - 2 * _MARGIN) / _LETTER)):
        y += 18
        parts.append(f'<text x="{_MARGIN}" y="{y}" fill="{_MUTED}">{escape(line)}</text>')
    return y + 24


def _placed(box: Box, x: float, y: int, width: float) -> Iterator[tuple[Box, float, int, float]]:
    yield box, x, y, width
    for child in box.children:
        part = width * child.weight / box.weight
        yield from _placed(child, x, y + _ROW, part)
        x += part


def _box(box: Box, x: float, y: int, width: float) -> str:
    width = max(width - 1, width / 2)

    def rectangle(share: float, colour: str) -> str:
        where = f'x="{x + width * (1 - share):.2f}" y="{y}" width="{width * share:.2f}" height="{_ROW - 1}"'
        return f'<rect {where} rx="2" fill="{colour}"/>'

    room = int((width - 8) / _LETTER)
    label = " ".join(f"{box.figure if room > 12 else ''} {box.name} {box.place}".split())
    label = label if len(label) <= room else f"{label[: room - 1]}…"
    return (
        f"<g><title>{escape(box.tooltip)}</title>{rectangle(1, box.colour)}"
        + (rectangle(box.waiting, box.waiting_colour) if box.waiting else "")
        + (f'<text x="{x + 5:.1f}" y="{y + 15}">{escape(label)}</text>' if room >= 3 else "")
        + "</g>"
    )
