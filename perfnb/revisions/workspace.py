"""Both sides' copies of the user's tree. The notebook runs many times, and must write only to these."""

from __future__ import annotations

import glob
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from perfnb.formats.files import read_text
from perfnb.model.errors import PerfnbError
from perfnb.model.units import counted
from perfnb.revisions.benchmark_code import is_benchmark_file
from perfnb.revisions.building import Toolchain, build
from perfnb.revisions.files import Stamp, digest, duplicate, is_built, is_source, remove, sha256_of, walk
from perfnb.revisions.git import Repository
from perfnb.revisions.side import Side

COPY_BYTES = 256 * 10**6
"""Untracked data is copied up to this total, the smallest files first. The rest is linked."""
MAX_FILES = 500_000


class Workspace:
    def __init__(
        self, baseline: Side, candidate: Side, repository: Repository | None, command: str | None
    ) -> None:
        self.sides = self.baseline, self.candidate = baseline, candidate
        self.root, self.command = candidate.root, command
        self.toolchain = Toolchain.of(command)
        self._repository = repository
        self._own: dict[str, dict[str, str | None]] = {}
        """By arm: the hash of each file of its revision, which no untracked file replaces."""
        self._sources: set[str] = set()
        self._shared: dict[str, Stamp] = {}
        self._linked: set[str] = set()
        self._outputs = candidate.home / "outputs"

    def set_up(self, commit: str | None) -> None:
        """Create both copies. ``commit`` is the baseline's; without one, both sides are the working tree."""
        repository, listing = self._repository, self.listing()
        tracked, head = (repository.tracked(), repository.commit("HEAD")) if repository else (set(), None)
        # New source is part of the change, whether or not it has been added yet.
        added = set(filter(is_source, repository.not_ignored() if repository else listing))
        self._sources = {name for name in tracked | added if name in listing and not listing[name].is_folder}
        changed = bool(repository and (added or repository.has_changes()))
        for side in self.sides:
            side.prepare(_package_name(self.root))
            pinned = head if side.is_working_tree else commit
            if repository and pinned:
                repository.imitate(side.folder, pinned)
                side.revision = pinned + "+changes" * (changed and side.is_working_tree)
            if side.is_working_tree:
                for name in self._sources:
                    (side.folder / name).parent.mkdir(parents=True, exist_ok=True)
                    duplicate(self.root / name, side.folder / name, listing[name])
            elif repository and commit:
                repository.export(commit, side.folder, side.home / "index")
            files = {name: stamp for name, stamp in walk(side.folder) if not stamp.is_folder}
            self._own[side.arm] = {name: sha256_of(side.folder / name) for name in files}
            side.tree_sha256 = digest(self._own[side.arm])
            for name in (name for name, stamp in files.items() if stamp.is_link):
                side.copy_link(name, os.readlink(side.folder / name))
        self._share(listing)

    def build(self) -> None:
        for side in self.sides:
            if self.command:
                build(self.command, side)
            side.seal()

    def refresh(self) -> None:
        """Take over the untracked data as it is now, since an earlier notebook may have written some."""
        self.reset()
        self._share(self.listing())
        for side in self.sides:
            for name, stamp in walk(self._outputs):
                if self._takes(side, name):
                    duplicate(self._outputs / name, side.folder / name, stamp)
            side.seal()

    def reset(self) -> None:
        for side in self.sides:
            side.reset()

    def keep_outputs(self) -> None:
        """Keep what a usual run wrote in the built copy, since the next notebook may read it."""
        side = self.candidate
        self._outputs.mkdir(exist_ok=True)
        for name, stamp in walk(side.folder):
            if side.sealed.get(name) != stamp and not is_built(side.folder / name, stamp):
                (self._outputs / name).parent.mkdir(parents=True, exist_ok=True)
                duplicate(side.folder / name, self._outputs / name, stamp)

    def unlink_written(self) -> None:
        """Replace the links to large files that the usual run wrote with real copies."""
        self.reset()
        for name in self.written_through_links():
            self._linked.remove(name)
            for side in self.sides:
                if self._takes(side, name) and (stamp := Stamp.of(self.root / name)):
                    duplicate(self.root / name, side.folder / name, stamp)
        for side in self.sides:
            side.seal()

    def written_through_links(self) -> list[str]:
        return sorted(name for name in self._linked if Stamp.of(self.root / name) != self._shared[name])

    def has_at_baseline(self, name: str) -> bool:
        return name in self._own["baseline"]

    def has_changed(self, name: str) -> bool:
        """Whether the revisions differ in that file, or in one below that folder."""
        return any(f"{each}/".startswith(f"{name}/") for each in self._edited)

    @cached_property
    def edited_benchmarks(self) -> set[str]:
        return set(filter(is_benchmark_file, self._edited))

    def watch_edited(self, *, with_python: bool) -> None:
        """Have the sides note if they open, in the user's own tree, a file in which the revisions differ.

        That slows each audited call a little. Python files that are imported or run are seen anyway.
        """
        left_out = (".ipynb", ".md", ".rst", *(() if with_python else (".py", ".pyi")))
        names = [
            name
            for name in self._edited - self.edited_benchmarks
            if self.has_at_baseline(name) and not name.endswith(left_out)
        ]
        for side in self.sides:
            side.watch(names)

    def has_edited_library(self, notebook: str) -> bool:
        return any(map(is_source, self._edited - self.edited_benchmarks - {notebook}))

    @contextmanager
    def working_tree_benchmarks(self, notebook: str) -> Iterator[None]:
        """Temporarily give the baseline the working tree's benchmark files, keeping its own library."""
        old, aside = self.baseline, self.baseline.home / "aside"
        names = (self.edited_benchmarks | ({notebook} & self._edited)) & self._own["candidate"].keys()
        names = {name for name in names if _can_swap(old, name) and _can_swap(self.candidate, name)}
        self.reset()
        for name in names:
            _replace_file(old.folder / name, aside / name)
            _replace_file(self.candidate.folder / name, old.folder / name)
        old.seal()
        try:
            yield
        finally:
            old.reset()
            for name in names:
                _replace_file(aside / name, old.folder / name)
            old.seal()

    @cached_property
    def _edited(self) -> set[str]:
        old, new = (self._own[side.arm].items() for side in self.sides)
        return {name for name, _ in old ^ new}

    def is_shared(self, name: str) -> bool:
        return name in self._shared and not self.has_at_baseline(name)

    def is_linked(self, name: str) -> bool:
        """Whether it is an untracked file that is too large to copy."""
        return name in self._linked

    @property
    def input_identity(self) -> str:
        files = {name: stamp[1:3] for name, stamp in self._shared.items() if not stamp.is_folder}
        if not files:
            return "no untracked files"
        return f"{counted(len(files), 'untracked file')}; names, sizes and times {digest(files)}"

    def listing(self) -> dict[str, Stamp]:
        listing = dict(islice(walk(self.root, without=self.candidate.home.parent), MAX_FILES + 1))
        if len(listing) > MAX_FILES:
            raise PerfnbError(
                f"{self.root} holds over {MAX_FILES:,} files, too many to copy for each side; "
                "move the data outside it, and link to it"
            )
        return listing

    def _share(self, listing: dict[str, Stamp]) -> None:
        # An empty folder in place of a new package would be imported as a namespace.
        code = self._sources | {
            str(each) for name in filter(is_source, self._sources) for each in Path(name).parents
        }
        data = {name: stamp for name, stamp in listing.items() if name not in code}
        # The sides' own products come from their own sources.
        built = {name for name, stamp in data.items() if is_built(self.root / name, stamp)}
        room, self._linked = COPY_BYTES, set()
        for name in sorted(data.keys() - built, key=lambda name: data[name].size):
            room -= data[name].size
            if room < 0 and not (is_source(name) or data[name].is_link):
                self._linked.add(name)
        for side in self.sides:
            if self._linked:
                side.guard_links()
            is_home = side.is_working_tree and not self.command
            for name in sorted(self._shared.keys() - data.keys(), reverse=True):
                if self._takes(side, name) and not self._shared[name].is_folder:
                    remove(side.folder / name)
            for name, stamp in data.items():
                if (
                    self._shared.get(name) != stamp
                    and (is_home or name not in built)
                    and self._takes(side, name)
                ):
                    with suppress(PermissionError, FileNotFoundError):  # no run could read it either
                        self._place(side, name, stamp)
        self._shared = data

    def _takes(self, side: Side, name: str) -> bool:
        """Whether a side gets this untracked file: not if it has its own file or link at or above the
        path.
        """
        parts, own = name.split("/"), self._own[side.arm]
        return not any("/".join(parts[: end + 1]) in own for end in range(len(parts)))

    def _place(self, side: Side, name: str, stamp: Stamp) -> None:
        source, target = self.root / name, side.folder / name
        if target.is_dir() and not target.is_symlink():
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if stamp.is_link:
            side.copy_link(name, os.readlink(source))
        elif stamp.is_environment or name in self._linked:
            remove(target)
            target.symlink_to(source)
        else:
            duplicate(source, target, stamp)


def _can_swap(side: Side, name: str) -> bool:
    """Whether a file can be swapped: it is a plain file or absent, and all its parents are real folders."""
    own, above = side.sealed.get(name), (side.sealed.get(each.as_posix()) for each in Path(name).parents)
    return not (own and (own.is_folder or own.is_link)) and all(each.is_folder for each in above if each)


def _replace_file(source: Path, target: Path) -> None:
    """Replace ``target`` with ``source``, or remove it if there is no ``source``."""
    remove(target)
    for bytecode in target.parent.glob(f"__pycache__/{glob.escape(target.stem)}.*.pyc"):
        remove(bytecode)  # it is checked only by the source's size and second
    if stamp := Stamp.of(source):
        target.parent.mkdir(parents=True, exist_ok=True)
        duplicate(source, target, stamp)


def _package_name(root: Path) -> str | None:
    try:
        settings = tomllib.loads(read_text(root / "pyproject.toml"))
        return re.sub(r"[-.]", "_", (settings.get("project") or settings["tool"]["poetry"])["name"]).lower()
    except (ValueError, KeyError, TypeError):
        return None
