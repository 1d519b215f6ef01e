"""The templates, which escape whatever they are given."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from perfnb.render.highlight import highlighted, with_code
from perfnb.render.names import short_names
from perfnb.render.palette import heat_scale
from perfnb.render.panel import HeatMap
from perfnb.report.causes import paragraphs

if TYPE_CHECKING:
    from perfnb.render.charts.canvas import Chart


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perfnb.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # which costs more than it saves
    )
    environment.policies["json.dumps_kwargs"] = {}  # sorted keys would reorder variants and parameters
    environment.globals |= {
        "highlighted": highlighted,
        "heat_colours": lambda heat: heat_scale(tile.seconds for row in heat.tiles for tile in row if tile),
    }
    environment.filters |= {"paragraphs": paragraphs, "short_names": short_names, "with_code": with_code}
    environment.tests["heat_map"] = lambda picture: isinstance(picture, HeatMap)
    return environment


def macro(template: str, name: str, *arguments: object, **keywords: object) -> Markup:
    return Markup(getattr(templates().get_template(template).module, name)(*arguments, **keywords))


def part(name: str, *arguments: object, **keywords: object) -> Markup:
    return macro("parts.html", name, *arguments, **keywords)


def detail(name: str, *arguments: object) -> Markup:
    return macro("details.html", name, *arguments)


def inline_charts(charts: "Iterable[Chart]") -> Markup:
    from perfnb.render.charts.canvas import svg_of

    drawn = [(chart, Markup(svg_of(chart))) for chart in charts]
    return detail("charts", drawn) if drawn else Markup()
