"""Finding py-spy, starting it on this process, and stopping it."""

from __future__ import annotations

import ctypes
import errno
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from contextlib import suppress
from pathlib import Path
from traceback import walk_stack
from typing import Any, NamedTuple

from perfnb.collect.syscalls.diagnosis import explain_refusal, other_tracer
from perfnb.collect.syscalls.protocol import PR_SET_PTRACER

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_MAX_WAIT_SECONDS = 40.0
# The cost to py-spy of reading every thread once, and the share of its time that it may spend reading.
_FRAME_SECONDS, _THREAD_SECONDS, _UNWIND_SECONDS = 20e-6, 25e-6, 600e-6
_EXPECTED_FRAMES, _DUTY = 10, 0.35
_MIN_RATE, _MAX_RATE = 2, 500


class SamplingFailed(Exception):
    """py-spy could not sample. The message gives the cause and the remedy."""


class Sampled(NamedTuple):
    everything: str
    """Collapsed stacks of every thread, whatever it was doing."""
    running: str
    """The stacks of running threads, from a second sampler: py-spy does not mark a sample's state."""
    cores: float
    stalled: bool
    """Whether sampling was ended early, because it kept the code paused."""


def find_py_spy() -> str | None:
    """Find py-spy, looking beside the interpreter first: a kernel's environment is seldom on its PATH."""
    folders = (
        os.path.dirname(sys.executable),
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
    )
    return shutil.which("py-spy", path=os.pathsep.join(filter(None, folders))) or shutil.which("py-spy")


def affordable_rate(*, native: bool) -> int:
    """The samples a second that py-spy can sustain. It reads every frame of every thread for each."""
    frames = _EXPECTED_FRAMES + sum(1 for top in sys._current_frames().values() for _ in walk_stack(top))
    threads = len(os.listdir("/proc/self/task"))
    cost = frames * _FRAME_SECONDS + threads * (_UNWIND_SECONDS if native else _THREAD_SECONDS)
    return max(_MIN_RATE, min(_MAX_RATE, round(_DUTY / cost)))


class PySpy:
    """Runs py-spy from construction until ``finish`` or ``close``. Raises ``SamplingFailed``."""

    def __init__(self, *, native: bool) -> None:
        program = _usable_program()
        self.rate = affordable_rate(native=native)
        self._owner, self._unread = os.getpid(), b""
        common = [program, "record", "--pid", str(self._owner), "--rate", str(self.rate)]
        common += ["--format", "raw", "--threads", "--full-filenames"]
        commands = [
            [*common, "--idle", "--native" if native else "--nonblocking"],
            [*common, "--nonblocking"],
        ]
        try:
            # A session of its own: an interrupt meant for the cell must not end py-spy.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", str(_SUPERVISOR)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise SamplingFailed(f"py-spy's supervisor could not start: {error}") from None
        try:
            _allow_tracer(self._process.pid)
            request = {"pid": self._owner, "tid": threading.get_native_id(), "commands": commands}
            self._ask(request, "could not attach")
        except BaseException:
            self.close()
            raise

    def finish(self) -> Sampled:
        if os.getpid() != self._owner:
            raise SamplingFailed("this process was forked while py-spy sampled its parent")
        try:
            reply = self._ask("stop", "stopped early")
        finally:
            self.close()
        everything, running = reply["stacks"]
        return Sampled(everything, running, reply["cores"], reply["stalled"])

    def close(self) -> None:
        """End the supervisor and its children. Linux then resumes any thread that they had paused."""
        process = self._process
        assert process.stdin and process.stdout and process.stderr
        if os.getpid() != self._owner or process.stdin.closed:
            return
        try:
            # Asked first, so that it reaps its children: a container's first process may never do so.
            with suppress(OSError):
                process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            process.stdin.close()
            process.stdout.close()
            process.stderr.close()
            _allow_tracer(0)

    def _ask(self, message: object, failing: str) -> Any:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):  # it may have answered already
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
        fd, waiter = self._process.stdout.fileno(), select.poll()
        waiter.register(fd, select.POLLIN)
        chunks, deadline = [self._unread], time.monotonic() + _MAX_WAIT_SECONDS
        while b"\n" not in chunks[-1]:
            if not waiter.poll(max(0.0, deadline - time.monotonic()) * 1000):
                raise SamplingFailed(f"py-spy {failing}: its supervisor stopped answering")
            chunks.append(os.read(fd, 2**20))
            if not chunks[-1]:
                raise SamplingFailed(f"py-spy {failing}: its supervisor {self._cause_of_end()}")
        line, _, self._unread = b"".join(chunks).partition(b"\n")
        reply = json.loads(line)
        if "error" in reply:
            raise SamplingFailed(f"py-spy {failing}: {_with_remedy(reply['error'], reply['signal'])}")
        return reply

    def _cause_of_end(self) -> str:
        """Why the supervisor closed its output without an answer."""
        assert self._process.stderr
        said = self._process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
        if (status := self._process.wait()) < 0:
            return f"was killed by signal {-status}; run the cell again"
        return f"failed with {said}" if said else f"ended with status {status}"


def _usable_program() -> str:
    if not sys.platform.startswith("linux"):
        raise SamplingFailed("flamegraphs need Linux; run the notebook on Linux or in WSL 2")
    if obstacle := other_tracer():
        raise SamplingFailed(obstacle)
    program = find_py_spy()
    if program is None:
        raise SamplingFailed("py-spy is neither beside this Python nor on PATH; `pip install py-spy` adds it")
    return program


def _with_remedy(error: str, fatal_signal: int) -> str:
    """Add a remedy to an error from py-spy or Linux. A seccomp filter kills with SIGSYS."""
    denials = ("permission denied", "not permitted", "eperm")
    if fatal_signal == signal.SIGSYS or any(words in error.lower() for words in denials):
        return explain_refusal(errno.EPERM)  # py-spy's own advice is sudo, which seldom helps
    if "version" in error.lower():
        return f"{error}; `pip install --upgrade py-spy` may add this Python"
    return f"{error}; run the cell again" if fatal_signal else error


def _allow_tracer(pid: int) -> None:
    # Without Yama the call fails, and is not needed.
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)
