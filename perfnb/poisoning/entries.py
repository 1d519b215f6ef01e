"""Places that hold any object, and are poisoned by being emptied: variables, keys, attributes and items."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from perfnb.poisoning.buffers import access_to
from perfnb.sandbox.origin import is_users_class
from perfnb.sandbox.traversal import Root
from perfnb.state.layout import ATOMS
from perfnb.state.slots import MISSING, Attributes, Binding, Items, Slot
from perfnb.state.slots import Mapping as MappingSlot

_MAX_KEYS = 100_000
# Each set of entries costs a few runs, so more rows than this are poisoned together, or by position.
_MAX_APART, _MAX_POSITIONS = 4, 6
_PLAIN_MODULES = ("builtins", "collections", "types")


class Place(NamedTuple):
    """One key of a dict, which may be a namespace, or one position in a list."""

    container: Any
    key: Any

    def get(self) -> Any:
        if isinstance(self.container, dict):
            return dict.get(self.container, self.key, MISSING)
        return self.container[self.key] if self.key < len(self.container) else MISSING


class Entries(NamedTuple):
    """Places that are poisoned together: those of one container, or one field of many records."""

    places: Mapping[tuple[int, Hashable], Place]
    """By the container's id and the key."""
    root: Root
    removes: bool = False
    """Whether poisoning deletes them, as a variable or a memo needs. Otherwise it sets them to ``None``."""
    field: str | None = None
    position: int | None = None

    @property
    def identity(self) -> Hashable:
        return self.root, self.position, self.field or next(iter(self.places))[0]

    def only(self, kept: Iterable[tuple[int, Hashable]]) -> Entries:
        return self._replace(places={each: self.places[each] for each in kept})

    def unsets(self, name: str) -> bool:
        return self.removes and [place.key for place in self.places.values()] == [name]

    def poison(self) -> None:
        """Poison the places. Only a sandbox can undo it."""
        for place in self.places.values():
            if self.removes:
                place.container.pop(place.key, None)
            elif place.get() is not MISSING:
                place.container[place.key] = None

    def ways(self) -> list[Entries]:
        """Each way of poisoning them, the gentler first."""
        can_remove = not self.removes and all(isinstance(p.container, dict) for p in self.places.values())
        return [self, self._replace(removes=True)] if can_remove else [self]


def entries_in(
    slots: Iterable[tuple[Slot, Root]], attributes: Collection[str], fields: Collection[str] = ()
) -> list[Entries]:
    """The entries in these saved slots. Of an object, only the ``attributes`` that some code assigns count.

    A key among the ``fields`` that several of a variable's containers have is poisoned in all at once.
    """
    found: list[Entries] = []
    containers: dict[Root, list[list[Place]]] = {}
    for slot, root in slots:
        if isinstance(slot, Binding):
            found.append(_entries([Place(slot.target, slot.name)], root)._replace(removes=True))
        elif type(slot) in (Attributes, Items, MappingSlot) and _is_users(slot.target, root):
            keys = [*slot.target] if isinstance(slot.target, dict) else [*range(len(slot.target))]
            keys = [key for key in keys if key in attributes] if type(slot) is Attributes else keys
            containers.setdefault(root, []).append([Place(slot.target, key) for key in _sample(keys)])
    for root, groups in containers.items():
        found += _by_field(groups, root, {*fields, *attributes})
    return found


def _by_field(groups: list[list[Place]], root: Root, fields: Collection[str]) -> Iterator[Entries]:
    """Group the same field of several containers. ``groups`` has the places of each container."""
    columns: dict[str, list[Place]] = {}
    for place in (each for group in groups for each in group if type(each.key) is str and each.key in fields):
        columns.setdefault(place.key, []).append(place)
    columns = {field: places for field, places in columns.items() if len(places) > 1}
    yield from (_entries(_sample(places), root)._replace(field=field) for field, places in columns.items())
    rest = [g for g in groups if g and not any(type(each.key) is str and each.key in columns for each in g)]
    rows = [group for group in rest if group[0].container is not root.get()]
    if columns and all(type(group[0].get()) not in ATOMS for group in rest):
        rest = rows  # the variable itself only holds the records
    if len(rows) <= _MAX_APART:
        yield from (_entries(group, root) for group in rest if not access_to(group[0].container))
        return
    yield _entries(_sample([place for row in rows for place in row]), root)
    if max(map(len, rows)) <= _MAX_POSITIONS:
        for at in range(min(map(len, rows))):
            yield _entries(_sample([row[at] for row in rows]), root)._replace(position=at)


def _entries(places: Iterable[Place], root: Root) -> Entries:
    return Entries({(id(place.container), place.key): place for place in places}, root)


def _sample(items: list[Any]) -> list[Any]:
    return items if len(items) <= _MAX_KEYS else items[:: len(items) // _MAX_KEYS + 1] + items[-1:]


def _is_users(container: object, root: Root) -> bool:
    """Whether a container is the user's. What a library keeps inside its objects is not the cell's answer."""
    is_plain = isinstance(container, dict | list) and not (container is root.get() and access_to(container))
    holder = type(root.get())
    return is_plain and root.public and (is_users_class(holder) or holder.__module__ in _PLAIN_MODULES)
