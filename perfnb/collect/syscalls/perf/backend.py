"""The traced process's side of the perf back end: it finds the tracepoints and installs the handlers."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from pathlib import Path
from types import CodeType

from perfnb.collect.syscalls.diagnosis import TracerFailed, read_text, status_field
from perfnb.collect.syscalls.frames import find_layout
from perfnb.collect.syscalls.perf import protocol
from perfnb.collect.syscalls.perf.signal_handlers import SignalHandlers
from perfnb.collect.syscalls.protocol import MAGIC
from perfnb.collect.syscalls.ptrace.backend import Backend
from perfnb.model.syscall_names import syscall_table

_CAP_SYS_ADMIN, _CAP_PERFMON = 21, 38
_MAX_PARANOID = 1  # above this, only a capability may watch the kernel's side of a process


class PerfBackend(Backend):
    helper = "perfnb.collect.syscalls.perf.session"

    def __init__(self, tracepoints: tuple[int, int], forced: bool) -> None:
        self._tracepoints, self._forced = tracepoints, forced
        self._log_address = 0
        self._seen: set[int] = set()
        getsid = next(n for n, name in syscall_table(platform.machine()).items() if name == "getsid")
        syscall = ctypes.PyDLL(None).syscall  # keeps the GIL, so a marker wakes no other thread
        syscall.argtypes = [ctypes.c_long] * 4
        self._handlers = SignalHandlers(lambda message: syscall(getsid, MAGIC, message, 0))

    def prepare(self, cell: list[CodeType], others: list[CodeType]) -> None:
        self.slows_timed_runs = not self._seen.isdisjoint(map(id, cell))  # code that is rerun is timed next
        self._seen.update(map(id, cell))
        if find_layout():
            self._log_address = self._handlers.install(cell, others)

    def settings(self) -> protocol.Settings:
        return {
            "tracepoints": self._tracepoints,
            "forced": self._forced,
            # Without the working folder, whose files must not run in the helper.
            "import_path": [path for path in sys.path if os.path.isabs(path) and _holds_numpy(path)],
            "log_address": self._log_address,
        }

    def end_run(self) -> None:
        self._handlers.end_burst()

    def restore(self) -> None:
        self._handlers.close()


def perf_backend(*, forced: bool) -> Backend:
    """The perf back end.

    If the tracepoints are unavailable it gives plain ptrace, or raises if ``forced``.
    """
    found = _tracepoints()
    if not isinstance(found, str):
        return PerfBackend(found, forced)
    if forced:
        raise TracerFailed(protocol.cannot_force(found))
    return Backend()


def perf_obstacle() -> str | None:
    """Why the tracepoints are unavailable, as far as can be seen without opening them."""
    found = _tracepoints()
    return found if isinstance(found, str) else None


def _holds_numpy(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "numpy", "__init__.py"))


def _tracepoints() -> tuple[int, int] | str:
    # Only what is mounted already: a look under debugfs would mount tracefs there.
    mounts = (line.split() for line in read_text("/proc/self/mounts").splitlines())
    roots = [fields[1] for fields in mounts if fields[2:3] == ["tracefs"]]
    if not roots:
        return "tracefs is not mounted"
    capabilities = int(status_field("CapEff") or "0", 16)
    paranoid = int(read_text("/proc/sys/kernel/perf_event_paranoid") or "2")
    if paranoid > _MAX_PARANOID and not capabilities & (1 << _CAP_SYS_ADMIN | 1 << _CAP_PERFMON):
        return f"kernel.perf_event_paranoid is {paranoid}, and this process lacks CAP_PERFMON"
    for root in roots:
        enter, leave = (
            read_text(Path(root, f"events/raw_syscalls/sys_{end}/id")) for end in ("enter", "exit")
        )
        if enter.isdigit() and leave.isdigit():
            return int(enter), int(leave)
    return f"{roots[0]}/events/raw_syscalls cannot be read"
