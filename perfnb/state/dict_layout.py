"""Refilling a dict with the layout that it had.

A live iterator holds a position among the dict's entries, where deleted keys leave gaps. Without the gaps
it would skip keys, and a reversed one would read past the end of a smaller table.
"""

import ctypes
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

_next_entry = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyDict_Next", ctypes.pythonapi)
)
_GAP = "\0perfnb gap "  # text, since one key of another type slows down every later lookup of a string


class Layout(NamedTuple):
    nbytes: int
    positions: Sequence[int]
    """Of each key. It is empty where there are no gaps between them."""


def layout_of(target: dict[Any, Any]) -> Layout:
    after = ctypes.c_ssize_t(dict.__len__(target))
    advance = partial(_next_entry, ctypes.py_object(target), ctypes.addressof(after), None, None)
    if not advance():
        return Layout(dict.__sizeof__(target), ())
    after.value = 0
    return Layout(dict.__sizeof__(target), [after.value - 1 for _ in iter(advance, 0)])


def refill(target: dict[Any, Any], items: Iterable[tuple[Any, Any]], layout: Layout) -> None:
    """Give a dict these items and no others."""
    gaps: list[str] = []
    names = (f"{_GAP}{number}" for number in count())

    def gap() -> tuple[str, None]:
        gaps.append(next(names))
        return gaps[-1], None

    if layout.positions:
        placed = dict(zip(layout.positions, items, strict=False))
        items = [placed.get(index) or gap() for index in range(layout.positions[-1] + 1)]
    dict.clear(target)
    dict.update(target, items)
    while dict.__sizeof__(target) < layout.nbytes:
        dict.__setitem__(target, *gap())
    for key in gaps:
        dict.__delitem__(target, key)
