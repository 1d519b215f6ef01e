"""Counting I/O patterns for the host rules: which file, how small, how many children."""

from __future__ import annotations

import errno
import os

from perfnb.collect.syscalls.protocol import NO_LINE
from perfnb.collect.syscalls.ptrace.effects import AT_FDCWD, c_int, resolve_path
from perfnb.collect.syscalls.ptrace.tasks import Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from perfnb.collect.syscalls.protocol import Kinds, Repeat

_MAX_KEYS, _MAX_REPORTED, _LONGEST_SUBJECT = 4096, 5, 200
SHORTEST_RUN = 8  # reading many small files whole is not small I/O
SIZED_READS = ("read", "pread64", "recvfrom")  # their third argument is the size asked for
BLOCKED_NS = 1_000_000
_INTERPRETER_SIZES = (2**20, 2**14)  # an arena, and a piece of the frame stack
_MAP_PRIVATE, _MAP_FIXED, _MAP_ANONYMOUS, _MAP_STACK = 2, 0x10, 0x20, 0x20000
_SYSTEM_FOLDERS = ("/proc/", "/sys/")
# Another program's imports cannot be seen in its frames, so they are known by their paths.
_START_UP_PARTS = ("/lib/", "/lib64/", "/site-packages/", "/__pycache__/", "/usr/share/locale/", "/etc/ld.so")
_START_UP_ENDINGS = (".py", ".pyc", ".so")


class Counts:
    """A count and an amount for each line and subject, in bounded memory."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, str], list[int]] = {}

    def add(self, line: int, subject: str, count: int = 1, amount: int = 0) -> None:
        entry = self._entries.get((line, subject))
        if entry is None:
            if len(self._entries) >= _MAX_KEYS:  # rare subjects go; the rules want the commonest
                self._entries = dict(self._ranked(0)[: _MAX_KEYS // 2])
            entry = self._entries[line, subject] = [0, 0]
        entry[0] += count
        entry[1] += amount

    def largest(self, *, by_amount: bool = False, most: int = _MAX_REPORTED) -> list[Repeat]:
        return [
            (line, count, subject[-_LONGEST_SUBJECT:], amount)
            for (line, subject), (count, amount) in self._ranked(by_amount)[:most]
        ]

    def _ranked(self, column: int) -> list[tuple[tuple[int, str], list[int]]]:
        return sorted(self._entries.items(), key=lambda item: -item[1][column])


class IoPatternWatcher:
    """Counts the patterns. Its ``handlers`` take a finished call, and its result or negative errno."""

    def __init__(self, kinds: Kinds, quiet_targets: set[str | None]) -> None:
        self._kinds = kinds
        self._quiet_targets = quiet_targets
        self._reads, self._writes, self._opens = Counts(), Counts(), Counts()
        self._missing, self._missing_paths, self._mappings, self._waits = (Counts() for _ in range(4))
        self._children: dict[int, int] = {}  # the line of each that is alive
        self._children_by_line: dict[int, list[int]] = {}  # by line: started, alive, most alive
        self._programs: dict[int, str] = {}
        self.handlers: dict[str, Callable[[Task, int], None]] = {
            **dict.fromkeys(kinds["reads"] | kinds["writes"], self._transfer),
            **dict.fromkeys(kinds["lookups"], self._lookup),
            **dict.fromkeys(("close", "dup2", "dup3"), self._close),
            "mmap": self._map,
        }

    def note_wait(self, task: Task, spent_ns: int) -> None:
        self._waits.add(task.line, task.name, 1, max(spent_ns, 0))

    def note_child(self, parent: Task, pid: int) -> None:
        # What a child starts in its turn, as make does, is no loop of the traced code's.
        if not parent.importing and parent.process.born_line is None:
            line = self._children[pid] = max(parent.line, NO_LINE)
            started, alive, most = self._children_by_line.get(line, (0, 0, 0))
            self._children_by_line[line] = [started + 1, alive + 1, max(most, alive + 1)]

    def note_program(self, pid: int) -> None:
        if pid in self._children:
            try:
                with open(f"/proc/{pid}/comm", "rb") as file:
                    self._programs[self._children[pid]] = os.fsdecode(file.read().strip())
            except OSError:
                return

    def note_end(self, pid: int) -> None:
        if pid in self._children:
            self._children_by_line[self._children.pop(pid)][1] -= 1

    def longest_wait_line(self) -> int:
        return next((wait[0] for wait in self._waits.largest(by_amount=True)), NO_LINE)

    def result(self) -> dict[str, list[Repeat]]:
        paths = self._missing_paths.largest(most=_MAX_KEYS)
        commonest = {line: (path, count) for line, count, path, _ in reversed(paths)}
        busiest = sorted(self._children_by_line.items(), key=lambda item: -item[1][0])[:_MAX_REPORTED]
        return {
            "small_reads": self._reads.largest(),
            "small_writes": self._writes.largest(),
            "opens": [entry for entry in self._opens.largest() if entry[1] > 1],
            "missing": [
                (line, n, *commonest.get(line, ("", 0))) for line, n, _, _ in self._missing.largest()
            ],
            "processes": [(line, n, self._programs.get(line, ""), most) for line, (n, _, most) in busiest],
            "mappings": self._mappings.largest(),
            "waits": self._waits.largest(by_amount=True),
        }

    def _transfer(self, task: Task, result: int) -> None:
        # A short answer to a large request is the other side's doing.
        size = task.args[2] if task.name in SIZED_READS else result // task.calls
        if result <= 0 or size >= self._kinds["small_bytes"]:
            return
        process, fd, count = task.process, c_int(task.args[0]), task.calls
        seen = process.small_transfers[fd] = process.small_transfers.get(fd, 0) + count
        if seen <= SHORTEST_RUN:
            result = process.unreported_bytes[fd] = result + (process.unreported_bytes[fd] if seen > 1 else 0)
            if seen < SHORTEST_RUN:
                return
            count = seen
        target = task.target_of(fd)
        if target in self._quiet_targets or not target.startswith(("/", "pipe:", "socket:")):
            return
        subject = target if target[0] == "/" else target.partition(":")[0]
        (self._reads if task.name in self._kinds["reads"] else self._writes).add(
            task.line, subject, count, result
        )

    def _close(self, task: Task, result: int) -> None:
        task.process.small_transfers.pop(c_int(task.args[0 if task.name == "close" else 1]), None)

    def _lookup(self, task: Task, result: int) -> None:
        if result != -errno.ENOENT and (result < 0 or task.name not in self._kinds["opens"]):
            return
        place = self._kinds["lookups"][task.name]
        path = resolve_path(task, c_int(task.args[0]) if place else AT_FDCWD, task.args[place])
        if path.startswith(_SYSTEM_FOLDERS) or (task.process.is_program and _is_start_up(path)):
            return
        if result < 0:
            if _is_loaders_search(path):
                return
            self._missing.add(task.line, "")
            self._missing_paths.add(task.line, path)
        else:
            flags = task.args[place + 1]
            flags = task.process.memory.word(flags) if task.name == "openat2" else flags
            self._opens.add(task.line, path, 1, bool(flags & (os.O_WRONLY | os.O_RDWR)))

    def _map(self, task: Task, result: int) -> None:
        _, size, protection, flags = task.args[:4]
        is_fresh = protection and flags & _MAP_ANONYMOUS and not flags & (_MAP_STACK | _MAP_FIXED)
        if result > 0 and is_fresh and not (size in _INTERPRETER_SIZES and flags & _MAP_PRIVATE):
            self._mappings.add(task.line, "mmap", 1, size)


def _is_loaders_search(path: str) -> bool:
    """Loading a shared library or a GPU driver tries many folders, and no caller can change that."""
    return path.endswith(".so") or ".so." in path or "/vulkan/" in path or "/glibc-hwcaps/" in path


def _is_start_up(path: str) -> bool:
    return path.endswith(_START_UP_ENDINGS) or any(part in path for part in _START_UP_PARTS)
