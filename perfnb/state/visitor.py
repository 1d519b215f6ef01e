"""The interface through which a rule describes an object that the walk has reached."""

from collections.abc import Callable, Collection
from typing import Any, Protocol

from perfnb.model.reasons import MemoryKind
from perfnb.state.layout import instance_dict, member_slots
from perfnb.state.slots import Attributes, Fields, Slot


class Visitor(Protocol):
    is_remade: bool
    """Whether its objects are made anew after a run has changed them for good, as a search's set-up's are."""

    def save(self, slot: Slot) -> None:
        """This state is to be saved and put back."""

    def follow(self, children: Collection[Any], *, private: bool = False) -> None:
        """These objects can be reached too. Changes to private ones are never results."""

    def mentions(self, attribute: str) -> bool:
        """Whether the code that has been reached so far uses an attribute of this name."""

    def edits_in_place(self) -> bool:
        """Whether that code assigns to an item, or has an augmented assignment such as ``+=``."""

    def reveal(self, value: object, label: str) -> None:
        """This object can be reached too, though no attribute leads to it. It is a result by itself."""

    def block(self, what: str, *, watched: bool = False, memory: MemoryKind | None = None) -> None:
        """The object cannot be restored. ``what`` is a noun: "a generator".

        Unless a slot is ``watched`` for it, every run that can reach it counts as having changed it.
        ``memory`` marks an object that is, or leads to, memory of that kind.
        """


Rule = Callable[[Any, Visitor], None]


def shared(value: object, visit: Visitor) -> None:
    """The rule for objects that never change, or that are safe to share as they are."""


def blocked(what: str, memory: MemoryKind | None = None) -> Rule:
    """Make a rule for objects that cannot be restored."""
    return lambda _, visit: visit.block(what, memory=memory)


def through(*names: str) -> Rule:
    """Make a rule for objects whose only state is in the objects that these attributes name."""
    return lambda value, visit: visit.follow([getattr(value, name, None) for name in names])


def attributes(value: object, visit: Visitor) -> None:
    """The rule for the part of any object that lives in its ``__dict__`` and ``__slots__``."""
    if (namespace := instance_dict(value)) is not None:
        visit.save(Attributes(namespace, type(value)))
        visit.follow(list(namespace.values()))
    if descriptors := list(member_slots(type(value))):
        fields = Fields(value, descriptors)
        visit.save(fields)
        visit.follow(fields.read())
