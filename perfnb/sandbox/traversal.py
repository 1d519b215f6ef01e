"""Visiting objects once each, and crediting the state that rules find to the nearest name."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Container
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from perfnb.model.reasons import Kind, MemoryKind, Reason
from perfnb.sandbox.copy_budget import require_room
from perfnb.sandbox.reached_code import ReachedCode
from perfnb.sandbox.trust import NAMED, Holders
from perfnb.sandbox.walk_limits import MEMBER_BYTES, Forecast
from perfnb.state.groups import CONTAINERS, Group, grouped, sort_out
from perfnb.state.layout import ATOMS, without_atoms
from perfnb.state.slots import MISSING, Binding, Slot
from perfnb.state.visitor import Rule, attributes

MAX_OBJECTS = 1_000_000
_MIN_BATCH = 1000
"""From this many objects on, small containers are saved in groups."""

SETTINGS = "a process-wide setting"
UNDER_TEST = "the function"


class Root(NamedTuple):
    """A name under which the user knows some state. Changes under a public root are results."""

    label: str
    get: Callable[[], Any]
    public: bool = True

    @property
    def shown(self) -> str:
        """The root's name, as a reason shows it."""
        return "" if self.label == UNDER_TEST else self.label


_NO_ROOT = Root("", lambda: None, public=False)


class _Batch(list[Any]):
    """Many objects that take one place in the queue."""


class Traversal:
    """Visits objects breadth first, public roots before private ones.

    It is the ``Visitor`` that rules are given.
    """

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.roots: list[Root] = []
        """The root of each slot."""
        self.named: dict[str, Root] = {}
        self.blockers: dict[Reason, bool] = {}
        """Why the code cannot be rerun, and for each reason whether a run may make a change unseen."""
        self.too_large = False
        self.is_short_of_memory = False
        """Whether it is ``too_large`` because of a lack of memory."""
        self.makes_groups = True
        self.is_remade = False
        self.code = ReachedCode()
        self.root, self.holders = _NO_ROOT, NAMED
        """How the object that is being visited was reached. What it leads to inherits them."""
        self._forecast = Forecast(MAX_OBJECTS)
        self._bindings: dict[tuple[int, str], tuple[Binding, Root]] = {}
        self._seen: dict[int, object] = {}
        self._queues: tuple[deque[tuple[Any, Root, Holders]], ...] = (deque(), deque())
        self._rules: dict[type, Rule] = {}
        self._held: dict[int, Callable[[], object]] = {}
        """Objects trusted only because a library holds them, and how to judge each if the user names it."""
        self._current = 0
        self._covered: Container[int] = ()
        self._reveals: Callable[[Any], bool] = lambda value: True

    def close(self) -> None:
        """Let go of the user's objects now, and not at some later garbage collection."""
        self.slots, self.roots, self.named, self._bindings = [], [], {}, {}
        self._seen, self._covered, self._queues = {}, (), (deque(), deque())
        self._rules, self.root, self._held = {}, _NO_ROOT, {}

    # What has been reached.

    def reached(self) -> Collection[Any]:
        return self._seen.values()

    def has_reached(self, value: object) -> bool:
        return id(value) in self._seen or id(value) in self._covered

    def is_open(self, value: object) -> bool:
        """Whether naming the object would add anything: it is new, or was trusted only for its holder."""
        return id(value) not in self._seen or id(value) in self._held

    def binds(self, binding: Binding) -> bool:
        return (id(binding.target), binding.name) in self._bindings

    # Adding to it.

    def add_object(self, value: object, label: str, *, public: bool = False) -> None:
        self.queue(value, Root(label, lambda: value, public))

    def add_slot(self, slot: Slot, label: str) -> None:
        self.slots.append(slot)
        self.roots.append(Root(label, slot.read, public=False))

    def queue(self, value: object, root: Root, holders: Holders = NAMED) -> None:
        if type(value) not in ATOMS:
            self._queues[not root.public].append((value, root, holders))

    def take(self, value: object) -> bool:
        """Count the object as visited, for a caller that saves it itself. Returns whether it was new."""
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new

    def binding(self, scope: dict[str, Any], name: str, *, read: bool = False) -> Binding:
        """The slot of a name. If code can ``read`` it, what it holds is reached too."""
        key = id(scope), name
        if key not in self._bindings:
            binding = Binding(scope, name)
            root = Root(name, binding.read, public=not name.startswith("_"))
            self._bindings[key] = binding, root
            self.named.setdefault(name, root)
            self.slots.append(binding)
            self.roots.append(root)
        binding, root = self._bindings[key]
        if read:
            binding.is_input = True
            if (value := binding.read()) is not MISSING and self.is_open(value):
                self.queue(value, root)
        return binding

    def follow_rebound_names(self) -> None:
        """Also reach what the input names hold now."""
        for binding, _ in list(self._bindings.values()):
            self.binding(binding.target, binding.name, read=binding.is_input)

    def ungroup(self) -> None:
        """Give each container its own slot before saving, so that any one of them can be left out."""
        self.makes_groups = False
        for index, group in enumerate(list(self.slots)):
            if isinstance(group, Group):
                self.slots[index], *rest = group.members()
                self.slots += rest
                self.roots += [self.roots[index]] * len(rest)

    def judge(self, note: Callable[[Holders], bool]) -> None:
        """Judge the object that is being visited. ``note`` returns whether it is known."""
        if note(self.holders) and self.holders:
            self._held[self._current] = partial(note, NAMED)

    # The Visitor protocol, which rules call.

    def save(self, slot: Slot) -> None:
        self.slots.append(slot)
        self.roots.append(self.root)

    def follow(self, children: Collection[Any], *, private: bool = False) -> None:
        if ATOMS.issuperset(map(type, children)):
            return
        is_batch = self.makes_groups and len(children) >= _MIN_BATCH
        # Visiting a batch that is within the limit takes about as long as looking ahead would.
        if not is_batch or len(children) + len(self._seen) > MAX_OBJECTS:
            self._look_ahead(children)
        if self.too_large:
            return
        root = self.root._replace(public=False) if private else self.root
        queue = self._queues[not root.public]
        if is_batch:
            require_room(len(children) * MEMBER_BYTES)
            queue.append((_Batch(without_atoms(children)), root, self.holders))
        else:
            queue.extend((child, root, self.holders) for child in children if type(child) not in ATOMS)

    def mentions(self, attribute: str) -> bool:
        return attribute in self.code.attributes

    def edits_in_place(self) -> bool:
        return self.code.has_in_place_syntax

    def reveal(self, value: object, label: str) -> None:
        if not self._reveals(value):
            return
        scopes = {id(binding.target): binding.target for binding, _ in self._bindings.values()}
        names = (name for scope in scopes.values() for name, held in list(scope.items()) if held is value)
        self.add_object(value, next((name for name in names if not name.startswith("_")), label), public=True)

    def block(self, what: str, *, watched: bool = False, memory: MemoryKind | None = None) -> None:
        direct = self.root.get() is self._seen[self._current]
        kind = Kind.IS_UNSAVABLE if direct else Kind.HOLDS_UNSAVABLE
        self.blockers[Reason(kind, self.root.shown, what, memory=memory)] = not watched

    # Visiting.

    def _visit_queued(self, rule_for: Callable[[type], Rule]) -> None:
        while not self.too_large and (queue := self._queues[0] or self._queues[1]):
            value, self.root, self.holders = queue.popleft()
            if type(value) is _Batch:
                self._visit_batch(value, rule_for)
            else:
                self._visit(value, rule_for)
        self.holders = NAMED

    def plain_instance(self, value: object, _: object) -> None:
        """The rule for an object of the user's class, all of whose state is in its ``__dict__``."""
        self.holders = NAMED
        attributes(value, self)

    def _look_ahead(self, children: Collection[Any]) -> None:
        queued = (value for queue in self._queues for value, _, _ in queue)
        waiting = chain.from_iterable(each if type(each) is _Batch else (each,) for each in queued)
        self.too_large = self.too_large or not self._forecast.admits(children, waiting, self._seen)

    def _visit_batch(self, objects: _Batch, rule_for: Callable[[type], Rule]) -> None:
        """Visit a batch's small containers and plain instances in bulk, and queue its other objects next."""
        holders = self.holders

        def is_plain(value: object) -> bool:
            if self.has_reached(value) and type(value) not in CONTAINERS:
                return False
            if (cls := type(value)) not in self._rules:  # choosing a rule also notes the class
                self._rules[cls] = rule_for(cls)
            return cls in CONTAINERS or self._rules[cls] == self.plain_instance

        try:
            small, rest = sort_out(objects, is_plain)
            self._look_ahead(rest)
            for cls, values in small.items():
                groups, children = grouped(cls, self._take_all(values))
                self.slots += groups
                self.roots += [self.root] * len(groups)
                self.holders = holders if cls in CONTAINERS else NAMED
                self.follow(children)
        except MemoryError:
            self.too_large = self.is_short_of_memory = True
            return
        self._queues[not self.root.public].extendleft((each, self.root, holders) for each in rest[::-1])

    def _take_all(self, values: list[Any]) -> list[Any]:
        """Count them as visited, and return those that were new."""
        fresh = dict(zip(map(id, values), values, strict=True))
        for known in filter(None, (self._seen, self._covered)):
            for key in list(filter(known.__contains__, fresh)):
                del fresh[key]
        self._seen.update(fresh)
        self.too_large |= len(self._seen) > MAX_OBJECTS
        return list(fresh.values())

    def _visit(self, value: Any, rule_for: Callable[[type], Rule]) -> None:
        self._current = id(value)
        if self._current in self._seen or self._current in self._covered:
            if self._current in self._held and not self.holders:
                self._held.pop(self._current)()
            return
        self._seen[self._current] = value  # held, so that no id is reused
        self.too_large = len(self._seen) > MAX_OBJECTS
        cls = type(value)
        rule = self._rules.get(cls)
        if rule is None:
            rule = self._rules[cls] = rule_for(cls)
        try:
            rule(value, self)
        except MemoryError:
            self.too_large = self.is_short_of_memory = True
        except Exception as error:  # a half-built or closed object, or a library that has changed
            self.block(f"a {cls.__qualname__} that cannot be inspected ({type(error).__name__})")
