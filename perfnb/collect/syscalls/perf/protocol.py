"""What the perf back end adds to the messages between the traced process and its helper.

The line log's markers are ``getsid`` calls, because ``getpid`` does not stop a thread in a burst.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    class Settings(TypedDict):
        tracepoints: tuple[int, int]
        """The ids of sys_enter and sys_exit."""
        forced: bool
        """Whether to open them at once, and to fail where that cannot be done."""
        import_path: list[str]
        """Where NumPy is."""
        log_address: int
        """The address of the line log, or 0 if the cell's thread cannot keep one."""


LINES_ON, LINES_OFF = range(1, 3)
LOG_ENTRIES = 16384
SIGURG = 23


def cannot_force(cause: str) -> str:
    return f"PERFNB_SYSCALLS=perf, but {cause}; unset it to trace with ptrace alone"
