"""Telling the user's own code from installed packages."""

import os
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import BuiltinFunctionType, MethodDescriptorType, ModuleType
from typing import Any

from perfnb.adapters import generated_by

PACKAGE_DIR = str(Path(__file__).parents[1]) + os.sep
_COMPILED = tuple(EXTENSION_SUFFIXES)


@cache
def installed_dirs() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [site.getusersitepackages(), os.path.dirname(os.__file__), PACKAGE_DIR]
    return tuple({os.path.join(form, "") for each in folders for form in (each, os.path.realpath(each))})


def _is_installed(path: str) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return in_packages or path.startswith(installed_dirs()) or bool(generated_by(path))


@lru_cache(maxsize=4096)
def _is_users_file(path: str) -> bool:
    return not _is_installed(os.path.realpath(path))


def is_users_namespace(namespace: Mapping[str, object]) -> bool:
    """Whether these globals are a notebook's, or those of Python source that is not installed."""
    return _is_source(namespace, _is_users_file)


def looks_like_users(namespace: Mapping[str, object]) -> bool:
    """Like ``is_users_namespace``, but with no system call, and so without following links."""
    return _is_source(namespace, lambda path: not _is_installed(path))


def _is_source(namespace: Mapping[str, object], is_users_file: Callable[[str], bool]) -> bool:
    if "_ih" in namespace:  # IPython's. Triton's interpreter copies its own `__file__` there
        return True
    file = namespace.get("__file__")
    if isinstance(file, str):
        return not file.endswith(_COMPILED) and is_users_file(file)
    return getattr(namespace.get("__spec__"), "origin", None) not in ("built-in", "frozen")


def package_of(namespace: Mapping[str, object]) -> str:
    """The top-level package of a module. A compiled one may know its full name only from its spec."""
    if isinstance(file := namespace.get("__file__"), str) and (package := generated_by(file)):
        return package
    name = getattr(namespace.get("__spec__"), "name", None) or namespace.get("__name__")
    return str(name).partition(".")[0]


def namespace_named(module: object) -> dict[str, object] | None:
    """The globals of the module that a ``__module__`` names, or of its package if it has no file."""
    found = [sys.modules.get(name) for name in (str(module), str(module).partition(".")[0])]
    namespaces = [module_namespace(each) for each in found if is_module(each)]
    return next((each for each in namespaces if each.get("__file__")), namespaces[-1] if namespaces else None)


def native_namespace(function: Any) -> dict[str, object] | None:
    """The globals of the module that defines a compiled function or method. ``None`` for other objects."""
    cls = type(function)
    if cls is MethodDescriptorType:
        return namespace_named(function.__objclass__.__module__)
    if not is_native_function(cls):
        return None
    owner = getattr(function, "__self__", None)
    if is_module(owner) and module_namespace(owner).get("__file__"):
        return module_namespace(owner)
    if function.__module__ or owner is None:
        return namespace_named(function.__module__)
    bases = (*(owner.__mro__ if issubclass(type(owner), type) else ()), *type(owner).__mro__)
    return namespace_named(next((each.__module__ for each in bases if function.__name__ in vars(each)), None))


def is_native_function(cls: type) -> bool:
    return issubclass(cls, BuiltinFunctionType) or "cython_function" in cls.__name__


def is_module(value: object) -> bool:
    """Whether a value is a module. Unlike ``isinstance``, it runs none of a proxy's code."""
    return issubclass(type(value), ModuleType)


def is_users_module(module: object) -> bool:
    if not is_module(module):
        return False
    namespace = module_namespace(module)
    # Compiled packages make submodules that have no file; they belong to their parent.
    parent = sys.modules.get(str(namespace.get("__name__")).partition(".")[0], module)
    return is_users_namespace(namespace if namespace.get("__file__") else module_namespace(parent))


def is_users_class(cls: type) -> bool:
    module = sys.modules.get(str(getattr(cls, "__module__", "")))
    return not is_native_class(cls) and (module is None or is_users_module(module))


def is_native_class(cls: type) -> bool:
    return not cls.__flags__ & (1 << 9) or bool(cls.__flags__ & (1 << 8))  # static, or immutable


def module_namespace(module: object) -> dict[str, object]:
    """A module's globals, read without importing a lazy module."""
    namespace: dict[str, object] = object.__getattribute__(module, "__dict__")
    return namespace
