"""Comparing two frames or series, of any library: their columns, their rows' order and their index."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from perfnb.equivalence.grids import compare_elements, compare_types, dtype_name, mention_storage, taken
from perfnb.equivalence.ordering import Pair, may_be_reordered, pair_rows
from perfnb.equivalence.walk import Place, Walk, key_step, shown
from perfnb.model.difference import Mismatch
from perfnb.model.live_text import live_only
from perfnb.state.nodes import Grid, Table

_FAMILIES = {"i": "integer", "u": "integer", "f": "float", "c": "complex", "b": "bool", "M": "time"}


class _Column(NamedTuple):
    name: Any
    position: int
    old: Grid
    new: Grid


def compare_tables(walk: Walk, old: Table, new: Table, place: Place) -> None:
    old, new = _unindexed(walk, old, new, place), _unindexed(walk, new, old, place)
    if old.kind != new.kind:
        walk.structure_differs(Mismatch.TYPE, place, new.kind, old.kind)
    elif old.rows != new.rows:
        walk.structure_differs(Mismatch.ROWS, place, f"{new.rows:,}", f"{old.rows:,}")
    else:
        _Rows(walk, old, new, place).compare()
        _compare_index_names(walk, old, new, place)


def _compare_index_names(walk: Walk, old: Table, new: Table, place: Place) -> None:
    """A missing name is only mentioned, since a table that a loop builds seldom names its index."""
    for (before, _), (after, _) in zip(old.index or (), new.index or (), strict=False):
        if before != after:
            note = walk.mention if before is None or after is None else walk.aspect_differs
            note("index", Mismatch.INDEX_NAME, place, shown(after), shown(before))


def _unindexed(walk: Walk, table: Table, other: Table, place: Place) -> Table:
    """Turn a table's index into columns, if the other has it as columns, such as a group's keys."""
    own, theirs = ({name for name, _ in side.columns} for side in (table, other))
    names = [name for name, _ in table.index or ()]
    if not table.index or other.index or other.kind == "Series" or not theirs - own >= set(names):
        return table
    if other.index is not None:
        walk.aspect_differs("index", Mismatch.KEYS_IN_INDEX, place)
    columns = table.columns
    if table.kind == "Series" and len(rest := theirs.difference(names)) == 1:  # its own name does not count
        columns = [(rest.pop(), columns[0][1])]
    return replace(table, kind="DataFrame", columns=table.index + columns, index=[])


def _by_label(table: Table) -> dict[tuple[Any, int], Grid]:
    """A table's columns by label. A label may occur several times, and a series' name does not count."""
    counts: Counter[Any] = Counter()
    found = {}
    for name, column in table.columns:
        label = name if table.kind == "DataFrame" else None
        counts[label] += 1
        found[label, counts[label]] = column
    return found


def _family(grid: Grid) -> str | None:
    return "date" if grid.values.dtype == "M8[D]" else _FAMILIES.get(grid.values.dtype.kind)


def _has_gaps(grid: Grid) -> bool:
    return bool((grid.values != grid.values).any() or (grid.missing is not None and grid.missing.any()))


def _is_other_dtype(old: Grid, new: Grid) -> bool:
    families = {_family(old), _family(new)}
    if len(families) == 1 or None in families or not old.values.size:
        return False
    # A missing value makes pandas keep integers as floats.
    return families != {"integer", "float"} or not (_has_gaps(old) or _has_gaps(new))


class _Rows:
    """The comparison of two tables that have as many rows."""

    def __init__(self, walk: Walk, old: Table, new: Table, place: Place) -> None:
        self._walk, self._old, self._new, self._place = walk, old, new, place
        self._columns = [column for column in self._shared_columns() if self._is_comparable(column)]
        self._has_labels = bool(old.index or new.index) and not walk.ignores("index")
        self._levels = self._shared_levels() if self._has_labels else []

    def compare(self) -> None:
        walk = self._walk
        direct, labels = self._values(slice(None)), self._labels(slice(None))
        if not (direct.wrong or labels.wrong):
            direct.take_over(labels)
            walk.take_over(direct)
            return
        best = direct
        for paired, keeps_labels in self._pairings(may_move_labels=bool(labels.wrong and direct.wrong)):
            if not paired.wrong:
                paired.aspect_differs("order", Mismatch.ROW_ORDER, self._place)
                if not keeps_labels:
                    paired.aspect_differs("index", Mismatch.INDEX, self._place)
                walk.take_over(paired)
                return
            if walk.ignores("order") and paired.wrong < best.wrong:
                best = paired
        best.blame("index", labels)
        walk.take_over(best)

    def _pairings(self, *, may_move_labels: bool) -> Iterator[tuple[Walk, bool]]:
        """The tally for each way to pair the rows, and whether that keeps each row with its label."""
        pairs, tolerance = [(each.old, each.new) for each in self._columns], self._walk.tolerance
        if self._old.rows < 2 or not (self._walk.ignores("order") or may_be_reordered(pairs, tolerance)):
            return
        if self._levels is not None and self._levels + pairs:
            rows = pair_rows(self._levels + pairs, tolerance)
            paired = self._values(rows)
            paired.take_over(self._labels(rows))
            yield paired, True
        if may_move_labels:
            yield self._values(pair_rows(pairs, tolerance)), False

    def _shared_columns(self) -> list[_Column]:
        walk, old, new = self._walk, _by_label(self._old), _by_label(self._new)
        for label, _ in (key for key in old if key not in new):
            walk.structure_differs(Mismatch.LACKS, self._place, old=shown(label), noun="column")
        for label, _ in (key for key in new if key not in old):
            walk.structure_differs(Mismatch.EXTRA, self._place, new=shown(label), noun="column")
        if old.keys() == new.keys() and list(old) != list(new):
            walk.aspect_differs("order", Mismatch.COLUMN_ORDER, self._place)
        return [_Column(key[0], at, old[key], new[key]) for at, key in enumerate(new) if key in old]

    def _is_comparable(self, column: _Column) -> bool:
        walk, old, new, place = self._walk, column.old, column.new, partial(self._column_place, column)
        if not compare_types(walk, old, new, place):
            return False
        if _is_other_dtype(old, new):
            walk.aspect_differs("dtype", Mismatch.DTYPE, place, dtype_name(new), dtype_name(old))
        mention_storage(walk, old, new, place)
        return True

    def _shared_levels(self) -> list[Pair] | None:
        """The paired levels of the two indexes, or ``None`` if their number differs."""
        import numpy

        numbered = [(None, Grid(numpy.arange(self._old.rows), "int64"))]
        old, new = ([level for _, level in side.index or numbered] for side in (self._old, self._new))
        return list(zip(old, new, strict=True)) if len(old) == len(new) else None

    def _values(self, rows: Any) -> Walk:
        trial = self._walk.trial()
        for column in self._columns:
            compare_elements(trial, taken(column.old, rows), column.new, partial(self._cell_place, column))
        return trial

    def _labels(self, rows: Any) -> Walk:
        def place() -> str:
            return f"{self._place()}.index"

        trial = self._walk.trial()
        if self._levels is None:
            trial.structure_differs(Mismatch.INDEX, self._place)
        for old, new in self._levels or ():
            if compare_types(trial, old, new, place):
                compare_elements(trial, taken(old, rows), new, lambda row: f"{place()}[{row}]")
        trial.compared = trial.wrong  # labels that agree are not counted among the values
        return trial

    def _column_step(self, column: _Column) -> str:
        return key_step(column.name, "column", column.position) if self._new.kind == "DataFrame" else ""

    def _column_place(self, column: _Column) -> str:
        return self._place() + self._column_step(column)

    def _cell_place(self, column: _Column, row: int) -> str:
        if not self._new.index:
            return f"{self._column_place(column)}[{row}]"
        labels = [_label(level, row) for _, level in self._new.index]
        label = labels[0] if len(labels) == 1 else f"({', '.join(labels)})"
        return self._column_place(column) + live_only(f".loc[{label}]", f".iloc[{row}]")


def _label(level: Grid, row: int) -> str:
    import numpy

    if level.missing is not None and level.missing[row]:
        return "nan"
    value = level.values[row]
    if level.values.dtype.kind == "M":
        return repr(str(numpy.datetime_as_string(value, "auto")) + "Z" * bool(level.zone))
    return shown(value) if level.values.dtype.kind == "O" else str(value)
