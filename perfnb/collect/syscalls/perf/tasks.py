"""What the helper also keeps for each thread when there can be bursts."""

from __future__ import annotations

from perfnb.collect.syscalls.perf.ptrace_calls import CONTINUE
from perfnb.collect.syscalls.ptrace import ptrace
from perfnb.collect.syscalls.ptrace.tasks import Task

AT_ENTRY, AFTERWARDS, TOO_LATE = range(3)
"""When a call is looked at: before it runs, as it returns, or once the thread has moved on."""
GONE = "?"
"""The target of a descriptor that was closed before it could be read."""


class BurstTask(Task):
    seen = AT_ENTRY
    recorded_targets: dict[int, str] | None = None
    """Set while calls from a burst are looked at: what the descriptors pointed to as it began."""
    pause_ns = 0
    """How long it ran before its current call."""
    streak = backoff = handlers_set = 0
    was_signalled = asks_to_log = False
    in_handler = False
    """Whether it is in the C handler of perfnb's own signal."""

    @property
    def in_burst(self) -> bool:
        return self.resume_with == CONTINUE

    @in_burst.setter
    def in_burst(self, value: bool) -> None:
        self.resume_with = CONTINUE if value else ptrace.SYSCALL

    def _read_target(self, fd: int) -> str:
        return (self.recorded_targets and self.recorded_targets.get(fd)) or super()._read_target(fd)
