"""What the baseline writes to a database is a part of its answer, and must not have been there before."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property

from perfnb.checks.isolated_run import IsolatedRun
from perfnb.equivalence.results import RealRun, Results
from perfnb.forking.confinement import confine
from perfnb.forking.copy import ForkedCopy
from perfnb.model.reasons import Kind, Reason
from perfnb.poisoning.databases import Checksums, checksums, tables_set_by
from perfnb.sandbox.sandbox import Sandbox
from perfnb.timing.instruments import Instruments


class DatabaseWrites:
    """An earlier variant that writes to a database runs in a forked copy, which takes the checksums."""

    def __init__(
        self, results: Results, instruments: Instruments, start: Checksums, *, counts_tables: bool
    ) -> None:
        """``start`` is from before the last run. It ``counts_tables`` unless the user has named results."""
        self._results, self._instruments, self._counts_tables = results, instruments, counts_tables
        copy = results.runs[0].copy
        self._before, self._after = copy.tables if isinstance(copy, IsolatedRun) else ({}, {})
        self._start = self._before or start

    def doubts(self, candidate: RealRun, own_code: Sequence[ast.stmt]) -> Iterator[Reason]:
        """``own_code`` is the baseline's that the candidate does not share. It may raise ``CopyFailed``."""
        baseline, before, after = self._results.runs[0], self._before, self._after
        changed = [key for key in (before | after) if before.get(key) != after.get(key)]
        written = tables_set_by(own_code, lambda name: self._results.named(name, baseline).get())
        for table in sorted({table for _, table in before} - {table for _, table in changed}):
            if table.rpartition(".")[2].lower() in written or ("" in written and not changed):
                yield Reason(Kind.TABLE_HELD_THE_ANSWER, baseline.workload.name, table.rpartition(".")[2])
        # A table that only the candidate creates is its own means to the answer.
        start = candidate.copy.tables[0] if isinstance(candidate.copy, IsolatedRun) else self._start
        expected = start | dict.fromkeys(changed) | after
        for key, rows in expected.items() if self._counts_tables else ():
            if not key[1].startswith("temp.") and self._left_by(candidate).get(key) != rows:
                yield Reason(Kind.TABLES_DIFFER, key[1].rpartition(".")[2])

    def _left_by(self, run: RealRun) -> Checksums:
        if isinstance(run.copy, IsolatedRun):
            return run.copy.tables[1]
        return self._in_kernel if run is self._results.runs[-1] else self._start

    @cached_property
    def _in_kernel(self) -> Checksums:
        return current_checksums(self._results.sandbox, self._instruments)


def current_checksums(sandbox: Sandbox, instruments: Instruments) -> Checksums:
    """Of the kernel's databases as they are now. It may raise ``CopyFailed``."""

    def in_copy(_: object) -> Checksums:
        instruments.enter_copy()
        confine()
        return checksums(sandbox)

    def ask_copy() -> Checksums:
        with ForkedCopy(in_copy) as copy:
            return dict(copy.call(None))

    return instruments.shield.call_blocking(ask_copy)
