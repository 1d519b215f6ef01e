"""Shortening names so that they can still be told apart."""

from collections.abc import Sequence
from itertools import takewhile

_CONTEXT = 3


def short_names(names: Sequence[str], most: int) -> list[str]:
    """Each name in at most ``most`` characters. Names that differ stay different.

    A long name loses its middle, unless that is where it differs from another.
    """
    short = {name: _without_middle(name, most) for name in names}
    for text in set(short.values()):
        alike = [name for name in short if short[name] == text]
        if len(alike) > 1:
            shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*alike, strict=False))
            start = max(0, len(list(shared)) - _CONTEXT)
            short |= {name: _without_middle("…" * bool(start) + name[start:], most) for name in alike}
    if len(set(short.values())) < len(short):
        numbered = ((name, f"{number}. ") for number, name in enumerate(short, start=1))
        short = {name: mark + _without_middle(name, most - len(mark)) for name, mark in numbered}
    return [short[name] for name in names]


def _without_middle(name: str, most: int) -> str:
    tail = (most - 1) // 2
    return name if len(name) <= most else f"{name[: most - 1 - tail]}…{name[len(name) - tail :]}"
