"""Starting the helper process, exchanging messages with it, and stopping it."""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from perfnb.collect.syscalls import protocol
from perfnb.collect.syscalls.diagnosis import TracerFailed, explain_refusal

_MAX_WAIT_SECONDS, _SETTLE_SECONDS, _REMINDER_SECONDS = 20.0, 1.0, 0.2
_PROGRAM = "import sys; sys.path.append(sys.argv[1]); import {module} as m; m.main()"


class HelperLink:
    def __init__(self, module: str, traced: str = "cell") -> None:
        """Start a helper process that runs the ``main`` of ``module``. Messages name what is ``traced``."""
        self._remedy = f"run the {traced} again"
        self._owner = os.getpid()
        flags = ["-I", "-S", *(["-B"] if sys.dont_write_bytecode else [])]
        try:
            # A session of its own: an interrupt meant for the cell must not end the helper.
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    *flags,
                    "-c",
                    _PROGRAM.format(module=module),
                    str(Path(__file__).parents[3]),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise TracerFailed(f"the tracer's helper could not start: {error}") from None
        _allow_tracer(self._process.pid)

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, request: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `receive` finds out why
            protocol.send(self._process.stdin.fileno(), request)

    def receive(self, remind: Callable[[], None] = lambda: None) -> Any:
        try:
            assert self._process.stdout
            fd, waiter = self._process.stdout.fileno(), select.poll()
            waiter.register(fd, select.POLLIN)
            deadline = time.monotonic() + _MAX_WAIT_SECONDS
            while not waiter.poll(_REMINDER_SECONDS * 1000):
                if time.monotonic() > deadline:
                    raise TracerFailed(f"the tracer's helper stopped answering; {self._remedy}")
                remind()
            reply = protocol.receive(fd)
        except (EOFError, OSError):
            raise TracerFailed(self._cause_of_death()) from None
        if "errno" in reply:
            self.close()  # first, or the helper would be found as "another tracer"
            raise TracerFailed(explain_refusal(reply["errno"]))
        if "refusal" in reply:
            raise TracerFailed(reply["refusal"])
        return reply

    def close(self, *, settle: bool = False) -> None:
        """End the helper. Linux then releases whatever it still traced.

        With ``settle``, also wait for any process that the helper leaves to clean up after it.
        """
        if os.getpid() != self._owner:  # a child that the cell forked
            return
        self._process.kill()
        self._process.wait()
        try:
            if settle and self._process.stderr and not self._process.stderr.closed:
                waiter = select.poll()
                waiter.register(self._process.stderr, select.POLLHUP)
                waiter.poll(_SETTLE_SECONDS * 1000)
        finally:
            for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
                with suppress(OSError):
                    if pipe:
                        pipe.close()
            _allow_tracer(0)

    def _cause_of_death(self) -> str:
        stderr = b""
        with suppress(OSError, subprocess.TimeoutExpired):
            self._process.wait(2)
            stderr = self._process.stderr.read() if self._process.stderr else b""
        if self._process.returncode == -signal.SIGSYS:
            return explain_refusal(None)
        last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return f"the tracer's helper died ({last_line or 'it was killed'}); {self._remedy}"


def _allow_tracer(pid: int) -> None:
    # Without Yama the call fails, and is not needed.
    ctypes.CDLL(None).prctl(protocol.PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)
