"""Deciding which of the code that a walk reaches has effects that are known to be undone."""

from __future__ import annotations

import sys
from abc import ABCMeta
from collections.abc import Iterator, Mapping, Set
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from perfnb import adapters
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox import origin
from perfnb.sandbox.stdlib_modules import SAFE, SAFE_EXCEPT, public_name

Holders = frozenset[str]
"""The known packages through whose objects or modules something was reached. Empty if the user names it."""
NAMED: Holders = frozenset()

# For modules that only show output, run the event loop, or are put in the user's code by something else.
_HARMLESS = (
    *("perfnb.", "IPython.display.", "IPython.core.display", "IPython.lib.display."),
    *("IPython.core.interactiveshell.", "ipykernel.iostream.", "nest_asyncio", "_pytest.assertion."),
    *("pybind11_builtins.", "_cython_"),
)
_EXCEPTIONS = {**SAFE_EXCEPT, "IPython": frozenset({"embed", "get_ipython", "start_ipython"})}


class Trust:
    """Classifies the modules that a walk reaches, and collects the unknown packages."""

    def __init__(self) -> None:
        self._unknown: dict[str, str] = {}
        """By package, the name to show."""
        self._partly_safe: set[str] = set()

    def blockers(self, attributes: Set[str]) -> Iterator[Reason]:
        """A rerun blocker for each unknown package.

        ``attributes`` are the attribute names that the code mentions.
        """
        for package in sorted(self._partly_safe):
            for name in sorted(_EXCEPTIONS[package] & attributes):
                self._unknown.setdefault(package, f"{package}.{name}")
        return (Reason(Kind.UNKNOWN_LIBRARY, subject) for subject in self._unknown.values())

    def note(self, module: str, name: str = "", holders: Holders = NAMED) -> bool:
        """Judge a module that is not the user's source, or a thing in it. Returns whether it is known."""
        top = module.partition(".")[0]
        is_standard = top in sys.stdlib_module_names
        package = public_name(top) if is_standard else top
        if (is_standard and package in _EXCEPTIONS) or module == "IPython":
            if name in _EXCEPTIONS[package] and not holders:
                self._unknown.setdefault(package, f"{package}.{name}".removeprefix("builtins."))
                return False
            self._partly_safe.add(package)
            return True
        if (is_standard and (holders or package in SAFE)) or f"{module}.".startswith(_HARMLESS):
            return True
        if library_of(package) or any(package in _dependencies(holder) for holder in holders):
            return True
        self._unknown.setdefault(package, package)
        return False

    def note_class(self, cls: type, holders: Holders) -> bool:
        if issubclass(type(cls), ABCMeta):
            self.note("abc")
        if origin.namespace_named(cls.__module__) is None and holders:
            return True  # compiled code may give a class the name of no module
        return self.note(module_name(cls), cls.__name__, holders)

    def note_import(self, name: str) -> None:
        """Judge what an import statement would load. A module that is not there cannot run."""
        top, *rest = name.split(".")
        if top in sys.stdlib_module_names and top in sys.modules:
            self.note(top, rest[-1] if rest else "")
            return
        for spec in _specs(top, rest):
            if not is_users_spec(spec):
                self.note(name if top == "IPython" else top, rest[-1] if rest else "")
                return


def library_of(package: str) -> str | None:
    """The package with an adapter that this one is, or is part of."""
    for name in (package, package.removeprefix("_")):
        if adapters.has_adapter(name):
            return name
    return next((each.package for each in adapters.loaded() if package in each.companions), None)


def module_name(cls: type) -> str:
    """The module of a class. A compiled one may be known under a short name that hides its package."""
    module, namespace = str(cls.__module__), origin.namespace_named(cls.__module__)
    package = origin.package_of(namespace) if namespace else ""
    return package if package and module.partition(".")[0] != package else module


def namespace_name(namespace: Mapping[str, Any]) -> str:
    return str(getattr(namespace.get("__spec__"), "name", None) or namespace.get("__name__"))


def _dependencies(package: str) -> Set[str]:
    library = library_of(package)
    return set(adapters.for_package(library).dependencies) if library else set()


def _specs(top: str, rest: list[str]) -> Iterator[ModuleSpec]:
    """The import specs of a package and of its submodules, found without running any of them."""
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):  # a notebook's `__main__` has none
        return
    for part in (*rest, ""):
        if spec is None:
            return
        yield spec
        folders = part and list(spec.submodule_search_locations or ())
        spec = PathFinder.find_spec(part, folders) if folders else None


def is_users_spec(spec: ModuleSpec) -> bool:
    file = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
    return origin.is_users_namespace({"__file__": file, "__spec__": SimpleNamespace(origin=spec.origin)})
