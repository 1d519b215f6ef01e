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
from perfnb.timing.instruments import Instruments


class DatabaseWrites:
    """An earlier variant that writes to a database runs in a forked copy, which takes the checksums."""

    def __init__(self, results: Results, instruments: Instruments, *, counts_tables: bool) -> None:
        """It ``counts_tables`` as results unless the user has named others."""
        self._results, self._instruments, self._counts_tables = results, instruments, counts_tables
        copy = results.runs[0].copy
        self._before, self._after = copy.tables if isinstance(copy, IsolatedRun) else ({}, {})

    def doubts(self, candidate: RealRun, own_code: Sequence[ast.stmt]) -> Iterator[Reason]:
        """``own_code`` is the baseline's that the candidate does not share. It may raise ``CopyFailed``."""
        baseline, before, after = self._results.runs[0], self._before, self._after
        changed = [key for key in (before | after) if before.get(key) != after.get(key)]
        written = tables_set_by(own_code, lambda name: self._results.named(name, baseline).get())
        for table in sorted({table for _, table in before} - {table for _, table in changed}):
            if table.rpartition(".")[2].lower() in written or ("" in written and not changed):
                yield Reason(Kind.TABLE_HELD_THE_ANSWER, baseline.workload.name, table.rpartition(".")[2])
        for key in changed if self._counts_tables else ():
            if not key[1].startswith("temp.") and self._left_by(candidate).get(key) != after.get(key):
                yield Reason(Kind.TABLES_DIFFER, key[1].rpartition(".")[2])

    def _left_by(self, run: RealRun) -> Checksums:
        if isinstance(run.copy, IsolatedRun):
            return run.copy.tables[1]
        return self._in_kernel if run is self._results.runs[-1] else self._before

    @cached_property
    def _in_kernel(self) -> Checksums:
        def in_copy(_: object) -> Checksums:
            self._instruments.enter_copy()
            confine()
            return checksums(self._results.sandbox)

        def ask_copy() -> Checksums:
            with ForkedCopy(in_copy) as copy:
                return dict(copy.call(None))

        return self._instruments.shield.call_blocking(ask_copy)
