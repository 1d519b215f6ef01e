"""Which counts mean the same under another interpreter, C library or architecture."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from perfnb.model.metrics import syscall_of

ALLOCATOR_CALLS = ("brk", "madvise", "mmap", "mprotect", "mremap", "munmap")

# Each line lists equivalent syscalls. The C library chooses among them, not the user's code.
_FAMILIES = """
    stat fstat lstat newfstatat statx
    open openat openat2 creat
    access faccessat faccessat2
    readlink readlinkat
    mkdir mkdirat
    unlink unlinkat rmdir
    rename renameat renameat2
    link linkat
    symlink symlinkat
    chmod fchmodat fchmodat2
    chown lchown fchownat
    utime utimes futimesat utimensat
    getdents getdents64
    pipe pipe2
    dup2 dup3
    accept accept4
    clone clone3 fork vfork
    close close_range
    getrlimit setrlimit prlimit64
    epoll_create epoll_create1
    eventfd eventfd2
    sendfile copy_file_range
"""
_FAMILY_OF = {name: names[0] for names in map(str.split, _FAMILIES.splitlines()) for name in names}
_WITH_EACH_OPEN = {"stat": 2, "ioctl": 2, "lseek": 2, "fcntl": 2}
_WITH_EACH_LISTING = ("open", "close", "getdents", "stat")
_LARGER_BUFFERS = (3, 14)
_VERSION = re.compile(r"(\w+) (\d+)\.(\d+)")


def family_of(metric: str) -> str:
    """The metric that represents a syscall's family of equivalent calls."""
    name = syscall_of(metric)
    return f"syscalls.{_FAMILY_OF[name]}" if name in _FAMILY_OF else metric


def by_family(counts: Mapping[str, float]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for metric, count in counts.items():
        totals[family_of(metric)] = totals.get(family_of(metric), 0) + count
    return totals


class InterpreterChange(NamedTuple):
    """Two interpreters that differ by more than a patch release."""

    old: str
    new: str
    changes_buffers: bool

    @classmethod
    def between(cls, old: str | None, new: str | None) -> "InterpreterChange | None":
        before, after = _VERSION.match(old or ""), _VERSION.match(new or "")
        if not before or not after or before[0] == after[0]:
            return None
        buffers = {(each[1], (int(each[2]), int(each[3])) >= _LARGER_BUFFERS) for each in (before, after)}
        return cls(before[0], after[0], len(buffers) > 1)

    @property
    def ungated(self) -> set[str]:
        """The metrics that depend on the interpreter, and so are not gated."""
        calls = (*ALLOCATOR_CALLS, *(("read", "write") if self.changes_buffers else ()))
        return {"syscalls", *(f"syscalls.{name}" for name in calls)}

    def slack(self, metric: str, old: Mapping[str, float]) -> float:
        """How much a metric may grow from the change of interpreter alone. ``old`` is keyed by family."""
        if metric == "memory":  # objects differ in size
            return old[metric]
        name = syscall_of(metric) or ""
        # open() asks more or less about each file, and pathlib lists a folder once or twice.
        listings = old.get("syscalls.getdents", 0) if name in _WITH_EACH_LISTING else 0
        resolving = old[metric] / 2 if name == "stat" else 0  # Path.resolve may look once more
        return _WITH_EACH_OPEN.get(name, 0) * old.get("syscalls.open", 0) + listings + resolving

    @property
    def remark(self) -> str:
        calls = "the allocator's calls" + ", reads and writes" * self.changes_buffers
        return (
            f"the golden trace is from {self.old} and this run is on {self.new}, so {calls} are not gated, "
            "and memory may double"
        )
