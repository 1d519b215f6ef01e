"""A fresh kernel that works through a notebook, only while the gate waits on it."""

from __future__ import annotations

import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import zmq
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager, NoSuchKernel
from jupyter_client.manager import KernelManager
from msgspec.structs import replace

from perfnb.formats.evidence import from_text
from perfnb.formats.gate_request import GateRequest
from perfnb.kernels.signals import uninterrupted
from perfnb.model.check import Check
from perfnb.model.errors import UsageError, choose
from perfnb.model.exceptions import exception_text

_START_SECONDS, _GRACE_SECONDS, _POLL_MS = 120, 10, 200
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CELL_FRAME = re.compile(r"^-*> *(\d+) ", re.MULTILINE)  # IPython's arrow, at the line that was running


class KernelSettings(NamedTuple):
    name: str | None = None
    timeout_seconds: float | None = None
    progress: Callable[[str], None] = lambda text: None
    python: str = sys.executable
    """Without a ``name``: whatever kernel the notebook was saved with, this one is known to have perfnb."""
    folder: Path | None = None
    """Where it runs, if not beside the notebook."""
    environment: Mapping[str, str] | None = None
    interrupts_first: bool = False
    """Whether a cell that overruns is interrupted before the kernel is killed, to save its state."""


class Cell(NamedTuple):
    source: str
    label: str
    """Such as "cell 3"."""
    may_raise: bool = False
    own: bool = False
    """The gate's own code. It leaves no history, and runs even after a cell has raised."""
    number: int = 0
    """Its position in the notebook."""


class Kernel:
    """Runs a notebook's cells in a new process. ``problem`` says what stopped it, if anything did."""

    def __init__(
        self,
        request: GateRequest,
        settings: KernelSettings,
        on_check: Callable[[Check], None] = lambda _: None,
    ) -> None:
        self.checks: list[Check] = []
        self.problem: str | None = None
        self._request, self._settings, self._on_check = request, settings, on_check
        self._cells: deque[Cell] = deque()
        self._running: Cell | None = None
        self._started = False
        self._kill_at = math.inf
        self._undo = ExitStack()

    def start(self, descriptors: tuple[int, ...] = ()) -> None:
        """It does not wait for the kernel. Call ``close`` even if this raises."""
        settings, keep = self._settings, self._undo.enter_context
        with uninterrupted():
            sockets = keep(tempfile.TemporaryDirectory(prefix="perfnb-"))
            self._log = keep(tempfile.TemporaryFile())  # noqa: SIM115
            self._evidence = keep(open(os.path.join(sockets, "evidence"), "w+", encoding="utf-8"))  # noqa: SIM115
            self._manager = _manager(settings, sockets)
            environment = os.environ if settings.environment is None else settings.environment
            self._undo.callback(self._stop)
            try:
                self._manager.start_kernel(
                    extra_arguments=["--HistoryManager.hist_file=:memory:"] * self._manager.ipykernel,
                    cwd=str(settings.folder or Path(self._request.notebook).parent),
                    env={
                        **environment,
                        **replace(self._request, evidence=self._evidence.name).as_environment(),
                    },
                    stdout=subprocess.DEVNULL,
                    stderr=self._log,
                    **({"pass_fds": descriptors} if descriptors else {}),
                )
            except (RuntimeError, OSError) as error:
                self._abort(f"the kernel did not start: {error}")
                return
            # Only replies matter. With nobody subscribed, the kernel drops the cells' output.
            self._client = self._manager.client()
            self._undo.callback(self._client.context.destroy, linger=0)
            self._client.kernel_info()
            self._running = Cell("", "its start", own=True)

    def queue(self, cells: Iterable[Cell]) -> None:
        self._cells += () if self.problem else cells

    def advance(self, watched: int | None = None) -> bool:
        """Run cells until the ``watched`` descriptor can be read, or return false once none are left."""
        while self._running or self._cells:
            if self._running is None:
                self._running = cell = self._cells.popleft()
                if not cell.own:
                    self._settings.progress(cell.label)
                self._client.execute(
                    cell.source,
                    silent=cell.own,
                    store_history=not cell.own,
                    allow_stdin=False,
                    stop_on_error=False,
                )
            if self._wait(self._running, watched):
                return True
        return False

    def interrupt(self, problem: str | None = None) -> None:
        """Stop the notebook, so that only the gate's own cells are left. A cell that goes on is killed."""
        cell = None if self._running is None or self._running.own else self._running
        self._stop_notebook(problem or f"the run was interrupted{f' in {_short(cell)}' if cell else ''}.")
        if cell:
            self._manager.interrupt_kernel()
            self._kill_at = time.monotonic() + _GRACE_SECONDS

    def collect(self) -> None:
        for line in self._evidence.readlines():
            for check in from_text(line).checks:
                self.checks.append(check)
                self._on_check(check)

    def close(self) -> None:
        with uninterrupted():
            self._undo.close()

    def _wait(self, cell: Cell, watched: int | None) -> bool:
        replies, poller = self._client.shell_channel, zmq.Poller()
        for source in (replies.socket, *(() if watched is None else (watched,))):
            poller.register(source, zmq.POLLIN)
        limit = math.ceil(self._settings.timeout_seconds or 0) if not cell.own else _START_SECONDS
        began = time.monotonic()
        while not (ready := dict(poller.poll(_POLL_MS))):
            if not self._manager.is_alive():
                self._abort(
                    f"the kernel died in {_short(cell)}." if self._started else self._failure_to_start()
                )
                return False
            if time.monotonic() > self._kill_at:
                self._abort(f"{_short(cell)} did not stop.")
                return False
            if limit and time.monotonic() - began > limit:
                hint = "" if cell.own else "; --timeout raises the limit"
                problem = f"{_short(cell)} was still running after {limit} s{hint}."
                if cell.own or not self._settings.interrupts_first:
                    self._abort(problem)
                    return False
                limit = 0
                self.interrupt(problem)
        if watched in ready:
            return True
        self._running, self._started, self._kill_at = None, True, math.inf
        self._replied(cell, replies.get_msg()["content"])
        return False

    def _replied(self, cell: Cell, reply: dict[str, Any]) -> None:
        self.collect()
        if reply["status"] == "ok" or cell.may_raise:
            return
        if reply.get("ename") == "PerfCheckFailed" and any(check.status == "fail" for check in self.checks):
            return
        # The later cells would run on a state that nobody meant.
        self._stop_notebook(f"{_short(cell)} raised {_raised(reply)}. The cells after it did not run.")

    def _stop_notebook(self, problem: str) -> None:
        self.problem = self.problem or problem
        self._cells = deque(later for later in self._cells if later.own)

    def _failure_to_start(self) -> str:
        self._log.seek(0)
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the kernel did not start: {last_line or 'it exited at once'}"

    def _abort(self, problem: str) -> None:
        self.problem, self._running = self.problem or problem, None
        self._cells.clear()
        self._stop(now=True)

    def _stop(self, *, now: bool = False) -> None:
        """An idle kernel runs the notebook's exit handlers. A busy one is killed, with its children."""
        if self._manager.has_kernel:
            self._manager.shutdown_kernel(now=now or self._running is not None)
        self._manager.cleanup_resources()


def _raised(reply: dict[str, Any]) -> str:
    frame = _CELL_FRAME.search(_COLOURS.sub("", "\n".join(reply.get("traceback", ()))))
    message = str(reply.get("evalue", "")).strip().partition("\n")[0]
    return exception_text(str(reply.get("ename")), message, int(frame[1]) if frame else None)


def _short(cell: Cell) -> str:
    return cell.label.partition(" of ")[0]


class _InterpreterSpecs(KernelSpecManager):
    python = sys.executable

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        argv = [self.python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python", display_name="perfnb")


def _manager(settings: KernelSettings, sockets: str) -> KernelManager:
    specs: KernelSpecManager
    if kernel := settings.name:
        specs = KernelSpecManager()
        try:
            specs.get_kernel_spec(kernel)
        except NoSuchKernel:
            choose("kernel", kernel, specs.find_kernel_specs())
            raise UsageError(f"the kernel {kernel!r} cannot be started") from None
    else:
        specs = one = _InterpreterSpecs()
        one.python = settings.python
    # Sockets in a private folder, where there are such: no port for other users to reach or to race for.
    private = (
        {"transport": "ipc", "ip": os.path.join(sockets, "k")}
        if os.name == "posix" and len(sockets) < 90
        else {}
    )
    return KernelManager(
        kernel_name=kernel or "perfnb",
        kernel_spec_manager=specs,
        connection_file=os.path.join(sockets, "kernel.json"),
        **private,
    )
