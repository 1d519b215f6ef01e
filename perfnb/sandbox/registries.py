"""Finding the unknown code that known libraries hold, and so can call with no import and no mention.

On Python 3.11 the guard is too slow to leave on without cause, and cannot see Cython code. Later versions
miss only what compiled code calls directly, so there only the options and the standard hooks are searched.
"""

import copyreg
import encodings
import gc
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, FunctionType
from typing import Any

from perfnb import adapters
from perfnb.sandbox import origin
from perfnb.sandbox.hooks import SEES_ALL
from perfnb.sandbox.trust import module_name
from perfnb.state.layout import ATOMS
from perfnb.state.slots import Slot

_DEPTH = 6
_KERNEL_PACKAGES = (
    "IPython __main__ __mp_main__ _distutils_hack _pytest asttokens backcall colorama comm coverage debugpy "
    "decorator executing ipykernel ipython_pygments_lexers jedi jupyter_client jupyter_core "
    "jinja2 markupsafe _cyutility cython_runtime "
    "matplotlib_inline msgspec nest_asyncio nest_asyncio2 parso perfnb pexpect platformdirs prompt_toolkit "
    "psutil ptyprocess pure_eval pygments six stack_data tornado traitlets typing_extensions wcwidth zmq"
)
_KERNELS = frozenset(_KERNEL_PACKAGES.split())
"""What a kernel and perfnb load for themselves. None of it registers anything that a cell would call."""


class Registered:
    """Finds unknown code registered with known libraries. That is slow, so it looks only when it has to."""

    def __init__(self, packages: Collection[str]) -> None:
        """``packages`` are the libraries that the code reaches."""
        loaded = {adapter.package: adapter for adapter in adapters.loaded()}
        used = [loaded[name] for name in packages if name in loaded]
        self._packages = loaded.keys() & {*packages, *(name for each in used for name in each.dependencies)}
        self._strangers = _unknown_packages(tuple(sys.modules))

    def any_code(self) -> bool:
        return bool(not SEES_ALL and self._strangers and self._found)

    def compiled_packages(self) -> list[str]:
        """The compiled packages whose callables a library holds. The guard cannot see calls to those."""
        if not any(self._strangers.values()):
            return []
        return sorted({package for package, is_hidden in self._found if is_hidden})

    @cached_property
    def _found(self) -> set[tuple[str, bool]]:
        """Search breadth first from the libraries' globals, stopping at modules and at unknown objects."""
        level: list[Any] = [
            origin.module_namespace(each)
            for name, each in (list(sys.modules.items()) if self._packages and not SEES_ALL else ())
            if name.partition(".")[0] in self._packages and origin.is_module(each)
        ]
        seen = {id(sys.modules), *map(id, level)}
        level.append([*self._standard_hooks(), *self._settings()])
        found, packages = set[tuple[str, bool]](), dict[type, str]()
        for _ in range(_DEPTH):
            held = gc.get_referents(*level)
            by_id, level = dict(zip(map(id, held), held, strict=True)), []
            for value in map(by_id.__getitem__, by_id.keys() - seen):
                if (cls := type(value)) not in ATOMS and not _is_module_or_globals(value):
                    package = _package_of_code(value) or packages.get(cls)
                    package = package or packages.setdefault(cls, module_name(cls).partition(".")[0])
                    if package in self._strangers:
                        found.add((package, _is_hidden_from_guard(value)))
                    elif package not in _KERNELS:
                        level.append(_contents(value, is_library=package in self._packages))
            seen.update(by_id)
        return found

    def _settings(self) -> Iterator[object]:
        """The libraries' options, which may be kept where no global leads."""
        for package in self._packages:
            for each in adapters.for_package(package).settings():
                with suppress(AttributeError):  # half imported, or a version without it
                    yield each.read() if isinstance(each, Slot) else each

    def _standard_hooks(self) -> Iterator[object]:
        yield from (*_codec_finders(), warnings.showwarning, warnings.formatwarning)
        for cls, reducer in list(copyreg.dispatch_table.items()):
            if module_name(cls).partition(".")[0] not in self._strangers:  # or a walk would meet the class
                yield reducer


@lru_cache(maxsize=1)
def _unknown_packages(modules: tuple[str, ...]) -> dict[str, bool]:
    """The unknown packages among these modules, and whether each has compiled code."""
    libraries = ((each.package, *each.companions, *each.dependencies) for each in adapters.loaded())
    known, found = _KERNELS.union(sys.stdlib_module_names, *libraries), dict[str, bool]()
    for name in modules:
        if name.partition(".")[0] not in known and origin.is_module(module := sys.modules.get(name)):
            namespace = origin.module_namespace(module)
            package, file = origin.package_of(namespace), namespace.get("__file__")
            if file and package not in known and not origin.is_users_namespace(namespace):
                found[package] = found.get(package) or str(file).endswith(tuple(EXTENSION_SUFFIXES))
    return {name: each for name, each in found.items() if not name.startswith(("_pydev", "pydev"))}


@cache
def _codec_finders() -> list[object]:
    """The interpreter's own list, which ``codecs.register`` adds to."""
    lists = (each for each in gc.get_referrers(encodings.search_function) if type(each) is list)
    return next((each for each in lists if each[0] is encodings.search_function), [])


def _is_module_or_globals(value: Any) -> bool:
    return "__spec__" in value if type(value) is dict else origin.is_module(value)


def _package_of_code(value: Any) -> str | None:
    cls = type(value)
    if cls is FunctionType:
        return origin.package_of(value.__globals__)
    if issubclass(cls, type):
        return str(vars(value).get("__module__") or value.__module__).partition(".")[0]
    namespace = origin.native_namespace(value) if origin.is_native_function(cls) else None
    return origin.package_of(namespace) if namespace else None


def _contents(value: Any, *, is_library: bool) -> object:
    """An object whose referents are to be looked at next."""
    if type(value) is FunctionType:
        return (value.__closure__ or ()) if is_library else ()
    if issubclass(type(value), type):  # the walk finds added methods by their names
        return [each for each in vars(value).values() if type(each) is not FunctionType] if is_library else ()
    return value


def _is_hidden_from_guard(value: Any) -> bool:
    cls = value if issubclass(type(value), type) else type(value)
    is_seen = cls is FunctionType or issubclass(cls, BuiltinFunctionType)
    return callable(value) and not is_seen and (origin.is_native_function(cls) or origin.is_native_class(cls))
