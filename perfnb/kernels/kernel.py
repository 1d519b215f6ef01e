"""A fresh kernel that runs a notebook's cells, advancing only while the gate waits on it."""

from __future__ import annotations

import math
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import zmq
from msgspec.structs import replace

from perfnb.formats.evidence import from_text
from perfnb.formats.gate_request import GateRequest
from perfnb.kernels.processes import Cell as Cell
from perfnb.kernels.processes import JupyterProcess, Launch, PlainProcess, Process, Raised
from perfnb.kernels.signals import uninterrupted
from perfnb.model.check import Check
from perfnb.model.exceptions import exception_text

_START_SECONDS, _GRACE_SECONDS, _POLL_MS = 120, 10, 200


class KernelSettings(NamedTuple):
    name: str | None = None
    timeout_seconds: float | None = None
    progress: Callable[[str], None] = lambda text: None
    python: str = sys.executable
    """The interpreter to use if there is no ``name``.

    Unlike the notebook's saved kernel, it surely has perfnb.
    """
    folder: Path | None = None
    """Where it runs, if not beside the notebook."""
    environment: Mapping[str, str] | None = None
    interrupts_first: bool = False
    """Whether a cell that overruns is interrupted before the kernel is killed, to save its state."""
    select: str | None = None
    """The ``-k`` expression that picks the checks to measure."""


class Kernel:
    """Runs a notebook's cells in a new process. ``problem`` says what stopped it, if anything did."""

    def __init__(
        self,
        request: GateRequest,
        settings: KernelSettings,
        on_check: Callable[[Check], None] = lambda _: None,
    ) -> None:
        self.checks: list[Check] = []
        self.check_cells: list[int] = []
        """For each of the checks, the number of the cell that made it."""
        self.problem: str | None = None
        self._request, self._settings, self._on_check = request, settings, on_check
        self._cells: deque[Cell] = deque()
        self._running: Cell | None = None
        self._started = False
        self._number = 0
        self._unread = b""
        self._kill_at = math.inf
        self._undo = ExitStack()

    def start(self, descriptors: tuple[int, ...] = (), *, cells: Iterable[Cell] = ()) -> None:
        """Start a process of the kind that those cells need, without waiting for it.

        Call ``close`` even if this raises.
        """
        settings, keep, notebook = self._settings, self._undo.enter_context, Path(self._request.notebook)
        with uninterrupted():
            sockets = keep(tempfile.TemporaryDirectory(prefix="perfnb-"))
            self._log = keep(tempfile.TemporaryFile())  # noqa: SIM115
            self._evidence = keep(open(os.path.join(sockets, "evidence"), "w+b"))  # noqa: SIM115
            self._process: Process = (
                PlainProcess(settings.name, settings.python, notebook.name)
                if any(cell.kind != "cell" for cell in cells)
                else JupyterProcess(settings.name, settings.python, sockets)
            )
            request = replace(self._request, evidence=self._evidence.name, select=settings.select)
            inherited = os.environ if settings.environment is None else settings.environment
            environment = {**inherited, **request.as_environment()}
            self._undo.callback(self._stop)
            try:
                self._process.start(
                    Launch(settings.folder or notebook.parent, environment, self._log, descriptors)
                )
            except (RuntimeError, OSError) as error:
                self._abort(f"the kernel did not start: {error}")
                return
            self._running = Cell("", "its start", own=True)

    def queue(self, cells: Iterable[Cell]) -> None:
        self._cells += () if self.problem else cells

    def advance(self, watched: int | None = None) -> bool:
        """Run cells until the ``watched`` descriptor can be read, or return false once none are left."""
        while self._running or self._cells:
            if self._running is None:
                self._running = cell = self._cells.popleft()
                if not cell.own:
                    self._number = cell.number
                    self._settings.progress(cell.label)
                self._process.execute(cell)
            if self._wait(self._running, watched):
                return True
        return False

    def interrupt(self, problem: str | None = None) -> None:
        """Stop the notebook, leaving only the gate's own cells to run.

        A cell that does not stop is killed.
        """
        cell = None if self._running is None or self._running.own else self._running
        self._stop_notebook(problem or f"the run was interrupted{f' in {_short(cell)}' if cell else ''}.")
        if cell:
            self._process.interrupt()
            self._kill_at = time.monotonic() + _GRACE_SECONDS

    def collect(self) -> None:
        self._unread += self._evidence.read()
        *lines, self._unread = self._unread.split(b"\n")  # a process that is killed may leave half a line
        for line in lines:
            for check in from_text(line.decode()).checks:
                self.checks.append(check)
                self.check_cells.append(self._number)
                self._on_check(check)

    def close(self) -> None:
        with uninterrupted():
            self._undo.close()

    def _wait(self, cell: Cell, watched: int | None) -> bool:
        poller = zmq.Poller()
        for source in (self._process.replies, *(() if watched is None else (watched,))):
            poller.register(source, zmq.POLLIN)
        limit = math.ceil(self._settings.timeout_seconds or 0) if not cell.own else _START_SECONDS
        began = time.monotonic()
        while not (ready := dict(poller.poll(_POLL_MS))):
            if cell.kind == "script" and watched is None:
                self.collect()
            if not self._process.is_alive():
                self._died(cell)
                return False
            if time.monotonic() > self._kill_at:
                self._abort(f"{_short(cell)} did not stop.")
                return False
            if limit and time.monotonic() - began > limit:
                hint = "" if cell.own else "; --timeout (pytest: --perfnb-timeout) raises the limit"
                problem = f"{_short(cell)} was still running after {limit} s{hint}."
                if cell.own or not self._settings.interrupts_first:
                    self._abort(problem)
                    return False
                limit = 0
                self.interrupt(problem)
        if watched in ready:
            return True
        try:
            raised = self._process.reply()
        except (EOFError, ConnectionError):
            self._died(cell)
            return False
        self._running, self._started, self._kill_at = None, True, math.inf
        self._replied(cell, raised)
        return False

    def _replied(self, cell: Cell, raised: Raised | None) -> None:
        self.collect()
        if raised is None or cell.may_raise:
            return
        is_verdict = raised.type_name == "PerfCheckFailed" or (
            raised.type_name == "SystemExit" and cell.kind == "script"
        )
        if is_verdict and any(check.status == "fail" for check in self.checks):
            return
        text = exception_text(raised.type_name, raised.message.strip().partition("\n")[0], raised.line)
        # The later cells would run on an unintended state.
        later = " The cells after it did not run." * (cell.kind == "cell")
        self._stop_notebook(f"{_short(cell)} raised {text}.{later}")

    def _died(self, cell: Cell) -> None:
        self._abort(f"the kernel died in {_short(cell)}." if self._started else self._failure_to_start())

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
        self.collect()  # a script's checks so far have had no reply to bring them
        self._stop(now=True)

    def _stop(self, *, now: bool = False) -> None:
        """Stop the kernel. An idle one runs its exit handlers; a busy one is killed, with its children."""
        self._process.stop(now=now or self._running is not None)


def _short(cell: Cell) -> str:
    return cell.label.partition(" of ")[0]
