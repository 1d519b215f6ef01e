"""Comparing two arrays, whose rows may have come in another order."""

import math

from perfnb.equivalence.grids import compare_elements, compare_types, taken
from perfnb.equivalence.ordering import MAX_KEYS, may_be_reordered, pair_rows
from perfnb.equivalence.walk import Place, Walk
from perfnb.model.difference import Mismatch
from perfnb.state.nodes import Grid


def compare_arrays(walk: Walk, old: Grid, new: Grid, place: Place) -> None:
    import numpy

    shape = old.values.shape
    if shape != new.values.shape:
        walk.structure_differs(Mismatch.SHAPE, place, str(new.values.shape), str(shape))
        return
    if not compare_types(walk, old, new, place):
        return

    def places(flat: int) -> str:
        return f"{place()}[{', '.join(map(str, numpy.unravel_index(flat, shape)))}]" if shape else place()

    best = walk.trial()
    compare_elements(best, old, new, places)
    if best.wrong > 1 and walk.may_reorder and may_be_reordered([(old, new)], walk.tolerance):
        count = min(math.prod(shape[1:]), MAX_KEYS)
        cells = [(slice(None), *numpy.unravel_index(at, shape[1:])) for at in range(count)]
        rows = pair_rows([(taken(old, cell), taken(new, cell)) for cell in cells], walk.tolerance)
        compare_elements(paired := walk.trial(), taken(old, rows), new, places)
        if not paired.wrong:
            best = paired
            best.aspect_differs("order", Mismatch.ROW_ORDER if shape[1:] else Mismatch.ITEM_ORDER, place)
    walk.take_over(best)
