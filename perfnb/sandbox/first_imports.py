"""Telling the settings that a first import changes, which must stay, from those that a run changes."""

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import get_ident
from typing import Any

from perfnb.sandbox.snapshot import Snapshot
from perfnb.state.patching import Method, shadow


@contextmanager
def keeping_import_settings(snapshot: Snapshot) -> Iterator[None]:
    """Inside, what the import of a new module does to a setting becomes part of the starting state."""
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
