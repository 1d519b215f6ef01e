"""Places that hold any object, and are poisoned by being emptied: variables, keys, attributes and items."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

from perfnb.poisoning.buffers import access_to
from perfnb.sandbox.origin import is_users_class
from perfnb.sandbox.snapshot import Snapshot
from perfnb.sandbox.traversal import Root
from perfnb.state.slots import MISSING, Attributes, Binding, Items, Mapping

_MAX_KEYS = 100_000
_PLAIN_MODULES = ("builtins", "collections", "types")


class Entries(NamedTuple):
    """Some keys of a dict, which may be a namespace, or some places in a list."""

    container: Any
    keys: tuple[Hashable, ...]
    root: Root
    removes: bool = False
    """Whether poison takes them out, as a variable or a memo needs. Otherwise it sets them to ``None``."""

    def get(self, key: Any) -> Any:
        if isinstance(self.container, dict):
            return dict.get(self.container, key, MISSING)
        return self.container[key] if key < len(self.container) else MISSING

    def poison(self) -> None:
        """Only a sandbox can undo it."""
        for key in self.keys:
            if self.removes:
                self.container.pop(key, None)
            elif self.get(key) is not MISSING:
                self.container[key] = None

    def ways(self) -> list[Entries]:
        """Each way of poisoning them, the gentler first."""
        can_remove = isinstance(self.container, dict) and not self.removes
        return [self, self._replace(removes=True)] if can_remove else [self]


def entries_in(snapshot: Snapshot, slots: Iterable[int], attributes: Collection[str]) -> list[Entries]:
    """Those of these slots. Of an object, only the ``attributes`` that some code assigns count."""
    found = []
    for index in sorted(slots):
        slot, root = snapshot.slot(index), snapshot.root(index)
        if not snapshot.saves(index):
            continue
        if isinstance(slot, Binding):
            found.append(Entries(slot.target, (slot.name,), root, removes=True))
        elif type(slot) in (Attributes, Items, Mapping) and _is_users(slot.target, root):
            keys = [*slot.target] if isinstance(slot.target, dict) else [*range(len(slot.target))]
            keys = [key for key in keys if key in attributes] if type(slot) is Attributes else keys
            sample = dict.fromkeys(keys[:: len(keys) // _MAX_KEYS + 1] + keys[-1:])
            found += [Entries(slot.target, tuple(sample), root)] if sample else []
    return found


def _is_users(container: object, root: Root) -> bool:
    """What a library keeps inside its objects is no answer that the cell fills in."""
    is_plain = isinstance(container, dict | list) and not access_to(container)
    holder = type(root.get())
    return is_plain and root.public and (is_users_class(holder) or holder.__module__ in _PLAIN_MODULES)
