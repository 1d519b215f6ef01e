"""Finding all the state that some code can reach, starting from the names that it mentions."""

from __future__ import annotations

import builtins
import gc
import sys
from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from perfnb import adapters
from perfnb.model.reasons import Kind, MemoryKind, Reason
from perfnb.sandbox import caches, origin, patches, workers
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.hazards import hazards
from perfnb.sandbox.rules import has_own_rule, rule_for
from perfnb.sandbox.trust import NAMED, Holders, Trust, library_of, module_name, namespace_name
from perfnb.sandbox.walk_limits import Forecast
from perfnb.state.layout import ATOMS, class_keys
from perfnb.state.slots import (
    MISSING,
    Binding,
    ClassAttributes,
    Fields,
    FunctionAttributes,
    Items,
    Mapping,
    NewNames,
    Slot,
)
from perfnb.state.visitor import Rule

MAX_OBJECTS = 1_000_000

SETTINGS = "a process-wide setting"

_ANY_NAME = frozenset({"eval", "exec", "globals"})
_SHELL_NAMES = frozenset({"In", "Out", "exit", "quit", "get_ipython", "open"})
_SETTERS = frozenset({"delattr", "setattr"})
_STRUCTURE = frozenset({"__bases__", "__class__", "__code__", "__defaults__", "__kwdefaults__"})
_UNDER_TEST = "the function"
_CELL_CONTENTS = vars(CellType)["cell_contents"]


class Root(NamedTuple):
    """A name under which the user knows some state. Changes under a public root are results."""

    label: str
    get: Callable[[], Any]
    public: bool = True


_NO_ROOT = Root("", lambda: None, public=False)


class Walk:
    """Breadth first, so that each object is credited to the nearest name. It copies nothing."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.roots: list[Root] = []
        """The root of each slot."""
        self.blockers: dict[Reason, bool] = {}
        """Why the code cannot be rerun, and for each reason whether a run may make a change unseen."""
        self.too_large = False
        self.is_short_of_memory = False
        """Whether that is why it is ``too_large``."""
        self._forecast = Forecast(MAX_OBJECTS)
        self.attributes: set[str] = set()
        self.strings: set[str] = set()
        self.libraries: set[str] = set()
        """The installed modules and functions that the code refers to."""
        self.named: dict[str, Root] = {}
        self._bindings: dict[tuple[int, str], tuple[Binding, Root]] = {}
        self._seen: dict[int, object] = {}
        self._queues: tuple[deque[tuple[Any, Root, Holders]], ...] = (deque(), deque())
        self._rules: dict[type, Rule] = {}
        self._modules: list[tuple[ModuleType, Holders]] = []
        self._library_classes: list[type] = []
        self._imported_before = tuple(sys.modules)
        self._imports: set[str] = set()
        self._stored_attributes: set[str] = set()
        self._caches: list[tuple[Any, Root]] = []
        self._codes: set[CodeType] = set()
        self._classes: set[str] = set()
        """The classes of the reached objects, and their bases."""
        self._closures: set[str] = set()
        self._trust = Trust()
        self._holders = NAMED
        self._held: dict[int, Callable[[], object]] = {}
        """What is trusted only because a library holds it, and how to judge it if the user names it too."""
        self._packages: set[str] = set()
        self._patch_names: dict[str, set[str]] = {}
        self._whole_modules: set[int] = set()
        self._root = _NO_ROOT
        self._current = 0
        self._covered: Container[int] = ()
        self._reveals: Callable[[Any], bool] = lambda value: True

    def beyond(self, reveals: Callable[[Any], bool]) -> Walk:
        """A walk that stops at whatever this one has reached. ``reveals`` picks among unnamed objects."""
        walk = Walk()
        walk._covered, walk._reveals = self._seen, reveals
        walk.attributes |= self.attributes
        return walk

    def reached(self) -> Iterable[Any]:
        return self._seen.values()

    def binds(self, binding: Binding) -> bool:
        return (id(binding.target), binding.name) in self._bindings

    def add_code(self, code: CodeType, scope: dict[str, Any], overwritten: Collection[str] = ()) -> None:
        """``overwritten`` names are assigned before they are read, so their old values do not matter."""
        names = mentions(code)
        self._codes.add(code)
        self.attributes.update(names.attributes, names.strings if "getattr" in names.loads else ())
        self.strings.update(names.strings)
        self._stored_attributes.update(names.stored_attributes)
        if not _SETTERS.isdisjoint(names.loads):
            self._stored_attributes.update(filter(str.isidentifier, names.strings))
        for name in names.imports:
            with suppress(ImportError):  # as the statement itself will raise
                self._imports.add(resolve_name(name, scope.get("__package__")))
        if any(name.endswith(".*") for name in names.imports):
            self.attributes.update(names.loads)
        self._whole_modules.update(
            id(scope[name]) for name in names.whole_loads if origin.is_module(scope.get(name))
        )
        loads = [name for name in names.loads if name not in overwritten]
        if not _ANY_NAME.isdisjoint(loads) or any(name.endswith(".*") for name in names.imports):
            self.add_slot(NewNames(scope), "the notebook's names")
        if not _ANY_NAME.isdisjoint(loads):
            loads += (name for name in scope if not name.startswith("_") and name not in _SHELL_NAMES)
        if "vars" in loads or "locals" in loads:  # as in `locals()["name"]`
            loads += (text for text in names.strings if text in scope)
        texts = [*names.strings, *(value for name in loads if type(value := scope.get(name)) is str)]
        loads += sorted(adapters.variables_in(texts) & scope.keys())
        for name in names.stores:
            self._bind(scope, name, read=False).is_stored = True
        for name in loads:
            if name in scope or name in names.stores or not hasattr(builtins, name):
                self._bind(scope, name, read=True)
            else:
                self.libraries.add(f"builtins.{name}")
                self._trust.note("builtins", name)
                value = getattr(builtins, name)  # the user may have put it there
                if name == "get_ipython" or not callable(value) or _is_users_code(value):
                    self.add_object(value, name)

    def add_object(self, value: object, label: str, *, public: bool = False) -> None:
        self._queue(value, Root(label, lambda: value, public))

    def add_callable(self, function: object) -> None:
        """A function under test. What it is bound to or closes over are its inputs."""
        if isinstance(function, partial):
            arguments = {**{f"args[{i}]": item for i, item in enumerate(function.args)}, **function.keywords}
            for label, value in arguments.items():
                self.add_object(value, label, public=True)
            self.add_callable(function.func)
            return
        if not isinstance(owner := getattr(function, "__self__", None), ModuleType | type(None)):
            self.add_object(owner, "self", public=True)
        self.add_object(function, _UNDER_TEST, public=not isinstance(function, FunctionType))

    def add_slot(self, slot: Slot, label: str) -> None:
        self.slots.append(slot)
        self.roots.append(Root(label, slot.read, public=False))

    def run(self) -> None:
        """Visit all that has been added. It can run again later, to pick up what has appeared since."""
        for cache, root in self._caches:
            self._root, self._holders = root, NAMED
            self._follow_cache(cache)
        while not self.too_large:
            while not self.too_large and (queue := self._queues[0] or self._queues[1]):
                value, self._root, self._holders = queue.popleft()
                self._visit(value)
            self._holders = NAMED
            self._visit_modules()
            self._visit_patches()
            if not any(self._queues):
                break
        self.blockers |= dict.fromkeys(self._hidden_state(), True)

    def _hidden_state(self) -> Iterator[Reason]:
        """The blockers that show only in what has been reached as a whole."""
        yield from hazards(self.libraries | self._packages, self.attributes, self._imported_before)
        yield from workers.hidden_state(self.libraries, self.attributes, self.strings, self._classes)
        for cache, root in self._caches:
            if caches.depends_on_changes(cache, self._codes):
                yield Reason(
                    Kind.HOLDS_UNSAVABLE, _shown(root), "a cache of results that depend on what it changes"
                )
        for name in sorted(_STRUCTURE & self._stored_attributes):
            yield Reason(Kind.UNKNOWN_LIBRARY, name)
        yield from self._trust.blockers(self.attributes)

    def follow_rebound_names(self) -> None:
        """Also reach what the input names hold now."""
        for binding, _ in list(self._bindings.values()):
            self._bind(binding.target, binding.name, read=binding.is_input)

    def binding(self, scope: dict[str, Any], name: str) -> Binding:
        return self._bind(scope, name, read=False)

    def close(self) -> None:
        """Let go of the user's objects now, and not at some later garbage collection."""
        self.slots, self.roots, self.named, self._bindings = [], [], {}, {}
        self._seen, self._covered, self._queues = {}, (), (deque(), deque())
        self._rules, self._modules, self._library_classes, self._caches = {}, [], [], []
        self._root, self._held = _NO_ROOT, {}

    # What rules may say: the Visitor protocol.

    def save(self, slot: Slot) -> None:
        self.slots.append(slot)
        self.roots.append(self._root)

    def follow(self, children: Collection[Any], *, private: bool = False) -> None:
        if ATOMS.issuperset(map(type, children)):
            return
        waiting = (value for queue in self._queues for value, _, _ in queue)
        if self.too_large or not self._forecast.admits(children, waiting, self._seen):
            self.too_large = True
            return
        root = self._root._replace(public=False) if private else self._root
        queue = self._queues[not root.public]
        queue.extend((child, root, self._holders) for child in children if type(child) not in ATOMS)

    def mentions(self, attribute: str) -> bool:
        return attribute in self.attributes

    def reveal(self, value: object, label: str) -> None:
        if not self._reveals(value):
            return
        scopes = {id(binding.target): binding.target for binding, _ in self._bindings.values()}
        names = (name for scope in scopes.values() for name, held in list(scope.items()) if held is value)
        self.add_object(value, next((name for name in names if not name.startswith("_")), label), public=True)

    def block(self, what: str, *, watched: bool = False, memory: MemoryKind | None = None) -> None:
        direct = self._root.get() is self._seen[self._current]
        kind = Kind.IS_UNSAVABLE if direct else Kind.HOLDS_UNSAVABLE
        self.blockers[Reason(kind, _shown(self._root), what, memory=memory)] = not watched

    # The kinds of object that lead to more names.

    def _queue(self, value: object, root: Root, holders: Holders = NAMED) -> None:
        if type(value) not in ATOMS:
            self._queues[not root.public].append((value, root, holders))

    def _bind(self, scope: dict[str, Any], name: str, *, read: bool) -> Binding:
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
            value = binding.read()
            if value is not MISSING and (id(value) not in self._seen or id(value) in self._held):
                self._queue(value, root)
        return binding

    def _visit(self, value: Any) -> None:
        self._current = id(value)
        if self._current in self._seen or self._current in self._covered:
            if self._current in self._held and not self._holders:
                self._held.pop(self._current)()
            return
        self._seen[self._current] = value  # held, so that no id is reused
        self.too_large = len(self._seen) > MAX_OBJECTS
        cls = type(value)
        rule = self._rules.get(cls)
        if rule is None:
            rule = self._rules[cls] = self._own_rule(cls) or self._instance_rule(cls)
        try:
            rule(value, self)
        except MemoryError:
            self.too_large = self.is_short_of_memory = True
        except Exception as error:  # a half-built or closed object, or a library that has changed
            self.block(f"a {cls.__qualname__} that cannot be inspected ({type(error).__name__})")

    def _own_rule(self, cls: type) -> Rule | None:
        if cls is FunctionType:
            return lambda function, _: self._function(function)
        if issubclass(cls, type):
            return lambda value, _: self._class(value)
        if issubclass(cls, ModuleType):
            return lambda module, _: self._module(module)
        if cls.__name__ == "_lru_cache_wrapper":
            return lambda cache, _: self._cache(cache)
        if origin.is_native_function(cls):
            return lambda function, _: self._native_function(function)
        return None

    def _instance_rule(self, cls: type) -> Rule:
        """The class's rule, after judging the package that it comes from."""
        rule, is_users = rule_for(cls), origin.is_users_class(cls)
        package, has_workers = module_name(cls).partition(".")[0], workers.has_workers(cls)
        self._classes.update(class_keys(cls))
        library = None if is_users else library_of(package)
        is_known = is_users or has_own_rule(cls) or Trust().note_class(cls, NAMED)
        if is_users:
            self._queue(cls, self._root)
        elif is_known:
            self._trust.note(library or (package if package in sys.stdlib_module_names else "builtins"))
            self._packages.add(library or "")
        if is_known and not (is_users or library or has_workers):
            return rule

        def judged(value: Any, _: object) -> None:
            if has_workers and has_workers(value):
                self.blockers[Reason(Kind.WORKER_PROCESSES, package)] = True
            if not is_known:
                self._judge(partial(self._trust.note_class, cls))
            if is_users:
                self._holders = NAMED
            elif library and library not in self._holders:
                self._holders |= {library}
            rule(value, self)

        return judged

    def _judge(self, note: Callable[[Holders], bool]) -> None:
        """Judge the object that is being visited."""
        if note(self._holders) and self._holders:
            self._held[self._current] = partial(note, NAMED)

    def _judge_code(self, namespace: dict[str, Any], name: str = "") -> None:
        module = namespace_name(namespace)
        self._judge(partial(self._trust.note, module, name))
        self._packages.add(library_of(module.partition(".")[0]) or "")

    def _function(self, function: FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if not origin.is_users_namespace(function.__globals__):
            # A library's wrapper, such as a decorator's: look only for the user's code inside it.
            self.libraries.add(f"{function.__module__}.{function.__name__}")
            self._judge_code(function.__globals__, function.__name__)
            inside = [Fields(cell, [_CELL_CONTENTS]).read()[0] for cell in cells.values()]
            self.follow([item for item in inside if _is_users_code(item)], private=True)
            self.follow(
                [getattr(function, "__wrapped__", None), vars(function).get("registry")], private=True
            )
            return
        self._holders = NAMED
        self.add_code(function.__code__, function.__globals__)
        self.follow([function.__defaults__, function.__kwdefaults__, *vars(function).values()], private=True)
        outer = self._root
        self._root = outer._replace(public=False)
        self.save(FunctionAttributes(vars(function)))
        for name, cell in cells.items():
            if id(cell) not in self._seen:
                self._seen[id(cell)] = cell
                slot = Fields(cell, [_CELL_CONTENTS])
                # A helper's closure is its own affair, such as a memo; the function under test's is input.
                public = outer.label == _UNDER_TEST or (outer.public and outer.label in self._closures)
                self._root = Root(name, partial(_first_field, slot), public and not name.startswith("_"))
                self._closures.add(name)
                self.named.setdefault(name, self._root)
                self.save(slot)
                self.follow(slot.read())
        self._root = outer

    def _native_function(self, function: Any) -> None:
        owner, namespace = getattr(function, "__self__", None), origin.native_namespace(function)
        if namespace and not origin.is_users_namespace(namespace):
            self._judge_code(namespace, function.__name__)
        if isinstance(owner, ModuleType):
            self.libraries.add(f"{owner.__name__}.{function.__name__}")
        elif type(owner).__module__.startswith("pybind11"):  # its record of a plain function
            self.libraries.update(() if self._holders else [f"{function.__module__}.{function.__name__}"])
        else:
            if adapters.owner(type(owner)):  # an adapter's guard cannot wrap a method that is bound already
                self.libraries.add(f"{next(class_keys(type(owner)))}.{function.__name__}")
            self.follow([owner])

    def _class(self, cls: type) -> None:
        if not origin.is_users_class(cls):
            self.libraries.add(f"{cls.__module__}.{cls.__name__}")
            self._library_classes += [] if origin.is_native_class(cls) else [cls]
            self._judge(partial(self._trust.note_class, cls))
            self._packages.add(library_of(module_name(cls).partition(".")[0]) or "")
            return
        self._holders = NAMED
        slot = ClassAttributes(cls)
        self._root = Root(cls.__name__, partial(_class_data, slot))
        self.save(slot)
        self.follow([*slot.read().values(), *cls.__bases__, type(cls)])

    def _module(self, module: ModuleType) -> None:
        self._modules.append((module, self._holders))
        if not origin.is_users_module(module):
            self.libraries.add(str(origin.module_namespace(module).get("__name__")))
            self._judge_code(origin.module_namespace(module))

    def _visit_modules(self) -> None:
        """Of a module's globals, only those that some reached code mentions can be reached."""
        for name in sorted(self._imports):
            module = sys.modules.get(name)
            if module is not None and (id(module) not in self._seen or id(module) in self._held):
                self.add_object(module, name)
            if module is None and name not in self.libraries:
                self.libraries.add(name)
                self._trust.note_import(name)
        for module, outer in self._modules:
            namespace = origin.module_namespace(module)
            if origin.is_users_module(module):
                starred = (
                    f"{namespace.get('__name__')}.*" in self._imports or id(module) in self._whole_modules
                )
                for name in [name for name in namespace if starred or name in self.attributes]:
                    if not name.startswith("__"):
                        self._bind(namespace, name, read=True)
            else:
                holders = outer | {origin.package_of(namespace)}
                for name in self.attributes & namespace.keys():
                    self._library_attribute(None if name.startswith("__") else namespace[name], holders)
            for name in self._stored_attributes:  # `module.name = ...` works on installed modules too
                self._bind(namespace, name, read=False).is_input = True
        while self._stored_attributes and self._library_classes:  # as does `Class.name = ...`
            self.add_slot(ClassAttributes(self._library_classes.pop()), SETTINGS)

    def _visit_patches(self) -> None:
        """What others have added to a library's classes is reached by its name alone."""
        for package in sorted(self._packages - {""}):
            looked_up = self._patch_names.setdefault(package, set())
            names = self.attributes - looked_up
            looked_up |= names
            for code in patches.added_code(package, names) if names else ():
                if id(code) not in self._seen and id(code) not in self._covered:
                    self._queue(code, Root(code.__name__, lambda: None, public=False), frozenset({package}))

    def _cache(self, cache: Any) -> None:
        """A functools cache stays warm, but the values that it hands out can be changed like any other."""
        self._root = self._root._replace(public=False)
        self.follow([cache.__wrapped__])
        if _is_users_code(cache):
            self._caches.append((cache, self._root))
            self._follow_cache(cache)

    def _follow_cache(self, cache: Any) -> None:
        # The wrapper refers to its table, and where it is bounded, to each key and value directly.
        held = [item for item in gc.get_referents(cache) if item is not vars(cache)]
        table = max((i for i, item in enumerate(held) if type(item) is dict), default=None)
        if table is not None:
            values = [value for value in held.pop(table).values() if "lru_list" not in type(value).__name__]
            self.follow([item for item in (*held, *values) if not isinstance(item, type)])

    def _library_attribute(self, value: Any, holders: Holders) -> None:
        """An installed package's internals stay warm, but what the code reaches by name is state too."""
        if id(value) in self._seen or id(value) in self._covered or value is sys.modules:
            return
        is_patch = isinstance(value, FunctionType) and origin.package_of(value.__globals__) not in holders
        if is_patch or isinstance(value, ModuleType | type):
            self._queue(value, Root(SETTINGS, lambda: value, public=False), holders)
        elif isinstance(value, list | dict):  # such as sys.argv and rcParams
            self._seen[id(value)] = value
            self.add_slot(Items(value, list) if isinstance(value, list) else Mapping(value), SETTINGS)


def _shown(root: Root) -> str:
    return "" if root.label == _UNDER_TEST else root.label


def _is_users_code(value: object) -> bool:
    function = getattr(value, "__wrapped__", value) if callable(value) else None
    if isinstance(function, FunctionType):
        return origin.is_users_namespace(function.__globals__)
    return origin.is_users_class(value if isinstance(value, type) else type(value))


def _first_field(slot: Fields) -> Any:
    return slot.read()[0]


def _class_data(slot: ClassAttributes) -> dict[str, Any]:
    return {name: value for name, value in slot.read().items() if not hasattr(value, "__get__")}
