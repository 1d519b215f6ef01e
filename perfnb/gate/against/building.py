"""Running the user's build command in one side's copy."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

from perfnb.gate.against.side import Side
from perfnb.gate.signals import uninterrupted
from perfnb.model.errors import PerfnbError
from perfnb.model.record import printable

# The environment often holds secrets, so nothing outside this list goes into a report.
_VARIABLES = ("CC", "CFLAGS", "CMAKE_ARGS", "CPPFLAGS", "CXX", "CXXFLAGS", "LDFLAGS", "RUSTFLAGS")
_LAST_LINES = 12


class Toolchain(NamedTuple):
    identity: str
    environment: dict[str, str]

    @classmethod
    def of(cls, command: str | None) -> Toolchain:
        if command is None:
            return cls("no build command", {})
        versions = filter(None, map(_version, (os.environ.get("CC") or "cc", "rustc", "nvcc")))
        settings = {name: printable(os.environ[name]) for name in _VARIABLES if name in os.environ}
        return cls(printable("; ".join((command, *versions))), settings)


def _version(compiler: str) -> str | None:
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        command = [*shlex.split(compiler), "--version"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True)
        lines = done.stdout.decode(errors="replace").splitlines()
        return next((line for line in lines if any(map(str.isdigit, line)) and "Copyright" not in line), None)
    return None


def build(command: str, side: Side) -> None:
    """In it, ``python`` is the side's interpreter."""
    python, environment = side.python or sys.executable, side.environment()
    environment["PATH"] = os.pathsep.join((os.path.dirname(python), environment.get("PATH", os.defpath)))
    log, process = side.home / "build.log", None
    try:
        with uninterrupted(), log.open("wb") as output:
            process = subprocess.Popen(
                command,
                shell=True,
                cwd=side.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        status = process.wait()
    finally:
        if process and process.returncode is None:
            with uninterrupted():
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    if status:
        last = log.read_text(errors="replace").strip().splitlines()[-_LAST_LINES:]
        raise PerfnbError("\n  ".join((f"the build for {side.name} exited with status {status}", *last)))
