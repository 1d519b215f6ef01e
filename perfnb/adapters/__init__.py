"""One file for each library, with all that perfnb knows of it, and the registry that finds those files.

A file is named after its library's top-level package, and defines one subclass of ``Adapter``.
"""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from perfnb.adapters._base import Adapter

__all__ = ["Adapter", "for_package", "has_adapter", "loaded", "made_from_now", "merged", "owner", "packages"]

T = TypeVar("T")

_PACKAGES = tuple(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))


def packages() -> tuple[str, ...]:
    """The top-level packages that have an adapter, imported or not."""
    return _PACKAGES


def has_adapter(package: str) -> bool:
    """Whether this top-level package has an adapter. It loads nothing."""
    return package in _PACKAGES


@cache
def for_package(package: str) -> Adapter:
    """Load the adapter of a library that has been imported, or is about to be."""
    module = import_module(f"{__name__}.{package}")
    own = (
        item
        for item in vars(module).values()
        if isinstance(item, type) and item.__module__ == module.__name__
    )
    (cls,) = (cls for cls in own if issubclass(cls, Adapter))
    return cls(package)


def loaded() -> list[Adapter]:
    """The adapters of the libraries that have been imported by now. Ask anew each time: it is cheap."""
    return [for_package(package) for package in _PACKAGES if sys.modules.get(package) is not None]


def merged(table: Callable[[Adapter], Mapping[str, T]]) -> dict[str, T]:
    """One of the tables by class, from all the loaded adapters."""
    found: dict[str, T] = {}
    for adapter in loaded():
        found.update(table(adapter))
    return found


def owner(cls: type) -> Adapter | None:
    """The adapter of the library that defines this class."""
    return next((adapter for adapter in loaded() if adapter.owns(cls)), None)


def made_from_now() -> Callable[[Any], bool]:
    """A test for ``Walk.beyond``: whether an object that a rule reveals was made after this call."""
    tests = [(adapter, test) for adapter in loaded() if (test := adapter.made_from_now())]
    return lambda item: all(test(item) for adapter, test in tests if adapter.owns(type(item)))
