"""Counting a batch of plain calls fast, by grouping the calls that are alike."""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING

import numpy as np

from perfnb.collect.syscalls.perf.plain_calls import PLAIN, PLAIN_IF_FOUND
from perfnb.collect.syscalls.ptrace.counting import CHEAP_CALLS, FULL_COST, RESTARTS
from perfnb.collect.syscalls.ptrace.effects import WRITES
from perfnb.collect.syscalls.ptrace.io_patterns import BLOCKED_NS, SHORTEST_RUN, SIZED_READS

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Mapping

    from numpy.typing import NDArray

    from perfnb.collect.syscalls.perf.decoding import Calls, Column
    from perfnb.collect.syscalls.protocol import Kinds
    from perfnb.collect.syscalls.ptrace.counting import CallCounter
    from perfnb.collect.syscalls.ptrace.tasks import Task

    Mask = NDArray[np.bool_]

_NUMBERS = 1024
MAX_ERRNO = 4095
_FD_BITS = 26


class Batches:
    def __init__(self, names: Mapping[int, str], kinds: Kinds, counter: CallCounter) -> None:
        self._names, self._small_bytes, self._counter = names, kinds["small_bytes"], counter
        self._plain, self._if_found = self._table(PLAIN), self._table(PLAIN_IF_FOUND)
        self._transfers, self._sized = self._table(kinds["reads"] | kinds["writes"]), self._table(SIZED_READS)
        self._cheap, self._inspected = (
            self._table(CHEAP_CALLS),
            self._table(counter.effect_watcher.inspectors),
        )
        self._seek, self._send = self._table(["lseek"]), self._table(["sendto"])
        # What matters in these lies outside the key that makes a group.
        odd_writes = [name for name, place in WRITES.items() if place]
        self._apart = self._table(["mmap", *kinds["sleeps"], *odd_writes])

    def plain(self, calls: Calls) -> Mask:
        number = calls.number.clip(-1, _NUMBERS - 1)
        plain: Mask = self._plain[number] | (self._if_found[number] & (calls.result != -errno.ENOENT))
        return plain

    def within_limit(self, calls: Calls) -> int:
        """How many of these calls fit within the trace limit."""
        if self._counter.allowance >= FULL_COST * len(calls.number):
            return len(calls.number)
        spent = np.where(self._cheap[calls.number], 1, FULL_COST).cumsum()
        return int(np.searchsorted(spent, self._counter.allowance, side="right"))

    def groups(
        self, task: Task, calls: Calls, lines: Column, spent_ns: Column
    ) -> Iterator[tuple[int, str, list[int], int, int, int]]:
        """The line, name, first arguments, count, result and time of each, in order of their first calls.

        The calls of a group differ in nothing that an effect or an I/O pattern depends on. Its result is the
        sum, or an errno.
        """
        number, result, args = calls.number, calls.result, calls.args
        failed = (result < 0) & (result >= -MAX_ERRNO)
        transfers = self._transfers[number]
        fd = np.where(self._inspected[number] | transfers, args[:, 0] & 0xFFFFFFFF, 0)
        size = np.where(self._sized[number], args[:, 2], result)
        small = transfers & (result > 0) & (size < self._small_bytes)
        key = lines * _NUMBERS + number << _FD_BITS | fd
        for trait in (
            failed,
            (result >= RESTARTS.start) & (result < RESTARTS.stop),
            result > 0,
            small,
            (self._seek[number] & (args[:, 1] == 0) & (args[:, 2] == 1))
            | (self._send[number] & (args[:, 4] != 0)),
        ):
            key = key << 1 | trait
        apart = self._apart[number] | (spent_ns >= BLOCKED_NS) | (fd >> _FD_BITS > 0)
        for each in np.unique(fd[small]).tolist():  # a run of small transfers is told by its first few
            wanted = SHORTEST_RUN - task.process.small_transfers.get(each, 0)
            if wanted > 0:
                apart[np.flatnonzero(small & (fd == each))[:wanted]] = True
        key[apart] = -1 - np.flatnonzero(apart)
        order = key.argsort(kind="stable")
        ordered = key[order]
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        first = order[starts]
        totals = np.where(failed[first], result[first], np.add.reduceat(result[order], starts))
        columns = (
            lines[first],
            number[first],
            args[first],
            np.diff(starts, append=len(order)),
            totals,
            np.add.reduceat(spent_ns[order], starts),
        )
        by_time = first.argsort()
        for line, which, arguments, count, total, spent in zip(
            *(c[by_time].tolist() for c in columns), strict=True
        ):
            yield line, self._names[which], arguments, count, total, spent

    def _table(self, names: Collection[str]) -> Mask:
        table = np.zeros(_NUMBERS, bool)
        table[[number for number, name in self._names.items() if name in names]] = True
        return table
