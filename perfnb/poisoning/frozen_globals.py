"""Finding the caches and compiled functions that go on using a global's old value after it has changed."""

import ast
from collections.abc import Collection, Iterator

from perfnb import adapters
from perfnb.equivalence.dataflow import Dataflow
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.caches import globals_read
from perfnb.sandbox.names import analyse
from perfnb.sandbox.walk import Walk
from perfnb.sandbox.workload import Workload
from perfnb.state.layout import class_keys

_RENEWALS = frozenset(("cache_clear", "clear_cache", "clear_caches", "recompile"))


def frozen_reads(walk: Walk, names: Collection[str], *, caches: bool) -> Iterator[tuple[str, str]]:
    """Find the reached functions that would miss a change to one of the ``names``, each with that name.

    Without ``caches``, only compiled functions count.
    """
    kinds = {key for adapter in adapters.loaded() for key in adapter.freezes_globals}
    kinds |= {"functools._lru_cache_wrapper"} if caches else set()
    if not (kinds and names) or not _RENEWALS.isdisjoint(walk.attributes):
        return
    classes = {cls for cls in set(map(type, walk.reached())) if not kinds.isdisjoint(class_keys(cls))}
    for function in (each for each in walk.reached() if type(each) in classes) if classes else ():
        label = str(getattr(function, "__name__", type(function).__name__))
        if label not in names:  # or it is defined anew
            yield from ((label, name) for name in sorted(globals_read(function).intersection(names))[:1])


def frozen_between(walk: Walk, one: Workload, other: Workload) -> Iterator[Reason]:
    """Why a compiled function would answer for one of these variants as it did for the other."""
    ours, theirs = ({ast.dump(node): node for node in each.statements} for each in (one, other))
    unshared = [(ours | theirs)[text] for text in ours.keys() ^ theirs.keys()]
    names = Dataflow([*one.statements, *other.statements]).dependents(analyse(unshared).bound)
    for function, name in frozen_reads(walk, names & (one.names.bound | other.names.bound), caches=False):
        yield Reason(Kind.GLOBAL_FROZEN, function, name)
