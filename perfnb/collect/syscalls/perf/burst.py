"""Reading one burst: the calls that a thread makes while it runs without stops."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from perfnb.collect.syscalls import protocol
from perfnb.collect.syscalls.perf.batches import MAX_ERRNO
from perfnb.collect.syscalls.perf.counting import BurstCounter
from perfnb.collect.syscalls.perf.decoding import decode, entries_since, lines_at
from perfnb.collect.syscalls.perf.protocol import LINES_ON, LOG_ENTRIES
from perfnb.collect.syscalls.perf.tasks import AFTERWARDS, AT_ENTRY, GONE, TOO_LATE
from perfnb.collect.syscalls.ptrace.effects import CLOSES, c_int, open_descriptors
from perfnb.collect.syscalls.ptrace.tasks import current_call

if TYPE_CHECKING:
    from perfnb.collect.syscalls.perf.batches import Batches
    from perfnb.collect.syscalls.perf.costs import Costs
    from perfnb.collect.syscalls.perf.decoding import Calls
    from perfnb.collect.syscalls.perf.tasks import BurstTask
    from perfnb.collect.syscalls.perf.tracepoints import Stream
    from perfnb.collect.syscalls.ptrace.session import Session

_WINDOW_NS = 8_000_000
_WORTHWHILE_CALLS = 64
# With more of the cell's own work than this to each call, logging its lines costs more than stops do.
_SPARSE_NS = 50_000
_WORD = 2**64 - 1


class Burst:
    def __init__(
        self,
        session: Session,
        task: BurstTask,
        stream: Stream,
        batches: Batches,
        costs: Costs,
        log_address: int,
    ) -> None:
        """Without a ``log_address``, all its calls belong to the line that the task is on now."""
        self.task, self.log_address = task, log_address
        self.calls = 0
        self.last_result = 0
        self.targets = open_descriptors(task.process.pid)
        """Taken now, because a descriptor is gone by the time that its close is read."""
        self._session, self._stream, self._batches, self._costs = session, stream, batches, costs
        assert isinstance(session.counter, BurstCounter)
        self._counter = session.counter
        self._line = max(task.process.born_line or 0, protocol.NO_LINE) if log_address else task.line
        self._began_cpu_ns = stream.cpu_ns()
        self._window = self._began_cpu_ns, 0
        self._logged_until_ns = 0
        stream.switch(True)

    def catch_up(self) -> bool:
        """Count the calls so far, if all are plain. The thread may be running."""
        calls = decode(self._stream.peek()).calls
        plain = self._batches.plain(calls)
        count = len(plain) if plain.all() else int(plain.argmin())
        self._take_plain(calls.pick(slice(count)))
        # A request from the line log for more room does not end the burst.
        is_turn = count == len(plain) - 1 and self._marker(calls, count) == ("getsid", LINES_ON)
        if count := count + is_turn:
            self._stream.consume(int(calls.read_bytes[count - 1]), int(calls.read_records[count - 1]))
        return count == len(plain)

    def unfinished_call(self) -> int:
        """The number of the call that the running thread is in. -1 if none, or if a full ring hides it."""
        unfinished = None if self._stream.is_full else decode(self._stream.peek()).unfinished
        return unfinished[0] if unfinished else -1

    def is_sparse(self) -> bool:
        cpu_ns, (since_ns, calls_before) = self._stream.cpu_ns(), self._window
        if cpu_ns - since_ns < _WINDOW_NS:
            return False
        self._window = cpu_ns, self.calls
        # A program logs nothing, but the clock's alarms are of no use once it only computes.
        most_apart_ns = _SPARSE_NS if self.log_address else _WINDOW_NS
        return cpu_ns - since_ns > (self.calls - calls_before) * most_apart_ns

    def was_worthwhile(self) -> bool:
        cpu_ns = self._stream.cpu_ns() - self._began_cpu_ns if self.log_address else 0
        return self.calls >= _WORTHWHILE_CALLS and cpu_ns < self.calls * _SPARSE_NS

    def finish(self, held: bool) -> None:
        """Count the remaining calls. A thread that is ``held`` is stopped, and must be resumed."""
        self._stream.switch(False)
        data = self._stream.peek()
        calls, unfinished, records = decode(data)
        self._stream.consume(len(data), records)
        lost, start = self._stream.take_lost(), 0
        plain = self._batches.plain(calls)
        others = {index: self._closed_by(calls, index) for index in np.flatnonzero(~plain).tolist()}
        # Until a descriptor's last close has been taken, what its number points to now is something else.
        closes = Counter(fd for fd in others.values() if fd is not None)
        self.targets = dict.fromkeys(closes, GONE) | self.targets
        for index, closed in others.items():
            self._take_plain(calls.pick(slice(start, index)))
            is_last = held and index == len(plain) - 1 and not unfinished and not lost
            self._take_other(calls, index, is_last and current_call(self.task.tid) == calls.number[index])
            start = index + 1
            if closed is not None:
                closes[closed] -= 1
                self.targets[closed] = GONE if closes[closed] else ""
        self._take_plain(calls.pick(slice(start, None)))
        if unfinished:
            number, args = unfinished
            name = self._session.name_of(number)
            self.task.seen = AT_ENTRY if held and not name.startswith("execve") else TOO_LATE
            self._session.entered(self.task, name, [arg & _WORD for arg in args])
        elif len(plain):
            self.last_result = int(calls.result[-1])
        self.task.seen = AT_ENTRY
        if lost and self._session.is_counting:
            self._counter.lost_events += lost

    def _closed_by(self, calls: Calls, index: int) -> int | None:
        place = CLOSES.get(self._session.name_of(int(calls.number[index])))
        return None if place is None else c_int(int(calls.args[index, place]))

    def _marker(self, calls: Calls, index: int) -> tuple[str, int] | None:
        first, message = calls.args[index, :2].tolist()
        return (self._session.name_of(int(calls.number[index])), message) if first == protocol.MAGIC else None

    def _log(self) -> bytes:
        size = 16 * LOG_ENTRIES
        return self.task.process.memory.read(self.log_address + 8, size) if self.log_address else b""

    def _take_plain(self, calls: Calls) -> None:
        task, counter = self.task, self._counter
        if not len(calls.number) or not self._session.is_counting:
            return
        marks = np.flatnonzero(calls.args[:, 0] == protocol.MAGIC).tolist()
        if index := next((i + 1 for i in marks if self._marker(calls, i)), 0):
            self._take_plain(calls.pick(slice(index - 1)))
            self._take_other(calls, index - 1, False)
            self._take_plain(calls.pick(slice(index, None)))
            return
        allowed = self._batches.within_limit(calls)
        kept, log = calls.pick(slice(allowed)), self._log()
        if allowed:
            lines = lines_at(log, kept.began_ns, self._line)
            spent_ns = kept.ended_ns - kept.began_ns - self._costs.inside_ns
            task.seen, task.recorded_targets, task.printing = TOO_LATE, self.targets, False
            for line, name, args, count, result, spent in self._batches.groups(task, kept, lines, spent_ns):
                task.line = line
                counter.count(task, name, args, count)
                counter.leave(task, result, -MAX_ERRNO <= result < 0, spent)
            task.seen, task.recorded_targets = AT_ENTRY, None
        if allowed < len(calls.number):
            counter.reach_limit()
        self.calls += allowed
        counter.streamed += allowed
        if task is self._session.cell:
            logged = (
                entries_since(log, self._logged_until_ns) if self._logged_until_ns else allowed * bool(log)
            )
            counter.overhead_ns += allowed * self._costs.call_ns + logged * (self._costs.line_ns or 0)
            self._logged_until_ns = int(calls.ended_ns[-1])

    def _take_other(self, calls: Calls, index: int, is_fresh: bool) -> None:
        """Count a call that is not plain.

        If it ``is_fresh``, the thread stopped on leaving it, so paths are intact.
        """
        task, result = self.task, int(calls.result[index])
        if not self._session.is_counting:
            return
        name = self._session.name_of(int(calls.number[index]))
        args = [arg & _WORD for arg in calls.args[index].tolist()]
        task.seen, task.recorded_targets = AFTERWARDS if is_fresh else TOO_LATE, self.targets
        if not is_fresh:
            task.line = int(lines_at(self._log(), calls.began_ns[index : index + 1], self._line)[0])
        self._session.entered(task, name, args)
        spent_ns = int(calls.ended_ns[index] - calls.began_ns[index]) - self._costs.inside_ns
        self._counter.leave(task, result, -MAX_ERRNO <= result < 0, spent_ns)
        task.seen, task.recorded_targets = AT_ENTRY, None
