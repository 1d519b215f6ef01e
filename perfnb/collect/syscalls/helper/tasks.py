"""The helper's bookkeeping for each traced thread and process."""

from __future__ import annotations

from perfnb.collect.syscalls.helper.memory import Memory
from perfnb.collect.syscalls.helper.protocol import NO_LINE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

AT_ENTRY, AFTERWARDS, TOO_LATE = range(3)
"""When a call is looked at: before it runs, as it returns, or once the thread has moved on."""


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
        self.effect: str | None = None
        self.resumed_ns = self.pause_ns = 0
        self.calls = 1
        """How many like calls it stands for."""
        self.seen = AT_ENTRY
        self.recorded_targets: dict[int, str] | None = None
        """Set while calls from a burst are looked at: what the descriptors pointed to as it began."""
        self.streak = self.patience = self.handlers_set = 0
        self.in_burst = self.is_invited = self.offers_lines = False
        self.in_handler = False
        """Whether it is in the C handler of perfnb's own signal."""


def current_call(tid: int) -> int:
    try:
        with open(f"/proc/{tid}/syscall", "rb") as file:
            return int(file.read().split()[0])
    except (OSError, ValueError, IndexError):
        return -1
