"""Listing, sorting, hashing and copying the files of a tree."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_CACHES = {"__pycache__", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".git"}
_SOURCE = re.compile(r"\.(py[ix]?|px[di]|c|cc|cpp|cuh?|h|hpp|f90|rs|wgsl)$")
_BUILT = re.compile(r"\.(so(\.\d+)*|pyd|dylib|dll|o|a|py[co])$|(^|/)CMakeCache\.txt$")
_PROGRAM_HEADS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Stamp(NamedTuple):
    """A file's metadata, which changes whenever the file does. For a folder it holds only the mode."""

    mode: int
    size: int = 0
    modified_ns: int = 0
    is_environment: bool = False

    @classmethod
    def of(cls, path: Path) -> "Stamp | None":
        try:
            found = os.lstat(path)
        except OSError:
            return None
        if not stat.S_ISDIR(found.st_mode):
            return cls(found.st_mode, found.st_size, found.st_mtime_ns)
        marks = (os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))
        return cls(found.st_mode, is_environment=path.name in ("node_modules", "site-packages") or any(marks))

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


def walk(root: Path, without: Path | None = None) -> Iterator[tuple[str, Stamp]]:
    """List a tree, parents first.

    Links are not followed; environments, caches, sockets and pipes are skipped.
    """
    folders = [""]
    while folders:
        folder = folders.pop()
        try:
            names = sorted(os.listdir(root / folder))
        except OSError:
            continue
        for name in (folder + name for name in names if name not in _CACHES):
            stamp = None if root / name == without else Stamp.of(root / name)
            if stamp and (stamp.is_folder or stamp.is_link or stat.S_ISREG(stamp.mode)):
                yield name, stamp
                if stamp.is_folder and not stamp.is_environment:
                    folders.append(name + "/")


def is_source(name: str) -> bool:
    return bool(_SOURCE.search(name))


def is_built(path: Path, stamp: Stamp) -> bool:
    """Whether a compiler made it, so that it belongs to the sources beside it."""
    if not stamp.is_folder and _BUILT.search(path.as_posix()):
        return True
    if stat.S_ISREG(stamp.mode) and stamp.mode & stat.S_IXUSR:
        with suppress(OSError), open(path, "rb") as file:
            return file.read(4) in _PROGRAM_HEADS
    return False


def remove(path: Path) -> None:
    """Remove a file or folder. For a link, remove the link and never its target."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for folder, inner, _ in os.walk(path):
        for each in (Path(folder, name) for name in inner):
            if not each.is_symlink():
                each.chmod(0o700)
    shutil.rmtree(path)


def duplicate(source: Path, target: Path, stamp: Stamp) -> None:
    """Copy an entry.

    Whatever is at ``target`` is removed first, so nothing is ever written through a link.
    """
    if stamp.is_folder and target.is_dir() and not target.is_symlink():
        return
    remove(target)
    if stamp.is_folder:
        target.mkdir()
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def sha256_of(path: Path) -> str | None:
    stamp = Stamp.of(path)
    return stamp and _sha256_of(path, stamp)


@lru_cache(maxsize=4096)
def _sha256_of(path: Path, stamp: Stamp) -> str | None:
    if stamp.is_link:
        return hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()
    with suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def digest(parts: Mapping[str, object]) -> str:
    return hashlib.sha256(ascii(sorted(parts.items())).encode()).hexdigest()
