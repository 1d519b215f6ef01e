"""The rules for code, functions and classes, which lead on by the names that they mention."""

import builtins
import sys
from collections.abc import Collection, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from perfnb import adapters
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox import caches, origin, workers
from perfnb.sandbox.cached_objects import CachedObjects, contents
from perfnb.sandbox.module_rules import ModuleRules, judge_module
from perfnb.sandbox.reached_code import adds_any_name, names_read
from perfnb.sandbox.rules import has_own_rule, rule_for
from perfnb.sandbox.traversal import UNDER_TEST, Root, Traversal
from perfnb.sandbox.trust import NAMED, Trust, library_of, module_name
from perfnb.state.layout import class_keys, entry_for, member_slots
from perfnb.state.slots import ClassAttributes, Fields, FunctionAttributes, NewNames
from perfnb.state.visitor import Rule, attributes

_CELL_CONTENTS = vars(CellType)["cell_contents"]


class CodeRules:
    def __init__(self, walk: Traversal) -> None:
        self.modules = ModuleRules(walk)
        self._walk, self._code = walk, walk.code
        self._caches: list[tuple[Any, Root]] = []
        self.cached = CachedObjects()
        self._closures: set[str] = set()

    def add_code(self, code: CodeType, scope: dict[str, Any], overwritten: Collection[str] = ()) -> None:
        walk, names = self._walk, self._code.add(code, scope)
        if adds_any_name(names, overwritten):
            walk.add_slot(NewNames(scope), "the notebook's names")
        for name in names.stores:
            walk.binding(scope, name).is_stored = True
        for name in names_read(names, scope, overwritten):
            if name in scope or name in names.stores or not hasattr(builtins, name):
                walk.binding(scope, name, read=True)
            else:
                self._code.libraries.add(f"builtins.{name}")
                self._code.trust.note("builtins", name)
                value = getattr(builtins, name)  # the user may have put it there
                if name == "get_ipython" or not callable(value) or _is_users_code(value):
                    walk.add_object(value, name)

    def rule_for(self, cls: type) -> Rule:
        if cls is FunctionType:
            return lambda function, _: self._function(function)
        if issubclass(cls, type):
            return lambda value, _: self._class(value)
        if issubclass(cls, ModuleType):
            return lambda module, _: self.modules.add(module)
        if cls.__name__ == "_lru_cache_wrapper":
            return lambda cache, _: self._cache(cache)
        if origin.is_native_function(cls):
            return lambda function, _: self._native_function(function)
        return self._instance_rule(cls)

    def follow_caches(self) -> None:
        """Reach the values that have been cached since."""
        for cache, root in self._caches:
            self._walk.root, self._walk.holders = root, NAMED
            self._follow_cache(cache)

    def stale_caches(self) -> Iterator[Reason]:
        for cache, root in self._caches:
            if caches.depends_on_changes(cache, self._code.codes):
                yield Reason(
                    Kind.HOLDS_UNSAVABLE, root.shown, "a cache of results that depend on what it changes"
                )

    def _instance_rule(self, cls: type) -> Rule:
        """The class's rule, after judging the package that it comes from."""
        walk, code = self._walk, self._code
        rule, is_users = rule_for(cls), origin.is_users_class(cls)
        package, has_workers = module_name(cls).partition(".")[0], workers.has_workers(cls)
        code.classes.update(class_keys(cls))
        library = None if is_users else library_of(package)
        is_known = is_users or has_own_rule(cls) or Trust().note_class(cls, NAMED)
        if is_users:
            walk.queue(cls, walk.root)
        elif is_known:
            code.trust.note(library or (package if package in sys.stdlib_module_names else "builtins"))
            code.add_package_of(package)
        if is_known and not (is_users or library or has_workers):
            return rule
        if is_users and rule is attributes and not has_workers and not any(member_slots(cls)):
            return walk.plain_instance

        def judged(value: Any, _: object) -> None:
            if has_workers and has_workers(value):
                walk.blockers[Reason(Kind.WORKER_PROCESSES, package)] = True
            if not is_known:
                walk.judge(partial(code.trust.note_class, cls))
            if is_users:
                walk.holders = NAMED
            elif library and library not in walk.holders:
                walk.holders |= {library}
            rule(value, walk)

        return judged

    def _function(self, function: FunctionType) -> None:
        walk = self._walk
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if not origin.is_users_namespace(function.__globals__):
            # A library's wrapper, such as a decorator's: look only for the user's code inside it.
            self._code.libraries.add(f"{function.__module__}.{function.__name__}")
            judge_module(walk, function.__globals__, function.__name__)
            inside = [Fields(cell, [_CELL_CONTENTS]).read()[0] for cell in cells.values()]
            walk.follow([item for item in inside if _is_users_code(item) or _is_handle(item)], private=True)
            walk.follow(
                [getattr(function, "__wrapped__", None), vars(function).get("registry")], private=True
            )
            return
        walk.holders, outer = NAMED, walk.root
        self.add_code(function.__code__, function.__globals__)
        walk.follow([function.__defaults__, function.__kwdefaults__, *vars(function).values()], private=True)
        walk.root = outer._replace(public=False)
        walk.save(FunctionAttributes(vars(function)))
        for name, cell in cells.items():
            if walk.take(cell):
                self._closure(name, Fields(cell, [_CELL_CONTENTS]), outer)
        walk.root = outer

    def _closure(self, name: str, slot: Fields, outer: Root) -> None:
        """Save a closure cell.

        A helper's is private state, such as a memo; the checked function's is an input.
        """
        walk = self._walk
        public = outer.label == UNDER_TEST or (outer.public and outer.label in self._closures)
        walk.root = Root(name, partial(_first_field, slot), public and not name.startswith("_"))
        self._closures.add(name)
        walk.named.setdefault(name, walk.root)
        walk.save(slot)
        walk.follow(slot.read())

    def _native_function(self, function: Any) -> None:
        walk, libraries = self._walk, self._code.libraries
        owner, namespace = getattr(function, "__self__", None), origin.native_namespace(function)
        if namespace and not origin.is_users_namespace(namespace):
            judge_module(walk, namespace, function.__name__)
        if isinstance(owner, ModuleType):
            libraries.add(f"{owner.__name__}.{function.__name__}")
        elif type(owner).__module__.startswith("pybind11"):  # its record of a plain function
            libraries.update(() if walk.holders else [f"{function.__module__}.{function.__name__}"])
        else:
            if adapters.owner(type(owner)):  # an adapter's guard cannot wrap a method that is bound already
                libraries.add(f"{next(class_keys(type(owner)))}.{function.__name__}")
            walk.follow([owner])

    def _class(self, cls: type) -> None:
        walk = self._walk
        if not origin.is_users_class(cls):
            self.modules.add_class(cls)
            return
        slot = ClassAttributes(cls)
        walk.root, walk.holders = Root(cls.__name__, partial(_class_data, slot)), NAMED
        walk.save(slot)
        walk.follow([*slot.read().values(), *cls.__bases__, type(cls)])

    def _cache(self, cache: Any) -> None:
        """Follow a functools cache's values.

        The cache stays warm, but code can change the values that it returns.
        """
        walk = self._walk
        walk.root = walk.root._replace(public=False)
        walk.follow([cache.__wrapped__])
        if _is_users_code(cache):
            self._caches.append((cache, walk.root))
            self.cached.watch(cache)
            self._follow_cache(cache)

    def _follow_cache(self, cache: Any) -> None:
        table, held = contents(cache)
        values = [value for value in table.values() if "lru_list" not in type(value).__name__]
        self._walk.follow([item for item in (*held, *values) if not isinstance(item, type)])


def _is_users_code(value: object) -> bool:
    function = getattr(value, "__wrapped__", value) if callable(value) else None
    if isinstance(function, FunctionType):
        return origin.is_users_namespace(function.__globals__)
    return origin.is_users_class(value if isinstance(value, type) else type(value))


def _is_handle(value: object) -> bool:
    """Whether a value is a handle that may lead to the user's code, such as the kernel in a launcher."""
    owner = adapters.owner(type(value))
    return owner is not None and entry_for(type(value), owner.is_result) is False


def _first_field(slot: Fields) -> Any:
    return slot.read()[0]


def _class_data(slot: ClassAttributes) -> dict[str, Any]:
    return {name: value for name, value in slot.read().items() if not hasattr(value, "__get__")}
