"""Running another program under the tracer, from its execve on."""

from __future__ import annotations

import os
import platform
import signal
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from perfnb.collect.syscalls import backends, protocol
from perfnb.collect.syscalls.diagnosis import TracerFailed, known_obstacle
from perfnb.collect.syscalls.link import HelperLink
from perfnb.collect.syscalls.results import KINDS, trace_from
from perfnb.model.errors import PerfnbError
from perfnb.model.syscall_names import syscall_table
from perfnb.model.syscalls import SyscallTrace

if TYPE_CHECKING:
    from resource import struct_rusage

_PROGRAM = "import sys; sys.path.append(sys.argv[1]); import perfnb.collect.syscalls.launcher as m; m.main()"
# A terminal's Ctrl-C reaches the command too, so it first gets a moment to end by itself.
_ENDINGS = ((0, 0.25), (signal.SIGINT, 2.0))


class ExecFailed(OSError):
    """The program exists, but Linux would not run it."""


class Ran(NamedTuple):
    status: int
    """The exit status, which is negative for a signal."""
    seconds: float
    cpu_seconds: float
    usage: struct_rusage
    trace: SyscallTrace | None
    resident_peaks: list[int]
    obstacle: str | None
    """Why there is no trace, if one was wanted."""


class Launch:
    """One run of a program. With a ``limit`` of calls, it is traced."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._obstacle = None if limit is None else known_obstacle()
        self._link: HelperLink | None = None
        self._pid: int | None = None
        self._settings: object = None

    def run(self, path: str, command: Sequence[str]) -> Ran:
        try:
            if self._limit is not None and not self._obstacle:
                try:
                    backend = backends.choose()
                    self._settings, self._link = backend.settings(), HelperLink(backend.helper, "command")
                except TracerFailed as error:
                    self._obstacle = str(error)
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    self._spawn(theirs, path, command)
                began, cpu_before = self._release(ours.fileno())
            return self._wait(began, cpu_before)
        finally:
            try:
                self._drop_tracer()  # first: Linux then resumes whatever it had stopped
            finally:
                self._end_command()

    def _spawn(self, channel: socket.socket, path: str, command: Sequence[str]) -> None:
        helper = getpid = 0
        if self._link:
            helper = self._link.pid
            getpid = next(n for n, name in syscall_table(platform.machine()).items() if name == "getpid")
        channel.set_inheritable(True)
        flags = ["-I", "-S", *(["-B"] if sys.dont_write_bytecode else [])]
        arguments = map(str, (Path(__file__).parents[3], channel.fileno(), helper, getpid, path, *command))
        argv = [sys.executable, *flags, "-c", _PROGRAM, *arguments]
        self._pid = os.posix_spawn(sys.executable, argv, os.environ)

    def _release(self, channel: int) -> tuple[float, float]:
        """Let the launcher exec. Returns the clock, and its CPU time, at that moment."""
        try:
            protocol.receive(channel)
            self._attach()
            protocol.send(channel, self._link is not None)
            began, cpu_before = protocol.receive(channel)
        except (EOFError, OSError):
            raise PerfnbError("the process that was to start the command died; run it again") from None
        try:
            number = protocol.receive(channel)
        except EOFError:
            return began, cpu_before
        raise ExecFailed(number, os.strerror(number))

    def _attach(self) -> None:
        if self._link is None or self._pid is None or self._limit is None:
            return
        request: protocol.Request = {
            "pid": self._pid,
            "tid": self._pid,
            "skip_tids": [],
            "skip_futexes": (0, 0),
            "worker_pids": [],
            "limit": self._limit,
            "layout": None,
            "thread_state": 0,
            "spans": [],
            "console_fds": [1, 2],
            "loop_fds": [],
            "cache_dirs": [],
            "kinds": KINDS,
            "settings": self._settings,
        }
        try:
            self._link.send(request)
            self._link.receive()
        except TracerFailed as error:
            self._obstacle = str(error)
            self._drop_tracer()

    def _wait(self, began: float, cpu_before: float) -> Ran:
        assert self._pid is not None
        _, status, usage = os.wait4(self._pid, 0)
        self._pid, seconds = None, time.clock_gettime(time.CLOCK_MONOTONIC) - began
        trace, peaks = None, []
        if self._link:
            try:
                result: protocol.Result = self._link.receive()
                trace, peaks = trace_from(result), result["resident_peaks"]
            except TracerFailed as error:
                self._obstacle = str(error)
        cpu = max(0.0, usage.ru_utime + usage.ru_stime - cpu_before)
        return Ran(os.waitstatus_to_exitcode(status), seconds, cpu, usage, trace, peaks, self._obstacle)

    def _drop_tracer(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def _end_command(self) -> None:
        pid, self._pid = self._pid, None
        if pid is None:
            return
        with suppress(ChildProcessError, ProcessLookupError):
            with suppress(KeyboardInterrupt):  # a second interrupt ends the wait
                for number, patience in _ENDINGS:
                    os.kill(pid, number)
                    deadline = time.monotonic() + patience
                    while time.monotonic() < deadline:
                        if os.waitpid(pid, os.WNOHANG)[0]:
                            return
                        time.sleep(0.01)
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
