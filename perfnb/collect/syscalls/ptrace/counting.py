"""Adding up one run's calls, by line and by name."""

from __future__ import annotations

from time import monotonic_ns

from perfnb.collect.syscalls.protocol import NO_LINE, OWN_CODE
from perfnb.collect.syscalls.ptrace.effect_kinds import STARTED_PROGRAM, STARTED_UNKNOWN_PROGRAM
from perfnb.collect.syscalls.ptrace.effects import (
    NETWORK,
    NEW_PROCESS,
    UNTRACED_WORKERS,
    EffectWatcher,
    c_int,
)
from perfnb.collect.syscalls.ptrace.file_use import FileWatcher
from perfnb.collect.syscalls.ptrace.io_patterns import BLOCKED_NS, IoPatternWatcher
from perfnb.collect.syscalls.ptrace.lines import LineReader
from perfnb.collect.syscalls.ptrace.scheduling import Scheduling
from perfnb.collect.syscalls.ptrace.tasks import Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from perfnb.collect.syscalls.protocol import Effect, Request, Result
    from perfnb.collect.syscalls.ptrace.effects import Inspector

# The calls that return a number of bytes moved.
_TRANSFERS = frozenset(
    ("read", "readv", "pread64", "preadv", "preadv2", "recvfrom", "recvmsg", "getdents64", "getrandom")
) | frozenset(
    ("write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg", "sendfile", "splice")
) | {"copy_file_range"}  # fmt: skip
RESTARTS = range(-516, -511)  # ERESTARTSYS and its kin, which the program never sees
# Idle BLAS threads spin on sched_yield, so those calls use up the limit ten times slower.
CHEAP_CALLS, FULL_COST = ("futex", "sched_yield"), 10
_MAX_EFFECTS = 4  # beyond these, only the first of each kind is kept
_FLOOR_NS = 50  # about the price of entering the kernel; jitter in the stop cost can subtract more
_IMPORT_GAP_NS = 250_000_000  # a longer wait between two of an import's calls may hold other work
_CALLS, _ERRORS, _NANOSECONDS, _BYTES, _IMPORTING, _UNSTEADY = range(6)
_STREAM_READS = ("read", "readv", "recvfrom", "recvmsg")
_STREAMS = ("pipe:", "socket:", "anon_inode:", "/dev/pt")


class CallCounter:
    """Takes each call at ``enter`` and ``leave``, and gives the run's rows, patterns and side effects."""

    def __init__(self, request: Request, cell: Task) -> None:
        self.effect_watcher = EffectWatcher(request, cell.process)
        self.io_patterns = IoPatternWatcher(request["kinds"], self.effect_watcher.quiet_targets)
        self.files = FileWatcher(request["kinds"], cell.process.inherited.values())
        self.scheduling = Scheduling()
        self.resident_peaks: list[int] = []
        self.anchor = 0
        """The frame of the cell's coroutine, which is on no stack while it awaits."""
        self.overhead_ns = 0
        self.others_stops: dict[int, list[int]] = {}
        """By line: the number of stops of tasks other than the cell's thread, and their nanoseconds."""
        self.gap: str | None = None
        self._cell = cell
        self._import_ns = self._last_import_call = 0
        self._sleeps = request["kinds"]["sleeps"]
        self._limit = request["limit"]
        self._skipped_futexes = range(*request["skip_futexes"])
        self.allowance = FULL_COST * self._limit
        self._rows: dict[tuple[int, str], list[int]] = {}
        self._effects: dict[Effect, int] = {}
        layout = request["layout"]
        self._reader = LineReader(layout, request["spans"], request["thread_state"]) if layout else None

    def enter(self, task: Task, name: str, args: Sequence[int]) -> None:
        self._locate(task)
        if task.line != OWN_CODE:
            self.count(task, name, args, 1)

    def reach_limit(self) -> None:
        self.gap = f"tracing stopped at its limit of {self._limit:,} calls; --trace-limit raises it"

    def count(self, task: Task, name: str, args: Sequence[int], calls: int) -> None:
        """Count ``calls`` identical calls on the task's line.

        ``leave`` takes their summed results and times.
        """
        if name == "futex" and args[0] in self._skipped_futexes:
            return
        # An import or a compiler may make any number of calls, and a rerun will make none of them.
        cost = 0 if task.importing else calls if name in CHEAP_CALLS else calls * FULL_COST
        if self.allowance < cost:
            self.reach_limit()
            return
        self.allowance -= cost
        task.name, task.args, task.calls = name, args, calls
        task.row = self._rows.get((task.line, name))
        if task.row is None:
            task.row = self._rows[task.line, name] = [0, 0, 0, 0, 0, 0]
        task.row[_CALLS] += calls
        if task is self._cell and (task.importing or self._last_import_call):
            self._time_import(task.importing)
        if task.importing:
            task.row[_IMPORTING] += calls
        elif task.printing or (name in _STREAM_READS and task.target_of(c_int(args[0])).startswith(_STREAMS)):
            # How many pieces a stream arrives in is up to the scheduler.
            task.row[_UNSTEADY] += calls
        inspect = self.effect_watcher.inspectors.get(name)
        task.effect = self._inspect(inspect, task) if inspect else None
        if task.effect == NETWORK:  # even a refused connection has reached out
            self.note_effect(task, NETWORK)

    def _inspect(self, inspect: Inspector, task: Task) -> Effect | None:
        return inspect(task, task.args)

    def _note_pattern(self, task: Task, result: int) -> None:
        self.io_patterns.handlers[task.name](task, result)
        self.files.note_lookup(task, result)

    def _time_import(self, importing: bool) -> None:
        now = monotonic_ns() if importing else 0
        if now and self._last_import_call:
            self._import_ns += min(now - self._last_import_call, _IMPORT_GAP_NS)
        self._last_import_call = now

    def leave(self, task: Task, result: int, failed: bool, spent_ns: int) -> None:
        row, task.row = task.row, None
        if row is None:
            return
        row[_NANOSECONDS] += spent_ns
        if not task.importing:
            has_waited = spent_ns >= BLOCKED_NS or task.name in self._sleeps
            if has_waited and task is self._cell and task.calls == 1:
                self.io_patterns.note_wait(task, spent_ns)
            if task.name in self.io_patterns.handlers:
                self._note_pattern(task, result)
        if failed:
            row[_ERRORS] += (result not in RESTARTS) * task.calls
            return
        if task.name in _TRANSFERS:
            row[_BYTES] += result
        if task.effect:
            self.note_effect(task, task.effect)
            if not task.importing:
                self.files.note_change(task, result if task.name in _TRANSFERS else 0)

    def note_effect(self, task: Task, effect: Effect) -> None:
        has_room = len(self._effects) < _MAX_EFFECTS or all(kind != effect[0] for kind, _ in self._effects)
        if has_room and not task.importing:
            self._effects.setdefault(effect, task.line)

    def result(self) -> Result:
        if any(kind in (STARTED_PROGRAM, STARTED_UNKNOWN_PROGRAM) for kind, _ in self._effects):
            self._effects.pop(NEW_PROCESS, None)
        if UNTRACED_WORKERS in self._effects:
            self.gap = self.gap or "worker processes that were already running could not be traced"
        return {
            "rows": [
                (
                    line,
                    name,
                    calls,
                    errors,
                    max(spent, calls * _FLOOR_NS),
                    moved if name in _TRANSFERS else None,
                    importing,
                    unsteady,
                )
                for (line, name), (calls, errors, spent, moved, importing, unsteady) in self._rows.items()
            ],
            "io_patterns": self.io_patterns.result(),
            "cores": self.scheduling.result(self.io_patterns.longest_wait_line()),
            "resident_peaks": self.resident_peaks,
            "effects": [(line, effect) for effect, line in self._effects.items()],
            "files": self.files.result(),
            "wrote_console": self.effect_watcher.wrote_console,
            "gap": self.gap,
            "overhead_ns": self.overhead_ns,
            "others_stops": self.others_stops,
            "import_ns": self._import_ns,
            "backend": "ptrace",
            "streamed": 0,
            "lost_events": 0,
        }

    def _locate(self, task: Task) -> None:
        """Find a call's line: its thread's innermost cell line, or else the line that caused it."""
        process, line, importing = task.process, None, False
        task.printing = False
        if self._reader and process.has_cell_frames:
            self._reader.met_console = False
            line, importing = self._reader.locate(task)
            task.printing = self._reader.met_console
        if line is None or (line == OWN_CODE and task is not self._cell):
            line = process.born_line
        if line is None:
            line, cell_importing = self._cell_line(task)
            importing |= cell_importing and task.born_importing
        task.line, task.importing = line, importing or process.born_importing

    def _cell_line(self, task: Task) -> tuple[int, bool]:
        if self._reader is None:
            return NO_LINE, False
        line, importing = (None, False) if task is self._cell else self._reader.locate(self._cell)
        if line is None and self.anchor:
            line = self._reader.suspended_line(self._cell.process.memory, self.anchor)
        return max(line or NO_LINE, NO_LINE), importing
