"""Noting which files a run changes and reads, and how many bytes it writes to them."""

from __future__ import annotations

import os

from perfnb.collect.syscalls.ptrace import effect_kinds as kinds
from perfnb.collect.syscalls.ptrace.effects import AT_FDCWD, c_int, resolve_path
from perfnb.collect.syscalls.ptrace.tasks import Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from perfnb.collect.syscalls.protocol import Files, Kinds

_MAX_PATHS = 10_000
_CHANGES = (
    *(kinds.WROTE, kinds.CREATED, kinds.MAY_HAVE_CREATED, kinds.DELETED, kinds.RENAMED),
    *(kinds.CHANGED_FILE, kinds.MAPPED_FOR_WRITING),
)
_UNCOUNTED_WRITES = (kinds.MAPPED_FOR_WRITING, kinds.USED_ASYNC_IO, kinds.TARGET_WAS_GONE)
# call: (argument with the folder's descriptor or None, argument with the path)
_NEW_NAMES = {"rename": (None, 1), "renameat": (2, 3), "renameat2": (2, 3)}


class FileWatcher:
    def __init__(self, families: Kinds, already_open: Iterable[str]) -> None:
        self.is_complete = True
        self._families = families
        self._already_open = list(already_open)
        self._bytes = 0
        self._has_uncounted_writes = False
        self._changed: set[str] = set()
        self._replaced: set[str] = set()
        """The files that the run created or overwrote, and so hold nothing from before it."""
        self._removed: set[str] = set()
        self._appended: dict[str, int] = {}
        self._read: set[str] = set()
        self._looked_up: set[str] = set()

    def note_change(self, task: Task, moved_bytes: int) -> None:
        """Record a successful call that had a side effect."""
        kind, path = task.effect or ("", "")
        self._has_uncounted_writes |= kind in _UNCOUNTED_WRITES
        if kind not in _CHANGES:
            return
        if kind in (kinds.DELETED, kinds.RENAMED) and path not in self._changed:
            self._add(self._removed, path)
        self._add(self._changed, path)
        self._bytes += moved_bytes
        if kind == kinds.RENAMED:
            folder, name = _NEW_NAMES[task.name]
            new = resolve_path(
                task, AT_FDCWD if folder is None else c_int(task.args[folder]), task.args[name]
            )
            self._add(self._changed, new)
            self._add(self._replaced if path in self._replaced else self._read, new)
            self._note_use(self._read, path)
        elif kind == kinds.DELETED:
            self._looked_up.discard(path)  # as in `if exists(path): remove(path)`
            self._add(self._replaced, path)
        elif task.name in self._families["opens"]:
            self._add(self._replaced, path)
        elif path in self._changed:
            self._appended[path] = self._appended.get(path, 0) + moved_bytes

    def note_lookup(self, task: Task, result: int) -> None:
        """Record the path that a call used, whether or not it succeeded."""
        place = self._families["lookups"].get(task.name)
        if place is None or not self.is_complete:
            return
        paths = self._looked_up
        if task.name in self._families["opens"]:
            flags = task.args[place + 1]
            flags = task.process.memory.word(flags) if task.name == "openat2" else flags
            if result >= 0 and (task.effect or flags & os.O_WRONLY):  # emptied, new, or only written
                return
            paths = self._read
        folder = c_int(task.args[0]) if place else AT_FDCWD
        self._note_use(paths, resolve_path(task, folder, task.args[place]))

    def result(self) -> Files:
        return {
            "written_bytes": self._bytes,
            "has_uncounted_writes": self._has_uncounted_writes,
            "changed": list(self._changed),
            "appended": {path: size for path, size in self._appended.items() if path not in self._replaced},
            "removed": list(self._removed),
            "read": list(self._read),
            "looked_up": list(self._looked_up),
            "already_open": self._already_open,
            "is_complete": self.is_complete,
        }

    def _note_use(self, paths: set[str], path: str) -> None:
        if path not in self._replaced:
            self._add(paths, path)

    def _add(self, paths: set[str], path: str) -> None:
        if len(paths) < _MAX_PATHS:
            paths.add(path)
        else:
            self.is_complete = False
