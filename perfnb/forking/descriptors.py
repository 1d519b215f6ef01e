"""In a new copy: replacing every inherited descriptor with one that shares nothing with the parent."""

import os
import stat
import sys
from collections.abc import Collection
from contextlib import suppress

if sys.platform == "linux":
    import fcntl

_HARMLESS_DEVICES = {(1, 3), (1, 5), (1, 7), (1, 8), (1, 9)}  # null, zero, full, random, urandom

unusable: set[int] = set()
"""The descriptors that were pipes, sockets, terminals and the like."""
unwritable: set[int] = set()
"""The files that were open for writing."""


def detach_descriptors(keep: Collection[int]) -> None:
    forget_reused_numbers()
    for fd, flags in _flags(set(map(int, os.listdir("/proc/self/fd"))).difference(keep)).items():
        if not flags & os.O_PATH:  # which has neither an offset nor a use
            _replace(fd, flags)


def forget_reused_numbers() -> None:
    """Forget the descriptors that the copy has closed since it was isolated, whose numbers may be reused."""
    now = _flags(unusable | unwritable)
    unusable.intersection_update(fd for fd, flags in now.items() if flags & os.O_PATH)
    unwritable.intersection_update(fd for fd, flags in now.items() if flags & os.O_ACCMODE == os.O_RDONLY)


def _flags(fds: Collection[int]) -> dict[int, int]:
    """The flags of those descriptors that are open."""
    found = {}
    for fd in fds:
        with suppress(OSError):
            found[fd] = fcntl.fcntl(fd, fcntl.F_GETFL)
    return found


def _replace(fd: int, flags: int) -> None:
    inheritable = os.get_inheritable(fd)
    if fd in (1, 2) and inheritable:
        fresh = os.open(os.devnull, os.O_WRONLY)
    else:
        try:
            fresh = _reopened(fd, flags)
        except OSError:
            fresh = os.open(os.devnull, os.O_PATH)
            unusable.add(fd)
    os.dup2(fresh, fd, inheritable)
    os.close(fresh)


def _reopened(fd: int, flags: int) -> int:
    status, path = os.fstat(fd), f"/proc/self/fd/{fd}"
    device = os.major(status.st_rdev), os.minor(status.st_rdev)
    if stat.S_ISCHR(status.st_mode) and device in _HARMLESS_DEVICES:
        return os.open(path, flags & (os.O_ACCMODE | os.O_NONBLOCK))
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise OSError("only files and folders can be opened anew")
    offset = os.lseek(fd, 0, os.SEEK_CUR)
    fresh = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # without waiting for a lease
    try:
        os.lseek(fresh, offset, os.SEEK_SET)
        fcntl.fcntl(fresh, fcntl.F_SETFL, flags & (os.O_NONBLOCK | os.O_DIRECT))
    except OSError:
        os.close(fresh)
        raise
    if flags & os.O_ACCMODE != os.O_RDONLY:
        unwritable.add(fd)
    return fresh
