"""Taking back the objects that an undone run has put in the user's ``functools`` caches."""

import gc
from typing import Any

from perfnb.model.reasons import Kind, Reason
from perfnb.state.layout import ATOMS


class CachedObjects:
    """A run may change an object after caching it, and nothing has saved it as it was at first."""

    def __init__(self) -> None:
        self._marks: dict[Any, Any] = {}
        """Each cache's ``cache_info()`` at the point to go back to."""

    def watch(self, cache: Any) -> None:
        self._marks[cache] = cache.cache_info()

    def mark(self) -> None:
        """Keep all that the caches hold now."""
        for cache in self._marks:
            self.watch(cache)

    def drop_new(self) -> None:
        """Take out what has been cached since the mark, where it can change."""
        for cache, mark in self._marks.items():
            table, held = contents(cache)
            if mark.maxsize is None:
                for key in [key for key in list(table)[mark.currsize :] if _can_change(table[key])]:
                    del table[key]
            elif cache.cache_info().misses != mark.misses and any(map(_can_change, held)):
                cache.cache_clear()  # a bounded cache gives up no single entry, and may drop any at any time

    def at_stake(self) -> list[Any]:
        """The bounded caches whose earlier entries ``drop_new`` would lose, if a run added to them."""
        filled = (cache for cache, mark in self._marks.items() if mark.maxsize and mark.currsize)
        return [cache for cache in filled if any(map(_can_change, contents(cache)[1]))]

    def blockers(self) -> list[Reason]:
        """After a run that is to be undone: why its reruns would cost the kernel such entries."""
        return [
            Reason(Kind.HOLDS_UNSAVABLE, getattr(cache, "__name__", "a function"), "a cache that it adds to")
            for cache in self.at_stake()
            if cache.cache_info().misses != self._marks[cache].misses
        ]


def contents(cache: Any) -> tuple[dict[Any, Any], list[Any]]:
    """A cache's table, and all else that it refers to: where it is bounded, each key and value."""
    held = [item for item in gc.get_referents(cache) if item is not vars(cache)]
    table = max((i for i, item in enumerate(held) if type(item) is dict), default=None)
    return ({}, []) if table is None else (held.pop(table), held)


def _can_change(value: object) -> bool:
    if type(value) in (tuple, frozenset):
        return any(map(_can_change, gc.get_referents(value)))
    return type(value) not in ATOMS and not callable(value)
