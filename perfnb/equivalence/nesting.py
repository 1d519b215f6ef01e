"""Going through frozen results that nest past the recursion limit, such as a long linked list."""

import operator
from collections.abc import Collection
from typing import Any

from perfnb.state.nodes import Grid, Items, Keyed, Table

_PARENTS = frozenset((Grid, Items, Keyed, Table))


def bottom_up(*roots: Any) -> list[Any]:
    """Yield each node after all of its parts, so that a caller that caches nodes never has to recurse."""
    found, seen, pending = [], set(), [(root, False) for root in roots if type(root) in _PARENTS]
    while pending:
        node, has_parts_before = pending.pop()
        if has_parts_before:
            found.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            pending.append((node, True))
            if not _PARENTS.isdisjoint(map(type, parts := _parts(node))):
                pending += ((part, False) for part in parts if type(part) in _PARENTS)
    return found


def _parts(node: Grid | Items | Keyed | Table) -> Collection[Any]:
    if isinstance(node, Items):
        return node.items
    if isinstance(node, Keyed):
        return node.parts.values()
    if isinstance(node, Table):
        return [column for _, column in node.columns]
    return node.values.ravel().tolist() if node.values.dtype == "O" else ()


class Flattened:
    """A wrapper that pickles to the ``holder`` of these nodes, however deeply they nest."""

    def __init__(self, holder: object, nodes: Collection[Any]) -> None:
        self._items = [*bottom_up(*nodes), holder]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._items, -1)
