"""The syscall tracer for code that runs in this process."""

from __future__ import annotations

import ctypes
import os
import platform
import threading
import time
from collections.abc import Iterable, Mapping
from types import CodeType, FrameType
from typing import TYPE_CHECKING, NamedTuple

from perfnb.collect.syscalls import backends, exclusions, frames, protocol
from perfnb.collect.syscalls.diagnosis import TracerFailed, known_obstacle
from perfnb.collect.syscalls.link import HelperLink
from perfnb.collect.syscalls.ptrace.backend import Backend
from perfnb.collect.syscalls.results import KINDS, effects_from, files_from, others_from, trace_from
from perfnb.collect.threads import has_bare_threads, housekeeping_ids
from perfnb.collect.workers import worker_pids
from perfnb.model.reasons import Reason
from perfnb.model.syscall_names import syscall_table
from perfnb.model.syscalls import FileUse, OthersStops, SyscallTrace

if TYPE_CHECKING:
    from perfnb.collect.syscalls.protocol import Request, Result


class Traced(NamedTuple):
    trace: SyscallTrace
    effects: tuple[Reason, ...]
    wrote_console: bool
    files: FileUse
    others: Mapping[int | None, OthersStops]
    """By line."""


class SyscallTracer:
    """Traces any number of runs through one helper: ``attach``, ``begin``, ``end``, ``collect``.

    It never raises. Once it cannot work, ``obstacle`` says why and it does nothing more.
    """

    uses_tracepoints = True
    """Whether ``PERFNB_SYSCALLS`` applies. Open tracepoints slow every call, and so any timed run."""

    def __init__(self, limit: int) -> None:
        self.obstacle = known_obstacle()
        self.cpu_per_call = 0.0
        """The CPU time that being stopped at a call costs the traced thread."""
        self._limit = limit
        self._pid = os.getpid()  # a child that the cell forks may return through here
        self._link: HelperLink | None = None
        self._attached = False
        self._affinity: set[int] = set()
        self._backend = Backend()
        if self.obstacle:
            return
        self._getpid = next(n for n, name in syscall_table(platform.machine()).items() if name == "getpid")
        self._syscall = ctypes.PyDLL(None).syscall  # keeps the GIL, so a marker wakes no other thread
        self._syscall.argtypes = [ctypes.c_long] * 4
        try:
            if self.uses_tracepoints:
                self._backend = backends.choose()
            self._link = HelperLink(self._backend.helper)
        except TracerFailed as error:
            self.obstacle = str(error)

    def attach(self, cell: Iterable[CodeType], own: Iterable[CodeType], callers: Iterable[CodeType]) -> bool:
        """Get ready to trace ``cell``. Calls under ``own`` are left out; stacks end at ``callers``."""
        if self._link is None:
            return False
        self._affinity, untraced = os.sched_getaffinity(0), self._calibrate()
        try:
            self._link.send(self._request(list(cell), list(own), list(callers)))
            self._link.receive()
        except TracerFailed as error:
            self._give_up(error)
            return False
        self._attached = True
        self.cpu_per_call = max(0.0, self._calibrate() - untraced)
        return True

    def begin(self) -> None:
        self._mark(protocol.BEGIN)

    def follow(self, coroutine_frame: FrameType) -> None:
        """Credit calls to this coroutine's line while it is suspended."""
        if self._attached and frames.find_layout():
            self._mark(protocol.ANCHOR, frames.frame_address(coroutine_frame))

    def end(self) -> None:
        self._backend.end_run()
        self._mark(protocol.END)

    def collect(self) -> Traced | None:
        """Wait until every thread is free again, and return what was seen."""
        if self._link is None or not self._attached or os.getpid() != self._pid:
            return None
        self.end()  # again, in case an interrupt kept the caller from it
        try:
            result: Result = self._link.receive(remind=self.end)  # a back end may lose a marker
        except TracerFailed as error:
            self._give_up(error)
            return None
        self._attached = False
        self._backend.restore()
        trace, effects = trace_from(result), effects_from(result)
        return Traced(trace, effects, result["wrote_console"], files_from(result), others_from(result))

    def close(self, *, before_timing: bool = False) -> None:
        """End the helper. With ``before_timing``, wait until syscalls are back at their usual speed."""
        link, self._link = self._link, None
        self._backend.restore()
        if link is not None:
            link.close(settle=before_timing or self._backend.slows_timed_runs)
        if self._attached and len(os.sched_getaffinity(0)) == 1:
            os.sched_setaffinity(0, self._affinity)  # the helper ended while it shared our core
        self._attached = False

    def _calibrate(self) -> float:
        """Make empty calls, and return the CPU time of one. The helper, once attached, times them too."""
        began = time.thread_time()
        for _ in range(protocol.CALIBRATION_CALLS):
            self._syscall(self._getpid, protocol.MAGIC, protocol.CALIBRATE, 0)
        return (time.thread_time() - began) / protocol.CALIBRATION_CALLS

    def _mark(self, message: int, argument: int = 0) -> None:
        if self._attached:
            self._syscall(self._getpid, protocol.MAGIC, message, argument)

    def _give_up(self, error: TracerFailed) -> None:
        self.obstacle = str(error)
        self.close()

    def _request(self, cell: list[CodeType], own: list[CodeType], callers: list[CodeType]) -> Request:
        layout = frames.find_layout()
        console, loading = exclusions.console_codes(), exclusions.loading_codes()
        self._backend.prepare(cell, [*own, *callers, *console, *loading])
        return {
            "pid": os.getpid(),
            "tid": threading.get_native_id(),
            "skip_tids": sorted(housekeeping_ids()),
            "skip_futexes": frames.gil_span() if has_bare_threads() else (0, 0),  # they take turns at the GIL
            "worker_pids": worker_pids(),
            "limit": self._limit,
            "layout": layout,
            "thread_state": frames.thread_state() if layout else 0,
            "spans": [
                *frames.line_spans(cell),
                *(frames.whole_span(code, protocol.OWN_CODE) for code in own),
                *(frames.whole_span(code, protocol.NO_LINE) for code in callers),
                *(frames.whole_span(code, protocol.CONSOLE_CODE) for code in console),
                *(frames.whole_span(code, protocol.IMPORT_CODE) for code in loading),
            ],
            "console_fds": exclusions.console_fds(),
            "loop_fds": exclusions.event_loop_fds(),
            "cache_dirs": exclusions.cache_dirs(),
            "kinds": KINDS,
            "settings": self._backend.settings(),
        }
