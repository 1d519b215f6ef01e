"""The rules for modules and libraries' classes, of which only the attributes that code names are reached."""

import sys
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from perfnb.sandbox import origin, patches
from perfnb.sandbox.traversal import SETTINGS, Root, Traversal
from perfnb.sandbox.trust import Holders, module_name, namespace_name
from perfnb.state.slots import ClassAttributes, Items, Mapping, NewNames


class _PublicGlobals(NewNames):
    """A module's globals without its submodules, which an import binds only once."""

    __slots__ = ()

    def read(self) -> dict[str, Any]:
        return {name: value for name, value in super().read().items() if not origin.is_module(value)}


class ModuleRules:
    def __init__(self, walk: Traversal) -> None:
        self._walk, self._code = walk, walk.code
        self._modules: list[tuple[ModuleType, Holders]] = []
        self._library_classes: list[type] = []
        self._saved_whole: set[int] = set()
        self._patch_names: dict[str, set[str]] = {}

    def add(self, module: ModuleType) -> None:
        self._modules.append((module, self._walk.holders))
        if not origin.is_users_module(module):
            self._code.libraries.add(str(origin.module_namespace(module).get("__name__")))
            judge_module(self._walk, origin.module_namespace(module))

    def add_class(self, cls: type) -> None:
        """Register a library's class."""
        self._code.libraries.add(f"{cls.__module__}.{cls.__name__}")
        self._library_classes += [] if origin.is_native_class(cls) else [cls]
        self._walk.judge(partial(self._code.trust.note_class, cls))
        self._code.add_package_of(module_name(cls))

    def follow_attributes(self) -> None:
        """Reach all that the attributes mentioned so far lead to."""
        walk, stored = self._walk, self._code.stored_attributes
        self._follow_imports()
        for module, outer in self._modules:
            namespace = origin.module_namespace(module)
            if origin.is_users_module(module):
                self._users_globals(module, namespace)
            else:
                holders = outer | {origin.package_of(namespace)}
                for name in self._code.attributes & namespace.keys():
                    self._library_attribute(None if name.startswith("__") else namespace[name], holders)
            for name in stored:  # `module.name = ...` works on installed modules too
                walk.binding(namespace, name).is_input = True
            # Silencing a run replaces the streams in `sys`.
            if self._code.is_reflective and module is not sys and id(module) not in self._saved_whole:
                self._saved_whole.add(id(module))
                walk.add_slot(_PublicGlobals(namespace), SETTINGS)
        while (stored or self._code.is_reflective) and self._library_classes:  # as does `Class.name = ...`
            walk.add_slot(ClassAttributes(self._library_classes.pop()), SETTINGS)
        self._follow_patches()

    def _follow_imports(self) -> None:
        code = self._code
        for name in sorted(code.imports):
            module = sys.modules.get(name)
            if module is not None and self._walk.is_open(module):
                self._walk.add_object(module, name)
            if module is None and name not in code.libraries:
                code.libraries.add(name)
                code.trust.note_import(name)

    def _users_globals(self, module: ModuleType, namespace: dict[str, Any]) -> None:
        code = self._code
        is_whole = f"{namespace.get('__name__')}.*" in code.imports or id(module) in code.whole_modules
        for name in [name for name in namespace if is_whole or name in code.attributes]:
            if not name.startswith("__"):
                self._walk.binding(namespace, name, read=True)

    def _library_attribute(self, value: Any, holders: Holders) -> None:
        """Follow a library's attribute.

        Its internals stay warm, but what the code reaches by name is state too.
        """
        walk = self._walk
        if walk.has_reached(value) or value is sys.modules:
            return
        is_patch = isinstance(value, FunctionType) and origin.package_of(value.__globals__) not in holders
        if is_patch or isinstance(value, ModuleType | type):
            walk.queue(value, Root(SETTINGS, lambda: value, public=False), holders)
        elif isinstance(value, list | dict):  # such as sys.argv and rcParams
            walk.take(value)
            walk.add_slot(Items(value, list) if isinstance(value, list) else Mapping(value), SETTINGS)

    def _follow_patches(self) -> None:
        """Follow what other code has added to a library's classes, which is found by attribute name alone."""
        for package in sorted(self._code.packages):
            looked_up = self._patch_names.setdefault(package, set())
            names = self._code.attributes - looked_up
            looked_up |= names
            for code in patches.added_code(package, names) if names else ():
                if not self._walk.has_reached(code):
                    root = Root(code.__name__, lambda: None, public=False)
                    self._walk.queue(code, root, frozenset({package}))


def judge_module(walk: Traversal, namespace: dict[str, Any], name: str = "") -> None:
    """Judge the object that is being visited by the installed module that it is, or comes from."""
    module = namespace_name(namespace)
    walk.judge(partial(walk.code.trust.note, module, name))
    walk.code.add_package_of(module)
