"""The gaps that deleted keys leave among a dict's entries.

A live iterator holds a position among the entries, gaps included. A dict that was refilled without them
would make it skip keys.
"""

import ctypes
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

_next_entry = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyDict_Next", ctypes.pythonapi)
)


def key_positions(target: dict[Any, Any]) -> Sequence[int]:
    """The position of each key, or nothing where there are no gaps."""
    after = ctypes.c_ssize_t(dict.__len__(target))
    advance = partial(_next_entry, ctypes.py_object(target), ctypes.addressof(after), None, None)
    if not advance():
        return ()
    after.value = 0
    return [after.value - 1 for _ in iter(advance, 0)]


def refill(target: dict[Any, Any], items: Iterable[tuple[Any, Any]], positions: Sequence[int]) -> None:
    """Give a dict these items and no others, at their ``key_positions``."""
    gaps = []
    if positions:
        placed = dict(zip(positions, items, strict=False))
        # Text, since one key of another type would slow down every later lookup of a string.
        fillers = {index: (f"\0perfnb gap {index}", None) for index in range(positions[-1]) if index not in placed}
        gaps = [key for key, _ in fillers.values()]
        items = list(map((placed | fillers).__getitem__, range(positions[-1] + 1)))
    dict.clear(target)
    dict.update(target, items)
    for key in gaps:
        dict.__delitem__(target, key)
