"""Measuring each cell that a shell runs. Both ``%perfwatch`` and ``perfnb profile`` use this."""

import asyncio
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType
from typing import Any

from msgspec.structs import replace

from perfnb.collect.gpu.transfers import Transfers, TransferWatch
from perfnb.collect.host import describe_machine
from perfnb.collect.lines.ticker import Ticker
from perfnb.collect.malloc.counter import NO_BLOCK, MallocPeak
from perfnb.collect.pausing import PAUSES
from perfnb.model.cells import Ending, NotebookProfile
from perfnb.profiling.cell_files import CellFiles
from perfnb.profiling.cell_log import CellLog, CellRun
from perfnb.profiling.meter import CellMeter, warm_up
from perfnb.profiling.variables import largest_variables
from perfnb.sandbox.interrupts import Shield

_OWN_CELL = re.compile(r"\s*%perf(watch|report)\b[^\n]*\s*")
_PEEK_SECONDS = 0.0025
"""A look takes up to 0.1 ms on another core, which slows a cell that shares that core or its caches."""


class Watcher:
    def __init__(self, shell: Any, *, on_run: Callable[[CellRun], None] | None = None) -> None:
        """``on_run`` is given each cell's run, and checkpoints of the running cell from another thread."""
        self.log = CellLog(is_live=True)
        self.is_on = False
        self._shell, self._on_run = shell, on_run
        self._undo = ExitStack()
        self._meter: CellMeter | None = None
        self._transfers: TransferWatch | None = None
        self._ticker: Ticker | None = None
        self._pauses, self._lock = 0, threading.RLock()

    def start(self) -> None:
        """Start watching, from the next cell on."""
        if self.is_on:
            return
        self.is_on, self._owner = True, _this_thread()
        self.files = CellFiles(self._shell, self._undo, self._compiled)
        for event, hook in (("pre_run_cell", self._before), ("post_run_cell", self._after)):
            self._shell.events.register(event, hook)
            self._undo.callback(self._shell.events.unregister, event, hook)
        PAUSES.append(self._paused)
        self._undo.callback(PAUSES.remove, self._paused)
        self._undo.callback(self._detach)

    def stop(self) -> None:
        """Stop watching, keeping what the running cell has done so far."""
        with Shield():
            self._finish("finished")
            self._undo.close()
            self.is_on = False

    def profile(self) -> NotebookProfile:
        shell = self._shell
        hidden = shell.user_ns_hidden
        own = {
            name: value
            for name, value in list(shell.user_ns.items())
            if _is_output(name) or name not in hidden or hidden[name] is not value
        }
        variables = largest_variables(own, ignored=(shell, getattr(shell, "kernel", None)))
        return replace(self.log.profile(), variables=tuple(variables), machine=describe_machine())

    def _before(self, info: Any) -> None:
        if not self._is_outermost():
            return
        with Shield():
            self._finish("finished")  # an interrupt in another hook can cost a cell its closing event
            self.files.begin(info.raw_cell)
            if self._pauses:  # another thread's check is still running
                return
            if not _OWN_CELL.fullmatch(info.raw_cell):
                self._attach()
                self._meter = CellMeter(
                    self._shell, self.files, info.raw_cell, self._open_ticker(), self._on_run
                )

    def _compiled(self, code: CodeType) -> None:
        if meter := self._meter:
            meter.expect(code, self._shell.user_global_ns)

    def _after(self, result: Any) -> None:
        if self._meter and self._is_outermost():
            with Shield():
                self._finish(_ending(result))

    def _is_outermost(self) -> bool:
        """Whether the cell is top-level: not a subshell's, a forked child's, or one run by ``%%capture``."""
        running, frame = type(self._shell).run_code.__code__, sys._getframe()
        while frame.f_back and frame.f_code is not running:
            frame = frame.f_back
        return self._owner == _this_thread() and frame.f_code is not running

    def _finish(self, ending: Ending) -> None:
        with self._lock:
            meter, self._meter = self._meter, None
            if meter is None:
                return
            copied = self._transfers.take() if self._transfers else None
            run = meter.finish(ending)
        if isinstance(copied, str):
            run = replace(run, notes=(f"GPU transfers were not measured: {copied}.",))
        elif isinstance(copied, Transfers) and not run.cost.checking_seconds:
            run = replace(run, cost=replace(run.cost, **copied._asdict()))
        self.log.add(run)
        if self._on_run:
            self._on_run(run)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        if self._owner[0] != os.getpid():
            yield
            return
        with self._lock, Shield():
            self._pauses += 1
            if meter := self._meter if self._pauses == 1 else None:
                meter.pause()
            self._detach()
        try:
            yield
        finally:
            with self._lock, Shield():
                self._pauses -= 1
                # The sampler follows the thread that starts it.
                if meter and meter is self._meter and self._owner == _this_thread():
                    meter.resume(self._open_ticker())

    def _attach(self) -> None:
        """Start what stays on from cell to cell, since starting it costs more than a quick cell."""
        if self._transfers is None:
            self._transfers, self._wrappers = TransferWatch(), MallocPeak(NO_BLOCK)
            self._wrappers.start()
            warm_up()

    def _open_ticker(self) -> Ticker:
        if not (self._ticker and self._ticker.is_open):
            self._close_ticker()
            self._ticker = Ticker(_PEEK_SECONDS)
        return self._ticker

    def _close_ticker(self) -> None:
        ticker, self._ticker = self._ticker, None
        if ticker:
            ticker.close()

    def _detach(self) -> None:
        self._close_ticker()
        transfers, self._transfers = self._transfers, None
        if transfers:
            self._wrappers.stop()
            transfers.close()


def _this_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


def _is_output(name: object) -> bool:
    """Whether IPython keeps a cell's value under this name. Such names are hidden, but take memory too."""
    return isinstance(name, str) and bool(re.fullmatch(r"_\d+", name))


def _ending(result: Any) -> Ending:
    if result is None or isinstance(result.error_in_exec, KeyboardInterrupt | asyncio.CancelledError):
        return "interrupted"
    return "finished" if result.success else "raised"
