"""One side of a comparison: a private copy of the repository, and the way to run code in it."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from perfnb.kernels.kernel import KernelSettings
from perfnb.model.revisions import Arm
from perfnb.revisions import redirect
from perfnb.revisions.files import Stamp, duplicate, remove, walk
from perfnb.revisions.git import plain_environment

_UNMOVED = ("PERFNB_", "GIT_", "TMP", "TEMP")


@dataclass
class Side:
    arm: Arm
    name: str
    """What reports call it."""
    root: Path
    """The user's own tree."""
    home: Path
    python: str | None = None
    """Its interpreter, or ``None`` for the gate's usual kernel."""
    is_working_tree: bool = True
    revision: str = "unversioned"
    tree_sha256: str = ""
    sealed: dict[str, Stamp] = field(default_factory=dict)
    """What the copy holds when a kernel starts."""

    @property
    def folder(self) -> Path:
        return self.home / "tree" / self.root.relative_to(self.root.anchor)

    def prepare(self, project_name: str | None) -> None:
        """Make the empty copy among links to the repository's neighbours, so that ``../data`` is found."""
        self.folder.mkdir(parents=True)
        for real, mirror in zip(self.root.parents, self.folder.parents, strict=False):
            with suppress(OSError):
                for neighbour in real.iterdir():
                    if neighbour not in (self.home.parent, real / ".git", self.root, *self.root.parents):
                        (mirror / neighbour.name).symlink_to(neighbour)
        (self.home / "seed").mkdir()
        (hook := self.home / "hook").mkdir()
        shutil.copyfile(redirect.__file__, hook / "perfnb_redirect.py")
        arguments = ascii((str(self.root), str(self.folder), project_name))
        (hook / "sitecustomize.py").write_text(
            f"import perfnb_redirect\n\nperfnb_redirect.install{arguments}\n"
        )

    def guard_links(self) -> None:
        """Make the side's processes check for links before writing. Data too large to copy is linked."""
        (self.home / "hook" / redirect.GUARD_MARK).touch()

    def watch(self, names: Collection[str]) -> None:
        """Make the side's processes note when they open one of these files in the user's own tree."""
        if names:
            paths = (os.fsencode(self.root / name) for name in names)
            (self.home / "hook" / redirect.WATCH_LIST).write_bytes(b"\0".join(paths))

    def copy_link(self, name: str, target: str) -> None:
        """Make a link as the user's tree has it, but never one that leads back into that tree."""
        place = Path(os.path.normpath((self.root / name).parent / target))
        place = place if place.is_relative_to(self.root) else place.parent.resolve() / place.name
        remove(self.folder / name)
        inside = place.is_relative_to(self.root)
        (self.folder / name).symlink_to(self.folder / place.relative_to(self.root) if inside else place)

    def seal(self) -> None:
        """Remember the copy as it is now."""
        now = dict(walk(self.folder))
        for name, stamp in now.items():
            if self.sealed.get(name) != stamp:
                duplicate(self.folder / name, self.home / "seed" / name, stamp)
        self.sealed = now

    def reset(self) -> None:
        """Undo what a notebook wrote. Bytecode stays: it is this copy's own."""
        now = dict(walk(self.folder))
        for name in sorted(now.keys() - self.sealed.keys(), reverse=True):
            remove(self.folder / name)
        for name, stamp in self.sealed.items():
            if now.get(name) != stamp:
                duplicate(self.home / "seed" / name, self.folder / name, stamp)

    def environment(self) -> dict[str, str]:
        path = filter(None, (str(self.home / "hook"), os.environ.get("PYTHONPATH")))
        moved = {
            name: value
            if name.startswith(_UNMOVED)
            else os.pathsep.join(map(self._moved, value.split(os.pathsep)))
            for name, value in plain_environment().items()
        }
        return moved | {"PYTHONPATH": os.pathsep.join(path), "PERFNB_SIDE": self.arm}

    def _moved(self, text: str) -> str:
        """Rewrite an environment variable's paths into the repository, as in PATH, to point into the copy."""
        if not os.path.isabs(text) or Path(os.path.expanduser("~")).is_relative_to(self.root):
            return text
        place = Path(os.path.realpath(text))
        if not place.is_relative_to(self.root):
            return text
        for folder in (place, *place.parents):
            if folder.is_relative_to(self.root) and (stamp := Stamp.of(folder)) and stamp.is_environment:
                return text
        return str(self.folder / place.relative_to(self.root)) + os.sep * text.endswith(os.sep)

    def settings(self, usual: KernelSettings, notebook: Path) -> KernelSettings:
        folder = self.folder / notebook.parent.relative_to(self.root)
        folder.mkdir(parents=True, exist_ok=True)
        return usual._replace(
            name=None if self.python else usual.name,
            python=self.python or sys.executable,
            folder=folder,
            environment=self.environment() | {"PWD": str(folder)},
        )
