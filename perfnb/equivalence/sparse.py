"""Comparing a sparse matrix with another, or with a dense array, without making it dense."""

from dataclasses import replace
from typing import Any

from perfnb.equivalence.grids import as_grid, compare_elements, mention_storage
from perfnb.equivalence.walk import Place, Walk, kind_of
from perfnb.model.difference import Mismatch
from perfnb.state.nodes import SPARSE, Grid, Items, Keyed


def is_sparse(node: Any) -> bool:
    return isinstance(node, Keyed) and node.kind == SPARSE and not node.is_object


def compare_sparse(walk: Walk, old: Any, new: Any, place: Place) -> None:
    """Compare two matrices, at least one of them sparse, in the cells where either is non-zero."""
    import numpy

    before, after = _entries(old), _entries(new)
    if before is None or after is None:
        walk.structure_differs(Mismatch.TYPE, place, kind_of(new), kind_of(old))
        return
    if (shape := before[0]) != after[0]:
        walk.structure_differs(Mismatch.SHAPE, place, str(after[0]), str(shape))
        return
    if is_sparse(old) != is_sparse(new):
        walk.mention("dtype", Mismatch.TYPE, place, kind_of(new), kind_of(old))
    cells = numpy.union1d(before[1], after[1])

    def places(at: int) -> str:
        return f"{place()}[{', '.join(map(str, numpy.unravel_index(cells[at], shape)))}]"

    one, other = (_spread(values, own, cells) for _, own, values in (before, after))
    mention_storage(walk, one, other, place)
    compare_elements(walk, one, other, places)


def _entries(node: Any) -> tuple[tuple[int, ...], Any, Grid] | None:
    """The shape, the flat positions of what is not zero, and the values there."""
    import numpy

    if is_sparse(node):
        return tuple(node.parts["shape"].items), node.parts["positions"].values, node.parts["values"]
    dense = as_grid(node) if isinstance(node, Grid | Items) else None
    if dense is None or dense.values.dtype.kind not in "biufcO":
        return None
    is_filled = dense.values != 0
    positions = numpy.flatnonzero(is_filled if dense.missing is None else is_filled | dense.missing)
    missing = None if dense.missing is None else dense.missing.flat[positions]
    return dense.values.shape, positions, replace(dense, values=dense.values.flat[positions], missing=missing)


def _spread(grid: Grid, positions: Any, cells: Any) -> Grid:
    """A grid's values at the ``cells``, with a zero for each that it lacks."""
    import numpy

    def spread(known: Any) -> Any:
        full = numpy.zeros(len(cells), known.dtype)
        full[cells.searchsorted(positions)] = known
        return full

    return replace(
        grid, values=spread(grid.values), missing=None if grid.missing is None else spread(grid.missing)
    )
