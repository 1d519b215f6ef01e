"""Choosing between ptrace alone, and ptrace with the tracepoints for bursts of calls."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from perfnb.collect.syscalls.diagnosis import TracerFailed, read_text, status_field

if TYPE_CHECKING:
    from perfnb.collect.syscalls.helper.protocol import Perf

VARIABLE = "PERFNB_SYSCALLS"
_CHOICES = ("auto", "perf", "ptrace")
_CAP_SYS_ADMIN, _CAP_PERFMON = 21, 38
_MAX_PARANOID = 1  # above this, only a capability may watch the kernel's side of a process


def choose() -> Perf | None:
    """What the helper needs for the tracepoints, or ``None`` for ptrace alone."""
    wish = os.environ.get(VARIABLE, "").strip().lower() or "auto"
    if wish not in _CHOICES:
        raise TracerFailed(f"{VARIABLE} is {wish!r}, and must be auto, perf or ptrace")
    if wish == "ptrace":
        return None
    found = _tracepoints()
    if isinstance(found, str):
        if wish == "perf":
            raise TracerFailed(cannot_force(found))
        return None
    return {
        "tracepoints": found,
        "forced": wish == "perf",
        # Less the working folder, whose files must not run in the helper.
        "import_path": [path for path in sys.path if os.path.isabs(path) and _holds_numpy(path)],
        "log_address": 0,
    }


def perf_obstacle() -> str | None:
    """Why the tracepoints are out of reach, as far as can be seen without opening them."""
    found = _tracepoints()
    return found if isinstance(found, str) else None


def cannot_force(cause: str) -> str:
    return f"{VARIABLE}=perf, but {cause}; unset it to trace with ptrace alone"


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
