"""Pairing the rows of two results, whatever their order.

A pairing is only a guess: the rows that it pairs are then compared like any others.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from perfnb.equivalence.grids import NUMERIC, absent, elements
from perfnb.equivalence.numbers import Tolerance, mismatches, rounding_of
from perfnb.state.nodes import Grid, Items, Keyed, Table

Pair = tuple[Grid, Grid]

MAX_KEYS = 256


def pair_items(old: list[Any], new: list[Any]) -> list[int]:
    """For each of the new items, the position of the old one that is most like it."""
    both = old + new
    kinds = set(map(type, both))
    is_sortable = kinds == {str} or (kinds <= {int, float} and all(item == item for item in both))
    ranks = both if is_sortable else _ranks(both)
    before, after = (sorted(range(len(old)), key=side.__getitem__) for side in _halves(ranks))
    paired = [0] * len(old)
    for at, position in zip(after, before, strict=True):
        paired[at] = position
    return paired


def _halves(both: Any) -> tuple[Any, Any]:
    return both[: len(both) // 2], both[len(both) // 2 :]


def _ranks(items: list[Any]) -> list[tuple[Any, ...]]:
    """Sort keys that are alike for items that differ only by rounding."""
    codes: dict[Hashable, int] = {}
    ranks = []
    for item in items:
        numbers: list[float] = []
        code = codes.setdefault(item if type(item) is str else _outline(item, numbers, 4), len(codes))
        rounded = [float(f"{number:.4e}") if number % 1 else number for number in numbers]
        ranks.append((code, rounded, numbers))
    return ranks


def _outline(node: Any, numbers: list[float], depth: int) -> Hashable:
    """Describe a node apart from its numbers, which are added to ``numbers``."""
    if isinstance(node, int | float):
        numbers += [node] * (node == node)
        return node == node
    parts: Sequence[Any]
    if isinstance(node, Grid):
        if not node.values.ndim:
            return _outline(node.values.item(), numbers, depth)
        parts = node.values.reshape(-1)[:MAX_KEYS].tolist()
    elif isinstance(node, Items):
        parts = node.items
    elif isinstance(node, Keyed):
        parts = [part for pair in sorted(node.parts.items(), key=lambda pair: repr(pair[0])) for part in pair]
    elif isinstance(node, Table):
        parts = [column for _, column in node.columns]
    else:
        return node if isinstance(node, Hashable) else None
    return tuple(_outline(part, numbers, depth - 1) for part in parts) if depth else None


def may_be_reordered(pairs: Sequence[Pair], tolerance: Tolerance) -> bool:
    """A quick test that rules out most results that are plainly wrong."""
    import numpy

    for old, new in pairs:
        is_whole = not any(side.missing is not None and side.missing.any() for side in (old, new))
        if is_whole and NUMERIC.issuperset((old.values.dtype.kind, new.values.dtype.kind)):
            before, after = (numpy.sort(side.values.real, axis=0) for side in (old, new))
            if mismatches(before, after, (old.precision, new.precision), tolerance).any():
                return False
        elif (
            is_whole and _are_texts(old) and _are_texts(new) and set(old.values.flat) != set(new.values.flat)
        ):
            return False
    return True


def _are_texts(grid: Grid) -> bool:
    return grid.values.dtype == object and set(map(type, grid.values.flat)) == {str}


def pair_rows(pairs: Sequence[Pair], tolerance: Tolerance) -> Any:
    """For each new row of these columns, the position of the old one that is most like it."""
    import numpy

    keys = sorted(
        (key for old, new in pairs[:MAX_KEYS] for key in _keys(old, new, tolerance)), key=lambda key: key[0]
    )
    before, after = (numpy.lexsort([key[1][side] for key in reversed(keys)]) for side in (0, 1))
    rows = numpy.empty_like(before)
    rows[after] = before
    return rows


def _keys(old: Grid, new: Grid, tolerance: Tolerance) -> Iterator[tuple[int, tuple[Any, Any]]]:
    """What to sort both sides by, each with its rank: exact keys decide first, and rounded ones last."""
    import numpy

    kinds = {old.values.dtype.kind, new.values.dtype.kind}
    if not (kinds <= NUMERIC or kinds in ({"M"}, {"m"})):
        both = elements(old, new) + elements(new, old)
        if {str, type(None)}.issuperset(map(type, both)):
            codes = {text: code for code, text in enumerate(dict.fromkeys(both))}
            yield 0, _halves(numpy.fromiter(map(codes.__getitem__, both), int, len(both)))
            return
        ranks = _ranks(both)
        yield 0, _halves(numpy.array([rank[0] for rank in ranks]))
        if any(rank[2] for rank in ranks):
            yield 2, _halves(numpy.argsort(sorted(range(len(ranks)), key=ranks.__getitem__)))
        return
    sides = [old.values, new.values]
    if (gaps := absent(old, new)) is not None:
        masks = gaps, absent(new, old)
        yield 0, masks
        sides = [numpy.where(mask, numpy.zeros((), s.dtype), s) for mask, s in zip(masks, sides, strict=True)]
    if kinds.isdisjoint("fc"):
        yield 1, (sides[0], sides[1])
        return
    rtol = tolerance.rtol or max(rounding_of(side.precision).rtol for side in (old, new))
    numbers = numpy.concatenate(sides).real.astype(float)
    yield 2, _halves(_clusters(numbers, rtol, tolerance.atol or 0.0))
    yield 3, _halves(numbers)


def _clusters(numbers: Any, rtol: float, atol: float) -> Any:
    """A code for each number, which those within rounding of each other share."""
    import numpy

    distinct, which = numpy.unique(numbers, return_inverse=True)
    with numpy.errstate(all="ignore"):
        apart = ~(numpy.diff(distinct) <= atol + rtol * numpy.abs(distinct[:-1]))
    return numpy.concatenate([[0], apart.cumsum()])[which]
