"""Separating the effects of a first import, which must stay, from those of the run that triggers it."""

import importlib
import sys
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from threading import Lock, get_ident
from typing import Any

from perfnb.collect.threads import bystander_idents
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.origin import is_users_module
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.snapshot import Checkpoint, Snapshot
from perfnb.sandbox.traversal import SETTINGS
from perfnb.sandbox.trust import is_users_spec
from perfnb.sandbox.workload import Workload
from perfnb.state.patching import Method, shadow


@contextmanager
def keeping_import_settings(snapshot: Snapshot) -> Iterator[None]:
    """Within this context, settings that a new module's import changes become part of the starting state."""
    thread, is_importing = get_ident(), False

    def around(original: Method) -> Method:
        def find_and_load(*arguments: Any) -> Any:
            nonlocal is_importing
            if is_importing or get_ident() != thread:
                return original(*arguments)
            is_importing = True
            try:
                before = snapshot.settings()
                module = original(*arguments)
                snapshot.adopt_settings(before)
                return module
            finally:
                is_importing = False

        return find_and_load

    with ExitStack() as undo:
        shadow(undo, vars(importlib)["_bootstrap"], "_find_and_load", around)
        yield


@contextmanager
def saving_new_modules(
    sandbox: Sandbox, workload: Workload, stop: Callable[[Reason], None] | None
) -> Iterator[None]:
    """Within this context, save each of the user's modules on import, before the run can change it.

    A run that must leave nothing behind gives a way to ``stop`` it, for when that is not enough.
    """
    bystanders, importing, saving = bystander_idents(), set[int](), Lock()

    def load(original: Method, spec: ModuleSpec) -> Any:
        if get_ident() in importing | bystanders or not is_users_spec(spec):
            return original(spec)
        importing.add(get_ident())
        try:
            with saving:
                known, before = set(sys.modules), sandbox.snapshot.checkpoint() if stop else {}
            module = original(spec)
            with saving:
                if stop and _has_changed(sandbox.snapshot, before):  # which is about to be undone
                    _forget_modules(known)
                    stop(Reason(Kind.IMPORT_CHANGES_STATE, spec.name))
                if (hidden := sandbox.save_imported(workload)) and stop:
                    _bind_to_package(spec, module)
                    stop(hidden[0])
            return module
        finally:
            importing.discard(get_ident())

    with ExitStack() as undo:
        shadow(
            undo, vars(importlib)["_bootstrap"], "_load_unlocked", lambda original: partial(load, original)
        )
        yield


def users_modules_since(known: Container[str]) -> list[str]:
    return [name for name, each in list(sys.modules.items()) if name not in known and is_users_module(each)]


def _has_changed(snapshot: Snapshot, before: Checkpoint) -> bool:
    changed = {index for index in snapshot.differences(before) if snapshot.root(index).label != SETTINGS}
    return bool(changed - snapshot.warmed(changed))


def _forget_modules(known: Container[str]) -> None:
    """Remove newly imported modules, so that the next import runs them again."""
    for name in users_modules_since(known):
        module, (package, _, child) = sys.modules.pop(name), name.rpartition(".")
        if getattr(sys.modules.get(package), "__dict__", {}).get(child) is module:
            delattr(sys.modules[package], child)


def _bind_to_package(spec: ModuleSpec, module: object) -> None:
    """Bind a submodule to its package: the last step of an import, which stopping the run would skip."""
    package, _, child = spec.name.rpartition(".")
    if package in sys.modules:
        setattr(sys.modules[package], child, module)
