"""What a walk has learnt of the code that can run: the names that it uses, and the libraries."""

import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from types import CodeType
from typing import Any

from perfnb import adapters
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox import origin, workers
from perfnb.sandbox.bytecode import Mentions, mentions
from perfnb.sandbox.hazards import hazards
from perfnb.sandbox.trust import Trust, library_of

_ANY_NAME = frozenset({"eval", "exec", "globals"})
_SHELL_NAMES = frozenset({"In", "Out", "exit", "quit", "get_ipython", "open"})
_SETTERS = frozenset({"delattr", "setattr"})
_STRUCTURE = frozenset({"__bases__", "__class__", "__code__", "__defaults__", "__kwdefaults__"})


class ReachedCode:
    def __init__(self) -> None:
        self.codes: set[CodeType] = set()
        self.attributes: set[str] = set()
        self.stored_attributes: set[str] = set()
        self.strings: set[str] = set()
        self.imports: set[str] = set()
        self.whole_modules: set[int] = set()
        """The ids of the modules that it does more with than look up a named attribute."""
        self.has_in_place_syntax = False
        """Whether it assigns to an item, or has an augmented assignment."""
        self.is_reflective = False
        """Whether it can set an attribute without spelling its name."""
        self.libraries: set[str] = set()
        """The installed modules and functions that it refers to."""
        self.packages: set[str] = set()
        """The libraries with an adapter whose code or objects it reaches."""
        self.classes: set[str] = set()
        """The classes of the reached objects, and their bases."""
        self.trust = Trust()
        self._imported_before = tuple(sys.modules)

    def add(self, code: CodeType, scope: dict[str, Any]) -> Mentions:
        names = mentions(code)
        self.codes.add(code)
        opens_namespaces = "vars" in names.loads or "__dict__" in names.attributes
        self.attributes.update(names.attributes)
        self.attributes.update(names.strings if opens_namespaces or "getattr" in names.loads else ())
        self.strings.update(names.strings)
        self.has_in_place_syntax |= bool(names.stores_items or names.augments)
        self.stored_attributes.update(names.stored_attributes)
        if opens_namespaces or not _SETTERS.isdisjoint(names.loads):
            self.is_reflective = True
            self.stored_attributes.update(filter(str.isidentifier, names.strings))
        for name in names.imports:
            with suppress(ImportError):  # as the statement itself will raise
                self.imports.add(resolve_name(name, scope.get("__package__")))
        if _imports_all(names):
            self.attributes.update(names.loads)
        self.whole_modules.update(
            id(scope[name]) for name in names.whole_loads if origin.is_module(scope.get(name))
        )
        return names

    def add_package_of(self, module: str) -> None:
        if library := library_of(module.partition(".")[0]):
            self.packages.add(library)

    def additions(self) -> list[Reason]:
        """What the code may add to irreversibly, though running it again adds no more."""
        named = self.attributes | {name.rpartition(".")[2] for name in (*self.libraries, *self.classes)}
        return [
            Reason(Kind.IRREVERSIBLE_CALL, name, what)
            for adapter in adapters.loaded()
            if adapter.package in self.packages
            for what, names in adapter.only_grows.items()
            for name in sorted(named.intersection(names.split()))[:1]
        ]

    def hidden_state(self) -> Iterator[Reason]:
        """The rerun blockers that can be seen only from the code as a whole."""
        yield from hazards(self.libraries | self.packages, self.attributes, self._imported_before)
        yield from workers.hidden_state(self.libraries, self.attributes, self.strings, self.classes)
        for name in sorted(_STRUCTURE & self.stored_attributes | self.attributes & {"__globals__"}):
            yield Reason(Kind.UNKNOWN_LIBRARY, name)
        yield from self.trust.blockers(self.attributes)


def names_read(names: Mentions, scope: dict[str, Any], overwritten: Collection[str]) -> list[str]:
    """The global names whose values the code may read, also without spelling them as names."""
    loads = [name for name in names.loads if name not in overwritten]
    if not _ANY_NAME.isdisjoint(loads):
        loads += (name for name in scope if not name.startswith("_") and name not in _SHELL_NAMES)
    if "vars" in loads or "locals" in loads:  # as in `locals()["name"]`
        loads += (text for text in names.strings if text in scope)
    texts = [*names.strings, *(value for name in loads if type(value := scope.get(name)) is str)]
    return loads + sorted(adapters.variables_in(texts) & scope.keys())


def adds_any_name(names: Mentions, overwritten: Collection[str]) -> bool:
    return _imports_all(names) or not _ANY_NAME.difference(overwritten).isdisjoint(names.loads)


def _imports_all(names: Mentions) -> bool:
    return any(name.endswith(".*") for name in names.imports)
