"""The card, as script-free HTML for a notebook's output."""

import base64
import json
from functools import cache

from markupsafe import Markup

from perfnb.model.check import STATUSES, Check, Evidence
from perfnb.profiling.panel import BRIEF_ROWS, profile_card
from perfnb.render.flame.graphs import flame_graphs, notebook_graphs
from perfnb.render.panel import Curves
from perfnb.render.wording import summary
from perfnb.report.abridging import FULL_ROOM, abridged
from perfnb.report.annotated import listings
from perfnb.report.card import Card, build_card
from perfnb.report.templating import inline_charts, macro

_FLAME_BYTES = 150_000  # asked for, and so on top of the card's own room
_LINE_BYTES = 11
_IMAGE_INK = "#7d858f"  # an image cannot take the page's colour, and this one shows on light and dark


def cards(evidence: Evidence, max_bytes: int) -> str:
    """The HTML of a notebook's output. Of many checks, it shows the worst while they fit."""
    if evidence.profile:
        card, flames = profile_card(evidence.profile, BRIEF_ROWS), notebook_graphs(evidence, _FLAME_BYTES)
        ranking = str(macro("profile.html", "draw", evidence.title, evidence.problems, card, flames))
        return ranking + (cards(Evidence(evidence.checks), max_bytes) if evidence.checks else "")
    if len(evidence.checks) == 1 and not evidence.problems:
        return _card(evidence.checks[0], max_bytes)
    shown: dict[int, str] = {}
    room = max_bytes - 1000
    for index, check in sorted(enumerate(evidence.checks), key=lambda item: -STATUSES.index(item[1].status)):
        html = _card(check, max_bytes)
        room -= _size(html)
        if room < 0 and shown:
            break
        shown[index] = html
    rest = len(evidence.checks) - len(shown)
    left_out = f"{rest:,} more are in report.checks, report.widget() and a saved report." if rest else ""
    opening = macro("card.html", "run_summary", evidence, summary(evidence), left_out)
    return "".join((opening, *(shown[index] for index in sorted(shown))))


def inline_curves(card: Card) -> Markup:
    """A card's curves as inline SVG, for the HTML report and the explorer."""
    curves = [picture for picture in card.pictures if isinstance(picture, Curves)]
    if not curves:
        return Markup()
    from perfnb.render.charts.pictures import picture_chart

    return inline_charts(map(picture_chart, curves))


def _card(check: Check, max_bytes: int) -> str:
    whole, flames = build_card(check), flame_graphs(check, max_bytes=_FLAME_BYTES)
    max_bytes += sum(_size(graph.html) for graph in flames)
    image = cache(lambda index: _curve_image(whole.pictures[index]))
    for room in (FULL_ROOM, 16, 12, 8, 4, 2, 1):
        card = abridged(whole, room)
        images = Markup().join(image(whole.pictures.index(picture)) for picture in card.pictures)
        # The source is in the cell above: it is worth a second copy only with costs beside it.
        costly = [each for each in listings(check, room + 6) if any(line.has_cost for line in each.lines)]
        html = str(
            macro("card.html", "in_notebook", check, card, images, costly[-max(1, room // 4) :], flames)
        )
        if _size(html) <= max_bytes:
            break
    return html


def _curve_image(picture: object) -> Markup:
    """A curve as an image, since viewers strip inline SVG from a notebook that they do not trust."""
    if not isinstance(picture, Curves):
        return Markup()
    from perfnb.render.charts.canvas import svg_of
    from perfnb.render.charts.pictures import picture_chart

    chart = picture_chart(picture)
    data = base64.b64encode(svg_of(chart, _IMAGE_INK).encode()).decode()
    return macro("card.html", "curve_image", chart, f"data:image/svg+xml;base64,{data}")


def _size(html: str) -> int:
    """The bytes that a notebook needs for it, storing each line as an indented string."""
    return len(json.dumps(html)) + _LINE_BYTES * len(html.splitlines())
