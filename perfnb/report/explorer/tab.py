"""The base of the explorer's tabs."""

from typing import Any, ClassVar

import ipywidgets as widgets
from markupsafe import Markup

from perfnb.model.check import Check
from perfnb.model.errors import PerfnbError
from perfnb.model.measurement import Variant
from perfnb.model.record import printable
from perfnb.report.explorer.services import Services
from perfnb.report.templating import macro


class Tab:
    """Some controls above a body of HTML. It is made when it is first opened."""

    title: ClassVar[str]
    check: Check
    variant: Variant

    def __init__(self, services: Services) -> None:
        self.services = services
        self.bar, self.body = row(*self.controls()), widgets.HTML()
        self._showing = False

    def controls(self) -> list[Any]:
        return []

    def prepare(self) -> None:
        """Set the controls for another check or variant."""

    def content(self) -> Markup:
        raise NotImplementedError

    def show(self, check: Check, variant: Variant) -> None:
        self.check, self.variant, self._showing = check, variant, False
        self.prepare()
        self._showing = True
        self.redraw()

    def redraw(self, _change: object = None) -> None:
        if self._showing:
            try:
                self.body.value = framed(self.content())
            except PerfnbError as error:  # a callback's exception would reach only the log
                self.body.value = framed(sentence(str(error)))

    def watched(self, control: Any) -> Any:
        control.observe(self.redraw, "value")
        return control

    def show_controls(self, shown: bool) -> None:
        self.bar.layout.display = None if shown else "none"


def row(*children: Any) -> Any:
    return widgets.Box(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def labelled(kind: Any, description: str, width: str = "auto", **keywords: Any) -> Any:
    layout = {"width": width, "max_width": "98%", "margin": "2px 14px 2px 2px"}
    return kind(description=description, layout=layout, style={"description_width": "initial"}, **keywords)


def framed(html: Markup) -> str:
    return printable(str(macro("explorer.html", "frame", html)))


def sentence(text: str) -> Markup:
    """Why there is nothing to show, or what has just happened."""
    return macro("explorer.html", "sentence", text[:1].upper() + text[1:].removesuffix(".") + ".")


def joined(*parts: Markup) -> Markup:
    return Markup().join(parts)
