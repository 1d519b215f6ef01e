"""Loading the adapters that other distributions declare, and keeping their errors from breaking a check."""

import os
import sys
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Set
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any

from perfnb.adapters._base import Adapter
from perfnb.model.exceptions import described
from perfnb.model.live_text import as_live
from perfnb.state.allocator import Allocator
from perfnb.state.slots import Slot
from perfnb.state.visitor import Rule, Visitor, blocked

GROUP = "perfnb.adapters"


def declared() -> Mapping[str, Any]:
    """The group's entry points, by top-level package."""
    return _declared(tuple(sys.path))


@cache
def _declared(folders: tuple[str, ...]) -> dict[str, Any]:
    if not any(map(_mentions_group, folders)):  # parsing every distribution's metadata takes far longer
        return {}
    from importlib.metadata import distributions

    found: dict[str, Any] = {}
    for distribution in distributions():
        with suppress(Exception):  # another distribution's malformed metadata
            found = {each.name: each for each in distribution.entry_points.select(group=GROUP)} | found
    return found


@cache
def _mentions_group(folder: str) -> bool:
    with suppress(OSError):
        for name in os.listdir(folder or "."):
            if name.endswith((".dist-info", ".egg-info")):
                with suppress(OSError), open(os.path.join(folder, name, "entry_points.txt"), "rb", 0) as file:
                    if GROUP.encode() in file.read():
                        return True
    return False


class Plugin(Adapter):
    """Wraps a third party's adapter. After its first error, its library is treated as unknown."""

    def __init__(self, package: str, entry_point: Any) -> None:
        super().__init__(package)
        self.fault: str | None = None
        self._name = entry_point.value
        self._inner = Adapter(package)
        self._attempt(partial(self._load, entry_point))
        self.fault = self.fault and as_live(self.fault)  # loading it touches no data

    def _load(self, entry_point: Any) -> None:
        cls = entry_point.load()
        if not (isinstance(cls, type) and issubclass(cls, Adapter)):
            raise TypeError("it is not a subclass of perfnb.Adapter")
        self._inner = inner = cls(self.package)
        members = {name: self._member(inner, name, default) for name, default in vars(Adapter).items()}
        vars(self).update((name, member) for name, member in members.items() if member is not None)
        vars(self)["dependencies"] = (*inner.dependencies, cls.__module__.partition(".")[0])  # its wrappers
        vars(self)["rules"] = {key: self._contained(rule) for key, rule in inner.rules.items()}

    def _member(self, inner: Adapter, name: str, default: Any) -> object:
        """The inner adapter's table or method, or ``None`` where this class has its own."""
        if name.startswith("_") or name in vars(Plugin) or name == "library":
            return None
        if callable(default):
            return partial(self._ask, name)
        value = getattr(inner, name)
        if isinstance(value, str):
            raise TypeError(f"{name} is a string, and not a collection")
        return type(default)(value)

    def _attempt(self, call: Callable[[], Any], otherwise: Any = None) -> Any:
        try:
            return call()
        except MemoryError:
            raise
        except Exception as error:
            self.fault = self.fault or f"{self._name} failed with {described(error)}"
            vars(self).update(rules={}, converters={}, dependencies=(), companions=(), survives_fork=True)
            return otherwise

    def _ask(self, name: str, *args: Any) -> Any:
        def call() -> Any:
            answer = getattr(self._inner, name)(*args)
            if isinstance(answer, Iterator | list | tuple) and name != "before_run":
                return [_ContainedSlot(item, self) if isinstance(item, Slot) else item for item in answer]
            return answer

        answer = None if self.fault else self._attempt(call)
        return getattr(Adapter(self.package), name)(*args) if self.fault and name != "fill" else answer

    def _contained(self, rule: Rule) -> Rule:
        def contained(value: Any, visit: Visitor) -> None:
            self._attempt(lambda: rule(value, _ContainedVisitor(visit, self)))
            if self.fault:
                visit.block(self._object_words)

        return contained

    @property
    def _object_words(self) -> str:
        return f"an object of {self.package}, whose adapter {self.fault}"

    @property
    def _clauses(self) -> list[str]:
        return [f"it uses {self.package}, whose adapter {self.fault}"] if self.fault else []

    def default_rule(self, cls: type) -> Rule | None:
        rule = self._ask("default_rule", cls)
        return blocked(self._object_words) if self.fault else rule and self._contained(rule)

    def hazards(self, used: Set[str], imported_before: Container[str]) -> list[str]:
        found = self._ask("hazards", used, imported_before)
        if self.package not in used:
            return list(found)
        # An error here must show before anything runs.
        for item in (*self.settings(), *self.random_streams(frozenset())):
            if isinstance(item, Slot):
                item.read()
        with ExitStack() as undo:
            self.make_guard(lambda reason: None)(undo)
        return [*found, *self._clauses]

    def make_guard(self, stop: Callable[[str], None]) -> Callable[[ExitStack], None]:
        install = self._ask("make_guard", stop)
        return lambda undo: self._attempt(partial(install, undo))

    def waiters(self) -> Collection[Callable[[], None]]:
        return [partial(self._attempt, wait) for wait in self._ask("waiters")]

    def allocator(self) -> Allocator | None:
        """The inner adapter's allocator.

        If it gives none, or has failed, its native memory counts as unseen.
        """
        inner = self._ask("allocator")
        if self.fault or type(self._inner).allocator is Adapter.allocator:
            return Allocator(lambda: False)
        if inner is None:
            return None

        def watch(undo: ExitStack) -> Callable[[], int]:
            own = ExitStack()
            undo.callback(self._attempt, own.close)
            read = self._attempt(lambda: inner.watch(own))
            return partial(self._attempt, lambda: int(read()), 0)

        release = partial(self._attempt, lambda: bool(inner.release()), False)
        return Allocator(release, watch if getattr(inner, "watch", None) else None)


class _ContainedVisitor:
    def __init__(self, visit: Visitor, plugin: Plugin) -> None:
        self._visit, self._plugin = visit, plugin

    def save(self, slot: Slot) -> None:
        contained = _ContainedSlot(slot, self._plugin)
        contained.read()  # a fault must show before anything runs
        self._visit.save(contained)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._visit, name)


class _ContainedSlot(Slot):
    """Wraps a third party's slot. One that raises counts as irreversibly changed."""

    __slots__ = ("_inner", "_plugin", "is_data", "obstacle_memory")

    def __init__(self, inner: Slot, plugin: Plugin) -> None:
        super().__init__(inner.target)
        self._inner, self._plugin = inner, plugin
        self.is_data, self.obstacle_memory = inner.is_data, inner.obstacle_memory

    @property
    def nbytes(self) -> int:
        return int(self._plugin._attempt(lambda: self._inner.nbytes, 0))

    def read(self) -> Any:
        return self._plugin._attempt(self._inner.read, self)

    def holds(self, state: Any) -> bool:
        return state is self or bool(self._plugin._attempt(partial(self._inner.holds, state)))

    def obstacle(self, state: Any) -> str | None:
        found: str | None = self._plugin._attempt(partial(self._inner.obstacle, state))
        return f"{self._plugin._object_words}," if self._plugin.fault else found

    def write(self, state: Any) -> None:
        self._inner.write(state)  # the snapshot reports a write that fails

    def repair(self, state: Any) -> None:
        self._plugin._attempt(partial(self._inner.repair, state))

    def only_warmed(self, state: Any) -> bool:
        return bool(self._plugin._attempt(partial(self._inner.only_warmed, state)))
