"""Comparing two arrays or columns, element by element."""

import datetime
from dataclasses import replace
from typing import Any

from perfnb.equivalence.numbers import mismatches, rounding_of
from perfnb.equivalence.walk import MAX_EXAMPLES, Place, Places, Walk, shown
from perfnb.model.difference import Example, Mismatch
from perfnb.state.columns import zone_called
from perfnb.state.nodes import Grid, Items, Keyed, Table

NUMBERS = (int, float, complex)
NUMERIC = frozenset("iubfc")


def compare_types(walk: Walk, old: Grid, new: Grid, place: Place) -> bool:
    """Note how the types differ. False if that leaves no values to compare."""
    kinds = {old.values.dtype.kind, new.values.dtype.kind}
    names = dtype_name(new), dtype_name(old)
    if "O" not in kinds and not kinds.isdisjoint("Mm") and _has_values(old) and _has_values(new):
        if len(kinds) > 1 or (old.zone is None) != (new.zone is None):
            walk.structure_differs(Mismatch.DTYPE, place, *names)
            return False
        if old.zone != new.zone:
            walk.aspect_differs("dtype", Mismatch.TIME_ZONE, place, str(new.zone), str(old.zone))
    if (old.order is None) != (new.order is None):
        walk.aspect_differs("dtype", Mismatch.DTYPE, place, *names)
    elif old.order is not None and new.order is not None and not _same_items(walk, old.order, new.order):
        walk.aspect_differs("dtype", Mismatch.CATEGORIES, place, shown(new.order), shown(old.order))
    return True


def _has_values(grid: Grid) -> bool:
    return bool(grid.values.size and (grid.missing is None or not grid.missing.all()))


def _same_items(walk: Walk, old: list[Any], new: list[Any]) -> bool:
    trial = walk.trial()
    if len(old) == len(new):
        trial.compare_items(old, new, str)
    return len(old) == len(new) and not trial.wrong


def mention_storage(walk: Walk, old: Grid, new: Grid, place: Place) -> None:
    """Note a different width, or categories instead of plain values. The values are still equal."""
    are_numeric = NUMERIC.issuperset((old.values.dtype.kind, new.values.dtype.kind))
    if old.is_categorical != new.is_categorical or (are_numeric and old.precision != new.precision):
        walk.mention("dtype", Mismatch.DTYPE, place, dtype_name(new), dtype_name(old))


def dtype_name(grid: Grid) -> str:
    if grid.is_categorical:
        return "categories" if grid.order is None else "ordered categories"
    if grid.values.dtype == "M8[D]":
        return "dates"
    return f"{grid.precision} in {grid.zone}" if grid.zone else grid.precision


def compare_elements(walk: Walk, old: Grid, new: Grid, places: Places) -> None:
    """Compare two grids of the same shape. ``places`` takes a flat position."""
    import numpy

    kinds = {old.values.dtype.kind, new.values.dtype.kind}
    if kinds <= NUMERIC:
        wrong = mismatches(_blanked(old), _blanked(new), (old.precision, new.precision), walk.tolerance)
    elif kinds in ({"M"}, {"m"}):
        wrong = (old.values != new.values) & ~(numpy.isnat(old.values) & numpy.isnat(new.values))
    else:
        with walk.in_order():
            walk.compare_items(elements(old, new), elements(new, old), places)
        return
    gaps = absent(old, new), absent(new, old)
    if old.missing is not None or new.missing is not None:
        wrong = numpy.where(gaps[0] | gaps[1], gaps[0] != gaps[1], wrong)
    walk.compared += old.values.size

    def first() -> list[Example]:
        found = numpy.flatnonzero(wrong)[:MAX_EXAMPLES].tolist()
        return [Example(Mismatch.VALUE, places(at), _text(new, at), _text(old, at)) for at in found]

    if count := int(numpy.count_nonzero(wrong)):
        walk.values_differ(count, first, are_numbers=kinds <= NUMERIC)


def _blanked(grid: Grid) -> Any:
    """The numbers, with the missing places blanked so that they cannot be taken for data."""
    import numpy

    if grid.missing is None or grid.values.dtype.kind != "f":
        return grid.values
    return numpy.where(grid.missing, numpy.nan, grid.values)


def absent(grid: Grid, other: Grid) -> Any:
    """A mask of the missing values. NaN counts as missing if only one of the two grids distinguishes them."""
    if (grid.missing is None) == (other.missing is None):
        return grid.missing
    if grid.values.dtype.kind == "O":
        import numpy

        gaps = [item is None or (type(item) is float and item != item) for item in grid.values.flat]
        found = numpy.array(gaps, bool).reshape(grid.values.shape)
    else:
        found = grid.values != grid.values
    return found if grid.missing is None else found | grid.missing


def _text(grid: Grid, at: int) -> str:
    if grid.missing is not None and grid.missing.flat[at]:
        return "missing"
    return f"{grid.values.flat[at]}{' UTC' * bool(grid.zone)}"


def elements(grid: Grid, other: Grid) -> list[Any]:
    """A grid's elements as Python values, for comparing with the ``other``'s."""
    flat = grid.values.reshape(-1)
    if flat.dtype.kind in "Mm" and flat.dtype.name.endswith("[ns]"):  # which equals no datetime of Python's
        coarser = flat.astype(flat.dtype.name.replace("[ns]", "[us]"))
        flat = coarser if ((coarser == flat) | (flat != flat)).all() else flat
    # tolist() would turn nanosecond dates into integers.
    items = list(flat) if flat.dtype.kind in "Mm" else list(flat.tolist())
    if grid.zone and (flat.astype("M8[us]") == flat).all():
        zone = zone_called(grid.zone)
        items = [at.replace(tzinfo=datetime.UTC).astimezone(zone) for at in flat.astype("M8[us]").tolist()]
    if (gaps := absent(grid, other)) is not None:
        for at in gaps.reshape(-1).nonzero()[0].tolist():
            items[at] = None
    return items


def taken(grid: Grid, rows: Any) -> Grid:
    missing = None if grid.missing is None else grid.missing[rows]
    return replace(grid, values=grid.values[rows], missing=missing)


def as_grid(value: Any, like: Any = None) -> Grid | None:
    """Convert a scalar, a series or a list to a grid, so that it can be compared with an array."""
    import numpy

    if isinstance(value, Grid):
        return value
    if isinstance(value, Table):
        return value.columns[0][1] if value.kind == "Series" and value.index is None else None
    if isinstance(value, Keyed | frozenset):
        return None
    if not isinstance(value, Items):
        plain = numpy.array(value) if isinstance(value, NUMBERS) else _objects([value]).reshape(())
        return Grid(plain, plain.dtype.name)
    kinds = set(map(type, value.items))
    if kinds.isdisjoint((Grid, Items, Table)):
        plain = numpy.array(value.items) if kinds <= {int, bool} or kinds <= {float} else None
        if plain is None or (int in kinds and plain.dtype.kind == "f"):  # too large for any integer type
            plain = _objects(value.items)
        return Grid(plain, plain.dtype.name)
    other = as_grid(like) if isinstance(like, Grid | Table) else None
    if other and other.values.dtype == object and other.values.ndim == 1:  # a column of lists, say
        return Grid(_objects(value.items), "object")
    return _stacked([as_grid(item) for item in value.items])


def _objects(items: list[Any]) -> Any:
    import numpy

    return numpy.fromiter(items, object, len(items))


def _stacked(rows: list[Grid | None]) -> Grid | None:
    import numpy

    grids = [row for row in rows if row and not row.zone and (row.missing is None or not row.missing.any())]
    if len(grids) < len(rows) or len({grid.values.shape for grid in grids}) > 1:
        return None
    mixed = len({grid.values.dtype.kind in NUMERIC for grid in grids}) > 1
    stacked = numpy.stack([grid.values.astype(object) if mixed else grid.values for grid in grids])
    coarsest = max({grid.precision for grid in grids}, key=rounding_of)
    is_coarser = rounding_of(coarsest) > rounding_of(stacked.dtype.name)
    return Grid(stacked, coarsest if is_coarser else stacked.dtype.name)
