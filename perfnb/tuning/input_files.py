"""The files that a search's code reads. A cached search holds only while they stay as they were."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath

from perfnb.sandbox.origin import installed_dirs
from perfnb.sandbox.walk import Walk
from perfnb.state.slots import Binding
from perfnb.timing.observe import Observation

_MAX_HASHED_BYTES = 2**22
"""A larger file is known by its size and time."""
_MAX_PATH = 4096
_SYSTEM = ("/dev/", "/etc/", "/lib/", "/lib64/", "/proc/", "/run/", "/sys/", "/usr/lib/", "/usr/share/")
_COMPILERS_FOLDERS = {"__pycache__", ".cupy", ".nv", ".triton", "mesa_shader_cache", "mesa_shader_cache_db"}
_IMPORTED = (".py", ".so")


class InputFiles:
    def __init__(self) -> None:
        self.stamps: dict[str, str] = {}
        """By absolute path, what each was like when it was first read."""
        self.depend_on_set_up = False
        """Whether a set-up has read one, so that each configuration's may read another."""

    def add_read(self, seen: Observation | None) -> bool:
        """Add what the syscall tracer saw, apart from imports. Returns whether that was any."""
        if not (seen and seen.files):
            return False
        read = {
            path
            for path in seen.files.read
            if not (seen.imported and (path.endswith(_IMPORTED) or os.path.isdir(path)))
        }
        self._add(read)
        return not read.isdisjoint(self.stamps)

    def add_named(self, walk: Walk) -> None:
        """Add those that the code spells or holds in a variable, which need no tracer."""
        held = (slot.read() for slot in walk.slots if isinstance(slot, Binding) and slot.is_input)
        paths = (each for each in walk.reached() if issubclass(type(each), PurePath))
        names = {*walk.strings, *map(str, paths), *(each for each in held if type(each) is str)}
        self._add(os.path.abspath(name) for name in names if len(name) < _MAX_PATH and os.path.isfile(name))

    def changed_since(self, stamps: Mapping[str, str]) -> str | None:
        """A file that an earlier search, which noted these ``stamps``, did not read as it is now."""
        new = (path for path in self.stamps if path not in stamps)
        return next((path for path, then in stamps.items() if _stamp(path) != then), None) or next(new, None)

    def _add(self, paths: Iterable[str]) -> None:
        others = (*_SYSTEM, *installed_dirs())
        for path in set(paths) - self.stamps.keys():
            is_users = not path.startswith(others) and _COMPILERS_FOLDERS.isdisjoint(path.split(os.sep))
            if is_users and (stamp := _stamp(path)):
                self.stamps[path] = stamp


def _stamp(path: str) -> str | None:
    """``None`` for what is no file or folder, or cannot be read."""
    with suppress(OSError, ValueError):
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            return hashlib.sha256(ascii(sorted(os.listdir(path))).encode()).hexdigest()
        if stat.S_ISREG(found.st_mode):
            if found.st_size > _MAX_HASHED_BYTES:
                return f"{found.st_size} {found.st_mtime_ns}"
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
