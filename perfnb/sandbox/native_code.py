"""Which libraries a run uses, and which of those have native code that no adapter covers."""

import ctypes
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from types import FrameType
from typing import Any, NamedTuple

from perfnb import adapters
from perfnb.collect.threads import is_housekeeping_module
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox import origin
from perfnb.sandbox.trust import library_of
from perfnb.sandbox.walk import Walk
from perfnb.sandbox.workload import Workload

_OURS = ("perfnb", "msgspec", "psutil")
_FOREIGN_CALLS = ("ctypes", "_ctypes", "cffi", "_cffi_backend")


class Libraries(NamedTuple):
    known: set[str]
    """The libraries with an adapter, and ``mmap``, whose memory tracemalloc misses too."""
    unknown: set[str]


class CalledPackages:
    """A ``Listener`` that notes the packages whose code runs, since one library can call another."""

    def __init__(self) -> None:
        self.packages: set[str] = set()

    def entering(self, frame: FrameType) -> bool:
        return self._note(frame.f_globals, frame)

    def calling(self, function: Any, caller: FrameType) -> bool:
        return self._note(origin.native_namespace(function) or {}, caller)

    def distrusts(self, module: object) -> bool:
        return False

    def _note(self, namespace: dict[str, Any], frame: FrameType | None) -> bool:
        package = origin.package_of(namespace)
        if package in self.packages or package in sys.stdlib_module_names or package in _OURS:
            return True
        if origin.looks_like_users(namespace):
            return True
        while frame is not None and not origin.looks_like_users(frame.f_globals):
            if is_housekeeping_module(str(frame.f_globals.get("__name__"))):
                return False
            frame = frame.f_back
        self.packages.add(package)
        return True


def libraries_of(workload: Workload, called: set[str]) -> Libraries:
    """The libraries that a workload can reach, and those that it ``called``. It saves nothing."""
    walk = Walk()
    try:
        workload.add_to(walk)
        walk.run()
        modules = (*walk.libraries, *(str(cls.__module__) for cls in set(map(type, walk.reached()))))
        named = unknown_packages(walk.blockers)
    finally:
        walk.close()
    used = called | {name.partition(".")[0] for name in modules}
    vouched = {name for adapter in adapters.loaded() for name in adapter.dependencies}
    return Libraries(
        {library for package in used if (library := library_of(package))} | used & {"mmap"},
        named | {package for package in called - vouched if not library_of(package)},
    )


def unknown_packages(blockers: Iterable[Reason]) -> set[str]:
    return {each.subject.partition(".")[0] for each in blockers if each.kind is Kind.UNKNOWN_LIBRARY}


def has_native_code(package: str) -> bool:
    """Whether what has been imported of an installed package is compiled, or has loaded a shared library."""
    if package in _FOREIGN_CALLS or package in sys.stdlib_module_names or package in _OURS:
        return package in _FOREIGN_CALLS
    return any(
        str(namespace.get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))
        or any(map(_is_shared_library, set(map(type, list(namespace.values())))))
        for namespace in _namespaces(package)
    )


def _namespaces(package: str) -> Iterator[dict[str, object]]:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in (package, f"_{package}") and origin.is_module(module):
            yield origin.module_namespace(module)


def _is_shared_library(cls: type) -> bool:
    return issubclass(cls, ctypes.CDLL) or str(cls.__module__).startswith(("cffi.", "_cffi_backend"))
