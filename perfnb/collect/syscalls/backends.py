"""Choosing the syscall back end. Only this module imports ``perf``, and only when the user asks for it."""

import os

from perfnb.collect.syscalls.diagnosis import TracerFailed
from perfnb.collect.syscalls.ptrace.backend import Backend

VARIABLE = "PERFNB_SYSCALLS"


def choose() -> Backend:
    """Choose the back end.

    Raises ``TracerFailed`` for an unknown name, or for ``perf`` where it cannot work.
    """
    name = _chosen_name()
    if name == "ptrace":
        return Backend()
    if name not in ("auto", "perf"):
        raise TracerFailed(f"{VARIABLE} is {name!r}, and must be auto, perf or ptrace")
    from perfnb.collect.syscalls.perf.backend import perf_backend

    return perf_backend(forced=name == "perf")


def why_no_tracepoints() -> str | None:
    """Why checks will not use the tracepoints, as far as can be seen without opening them."""
    if _chosen_name() == "ptrace":
        return f"they need {VARIABLE}=perf"
    from perfnb.collect.syscalls.perf.backend import perf_obstacle

    return perf_obstacle()


def _chosen_name() -> str:
    return os.environ.get(VARIABLE, "").strip().lower() or "ptrace"
