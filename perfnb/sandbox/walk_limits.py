"""Predicting, before a walk continues, that it would reach too many objects or take too much memory."""

import gc
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Container, Iterable
from itertools import compress, islice
from typing import Any

from perfnb.sandbox.copy_budget import require_room
from perfnb.state.layout import without_atoms

OBJECT_BYTES = 700
"""About what the walk and the snapshot keep for a small container."""
MEMBER_BYTES = 250
"""The same for one in a group, while the walk takes it."""

_STEP = 10_000
_COUNTING_BYTES, _ITEM_BYTES = 100, 16
_CONTAINERS = frozenset({list, tuple, dict, set, frozenset, deque, defaultdict, OrderedDict, Counter})


class Forecast:
    """Predicts a walk's size, looking ahead at each large container and every ten thousand objects."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._queued = self._foreseen = 0

    def admits(self, children: Collection[Any], waiting: Iterable[Any], seen: Collection[int]) -> bool:
        """Whether the walk may stay within its limit. Raises ``MemoryError`` if it would not fit.

        ``waiting`` holds the objects in its queue, and ``seen`` the ids of those that it has visited.
        """
        self._queued += len(children)
        if self._queued < _STEP or (len(children) < _STEP and len(seen) < self._foreseen):
            return True
        self._queued, room = 0, self._limit - len(seen)
        ahead = _count([*children, *waiting], seen, room)
        if ahead > room:
            return False
        self._foreseen = len(seen) + ahead
        require_room(self._foreseen * OBJECT_BYTES)
        return True


def _count(level: list[Any], seen: Container[int], most: int) -> int:
    """A lower bound on the new objects within these. It opens only plain containers, at the speed of C."""
    found: set[int] = set()
    while level:
        values = without_atoms(level)
        fresh: list[Any] = []
        while batch := list(islice(values, 10 * _STEP)):
            require_room((len(batch) + len(found) // 2) * _COUNTING_BYTES)
            by_id = dict(zip(map(id, batch), batch, strict=True))
            for known in (*found.intersection(by_id), *filter(seen.__contains__, by_id)):
                by_id.pop(known, None)
            found.update(by_id)
            if len(found) > most:
                return len(found)
            fresh += by_id.values()
        containers = list(compress(fresh, map(_CONTAINERS.__contains__, map(type, fresh))))
        require_room(sum(map(len, containers)) * _ITEM_BYTES)
        level = gc.get_referents(*containers)
    return len(found)
