"""Memory by line: each block counts for the user's line that allocated it, until it is freed."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from contextlib import ExitStack, suppress
from functools import lru_cache
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType

from perfnb import adapters
from perfnb.collect.lines.places import IsUsers, Place, function_name, nested_codes
from perfnb.collect.lines.tally import LineMemory, Tally
from perfnb.collect.malloc.counter import NO_BLOCK, MallocPeak
from perfnb.collect.malloc.owners import Held, load_owners
from perfnb.collect.resident import Resident, read_resident
from perfnb.collect.syscalls.frames import thread_state
from perfnb.state.patching import Method, override

MIN_BYTES = 1_000_000
"""Small blocks are sampled, so a line that holds less than this gets no figure."""
_UNSEEN_BYTES = 2**23  # stacks, tables and huge pages, which no line allocates

_running: list[MemoryMeter] = []
"""The running meters. Only the last one records, as when a check runs in a watched cell."""
_library_modules: dict[tuple[IsUsers, str], int] = {}
_loaders = ExitStack()


def _forget() -> None:
    _running.clear()
    _loaders.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


class MemoryMeter:
    """A sampler's ``Meter``. Where malloc cannot be counted, it leaves the lines without a figure."""

    def __init__(
        self,
        is_users: IsUsers,
        *,
        checked: Collection[CodeType] = (),
        namespaces: Collection[object] = (),
        roots: Collection[CodeType] = (),
    ) -> None:
        """``namespaces`` are the user's globals that no module has. The rest is as for the sampler."""
        self.total: Held | None = None
        """Once it has stopped: what all the lines held together."""
        self._is_users, self._checked, self._roots = is_users, checked, tuple(roots)
        self._namespaces = {id(each): each for each in namespaces}
        self._wrappers = MallocPeak(NO_BLOCK)
        self._lines: dict[Place, Held] = {}
        self._covered: set[str] = set()
        self._is_whole = True

    def start(self) -> None:
        if (owners := load_owners()) is None:
            return
        self._owners, self._thread, self._start = owners, thread_state(), self._read_resident()
        self._namespaces.update((id(each), each) for each in _users_namespaces(self._is_users))
        for adapter in adapters.loaded():
            self._cover(adapter)
        self._wrappers.start()
        if _running:
            _running[-1]._collect()
            _running[-1]._is_whole = False
        else:
            _watch_loaders()
        _running.append(self)
        self._record()

    def tick(self) -> None:
        if _running[-1:] == [self]:
            self._owners.settle()
            if main := sys.modules.get("__main__"):  # %run puts its script there
                self._learn(vars(main))

    def stop(self, tally: Tally) -> None:
        if self not in _running:
            return
        was_recording = _running[-1] is self
        _running.remove(self)
        if was_recording:
            self._collect()
        if not _running:
            _loaders.close()
        elif was_recording:
            _running[-1]._record()
        self._is_whole &= self._wrappers.stop() is not None
        for place, held in self._lines.items():
            if held.peak >= MIN_BYTES:
                tally.memory[place] = LineMemory(*held, checked=self._is_checked(place))
        tally.has_memory = True
        tally.memory_is_lower_bound = not self._is_whole or self._has_missed_an_allocator()

    def _is_checked(self, place: Place) -> bool:
        codes = (each for each in nested_codes(self._checked) if each.co_filename == place.file)
        return any(line == place.line for code in codes for _, _, line in code.co_lines())

    def _record(self) -> None:
        self._owners.start(self._thread, self._namespaces.values(), self._roots)

    def _collect(self) -> None:
        found = self._owners.stop()
        for (file, line, function), held in found.lines:
            place = Place(file, line, function_name(function))
            self._lines[place] = held.after(self._lines.get(place))
        self.total = found.total.after(self.total)
        self._is_whole &= found.is_whole and found.unowned < _UNSEEN_BYTES

    def _learn(self, namespace: dict[str, object]) -> None:
        if id(namespace) not in self._namespaces and self._is_users(namespace):
            self._namespaces[id(namespace)] = namespace
            self._owners.add_namespace(namespace)

    def _cover(self, adapter: adapters.Adapter) -> bool:
        """Wrap the library's own allocator. Returns whether it was not wrapped before."""
        allocator = None if adapter.package in self._covered else adapter.allocator()
        entries = allocator.entry_points() if allocator else ()
        if entries and self._owners.add_entry_points(entries):
            self._covered.add(adapter.package)
            return True
        return False

    def _has_missed_an_allocator(self) -> bool:
        if any(each.package not in self._covered and each.allocator() for each in adapters.loaded()):
            return True
        now, counted = self._read_resident(), self.total.peak if self.total else 0
        return bool(now and self._start and now.growth(self._start) > 1.25 * counted + _UNSEEN_BYTES)

    def _read_resident(self) -> Resident | None:
        with suppress(OSError):
            return read_resident()
        return None

    def _module_made(self, spec: ModuleSpec, module: ModuleType | None) -> ModuleType | None:
        """Start tracking a module as it is created, since a cell may use it before the next tick."""
        is_new = module is not None  # a compiled one, which has just been loaded
        if (package := spec.name.partition(".")[0]) in sys.modules and adapters.is_built_in(package):
            is_new |= self._cover(adapters.for_package(package))
        if is_new:
            self._wrappers.cover_new_libraries()
        if module is None and self._is_users({"__name__": spec.name, "__file__": spec.origin}):
            module = ModuleType(spec.name)  # as the import system would
            self._learn(vars(module))
        return module


METER_CODE = MemoryMeter._module_made.__code__
"""The code under which a running meter makes its system calls on the run's thread."""


def _watch_loaders() -> None:
    """Hook the loaders' ``create_module``. It runs no module code, so tracebacks and warnings stay."""

    def telling(original: Method) -> Method:
        def create_module(loader: object, spec: ModuleSpec) -> ModuleType | None:
            module: ModuleType | None = original(loader, spec)
            recording = _running[-1:]  # another thread may stop it meanwhile
            return recording[0]._module_made(spec, module) if recording else module

        return create_module

    for loader in (ExtensionFileLoader, SourceFileLoader):
        owner = next(each for each in loader.__mro__ if "create_module" in vars(each))
        override(_loaders, owner, "create_module", telling)


def _users_namespaces(is_users: IsUsers) -> list[dict[str, object]]:
    """The globals of the user's modules, cached while the same modules are loaded."""
    # A new module comes last. It is found in one call, since another thread may import between two.
    loaded = len(sys.modules), id(next(map(next, map(reversed, [sys.modules.values()]))))
    modules = (sys.modules.get(name) for name in _users_modules(is_users, loaded))
    return [_namespace(module) for module in modules if issubclass(type(module), ModuleType)]


@lru_cache(maxsize=1)
def _users_modules(is_users: IsUsers, _loaded: tuple[int, ...]) -> list[str]:
    names = []
    for name, module in list(sys.modules.items()):
        if _library_modules.get((is_users, name)) != id(module):
            if issubclass(type(module), ModuleType) and is_users(_namespace(module)):
                names.append(name)
            else:
                _library_modules[is_users, name] = id(module)
    return names


def _namespace(module: object) -> dict[str, object]:
    """A module's globals, read without attribute access, which would import a lazy module."""
    namespace: dict[str, object] = object.__getattribute__(module, "__dict__")
    return namespace
