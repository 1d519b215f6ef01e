"""Keeping what a run wrote to files, before a later run writes over it."""

import hashlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from perfnb import adapters
from perfnb.model.reasons import Kind, Reason
from perfnb.model.syscalls import FileUse

MAX_KEPT_BYTES = 2**26
_MAX_HASHED_BYTES = 2**30
_CACHES = ("/__pycache__/", "/.cache/")


class Written(NamedTuple):
    """A file as one run left it, or the part that the run added."""

    path: str
    digest: bytes | None = None
    data: bytes | None = None
    obstacle: Reason | None = None
    """Why there is no ``data``."""
    is_log: bool = False
    """Whether it is named as one, or was open before the run, as a logger's file is."""

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


def written_files(use: FileUse | None) -> tuple[Written, ...]:
    """Call it just after the run. What the run has deleted again is not among them."""
    return tuple(_read_all(use)) if use and use.changed else ()


def removed_paths(use: FileUse | None) -> frozenset[str]:
    """Call it just after the run. What the run has made anew is not among them."""
    paths = (path for path in (use.removed if use else ()) if not path.startswith("/dev/"))
    return frozenset(os.path.realpath(path) for path in paths if _counts(path) and not os.path.lexists(path))


def _counts(path: str) -> bool:
    return not (any(folder in path for folder in _CACHES) or adapters.excuse(Reason(Kind.WROTE, path)))


def _read_all(use: FileUse) -> Iterator[Written]:
    total, unflushed = 0, _open_for_writing()
    for path, end in sorted(_sizes(use).items()):
        # What it opened to read as well, it may have changed anywhere.
        size = end if path in use.read else min(end, use.appended.get(path) or end)
        total += size
        file = Written(path, is_log=path in use.already_open or path.endswith(".log"))
        if path in unflushed and path not in use.already_open:
            yield file._replace(obstacle=Reason(Kind.FILE_LEFT_OPEN, file.name))
        else:
            yield _read(file, end - size, total)


def _sizes(use: FileUse) -> dict[str, int]:
    found = {}
    for path in filter(_counts, use.changed):
        try:
            status = os.stat(path)
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode):
            found[os.path.realpath(path)] = status.st_size
    return found


def _read(file: Written, start: int, total: int) -> Written:
    too_large = Reason(Kind.FILE_TOO_LARGE, file.name, limit=MAX_KEPT_BYTES)
    if total > _MAX_HASHED_BYTES:
        return file._replace(obstacle=too_large)
    try:
        with open(file.path, "rb") as stream:
            stream.seek(start)
            if total > MAX_KEPT_BYTES:
                return file._replace(
                    digest=hashlib.file_digest(stream, "sha256").digest(), obstacle=too_large
                )
            data = stream.read()
    except (OSError, MemoryError):
        return file._replace(obstacle=Reason(Kind.FILE_UNREADABLE, file.name))
    return file._replace(digest=hashlib.sha256(data).digest(), data=data)


def _open_for_writing() -> set[str]:
    """A database's file is open for reading too, and its connection writes whole transactions."""
    import psutil

    return {each.path for each in psutil.Process().open_files() if each.mode in ("w", "a")}
