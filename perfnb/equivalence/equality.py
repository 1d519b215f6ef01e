"""Comparing two frozen results: whether they differ, in how many values, and where first."""

import datetime
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from perfnb.equivalence.arrays import compare_arrays
from perfnb.equivalence.grids import NUMBERS, as_grid, mention_storage
from perfnb.equivalence.keyed import compare_keyed, compare_members
from perfnb.equivalence.numbers import Context, Tolerance, context_of, far_apart, numbers_agree
from perfnb.equivalence.ordering import pair_items
from perfnb.equivalence.own_equality import declared_equal
from perfnb.equivalence.raw_memory import compare_raw, is_raw
from perfnb.equivalence.sparse import compare_sparse, is_sparse
from perfnb.equivalence.tables import compare_tables
from perfnb.equivalence.walk import MAX_EXAMPLES, Descent, Place, Places, Walk, kind_of, shown
from perfnb.model.difference import Difference, Example, Mismatch
from perfnb.model.reasons import Kind, Reason
from perfnb.render.differences import describe
from perfnb.render.reasons import explain
from perfnb.state.layout import ATOMS
from perfnb.state.nodes import Cycle, Grid, Items, Keyed, Table, Unknown

_NODES = (Grid, Items, Keyed, Table)
_ALONE = Context()
_LEVELS_AT_A_TIME = 6
_STAND_INS, _MAX_RANGE = (Cycle, range), 10**7


class Found(NamedTuple):
    difference: Difference | None
    unknown: Reason | None
    """The first part that could not be compared."""
    remark: Example | None
    """The first thing that differs and does not count, such as the width of a number."""


def compare(old: Any, new: Any, name: str, tolerance: Tolerance) -> Found:
    """Compare a result with the baseline's, ``old``. ``name`` is what the user calls it."""
    walk = _Walk(tolerance, Descent(name, (old, new)))
    walk.compare(old, new, lambda: name)
    return Found(walk.difference(), walk.unknown, walk.remark)


class Comparer:
    """Compares any number of results, and remembers what it could not."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self.unknown: str | None = None
        """The first part that could not be compared."""

    def difference(self, old: Any, new: Any, name: str) -> str | None:
        """How the two differ, in words."""
        found = compare(old, new, name, self._tolerance)
        self.unknown = self.unknown or (explain(found.unknown) if found.unknown else None)
        return describe(found.difference) if found.difference else None


class _Walk(Walk):
    def compare(self, old: Any, new: Any, place: Place, context: Context = _ALONE) -> None:
        if type(old) in _STAND_INS or type(new) in _STAND_INS:
            old, new = self._meant(old, new, 0), self._meant(new, old, 1)
        if isinstance(old, Unknown) or isinstance(new, Unknown):
            self.unknown = self.unknown or _why_unknown(old if isinstance(old, Unknown) else new, place())
        elif isinstance(old, frozenset) and isinstance(new, frozenset):
            self._sets(old, new, place)
        elif not (isinstance(old, _NODES) or isinstance(new, _NODES)):
            self._leaves(old, new, place, context)
        elif type(old) is not type(new) or isinstance(old, Grid):
            self._nodes(old, new, place)
        elif count := _equal_atoms(old, new):  # a row, of which there may be millions
            self.compared += count
        elif (id(old), id(new)) not in self.seen:  # a part that the result holds many times
            self.seen[id(old), id(new)] = None
            self._descend(old, new, place)

    def _meant(self, node: Any, other: Any, side: int) -> Any:
        """What a cycle leads back to, or a range as the list that it stands in for."""
        if type(node) is Cycle:
            return self.descent.anchors[side].get(node.anchor, node)
        if type(node) is range and isinstance(other, Grid | Items | Table) and not node[_MAX_RANGE:]:
            return Items("list", list(node))
        return node

    def _descend(self, old: Any, new: Any, place: Place) -> None:
        """Compare two parts: by recursion near the top, and from a queue further down, to bound the stack."""
        descent = self.descent
        if descent.level < descent.limit:
            descent.level += 1
            self._nodes(old, new, place)
            descent.level -= 1
        elif descent.queue:
            descent.queue.append((old, new, descent.level, self.may_reorder))
        else:
            start = descent.level, descent.limit, self.may_reorder
            descent.queue.append((old, new, descent.level, self.may_reorder))
            done = set()
            while descent.queue:  # a pair stays in the queue while it is compared
                old, new, descent.level, self.may_reorder = descent.queue[0]
                descent.limit = descent.level + _LEVELS_AT_A_TIME
                if (id(old), id(new)) not in done:
                    done.add((id(old), id(new)))
                    place = partial("{}<{:,} levels down>".format, descent.name, descent.level)
                    self._descend(old, new, place)
                descent.queue.popleft()
            descent.level, descent.limit, self.may_reorder = start

    def compare_items(self, old: list[Any], new: list[Any], places: Places, *, alike: bool = False) -> None:
        kinds = set(map(type, old)) | set(map(type, new))
        positions: range | list[int] = range(len(old))
        if kinds <= ATOMS:
            positions = [] if old == new else [at for at in positions if old[at] != new[at]]
            self.compared += len(old) - len(positions)
        context = _ALONE
        if positions and float in kinds:
            context = context_of(*([item for item in side if type(item) is float] for side in (old, new)))
            context = context if alike else context._replace(size=0.0)
        if kinds <= ATOMS:
            positions = self._count_plain(old, new, positions, places, context)
        for at in positions:
            self.compare(old[at], new[at], partial(places, at), context)

    def _count_plain(
        self, old: list[Any], new: list[Any], unequal: Sequence[int], places: Places, context: Context
    ) -> list[int]:
        """Count the clearly different atoms in bulk, and return the rest for a closer look."""
        wrong = far_apart(old, new, unequal, self.tolerance, context)
        if len(wrong) <= MAX_EXAMPLES:
            return list(unequal)
        first = [
            Example(Mismatch.VALUE, places(at), shown(new[at]), shown(old[at])) for at in wrong[:MAX_EXAMPLES]
        ]
        self.compared += len(wrong)
        self.values_differ(
            len(wrong), lambda: first, are_numbers=all(type(new[at]) is not str for at in wrong)
        )
        return sorted(set(unequal).difference(wrong))

    def _sets(self, old: frozenset[Any], new: frozenset[Any], place: Place) -> None:
        """Floats that only one has may be the other's, rounded in another way."""
        self.compared += len(old)
        own = old - new, new - old
        if len(own[0]) == len(own[1]) and all(isinstance(item, float) for side in own for item in side):
            before, after = (sorted(map(float, side), key=lambda item: (item != item, item)) for side in own)
            (trial := self.trial()).compare_items(before, after, str)
            if not trial.wrong:
                return
        compare_members(self, old, new, place, "item")

    def _nodes(self, old: Any, new: Any, place: Place) -> None:
        if declared_equal(_live(old), _live(new)):
            self.compared += 1
        elif is_sparse(old) or is_sparse(new):
            compare_sparse(self, _without_labels(old), _without_labels(new), place)
        elif is_raw(old) and is_raw(new):
            compare_raw(self, old, new, place)
        elif isinstance(old, Table) and isinstance(new, Table):
            compare_tables(self, old, new, place)
        elif isinstance(old, Items) and isinstance(new, Items) and old.kind == new.kind:
            self._sequences(old, new, place)
        elif isinstance(old, Keyed) and isinstance(new, Keyed) and old.kind == new.kind:
            compare_keyed(self, old, new, place)
        elif not self._as_arrays(old, new, place):
            self.structure_differs(Mismatch.TYPE, place, kind_of(new), kind_of(old))

    def _as_arrays(self, old: Any, new: Any, place: Place) -> bool:
        """Compare two values as arrays.

        Returns false unless one is an array or series and the other converts.
        """
        bare = _without_labels(old), _without_labels(new)
        if any(isinstance(side, Unknown) for side in bare):
            self.compare(*bare, place)
            return True
        if not any(isinstance(side, Grid | Table) for side in bare):
            return False
        before, after = as_grid(bare[0], like=bare[1]), as_grid(bare[1], like=bare[0])
        if before is None or after is None:
            return False
        if bare[0] is not old or bare[1] is not new:
            self.aspect_differs("index", Mismatch.TYPE, place, kind_of(new), kind_of(old))
        if isinstance(old, Grid) and isinstance(new, Grid) and before.values.ndim:
            mention_storage(self, before, after, place)
        compare_arrays(self, before, after, place)
        return True

    def _sequences(self, old: Items, new: Items, place: Place) -> None:
        def places(at: int) -> str:
            return f"{place()}[{at}]"

        if len(old.items) != len(new.items):
            self.structure_differs(Mismatch.LENGTH, place, f"{len(new.items):,}", f"{len(old.items):,}")
        elif old.labels and new.labels and old.labels != new.labels:
            self.structure_differs(Mismatch.FIELDS, place, shown(new.labels), shown(old.labels))
        elif old.kind == "tuple":
            self.compare_items(old.items, new.items, places)
        elif scalars := _scalar_arrays(old, new):
            compare_arrays(self, *scalars, place)
        elif self.may_reorder:
            self._in_any_order(old.items, new.items, place, places)
        else:
            self.compare_items(old.items, new.items, places, alike=True)

    def _in_any_order(self, old: list[Any], new: list[Any], place: Place, places: Places) -> None:
        def attempt(items: list[Any]) -> _Walk:
            trial = self.trial()
            with trial.in_order():
                trial.compare_items(items, new, places, alike=True)
            return trial

        best = attempt(old)
        if best.wrong > 1:
            paired = attempt([old[at] for at in pair_items(old, new)])
            if not paired.wrong or (self.ignores("order") and paired.wrong < best.wrong):
                best = paired
                best.aspect_differs("order", Mismatch.ITEM_ORDER, place)
        self.take_over(best)

    def _leaves(self, old: Any, new: Any, place: Place, context: Context) -> None:
        self.compared += 1
        before, after = _as_number(old, new), _as_number(new, old)
        if are_numbers := isinstance(before, NUMBERS) and isinstance(after, NUMBERS):
            if numbers_agree(before, after, self.tolerance, context):
                return
        elif self._are_equal(old, new, place):
            return
        self.values_differ(
            1, lambda: [Example(Mismatch.VALUE, place(), shown(new), shown(old))], are_numbers=are_numbers
        )

    def _are_equal(self, old: Any, new: Any, place: Place) -> bool:
        try:
            if not (old is new or old == new):
                return bool(old != old and new != new)
        except Exception:  # a foreign __eq__ that raises, or gives no single answer
            if type(old) is type(new):
                self.unknown = self.unknown or Reason(Kind.EQUALITY_GAVE_NO_ANSWER, place(), kind_of(old))
            return type(old) is type(new)
        are_times = (
            old is not new and isinstance(old, datetime.datetime) and isinstance(new, datetime.datetime)
        )
        if are_times and old.utcoffset() != new.utcoffset():
            if old.tzinfo is new.tzinfo:  # == then reads only the clock, which shows an hour twice in autumn
                return False
            self.aspect_differs("dtype", Mismatch.TIME_ZONE, place, str(new.tzinfo), str(old.tzinfo))
        return True


def _equal_atoms(old: Any, new: Any) -> int:
    """How many values two flat lists or dicts hold, if they are identical. Otherwise 0."""
    if isinstance(old, Items) and old.labels == new.labels:
        before, after = old.items, new.items
    elif isinstance(old, Keyed) and list(old.parts) == list(new.parts):
        before, after = list(old.parts.values()), list(new.parts.values())
    else:
        return 0
    is_flat = ATOMS.issuperset(map(type, before)) and ATOMS.issuperset(map(type, after))
    return len(before) if is_flat and old.kind == new.kind and before == after else 0


def _why_unknown(node: Unknown, place: str) -> Reason:
    if node.remedy:
        return Reason(Kind.NOT_COMPUTED, place, node.kind, causes=(Reason(Kind.QUOTED, detail=node.remedy),))
    return Reason(Kind.NOT_COMPARABLE, place, node.kind)


def _live(node: Any) -> Any:
    """The original object, if it is available to compare with its own ==."""
    return node.original if isinstance(node, Keyed) else None if isinstance(node, _NODES) else node


def _without_labels(node: Any) -> Any:
    """The bare values of a series or a labelled array. An adapter puts those in the part with no name."""
    if isinstance(node, Table) and node.kind == "Series" and node.index is not None:
        return node.columns[0][1]
    if isinstance(node, Keyed) and node.step == ".{}" and "" in node.parts:
        return _without_labels(node.parts[""])
    return node


def _scalar_arrays(old: Items, new: Items) -> tuple[Grid, Grid] | None:
    """Two lists of a library's numbers, as arrays, so that each number is seen among the others."""
    if not any(side.items and isinstance(side.items[0], Grid) for side in (old, new)):
        return None
    for side in (old, new):
        kinds = set(map(_scalar_type, side.items))
        if len(kinds) > 1 or None in kinds:
            return None
    before, after = as_grid(old), as_grid(new)
    return (before, after) if before and after else None


def _scalar_type(item: Any) -> str | None:
    if isinstance(item, Grid):
        return None if item.values.ndim else item.precision
    return type(item).__name__ if isinstance(item, NUMBERS) else None


def _as_number(value: Any, other: Any) -> Any:
    """Convert a decimal or fraction that is compared with a float, so that it gets tolerance unless it is
    whole.
    """
    if not (isinstance(other, float) and isinstance(value, Decimal | Fraction)):
        return value
    is_finite = isinstance(value, Fraction) or value.is_finite()
    return int(value) if is_finite and value == int(value) else float(value)
