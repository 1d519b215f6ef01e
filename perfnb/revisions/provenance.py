"""Verifying from the paths of what a kernel loaded that it ran its own revision."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from perfnb.model.errors import PerfnbError
from perfnb.revisions.files import sha256_of
from perfnb.revisions.protocol import Loaded
from perfnb.revisions.side import Side
from perfnb.revisions.workspace import Workspace

_INSTALLED = ("site-packages", "dist-packages")


class LoadedFiles(NamedTuple):
    """One kernel's code, with the hash of each file."""

    own: dict[str, str]
    """The modules and libraries from its copy of the repository."""
    native: dict[str, str]
    """The compiled code from elsewhere, as "package/file"."""
    interpreter: str


def verify_loaded(loaded: Loaded, side: Side, workspace: Workspace) -> LoadedFiles:
    """Raises ``PerfnbError`` if the side loaded code that is not its revision's."""
    environments = [path for path in _real(loaded.environments) if not side.root.is_relative_to(path)]
    libraries = _real(loaded.libraries)
    own, native = {}, {}
    modules = _real(loaded.modules)
    for path in [*_real(loaded.installed), *_unannounced_copies(modules, workspace)][:1]:
        raise PerfnbError(
            f"{side.name} imported {path}, an installed copy of this repository's code, and not its own "
            "revision; install the package with pip install -e, and give --build (pytest: --perfnb-build) "
            "if it has code to compile"
        )
    for path in sorted({*modules, *libraries}):
        is_installed = not set(_INSTALLED).isdisjoint(path.parts) or any(
            map(path.is_relative_to, environments)
        )
        if path.is_relative_to(side.folder):
            name = path.relative_to(side.folder).as_posix()
            if name in side.sealed and (found := sha256_of(path)):  # and not written by the notebook
                own[name] = found
        elif path.is_relative_to(side.home):
            continue
        elif path.is_relative_to(side.home.parent):
            raise PerfnbError(
                f"{side.name} loaded {path.name} from the other side's copy, so the comparison is refused"
            )
        elif path.is_relative_to(side.root) and not is_installed:
            if not side.is_working_tree or workspace.command:
                raise PerfnbError(
                    f"{side.name} loaded {path.relative_to(side.root)} from your working tree, "
                    "and not from its own copy, so the comparison is refused; "
                    "load it by import, or by a path relative to the notebook"
                )
            if found := sha256_of(path):
                own[path.relative_to(side.root).as_posix()] = found
        elif path in libraries and (is_installed or not _is_generated(path)) and (found := sha256_of(path)):
            native[_native_name(path)] = found
    executable = _real([loaded.executable])[0]
    return LoadedFiles(own, native, sha256_of(executable) or "unreadable")


def verify_built(baseline: Loaded, candidate: LoadedFiles, workspace: Workspace) -> None:
    """Refuse a baseline that lacks a compiled extension: a slower fallback would hide a regression."""
    old = workspace.baseline
    if workspace.command or old.is_working_tree:
        return
    if any(
        path.is_relative_to(old.folder) and path.relative_to(old.folder).as_posix() not in old.sealed
        for path in _real(baseline.libraries)
    ):
        return  # the notebook compiles for itself
    for name in sorted(
        name for name in candidate.own if workspace.is_shared(name) and name not in old.sealed
    ):
        raise PerfnbError(
            f"the working tree loaded {name}, which is compiled and untracked, so {old.name} ran without it "
            "and the comparison is refused; give the command that compiles it with --build (pytest: "
            "--perfnb-build)"
        )


def _unannounced_copies(modules: Iterable[Path], workspace: Workspace) -> Iterator[Path]:
    """Find installed copies of the repository's packages by content: a wheel does not record its origin."""
    if workspace.baseline.is_working_tree:
        return
    projects = {""} | {
        name.removesuffix(mark)
        for name in workspace.candidate.sealed
        for mark in ("pyproject.toml", "setup.py")
        if name.endswith("/" + mark)
    }
    homes = [project + inner for project in projects for inner in ("", "src/", "python/", "lib/")]
    for path in modules:
        inner = re.split("/(?:site|dist)-packages/", path.as_posix())[1:]
        if not inner or (package := inner[-1].partition("/")[0]) == "perfnb":
            continue
        for home, side in product(homes, workspace.sides):
            stamp = side.sealed.get(home + inner[-1])
            is_twin = stamp and stamp.size and sha256_of(side.folder / home / inner[-1]) == sha256_of(path)
            if is_twin and workspace.has_changed(home + package):
                yield path


def _real(paths: Iterable[bytes]) -> list[Path]:
    return sorted({Path(os.path.realpath(os.fsdecode(path))) for path in paths})


def _is_generated(path: Path) -> bool:
    """Whether a file is a JIT's output, which follows from the source and is not part of the runtime."""
    return ".cache" in path.parts or path.is_relative_to(Path(tempfile.gettempdir()).resolve())


def _native_name(path: Path) -> str:
    for index, part in reversed(list(enumerate(path.parts[:-1]))):
        if part in _INSTALLED:
            return "/".join((path.parts[index + 1].partition(".")[0], *path.parts[index + 1 :]))
    is_python = "lib-dynload" in path.parts or path.name.startswith(("python", "libpython"))
    return f"{'python' if is_python else 'system'}/{path.name}"
