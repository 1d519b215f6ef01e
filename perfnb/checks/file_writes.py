"""Deciding whether the files that one variant wrote can have changed a later variant's results."""

import os
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from perfnb.model.reasons import Kind, Reason
from perfnb.model.syscalls import FileUse
from perfnb.sandbox.walk import Walk

_FILE_CHANGES = frozenset(
    (Kind.WROTE, Kind.CREATED, Kind.MAY_HAVE_CREATED, Kind.DELETED, Kind.RENAMED, Kind.CHANGED_FILE)
) | {Kind.MAPPED_FOR_WRITING}
_ASKS_ABOUT_FILES = frozenset(
    ("access", "exists", "getctime", "getmtime", "getsize", "glob", "is_dir", "is_file", "isdir", "isfile")
) | {"lexists", "lstat", "readlink", "stat"}


def without_harmless_writes(
    effects: Iterable[Reason], files: FileUse | None, later: Sequence[FileUse | None], walk: Walk
) -> tuple[Reason, ...]:
    """A run's effects, less its changes to files if none of the ``later`` runs depended on them.

    ``None`` stands for a run with no trace, which may have depended on anything.
    """
    effects = tuple(effects)
    others = tuple(effect for effect in effects if effect.kind not in _FILE_CHANGES)
    if others == effects or files is None or not files.is_complete:
        return effects
    changed = _real(files.changed)
    # Libraries look at a path before they write to it. That is a result only where the code itself asks.
    names = walk.attributes | {name.rpartition(".")[2] for name in walk.libraries}
    counts_lookups = not _ASKS_ABOUT_FILES.isdisjoint(names)
    for use in later:
        if use is None or not use.is_complete:
            return effects
        looked_up = use.looked_up if counts_lookups else ()
        if path := _first_use(changed, (*use.read, *looked_up), use.already_open):
            return Reason(Kind.CHANGED_USED_FILE, os.path.basename(path)), *others
    return others


def _first_use(changed: set[str], read: Iterable[str], already_open: Iterable[str]) -> str | None:
    """The first changed path that was read, is in a listed folder, or is a folder above what was read."""
    used = _real(read)
    reached = used | set(already_open) | {str(folder) for path in used for folder in PurePath(path).parents}
    return next((path for path in sorted(changed) if path in reached or os.path.dirname(path) in used), None)


def _real(paths: Iterable[str]) -> set[str]:
    return set(map(os.path.realpath, paths))
