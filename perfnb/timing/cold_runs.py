"""Emptying the caches that reruns leave warm, to see whether they are what makes a rerun quick."""

import functools
import gc
from collections.abc import Iterable
from typing import Any

from perfnb.sandbox.origin import is_users_namespace
from perfnb.sandbox.resets import Changes

_CACHE = type(functools.cache(int))


def users_caches(objects: Iterable[Any]) -> dict[Any, int]:
    """The user's own ``functools`` caches among these objects, each with its misses so far."""
    caches = (each for each in objects if type(each) is _CACHE)
    scopes = ((each, getattr(each.__wrapped__, "__globals__", {})) for each in caches)
    return {each: each.cache_info().misses for each, scope in scopes if is_users_namespace(scope)}


def empty_caches(layers: Iterable[Changes], *, everywhere: bool) -> tuple[str, ...] | None:
    """Empty the caches, and return the variables that had any, or ``None`` if there was nothing to empty.

    Only what can be recomputed is lost. With ``everywhere``, more may be, so use that only in a forked copy.
    """
    labels: list[str] = []
    for changes in layers:
        snapshot = changes.snapshot
        for write in snapshot.writers(changes.start, changes.warmed):
            write()
        emptied = [i for i in range(len(snapshot)) if snapshot.saves(i) and snapshot.slot(i).empty_cache()]
        labels += (snapshot.root(index).label for index in (*sorted(changes.warmed), *emptied))
    if everywhere:
        for cache in [each for each in gc.get_objects() if type(each) is _CACHE]:
            cache.cache_clear()
    return tuple(dict.fromkeys(labels)) if labels or everywhere else None
