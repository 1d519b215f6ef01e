"""Keeping ``empty`` arrays from holding the answer.

An allocator hands back the block that it was last given, which is the previous configuration's
output. A kernel that writes nothing to such an array would pass every check.
"""

import ctypes
import dis
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial, reduce, wraps
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from perfnb import adapters
from perfnb.collect.compilers import compiler_function
from perfnb.state.patching import Method, intercept, shadow

_M_PERTURB = -6
_TESTS = re.compile("JUMP.*_IF_(TRUE|FALSE)|UNARY_NOT|TO_BOOL")
_NUMBER = 107  # it fits every type, and is an unlikely answer


class _Wrappers:
    """Wraps the libraries' ``allocators``.

    It is also an import finder, to unwrap them before a compiler loads.
    """

    def __init__(self) -> None:
        self._undo: dict[str, ExitStack] = {}
        self._active = True

    def install(self) -> None:
        loaded = adapters.loaded()
        compiled = {package for adapter in loaded for package in adapter.compiles_calls_to}
        sys.meta_path.insert(0, self)
        for adapter in loaded:
            if adapter.package not in compiled:
                self._wrap(adapter)
            if adapter.package in compiled or adapter.compiled_entries:
                adapter.dirty_free_blocks(_NUMBER)

    def _wrap(self, adapter: adapters.Adapter) -> None:
        undo = self._undo[adapter.package] = ExitStack()
        for *path, name in (each.split(".") for each in adapter.allocators):
            owner = reduce(_member, path, adapter.library)
            if type(function := _member(owner, name)) is FunctionType:
                intercept(undo, function, partial(self._filling, adapter))
            else:
                shadow(undo, owner, name, partial(self._filling, adapter))
        for entry in filter(None, map(compiler_function, adapter.compiled_entries)):
            intercept(undo, entry, partial(_after, undo.close))

    def remove(self) -> None:
        self._active = False  # something may have kept a wrapper
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        self._unwrap(self._undo)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if adapters.has_adapter(name):  # a compiler that met a wrapper would never know the real function
            self._unwrap(adapters.for_package(name).compiles_calls_to)
        for package in self._undo:
            if any(each.startswith(f"{name}:") for each in adapters.for_package(package).compiled_entries):
                self._unwrap([package])

    def _unwrap(self, packages: Iterable[str]) -> None:
        for package in self._undo.keys() & packages:
            self._undo[package].close()

    def _filling(self, adapter: adapters.Adapter, original: Method) -> Method:
        @wraps(original)
        def make(*args: Any, **kwargs: Any) -> Any:
            array = original(*args, **kwargs)
            if self._active:
                with suppress(Exception):  # a type that holds no numbers
                    adapter.fill(array, _NUMBER)
            return array

        return make


def _member(owner: Any, name: str) -> Any:
    """Look up an attribute without importing a lazy module."""
    return getattr(owner, "__dict__", {}).get(name)


def _after(first: Callable[[], None], original: Method) -> Method:
    def call(*args: Any, **kwargs: Any) -> Any:
        first()
        return original(*args, **kwargs)

    return call


@contextmanager
def dirty_memory() -> Iterator[None]:
    """Within this context, functions such as ``numpy.empty`` fill what they return with a wrong value."""
    with ExitStack() as undo:
        wrappers = _Wrappers()
        undo.callback(wrappers.remove)
        wrappers.install()
        _perturb(undo)
        yield


@contextmanager
def dirty_memory_and_free_blocks() -> Iterator[None]:
    """The same, also for an allocator that was imported by name, and so escapes the wrapping."""
    with dirty_memory():
        for adapter in adapters.loaded():
            adapter.dirty_free_blocks(_NUMBER)
        yield


def mentioned_allocator(codes: Collection[CodeType], packages: Collection[str]) -> str | None:
    """The name of a function such as ``empty`` that this code, which uses these packages, may call."""
    used = (adapter for adapter in adapters.loaded() if adapter.package in packages)
    names = {path.rpartition(".")[2] for adapter in used for path in adapter.allocators}
    return min((name for code in codes for name in _untested(code, names)), default=None)


def _untested(code: CodeType, names: set[str]) -> Iterator[str]:
    """Those of the names that the code uses as more than a truth value, which `if df.empty` does."""
    if not names.isdisjoint(code.co_names):
        for one, following in pairwise(dis.get_instructions(code)):
            if one.opcode in dis.hasname and one.argval in names and not _TESTS.search(following.opname):
                yield one.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _untested(constant, names)


def _perturb(undo: ExitStack) -> None:
    """Have glibc fill every block that it hands out, which also covers compiled code's own arrays."""
    if sys.platform == "linux" and "MALLOC_PERTURB_" not in os.environ:
        with suppress(AttributeError, OSError):
            _libc().mallopt(_M_PERTURB, _NUMBER)
            undo.callback(_libc().mallopt, _M_PERTURB, 0)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
