"""Comparing two blocks of memory, in which each word's type may or may not be known."""

from typing import Any

from perfnb.equivalence.arrays import compare_arrays
from perfnb.equivalence.walk import Place, Walk
from perfnb.model.difference import Mismatch
from perfnb.model.reasons import Kind, Reason
from perfnb.state.nodes import FLOAT16, FLOAT32, INTEGER, RAW, Grid, Keyed, merge_types
from perfnb.state.webgpu import look_like_floats


def is_raw(node: Any) -> bool:
    return isinstance(node, Keyed) and node.kind == RAW


def compare_raw(walk: Walk, old: Keyed, new: Keyed, place: Place) -> None:
    """Words of no known type are tried as floats. Only the user's own tolerance can make those equal."""
    before, after = old.parts["words"].values, new.parts["words"].values
    if len(before) != len(after):
        walk.structure_differs(Mismatch.LENGTH, place, f"{after.nbytes:,} bytes", f"{before.nbytes:,} bytes")
        return
    compared, wrong, differs = walk.compared, walk.wrong, before != after
    types = merge_types(old.parts["types"].values, new.parts["types"].values)
    halves, singles, integers = (types == ord(each) for each in (FLOAT16, FLOAT32, INTEGER))
    guessed = ~(halves | singles | integers)
    guessed &= (look_like_floats(before) | (before == 0)) & (look_like_floats(after) | (after == 0))
    guessed &= (before | after) != 0

    def compare(mask: Any, dtype: str, name: str) -> None:
        if (differs & mask).any():
            first, second = (Grid((words * mask).view(dtype), dtype) for words in (before, after))
            compare_arrays(walk, first, second, lambda: f"{place()}.{name}")

    with walk.in_order():
        compare(singles | guessed, "float32", "f32")
        compare(halves, "float16", "f16")
        compare(~(singles | guessed | halves), "uint32", "u32")
    walk.compared = compared + max(len(before) + int(halves.sum()), walk.wrong - wrong)
    if walk.tolerance.rtol is None and walk.tolerance.atol is None and (differs & guessed).any():
        walk.unknown = walk.unknown or Reason(Kind.TYPE_UNKNOWN, place())
