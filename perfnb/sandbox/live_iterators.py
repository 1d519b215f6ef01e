"""Finding the deques and OrderedDicts that something is iterating over.

Their iterators stop working at the first change, and undoing the change does not mend them.
"""

import gc
from collections import OrderedDict, deque
from itertools import compress
from operator import length_hint

from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.walk import Walk

_ITERATORS = frozenset(
    map(type, (iter(deque[None]()), reversed(deque[None]()), iter(OrderedDict[None, None]())))
)


def iterated_containers(walk: Walk) -> list[Reason]:
    """Find containers that have a live iterator. It scans the heap, but only if the walk has reached one."""
    labels = {
        id(slot.target): root.label
        for slot, root in zip(walk.slots, walk.roots, strict=True)
        if issubclass(type(slot.target), deque | OrderedDict) and len(slot.target)
    }
    heap = gc.get_objects() if labels else []
    iterators = compress(heap, map(_ITERATORS.__contains__, map(type, heap)))
    held = map(id, gc.get_referents(*(each for each in iterators if length_hint(each, 1))))
    return [Reason(Kind.BEING_ITERATED, labels[key]) for key in dict.fromkeys(held) if key in labels]
