"""The parent of the py-spy processes. It runs as a script, without site-packages.

Yama lets a process name one tracer, whose descendants may trace it too: hence a common parent.
It also ends them if the kernel dies, or if they keep it paused. Messages are lines of JSON.
"""

from __future__ import annotations

import ctypes
import json
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any

_PR_SET_PDEATHSIG, _MFD_CLOEXEC = 1, 1
_MAX_WAIT_SECONDS = 15.0
_LOOK_SECONDS = 0.02
_LOOKS, _MAX_PAUSED = 75, 0.85


class Failed(Exception):
    def __init__(self, message: str, fatal_signal: int = 0) -> None:
        super().__init__(message)
        self.fatal_signal = fatal_signal


class SpyProcess:
    def __init__(self, command: list[str]) -> None:
        # Files in memory: nothing is left on the disk, however this ends.
        self._output, self._log = _memory_file(b"stacks"), _memory_file(b"log")
        self.process = subprocess.Popen(
            [*command, "--output", f"/proc/self/fd/{self._output}"],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[self._output],
            preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0),
        )

    def is_ready(self) -> bool:
        """Whether py-spy can be stopped yet.

        It prints "Sampling" before it can handle the SIGINT that ends it.
        """
        if self.process.poll() is not None:
            raise self._failure()
        if "Sampling" not in _content(self._log):
            return False
        caught = _read(f"/proc/{self.process.pid}/status").partition("SigCgt:")[2].split()
        return bool(caught and int(caught[0], 16) >> (signal.SIGINT - 1) & 1)

    def stacks(self) -> str:
        try:
            self.process.wait(_MAX_WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise Failed("it did not stop when asked") from None
        if self.process.returncode:
            raise self._failure()
        return _content(self._output)

    def _failure(self) -> Failed:
        if (status := self.process.returncode) < 0:
            return Failed(f"it was killed by signal {-status}", -status)
        lines = [line.strip() for line in _content(self._log).splitlines()]
        said = [line for line in lines if line and not line.startswith("py-spy>")]
        return Failed(" ".join(said[:3])[:300] or f"it ended with status {status}")


def _memory_file(name: bytes) -> int:
    """Create a file in memory through libc, since conda-forge's builds have no ``os.memfd_create``."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(name, _MFD_CLOEXEC)
    if fd < 0:
        raise Failed(f"no file could be made in memory ({os.strerror(ctypes.get_errno())})")
    return fd


def _content(fd: int) -> str:
    with open(f"/proc/self/fd/{fd}", errors="replace", encoding="utf-8", newline="") as file:
        return file.read()


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def _say(**message: object) -> None:
    print(json.dumps(message), flush=True)


def _is_asked_to_stop(pid: int, seconds: float) -> bool:
    if os.getppid() != pid:  # its forked children may still hold the pipe open
        raise SystemExit
    return bool(select.select([0], [], [], seconds)[0])


def _sample(request: dict[str, Any], spies: list[SpyProcess]) -> None:
    pid, began = request["pid"], time.monotonic()
    spies.extend(map(SpyProcess, request["commands"]))
    while not all(spy.is_ready() for spy in spies):
        if _is_asked_to_stop(pid, 0.002) or time.monotonic() > began + _MAX_WAIT_SECONDS:
            raise Failed("it did not start sampling")
    _say()
    paused: deque[bool] = deque([False] * _LOOKS, _LOOKS)
    stalled = False
    while not stalled and not _is_asked_to_stop(pid, _LOOK_SECONDS):
        paused.append(_read(f"/proc/{pid}/task/{request['tid']}/stat").rpartition(") ")[2][:1] == "t")
        stalled = sum(paused) > _MAX_PAUSED * _LOOKS
    for spy in spies:
        spy.process.send_signal(signal.SIGINT)
    stacks = [spy.stacks() for spy in spies]
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    _say(stacks=stacks, cores=(usage.ru_utime + usage.ru_stime) / (time.monotonic() - began), stalled=stalled)


def main() -> None:
    spies: list[SpyProcess] = []
    # A limit on the size of files holds for those in memory too.
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.getrlimit(resource.RLIMIT_FSIZE)[1],) * 2)
    try:
        if line := sys.stdin.readline():
            _sample(json.loads(line), spies)
    except Failed as error:
        _say(error=str(error), signal=error.fatal_signal)
    except OSError as error:
        _say(error=str(error), signal=0)
    finally:
        for spy in spies:
            spy.process.kill()
            spy.process.wait()


if __name__ == "__main__":
    main()
