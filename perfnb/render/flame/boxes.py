"""A flamegraph as a tree of labelled, coloured boxes, ready to be drawn as HTML or SVG."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from perfnb.model.stacks import MODULE, Frame

# Opaque pastels under dark text look the same on any theme. Orange against blue suits every eye.
INK, NEUTRAL = "#1f2328", "#d8dce1"
RUNNING = {"checked": "#f6ab4f", "user": "#f6ab4f", "library": "#fbd7a4", "native": "#ece5b4"}
WAITING = {"checked": "#86bdea", "user": "#86bdea"}
WAITING_ELSEWHERE = "#bcdaf3"
SLOWER, FASTER = ("#fad3c3", "#f19a79"), ("#c9e2f5", "#86bdea")
MAX_ROWS = 202

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass
class Box:
    name: str
    place: str
    figure: str
    """Shown first, where there is room."""
    detail: str
    weight: float
    colour: str
    waiting: float = 0.0
    """The share of its width that takes ``waiting_colour``."""
    waiting_colour: str = WAITING_ELSEWHERE
    children: list[Box] = field(default_factory=list)

    @property
    def tooltip(self) -> str:
        return f"{f'{self.name}  {self.place}'.strip()}\n{self.detail}"

    def matches(self, search: str) -> bool:
        return search.casefold() in f"{self.name}  {self.place}".casefold()

    def walk(self) -> Iterator[Box]:
        pending = [self]
        while pending:
            yield (box := pending.pop())
            pending += box.children


class Flame(NamedTuple):
    variant: str
    title: str
    root: Box
    legend: tuple[tuple[str, str], ...]
    """Colours, and what they mean."""
    remark: str


def one_line(text: str) -> str:
    """Without the characters that XML forbids."""
    return _CONTROLS.sub(" ", text)


def frame_words(frame: Frame) -> tuple[str, str]:
    """A frame's name, and where it is. A cell's own line is named by its source."""
    where = f"{frame.file}:{frame.line}" if frame.line else frame.file
    function = frame.function.replace(".<locals>", "")
    if frame.kind == "thread":
        name, place = function, "worker threads"
    elif function == MODULE and frame.source:
        name, place = frame.source, where
    else:
        name, place = function or "unnamed code", f"{where}  {frame.source}".strip()
    return one_line(name), one_line(place)


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0995 or not share else f"{share:.1%}"
