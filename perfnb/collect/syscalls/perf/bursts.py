"""Deciding when a thread's calls come from the tracepoints, and when from stops.

A thread that makes plain calls in quick succession is allowed to run without stops. Linux then signals it as
it leaves any other call, which stops it while the call's path and Python's frames can still be read, and it
is back under ptrace. The signal is one that does nothing if the helper has died.
"""

from __future__ import annotations

import os
import signal
import sys
from time import perf_counter_ns

from perfnb.collect.syscalls import protocol
from perfnb.collect.syscalls.perf.plain_calls import is_plain, stop_condition
from perfnb.collect.syscalls.perf.protocol import LOG_ENTRIES, SIGURG
from perfnb.collect.syscalls.perf.ptrace_calls import watch_exit, write_word
from perfnb.collect.syscalls.ptrace import ptrace
from perfnb.collect.syscalls.ptrace.counting import CHEAP_CALLS, RESTARTS
from perfnb.collect.syscalls.ptrace.effects import CLOSES, c_int
from perfnb.collect.syscalls.ptrace.tasks import current_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from perfnb.collect.syscalls.perf.batches import Batches
    from perfnb.collect.syscalls.perf.burst import Burst
    from perfnb.collect.syscalls.perf.costs import Costs
    from perfnb.collect.syscalls.perf.protocol import Settings
    from perfnb.collect.syscalls.perf.tasks import BurstTask
    from perfnb.collect.syscalls.perf.tracepoints import Stream
    from perfnb.collect.syscalls.ptrace.session import Session

_STREAK = 32
_MAX_BACKOFF = 8  # a streak doubles this often, each time that a burst was not worth starting
# Importing NumPy and opening the tracepoints costs about as much as stopping for this many calls.
_CALLS_BEFORE_OPENING = 4096
_QUICK_NS = 500_000  # generous, as it includes waiting for a core
_MAX_STREAMS = 256
_WATCH_SECONDS = 0.02
# Linux resumes these unseen after a stop. Other calls that wait may fail with EINTR, or come up short.
_RESUMED = ("poll", "ppoll", "select", "pselect6", "futex", "nanosleep", "clock_nanosleep", "wait4", "waitid")


class Bursts:
    _opened: Costs | str | None = None
    """The tracepoints' costs, or why they failed to open, kept for the life of the helper."""

    def __init__(self, session: Session, request: protocol.Request) -> None:
        self._session, self._request = session, request
        self._settings: Settings = request["settings"]
        self._numbers = {name: number for number, name in session.names.items()}
        self._streams: dict[int, Stream] = {}
        self._running: dict[int, Burst] = {}
        self._cut_short: dict[int, Burst] = {}
        self._batches: Batches | None = None
        self._awake: set[int] = set()
        self._quick_calls = 0
        self._signal_is_ours = bool(self._settings["log_address"])

    def on_entry(self, task: BurstTask, name: str, args: Sequence[int]) -> bool:
        """Handle a call's entry, and return whether the call counts."""
        if name == "rt_sigaction" and args[1] and self._signal_is_ours and task.process.has_cell_frames:
            return self._sets_handler(task, c_int(args[0]), args[1])
        if name in CLOSES and self._running:
            for burst in self._running.values():
                if burst.task.process is task.process and burst.task is not task:
                    burst.catch_up()
                    burst.targets.pop(c_int(args[CLOSES[name]]), None)
        return True

    def on_exit(self, task: BurstTask, result: int, counted: bool) -> int:
        """Handle a call's exit, and return the signal to resume with."""
        if task.asks_to_log:
            if task.was_signalled:
                self._start(task, self._settings["log_address"])
            task.asks_to_log = task.was_signalled = False
        if not counted or task.name in CHEAP_CALLS or task.name == "rt_sigreturn":
            return 0
        logs_lines = task.process.has_cell_frames
        if (
            not is_plain(task.name, result)
            or result in RESTARTS
            or task.printing
            or (logs_lines and task.importing)
        ):
            task.streak = 0
        elif logs_lines and task.pause_ns > _QUICK_NS and not self._settings["forced"]:
            task.streak //= 2
        elif self._knows_lines(task):
            task.streak += 1
            self._quick_calls += task.streak > _STREAK // 2
        is_due = self._opened is not None or self._quick_calls >= _CALLS_BEFORE_OPENING
        if task.streak < _STREAK << task.backoff or not is_due:
            return 0
        task.streak = 0
        task.backoff = min(task.backoff + 1, _MAX_BACKOFF)
        blocked, caught = _signal_state(task.tid)
        if blocked or caught != logs_lines or isinstance(costs := self.open(), str):
            return 0
        if not logs_lines:
            self._start(task, 0)
        elif costs.line_ns is not None:
            task.was_signalled = task.in_handler = True
            return SIGURG
        return 0

    def on_stop(self, task: BurstTask, event: int, is_alarm: bool) -> int:
        """Handle a stop during a burst, which continues only if nothing needs ptrace.

        Returns an alarm's reply.
        """
        burst = self._running[task.tid]
        all_plain = is_alarm and burst.catch_up()
        if all_plain and self._session.is_counting and not burst.is_sparse():
            self._grant(burst, LOG_ENTRIES)
            return 0
        self._finish(burst, held=True)
        watch_exit(task.tid, False)
        if event != ptrace.EVENT_EXEC:
            self._grant(burst, 0)
        if event == ptrace.EVENT_STOP and burst.last_result in RESTARTS:
            task.interrupted_call = current_call(task.tid)
        if all_plain and burst.log_address and self._signal_is_ours and self._session.is_counting:
            # A loop in a library gives the trace function no turn in which to remove itself.
            task.in_handler = True
            return SIGURG
        return 0

    def on_detach(self, tid: int) -> None:
        if burst := self._cut_short.pop(tid, None):
            self._grant(burst, 0)

    def forget(self, tid: int) -> None:
        if burst := self._running.get(tid):
            self._finish(burst, held=False)
        if stream := self._streams.pop(tid, None):
            stream.close()

    def close(self) -> None:
        self._cut_short = dict(self._running)
        for tid in list(self._streams):
            self.forget(tid)

    @property
    def are_open(self) -> bool:
        return not (self._opened is None or isinstance(self._opened, str))

    def _sets_handler(self, task: BurstTask, number: int, action: int) -> bool:
        """Whether the traced code sets a signal handler.

        Calls caused by perfnb's own handler do not count.
        """
        if task.process is self._session.cell.process:
            self._signal_is_ours = number != SIGURG
            return True
        task.handlers_set += 1
        # In a new process, subprocess resets the handlers that it finds, and glibc all signals in turn.
        resets_only_handled = number == SIGURG and task.handlers_set < SIGURG // 2
        return not resets_only_handled or task.process.memory.word(action) != signal.SIG_DFL

    def _knows_lines(self, task: BurstTask) -> bool:
        """Whether a burst's calls can be given lines. All that another program does belongs to one line.

        Python gives signals to its main thread alone, and a fork's log would vanish if it ran a program.
        """
        process = task.process
        if process.has_cell_frames:
            return task is self._session.cell and self._signal_is_ours
        return process.is_program and (process.born_line is not None or self._request["layout"] is None)

    def open(self) -> Costs | str:
        if Bursts._opened is None:
            self._session.cores.separate()
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            sys.path.extend(self._settings["import_path"])
            try:
                from perfnb.collect.syscalls.perf.tracepoints import hold_open

                hold_open(self._settings["tracepoints"])
                from perfnb.collect.syscalls.perf.costs import measure_costs

                Bursts._opened = measure_costs(self._settings["tracepoints"], self._numbers)
            except OSError as error:
                Bursts._opened = f"the tracepoints could not be used ({error.strerror})"
            except ImportError as error:
                Bursts._opened = f"the tracer's helper could not import {error.name or 'NumPy'}"
        return Bursts._opened

    def _start(self, task: BurstTask, log_address: int) -> None:
        costs = self._opened
        if costs is None or isinstance(costs, str) or not self._session.is_counting:
            return
        from perfnb.collect.syscalls.perf.batches import Batches
        from perfnb.collect.syscalls.perf.burst import Burst

        if _signal_state(task.tid)[0] or (stream := self._stream(task.tid)) is None:
            return
        session = self._session
        self._batches = self._batches or Batches(session.names, self._request["kinds"], session.counter)
        if task is session.cell:
            session.cores.separate()
        if not self._running:
            signal.signal(signal.SIGALRM, lambda *_: self._watch())
            signal.setitimer(signal.ITIMER_REAL, _WATCH_SECONDS, _WATCH_SECONDS)
        burst = self._running[task.tid] = Burst(session, task, stream, self._batches, costs, log_address)
        task.in_burst = True
        watch_exit(task.tid, True)
        self._grant(burst, LOG_ENTRIES)

    def _stream(self, tid: int) -> Stream | None:
        from perfnb.collect.syscalls.perf.tracepoints import Stream

        if tid not in self._streams and len(self._streams) < min(
            _MAX_STREAMS, os.sysconf("SC_OPEN_MAX") // 12
        ):
            try:
                self._streams[tid] = Stream(tid, self._settings["tracepoints"])
                self._streams[tid].add_alarms(stop_condition(self._numbers))
            except OSError:  # as when no more memory may be locked; ptrace carries on
                self.forget(tid)
        return self._streams.get(tid)

    def _finish(self, burst: Burst, held: bool) -> None:
        task = burst.task
        del self._running[task.tid]
        if not self._running:
            signal.setitimer(signal.ITIMER_REAL, 0)
        burst.finish(held)
        task.in_burst, task.resumed_ns = False, perf_counter_ns()
        if burst.was_worthwhile():
            task.backoff = 0

    def _grant(self, burst: Burst, entries: int) -> None:
        if burst.log_address:
            write_word(burst.task.tid, burst.log_address, entries)

    def _watch(self) -> None:
        """Check on the threads in a burst, since one that blocks the signal would never stop by itself.

        A stop would cut a long write short. So one that is awake must be outside such calls, twice in a row.
        """
        were_awake, self._awake = self._awake, set()
        for tid, burst in list(self._running.items()):
            if not _signal_state(tid)[0]:
                continue
            if (call := current_call(tid)) < 0 and (call := burst.unfinished_call()) < 0:
                self._awake.add(tid)
            if tid in were_awake if call < 0 else self._session.name_of(call) in _RESUMED:
                ptrace.call(ptrace.INTERRUPT, tid, 0, 0)


def _signal_state(tid: int) -> tuple[bool, bool]:
    """Whether the thread blocks the signal, and whether its process has a handler for it."""
    try:
        with open(f"/proc/{tid}/status", "rb", buffering=0) as file:
            status = file.read()
        blocked, caught = (
            int(status.partition(key)[2].split()[0], 16) for key in (b"\nSigBlk:", b"\nSigCgt:")
        )
    except (OSError, ValueError, IndexError):
        return True, True
    return bool(blocked >> SIGURG - 1 & 1), bool(caught >> SIGURG - 1 & 1)
