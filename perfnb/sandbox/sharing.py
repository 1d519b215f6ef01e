"""Finding the state that a thread, a task or a callback may change while we put it back."""

import gc
import sys
import threading
from collections.abc import Callable, Iterable
from contextvars import Context
from functools import lru_cache
from itertools import chain
from types import (
    AsyncGeneratorType,
    CodeType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    ModuleType,
    TracebackType,
)
from typing import Any, NamedTuple

from perfnb import adapters
from perfnb.collect.threads import independent_threads, is_housekeeping_module, serves_pool
from perfnb.sandbox import background
from perfnb.sandbox.origin import is_users_class, is_users_namespace
from perfnb.sandbox.traversal import SETTINGS
from perfnb.sandbox.walk import Walk
from perfnb.state.groups import Group
from perfnb.state.layout import ATOMS
from perfnb.state.slots import Binding, ClassAttributes, FunctionAttributes, Slot, Watched

_MAX_OBJECTS = 200_000
_DEAD_ENDS = (ModuleType, CodeType, FrameType, TracebackType, Context)
_FRAMES = {CoroutineType: "cr_frame", GeneratorType: "gi_frame", AsyncGeneratorType: "ag_frame"}
_LABEL = "background work"


class Sharing(NamedTuple):
    slots: set[int]
    """The indexes of the slots that something else can reach and change."""
    may_have_missed: bool
    """Whether something runs that could also get at a slot in a way that its code does not show."""


def find_sharing(walk: Walk) -> Sharing:
    """Find the slots that background code can change, by reading it: a change may be too rare to watch."""
    scopes = {id(slot.target): slot.target for slot in walk.slots if type(slot) is Binding}
    variables = [
        value for scope in scopes.values() if is_users_namespace(scope) for value in list(scope.values())
    ]
    background.run_pending_finalizers(variables)
    reach, handlers, frames = _Reach(), background.signal_handlers(), background.thread_frames()
    try:
        for frame in frames:
            if is_users_namespace(frame.f_globals):
                reach.code.add_code(frame.f_code, frame.f_globals)
            reach.add(background.local_values(frame))
        reach.add([*handlers, *background.loop_work(), *background.interpreter_callbacks(variables)])
        reach.run()
        may_have_missed = bool(handlers or reach.has_slots or independent_threads())
        if may_have_missed or reach.may_hold_member(walk):
            walk.ungroup()
        return Sharing(reach.slots_of(walk), may_have_missed)
    finally:
        reach.code.close()
        reach.objects.close()


class _Reach:
    """The objects reachable from some roots.

    A library's code is not read, so all that its objects hold counts.
    """

    def __init__(self) -> None:
        self.code = Walk()
        """The user's functions and classes, which are followed by the names that they mention."""
        self.objects = Walk()
        """The objects of libraries that have an adapter."""
        self.code.makes_groups = self.objects.makes_groups = False
        self._seen: dict[int, object] = {id(task := background.current_task()): task}
        self._rules: dict[type, Callable[[Any], Iterable[Any]]] = {}

    def add(self, values: list[Any]) -> None:
        seen, rules = self._seen, self._rules
        while values and len(seen) < _MAX_OBJECTS:
            value = values.pop()
            if (cls := type(value)) not in ATOMS and id(value) not in seen:
                seen[id(value)] = value
                values += (rules.get(cls) or rules.setdefault(cls, self._rule(cls)))(value)

    @property
    def has_slots(self) -> bool:
        return bool(self.code.slots or self.objects.slots)

    def run(self) -> None:
        self.code.run()
        self.objects.run()

    def may_hold_member(self, walk: Walk) -> bool:
        """Whether its objects may include a container in one of that walk's groups."""
        members = chain.from_iterable(slot.target for slot in walk.slots if isinstance(slot, Group))
        return not self._seen.keys().isdisjoint(map(id, members))

    def slots_of(self, walk: Walk) -> set[int]:
        places, held = (
            {_place(slot) for slot in each.slots if _can_change(slot)} for each in (self.code, self.objects)
        )
        is_unknown = len(self._seen) >= _MAX_OBJECTS or self.code.too_large or self.objects.too_large

        def is_shared(slot: Slot, label: str) -> bool:
            if isinstance(slot, Binding):
                return _place(slot) in places or _place(slot) in held
            is_held = _place(slot) in held or id(slot.storage) in self._seen or (is_unknown and slot.is_data)
            return (_place(slot) in places or (is_held and label != SETTINGS)) and _can_change(slot)

        return {index for index, slot in enumerate(walk.slots) if is_shared(slot, walk.roots[index].label)}

    def _rule(self, cls: type) -> Callable[[Any], Iterable[Any]]:
        if cls is dict:
            return _dict_items
        if cls is FunctionType:
            return self._function
        if cls in _FRAMES:
            return _suspended
        if _is_dead_end(cls):
            return _nothing
        if issubclass(cls, type):
            return self._class
        if issubclass(cls, threading.Thread):
            return _thread
        return gc.get_referents if cls.__module__ == "builtins" or not adapters.owner(cls) else self._adapted

    def _function(self, function: FunctionType) -> Iterable[Any]:
        if _is_housekeeping(function.__globals__):
            return ()
        if is_users_namespace(function.__globals__):
            self.code.add_object(function, _LABEL)
            return ()
        return function.__closure__, function.__defaults__, function.__kwdefaults__

    def _class(self, cls: type) -> Iterable[Any]:
        if is_users_class(cls):
            self.code.add_object(cls, _LABEL)
        return ()

    def _adapted(self, value: object) -> Iterable[Any]:
        """What an adapter says a value leads to.

        The garbage collector cannot see, for example, a view's base.
        """
        self.objects.add_object(value, _LABEL)
        return ()


@lru_cache(maxsize=512)
def _is_dead_end(cls: type) -> bool:
    return issubclass(cls, _DEAD_ENDS) or is_housekeeping_module(str(cls.__module__))


def _nothing(_: object) -> Iterable[Any]:
    return ()


def _dict_items(table: dict[Any, Any]) -> Iterable[Any]:
    """A dict's items, unless it is a module's globals, which are reached only by name."""
    return () if "__builtins__" in table or table is sys.modules else gc.get_referents(table)


def _suspended(value: Any) -> Iterable[Any]:
    frame = getattr(value, _FRAMES[type(value)])
    return () if frame is None or _is_housekeeping(frame.f_globals) else gc.get_referents(value)


def _thread(thread: threading.Thread) -> Iterable[Any]:
    """What a thread leads to.

    A pool's threads have their work in their frames, and not in their arguments.
    """
    skipped = ("_stderr", "_invoke_excepthook", "_started", *["_args"] * serves_pool(thread))
    return type(thread), *(value for name, value in list(vars(thread).items()) if name not in skipped)


def _is_housekeeping(namespace: dict[str, Any]) -> bool:
    return is_housekeeping_module(str(namespace.get("__name__")))


def _place(slot: Slot) -> tuple[int, str | None]:
    return id(slot.storage), slot.name if isinstance(slot, Binding) else None


def _can_change(slot: Slot) -> bool:
    """Whether sharing this slot matters.

    Calling the same function or class, or using the same lock, does not.
    """
    if isinstance(slot, Binding):
        return slot.is_stored
    return not isinstance(slot, ClassAttributes | FunctionAttributes | Watched)
