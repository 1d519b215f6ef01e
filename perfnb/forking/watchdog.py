"""Detecting from outside that a copy is deadlocked."""

import ctypes
import os
import time

from perfnb.collect.threads import BARE_NAME, user_threads
from perfnb.forking import libc
from perfnb.forking.processes import children_of

_LOOK_SECONDS, _MAX_WAIT_SECONDS, _IDLE_SHARE = 0.09, 0.6, 0.02
_POLLING_SECONDS, _POLLING_SHARE = 10.0, 0.2
_FUTEX_PRIVATE, _NO_TIMEOUT = 128, 0xFFFFFFFF
# For each call that waits on descriptors: which argument is its timeout, and that argument's value for none.
_DESCRIPTOR_WAITS = {
    "epoll_wait": (3, _NO_TIMEOUT),
    "epoll_pwait": (3, _NO_TIMEOUT),
    "epoll_pwait2": (3, 0),
    "poll": (2, _NO_TIMEOUT),
    "ppoll": (2, 0),
    "select": (4, 0),
    "pselect6": (4, 0),
}


class Watchdog:
    """Detects a deadlock during one call, if asked often.

    The line sampler's threads do not count as activity.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._looked = self._alive = self._worked = time.monotonic()
        self._lacks_threads = bool(user_threads())
        self._cpu_seconds: float | None = None

    def sees_deadlock(self) -> bool:
        now = time.monotonic()
        if now - self._looked < _LOOK_SECONDS:
            return False
        try:
            cpu_seconds = time.clock_gettime(~self._pid << 3 | 2)
        except OSError:
            return False
        threads = libc.thread_ids(self._pid)
        samplers = [tid for tid in threads if self._read(tid, "comm").startswith(BARE_NAME)]
        cpu_seconds -= (
            sum(int(self._read(tid, "schedstat").partition(b" ")[0] or 0) for tid in samplers) / 1e9
        )
        before, self._cpu_seconds = self._cpu_seconds, cpu_seconds
        share = 1.0 if before is None else (cpu_seconds - before) / (now - self._looked)
        self._looked = now
        if not (share < _IDLE_SHARE and all(map(self._is_stuck, set(threads).difference(samplers)))):
            self._alive = now
        # One that polls for a thread's answer looks like one that sleeps, so it is given longer.
        if not (share < _POLLING_SHARE and self._lacks_threads):
            self._worked = now
        return now - self._alive > _MAX_WAIT_SECONDS or now - self._worked > _POLLING_SECONDS

    def _read(self, tid: int, name: str) -> bytes:
        return libc.read_proc(f"{self._pid}/task/{tid}/{name}")

    def _is_stuck(self, tid: int) -> bool:
        """Whether only another thread of the copy could make this one go on."""
        fields = self._read(tid, "syscall").split()
        if len(fields) < 9:  # it is running, or Linux does not say
            return False
        name = libc.syscall_names().get(int(fields[0]), "")
        *arguments, _, address = (int(field, 16) for field in fields[1:])
        if name == "futex":
            # Rust and Abseil poll by making the call themselves. Python's timed waits end unaided.
            is_endless = not arguments[3] or 0 <= address - _raw_syscall_address() < 128
            return is_endless and (bool(arguments[1] & _FUTEX_PRIVATE) or not children_of(self._pid))
        if name in _DESCRIPTOR_WAITS:
            index, endless = _DESCRIPTOR_WAITS[name]
            return (
                arguments[index] & endless if endless else arguments[index]
            ) == endless and not children_of(self._pid)
        return name == "read" and self._is_pipe(arguments[0]) and not children_of(self._pid)

    def _is_pipe(self, fd: int) -> bool:
        try:
            return os.readlink(f"/proc/{self._pid}/fd/{fd}").startswith(("pipe:", "anon_inode:[eventfd]"))
        except OSError:
            return False


def _raw_syscall_address() -> int:
    """The address of libc's ``syscall``, which is the same in a copy."""
    return ctypes.cast(libc.library().syscall, ctypes.c_void_p).value or 0
