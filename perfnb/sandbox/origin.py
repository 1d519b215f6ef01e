"""Telling the user's own code from installed packages."""

import os
import site
import sys
import sysconfig
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType

PACKAGE_DIR = str(Path(__file__).parents[1]) + os.sep


@cache
def _installed_dirs() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [site.getusersitepackages(), os.path.dirname(os.__file__), PACKAGE_DIR]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


@lru_cache(maxsize=4096)
def _is_users_file(path: str) -> bool:
    real = os.path.realpath(path)
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(real.split(os.sep))
    return not in_packages and not real.startswith(_installed_dirs())


def is_users_namespace(namespace: Mapping[str, object]) -> bool:
    """Whether these globals are a notebook's, or those of a module that is not installed."""
    file = namespace.get("__file__")
    if isinstance(file, str):
        return _is_users_file(file)
    return getattr(namespace.get("__spec__"), "origin", None) not in ("built-in", "frozen")


def is_users_module(module: object) -> bool:
    if not issubclass(type(module), ModuleType):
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
    """A module's globals, without waking a lazy module."""
    namespace: dict[str, object] = object.__getattribute__(module, "__dict__")
    return namespace
