"""Refilling a dict with the layout that it had.

A live iterator holds a position among the dict's entries, where deleted keys leave gaps. Without the gaps
it would skip keys, and a reversed one would end early, or read past the end of the table.
"""

import ctypes
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress, count, repeat
from operator import add, attrgetter, ne
from typing import Any

_next_entry = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyDict_Next", ctypes.pythonapi)
)
_IteratorFields = ctypes.c_ssize_t * 3
_LAST_OFFSET = object.__basicsize__ + 2 * ctypes.sizeof(ctypes.c_ssize_t)
_GAP = "\0perfnb gap "  # text, since one key of another type slows down every later lookup of a string


def positions_of(target: dict[Any, Any]) -> Sequence[int]:
    """Each key's position, and then the number of entries. It is empty where there are no gaps."""
    entries = _entry_count(target)
    if entries == dict.__len__(target):
        return ()
    after = ctypes.c_ssize_t()
    advance = partial(_next_entry, ctypes.py_object(target), ctypes.addressof(after), None, None)
    positions = [after.value - 1 for _ in iter(advance, 0)]
    return [*positions, max(entries or 0, after.value)]


def with_gaps(targets: Sequence[dict[Any, Any]]) -> list[int]:
    """The indexes of the dicts among these that may have gaps. It loops in C, for speed."""
    if not targets or _entry_count(targets[0]) is None:
        return list(range(len(targets)))
    iterators = list(map(reversed, targets))
    fields = map(ctypes.c_ssize_t.from_address, map(add, map(id, iterators), repeat(_LAST_OFFSET)))
    entries = map(add, map(attrgetter("value"), fields), repeat(1))
    return list(compress(count(), map(ne, entries, map(len, targets))))


def refill(target: dict[Any, Any], items: Iterable[tuple[Any, Any]], positions: Sequence[int]) -> None:
    """Give a dict these items and no others, where ``positions_of`` found them."""
    gaps = {}
    if positions:
        placed = dict(zip(positions[:-1], items, strict=False))
        gaps = {index: (f"{_GAP}{index}", None) for index in range(positions[-1]) if index not in placed}
        items = list(map((placed | gaps).__getitem__, range(positions[-1])))
    dict.clear(target)
    dict.update(target, items)
    for key, _ in gaps.values():
        dict.__delitem__(target, key)


def _entry_count(target: dict[Any, Any]) -> int | None:
    """The number of a dict's entries, read from a new reversed iterator.

    ``None`` if its layout is unexpected.
    """
    iterator = dict.__reversed__(target)
    owner, length, last = _IteratorFields.from_address(id(iterator) + object.__basicsize__)
    is_plausible = length == dict.__len__(target) <= last + 1 <= dict.__sizeof__(target)
    return int(last + 1) if is_plausible and owner == id(target) else None
