"""Finding the untracked files that are no input, but a cache that one revision's code has left.

Nothing in a file shows that. So the sides run without the files that they read: code fails without its
input, and writes its cache again.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import NamedTuple

from perfnb.revisions.files import is_built, is_source, sha256_of
from perfnb.revisions.workspace import Workspace

_MAX_RUNS = 6
_MANY = 3
"""With more files of one kind in a folder, one that is input stands for all."""


class DataWatch:
    """Tells which untracked data the sides have read since its making, by the access times of their copies.

    A link to a large file has an access time of its own, which following the link sets.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._copies = [
            (name, side.folder / name)
            for side in workspace.sides
            for name, stamp in side.sealed.items()
            if workspace.is_shared(name)
            and (workspace.is_linked(name) or not stamp.is_link)
            and not (stamp.is_folder or is_source(name) or is_built(side.folder / name, stamp))
        ]
        (witness := workspace.candidate.home / "witness").write_bytes(b"?")
        for path in (witness, *(path for _, path in self._copies)):
            os.utime(path, ns=(0, path.lstat().st_mtime_ns), follow_symlinks=False)
        witness.read_bytes()
        self._has_times = bool(witness.stat().st_atime_ns)

    def read(self) -> set[str]:
        """All of them, on a file system that keeps no access times."""
        return {
            name
            for name, path in self._copies
            if not self._has_times or not os.path.lexists(path) or path.lstat().st_atime_ns
        }


class Generated(NamedTuple):
    files: list[str]
    """Those that the two revisions would not leave alike."""
    untried: list[str]


def find_generated(workspace: Workspace, read: Collection[str], run: Callable[[], str]) -> Generated:
    """``run`` runs the notebook on both sides, and gives the errors that are not its usual ones."""
    found, groups = set[str](), deque([set(read)])
    for _ in range(_MAX_RUNS):
        if not groups:
            break
        suspects = groups.popleft()
        with without(workspace, suspects):
            errors = run()
            hashes = {name: [sha256_of(side.folder / name) for side in workspace.sides] for name in suspects}
        written = {name for name, pair in hashes.items() if (all if errors else any)(pair)}
        if written == suspects:
            given = {name: sha256_of((workspace.candidate.folder / name).resolve()) for name in written}
            found |= {name for name in written if len({each or given[name] for each in hashes[name]}) > 1}
        else:  # what was written may have been made from too little
            groups += filter(None, (written, *(_next_groups(suspects - written, errors) if errors else ())))
    return Generated(sorted(found), sorted(set[str]().union(*groups)))


@contextmanager
def without(workspace: Workspace, names: Collection[str]) -> Iterator[None]:
    """Inside, the sides' copies lack these files, and the folders that held nothing else."""
    before = [side.sealed for side in workspace.sides]
    try:
        for side in workspace.sides:
            gone = {*names, *_folders_of(names)}
            gone -= _folders_of(side.sealed.keys() - gone)
            side.sealed = {name: stamp for name, stamp in side.sealed.items() if name not in gone}
        workspace.reset()
        yield
    finally:
        for side, sealed in zip(workspace.sides, before, strict=True):
            side.sealed = sealed
        workspace.reset()


def _folders_of(names: Iterable[str]) -> set[str]:
    return {name[: found.start()] for name in names for found in re.finditer("/", name)}


def _next_groups(missing: set[str], errors: str) -> list[set[str]]:
    """What to try next, after a run failed for lack of some of these files."""
    by_kind: dict[tuple[PurePosixPath, str], set[str]] = {}
    for path in map(PurePosixPath, sorted(missing)):
        by_kind.setdefault((path.parent, path.suffix), set()).add(str(path))
    units = [
        unit
        for kind in by_kind.values()
        for unit in ([kind] if len(kind) > _MANY else [{each} for each in kind])
    ]
    words = set(re.split(r"[\s'\"/:,()\[\]]+", errors))
    rest = [unit for unit in units if words.isdisjoint(PurePosixPath(name).name for name in unit)]
    if len(rest) < len(units):
        return [set[str]().union(*rest)]
    return units if len(units) > 1 else []
