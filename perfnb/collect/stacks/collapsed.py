"""Reading py-spy's raw format: `thread (ID): NAME;function (file:line);... COUNT`, with nothing escaped."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_ENTRY = re.compile(r"^thread \((\w+)\)(?:: )?(.*?) (\d+)$(?=\nthread \(|\n?\Z)", re.MULTILINE | re.DOTALL)
# A C++ name may hold " (" itself, so prefer the one that opens a path.
_FRAMES = tuple(re.compile(rf"(.+?) \(({opening}.*?)(?::(\d+))?\)", re.DOTALL) for opening in ("[/<]", ""))


class Place(NamedTuple):
    function: str
    file: str
    line: int
    """0 where it is unknown."""


class RawStack(NamedTuple):
    tid: int
    thread: str
    places: tuple[Place, ...]
    """From the outermost in."""
    samples: int


def parse_collapsed(text: str) -> Iterator[RawStack]:
    for entry in _ENTRY.finditer(text):
        name, *pieces = entry[2].split(";")
        while pieces and " (" not in pieces[0]:
            name += f";{pieces.pop(0)}"
        places, held = [], ""
        for piece in pieces:
            if place := _place(held + piece):
                places.append(place)
            held = "" if place else f"{held}{piece};"
        yield RawStack(int(entry[1]) if entry[1].isdecimal() else 0, name, tuple(places), int(entry[3]))


@lru_cache(maxsize=4096)
def _place(text: str) -> Place | None:
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _FRAMES)), None)
    return Place(found[1], found[2], int(found[3] or 0)) if found else None
