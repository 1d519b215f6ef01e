"""Why syscalls cannot be traced here, and what to do about it."""

import errno
import os
import platform
import struct
import sys
from pathlib import Path

from perfnb.model.syscall_names import ARCHITECTURES


class TracerFailed(Exception):
    """Syscalls cannot be traced. The message gives the cause and the remedy."""


def known_obstacle() -> str | None:
    """Why tracing cannot work here, if that is known without trying."""
    if not sys.platform.startswith("linux"):
        system = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)
        return f"syscall tracing needs Linux, and this is {system}; run the notebook on Linux or in WSL 2"
    if platform.machine() not in ARCHITECTURES or struct.calcsize("P") != 8:
        return f"syscall tracing needs a 64-bit Python on x86-64 or aarch64, not {platform.machine()}"
    return other_tracer()


def other_tracer() -> str | None:
    """What to tell the user if a debugger or strace holds this process."""
    tracer = status_field("TracerPid")
    if tracer not in ("", "0"):
        name = read_text(f"/proc/{tracer}/comm") or "a debugger"
        return (
            f"another tracer ({name}, pid {tracer}) holds this process, and Linux allows only one; "
            "detach it, or restart without it"
        )
    return None


def explain_refusal(number: int | None) -> str:
    """The cause of a failed attach. ``number`` is its errno, or ``None`` if the call was fatal."""
    if obstacle := known_obstacle():
        return obstacle
    scope = read_text("/proc/sys/kernel/yama/ptrace_scope")
    if scope in ("2", "3"):
        restart = " and a restart" if scope == "3" else ""
        return (
            f"ptrace is denied by kernel.yama.ptrace_scope = {scope}; "
            f"an administrator can allow it with `sysctl kernel.yama.ptrace_scope=1`{restart}"
        )
    if number in (errno.EIO, errno.EINVAL):
        return "this kernel's ptrace lacks PTRACE_GET_SYSCALL_INFO; use Linux 5.3 or later, outside gVisor"
    if status_field("Seccomp") == "2":
        return (
            "ptrace is denied by a seccomp filter, which binds root too; start the container with "
            "`--cap-add SYS_PTRACE`, or with a seccomp profile that allows ptrace"
        )
    return (
        f"ptrace is denied ({os.strerror(number or errno.EPERM)}) by a security policy, because this "
        "process changed its user, or because a profiler held it just then; stop the profiler, or allow "
        "ptrace (in a container, `--cap-add SYS_PTRACE`) and restart"
    )


def status_field(field: str) -> str:
    lines = (line.partition(":") for line in read_text("/proc/thread-self/status").splitlines())
    return next((value.strip() for key, _, value in lines if key == field), "")


def read_text(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""
