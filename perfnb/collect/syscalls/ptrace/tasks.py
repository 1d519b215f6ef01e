"""The helper's bookkeeping for each traced thread and process."""

from __future__ import annotations

import os

from perfnb.collect.syscalls.protocol import NO_LINE
from perfnb.collect.syscalls.ptrace import ptrace
from perfnb.collect.syscalls.ptrace.memory import Memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from perfnb.collect.syscalls.protocol import Effect


class Process:
    def __init__(self, pid: int, born_line: int | None = None, born_importing: bool = False) -> None:
        self.pid = pid
        self.born_line = born_line
        """For a child of the cell, the line that started it."""
        self.born_importing = born_importing
        self.has_cell_frames = False
        """Whether the cell's bytecode lies at the same addresses here: true until a fork execs."""
        self.inherited: dict[int, str] = {}
        """What each descriptor pointed to before the run, until the run closes it."""
        self.targets: dict[int, str] = {}
        self.is_program = False
        """Whether it has execed, after which its imports cannot be seen in its frames."""
        self.small_transfers: dict[int, int] = {}
        """For each descriptor, how many it has had since it was opened."""
        self.unreported_bytes: dict[int, int] = {}
        self._memory: Memory | None = None

    @property
    def memory(self) -> Memory:
        if self._memory is None:
            self._memory = Memory(self.pid)
        return self._memory

    def drop_memory(self) -> None:
        if self._memory is not None:
            self._memory.close()
            self._memory = None


class Task:
    """A thread, and the call that it is in."""

    def __init__(self, tid: int, process: Process, born_importing: bool = False) -> None:
        self.tid = tid
        self.process = process
        self.born_importing = born_importing
        self.is_newborn = False
        self.thread_state = 0
        self.searches_left = 16
        """A new Python thread shows its id after a few calls; a native one never does."""
        self.interrupted_call = -1
        """The call that attaching broke into. Linux restarts it, which is no new call."""
        self.name = ""
        self.args: Sequence[int] = ()
        self.line = NO_LINE
        self.importing = False
        self.printing = False
        self.row: list[int] | None = None
        self.effect: Effect | None = None
        self.resumed_ns = 0
        self.resume_with = ptrace.SYSCALL
        self.calls = 1
        """How many identical calls the current one represents."""

    def target_of(self, fd: int) -> str:
        """What the descriptor points to, or "" if it is closed."""
        targets = self.process.targets
        if not targets.get(fd):
            targets[fd] = self._read_target(fd)
        return targets[fd]

    def _read_target(self, fd: int) -> str:
        return read_link(f"/proc/{self.tid}/fd/{fd}")


def read_link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def current_call(tid: int) -> int:
    try:
        with open(f"/proc/{tid}/syscall", "rb") as file:
            return int(file.read().split()[0])
    except (OSError, ValueError, IndexError):
        return -1
