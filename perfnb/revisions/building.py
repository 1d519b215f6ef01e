"""Running the user's build command in one side's copy."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perfnb.kernels.signals import uninterrupted
from perfnb.model.errors import PerfnbError, UsageError
from perfnb.model.live_text import live_only
from perfnb.revisions.side import Side

# The environment often holds secrets, so nothing outside this list goes into a report.
_VARIABLES = ("CC", "CFLAGS", "CMAKE_ARGS", "CPPFLAGS", "CXX", "CXXFLAGS", "LDFLAGS", "RUSTFLAGS")
_LAST_LINES = 12
_INSTALLS = re.compile(
    r"\b(pip[\d.]*\s+(-\S+\s+)*install(?=[^;&|]*(\s['\"]?\.|\s-e\b|\s--editable\b|\.whl\b))"
    r"|setup\.py\s+(develop|install)|maturin\s+develop|poetry\s+install)\b"
    r"(?![^;&|]*\s(-t|--target|--prefix|--root)\b)"
)
_ORIGINS = ("*.pth", "*.egg-link", "__editable__*.py", "*.dist-info/direct_url.json")
_IN_PLACE = "build in place, as python setup.py build_ext --inplace does"


class Toolchain(NamedTuple):
    identity: str
    environment: dict[str, str]

    @classmethod
    def of(cls, command: str | None) -> Toolchain:
        if command is None:
            return cls("no build command", {})
        versions = filter(None, map(_version, (os.environ.get("CC") or "cc", "rustc", "nvcc")))
        settings = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
        return cls("; ".join((command, *versions)), settings)


def _version(compiler: str) -> str | None:
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        command = [*shlex.split(compiler), "--version"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True)
        lines = done.stdout.decode(errors="replace").splitlines()
        return next((line for line in lines if any(map(str.isdigit, line)) and "Copyright" not in line), None)
    return None


def refuse_installing(command: str | None) -> None:
    if found := _INSTALLS.search(command or ""):
        raise UsageError(
            f"the build command would install a temporary copy into your own environment ({found[1]}), "
            f"which the two sides share; {_IN_PLACE}"
        )


def _refuse_installed(python: str, side: Side) -> None:
    """Refuse a build that installed the temporary copy.

    That cannot be told beforehand from, say, a Makefile.
    """
    for packages in Path(python).parent.parent.glob("lib/python*/site-packages"):
        for file in (file for pattern in _ORIGINS for file in packages.glob(pattern)):
            with suppress(OSError):
                if os.fsencode(side.home) in file.read_bytes():
                    raise PerfnbError(
                        f"the build for {side.name} installed its temporary copy into your environment "
                        f"({file}). Install your package again, and {_IN_PLACE}"
                    )


def build(command: str, side: Side) -> None:
    """Run the build command in a side's copy, with ``python`` meaning that side's interpreter."""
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
    _refuse_installed(python, side)
    if status:
        last = log.read_text(errors="replace").strip().splitlines()[-_LAST_LINES:]
        said = live_only("".join(f"\n  {line}" for line in last))
        raise PerfnbError(f"the build for {side.name} exited with status {status}{said}")
