"""One file for each library, with all that perfnb knows of it, and the registry that finds those files.

A file is named after its library's top-level package, and defines one subclass of ``Adapter``.
Other distributions add theirs through an entry point, and import what they need from here.
"""

import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from perfnb.adapters._base import Adapter
from perfnb.adapters._generated import generated_by
from perfnb.adapters._plugins import Plugin, declared
from perfnb.model.reasons import Reason
from perfnb.state import wgpu_notes
from perfnb.state.allocator import Allocator
from perfnb.state.freezer import Freezer, unknown
from perfnb.state.layout import entries
from perfnb.state.outline import Outline
from perfnb.state.patching import override, shadow
from perfnb.state.sizes import Size
from perfnb.state.slots import Setting, Slot, Value, Watched
from perfnb.state.visitor import Visitor, attributes, blocked, shared, through

__all__ = [
    "Adapter",
    "Allocator",
    "Freezer",
    "Outline",
    "Setting",
    "Size",
    "Slot",
    "Value",
    "Visitor",
    "Watched",
    "attributes",
    "blocked",
    "entries",
    "excuse",
    "for_package",
    "generated_by",
    "has_adapter",
    "is_built_in",
    "loaded",
    "made_from_now",
    "merged",
    "override",
    "owner",
    "packages",
    "shadow",
    "shared",
    "through",
    "unknown",
    "variables_in",
]

T = TypeVar("T")

_PACKAGES = tuple(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))

wgpu_notes.start()  # under pytest, importing perfnb has not


def packages() -> tuple[str, ...]:
    """The top-level packages that have an adapter, imported or not."""
    return (*_PACKAGES, *(package for package in declared() if package not in _PACKAGES))


def is_built_in(package: str) -> bool:
    """Whether its adapter is perfnb's own, which can be loaded while the library is half imported."""
    return package in _PACKAGES


def has_adapter(package: str) -> bool:
    """Whether this top-level package has an adapter that works. It imports no library."""
    if package in _PACKAGES:
        return True
    if package not in declared():
        return False
    return sys.modules.get(package) is None or not getattr(for_package(package), "fault", None)


@cache
def for_package(package: str) -> Adapter:
    """Load the adapter of a library that has been imported, or is about to be."""
    if package not in _PACKAGES:
        return Plugin(package, declared()[package])
    module = import_module(f"{__name__}.{package}")
    own = (
        item
        for item in vars(module).values()
        if isinstance(item, type) and item.__module__ == module.__name__
    )
    (cls,) = (cls for cls in own if issubclass(cls, Adapter))
    return cls(package)


def loaded() -> list[Adapter]:
    """The adapters of the libraries that have been imported so far.

    It is cheap, so do not cache the result.
    """
    return [for_package(package) for package in packages() if sys.modules.get(package) is not None]


def merged(table: Callable[[Adapter], Mapping[str, T]]) -> dict[str, T]:
    """Merge one by-class table, such as ``rules``, from all the loaded adapters."""
    found: dict[str, T] = {}
    for adapter in loaded():
        found.update(table(adapter))
    return found


def owner(cls: type) -> Adapter | None:
    """The adapter of the library that defines this class."""
    return next((adapter for adapter in loaded() if adapter.owns(cls)), None)


def variables_in(texts: Collection[str]) -> set[str]:
    """The names in these strings that some library would look up among its caller's variables."""
    return {name for adapter in loaded() for text in texts for name in adapter.variables_in(text)}


def excuse(effect: Reason) -> bool:
    """Whether some adapter declares a traced side effect harmless."""
    return any(adapter.excuses(effect) for adapter in loaded())


def made_from_now() -> Callable[[Any], bool]:
    """A test for ``Walk.beyond``: whether an object that a rule reveals was made after this call."""
    tests = [(adapter, test) for adapter in loaded() if (test := adapter.made_from_now())]
    return lambda item: all(test(item) for adapter, test in tests if adapter.owns(type(item)))
