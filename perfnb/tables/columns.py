"""Reading the user's own columns, and the work done, from the result of each named case."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from numbers import Integral, Real
from typing import Any

from msgspec.structs import replace

from perfnb.checks.observer import Observer
from perfnb.equivalence.results import RealRun, Results
from perfnb.model.cases import CaseTable, Cell
from perfnb.model.exceptions import described
from perfnb.model.options import Options, Work
from perfnb.tables.options import Columns, StatedWork, check_heading

_MAX_CHARACTERS = 200
_MAX_NAMED = 3


class ColumnReader(Observer):
    """Fills in the user's columns. A function that raises leaves its cell empty, with a warning."""

    def __init__(self, columns: Columns | None, stated: Sequence[StatedWork]) -> None:
        self.work: tuple[Work, ...] = ()
        self._columns, self._stated = columns or {}, stated
        self._cells: dict[str, dict[str, Cell]] = {}
        self._headings = {} if callable(self._columns) else dict.fromkeys(self._columns)
        self._problems: dict[str, dict[str, str]] = {}

    @property
    def table(self) -> CaseTable:
        return CaseTable(self._cells, tuple(self._headings))

    @property
    def problems(self) -> list[str]:
        said = []
        for what, causes in self._problems.items():
            names, cause = list(causes), next(iter(causes.values()))
            more = f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
            said.append(_short(f"{what} is missing for {', '.join(names[:_MAX_NAMED])}{more}: ") + cause)
        return said

    def after_real_runs(self, results: Results, options: Options) -> Options:
        for index, run in enumerate(results.runs):
            index += len(self._stated) - len(results.runs)  # where only the last case could run
            work, cells, headings, problems = results.read(run, index)
            self.work += work
            self._cells |= cells
            self._headings |= headings
            for what, causes in problems.items():
                self._problems.setdefault(what, {}).update(causes)
        return replace(options, variant_work=self.work)  # for budgets on a rate

    def read(self, results: Results, run: RealRun, request: int) -> Any:
        stated, row = self._stated[request], ColumnReader(self._columns, ())
        calls_user = bool(self._columns) or any(map(callable, stated))
        # Cases may return one buffer, which each has filled in its turn.
        with results.state_of(run, may_change=True) if calls_user else nullcontext():
            row._read(run, stated)
        return row.work, row._cells, row._headings, row._problems

    def _read(self, run: RealRun, stated: StatedWork) -> None:
        name, result, columns = run.workload.name, run.value, self._columns
        self._cells[name] = {}
        flops = self._attempt("flops", name, lambda: stated._replace(bytes_moved=None).given(result).flops)
        moved = self._attempt("bytes", name, lambda: stated._replace(flops=None).given(result).bytes_moved)
        self.work += (Work(flops, moved),)
        if callable(columns):
            row = self._attempt("every column", name, lambda: _row(columns(result))) or {}
            readers = {heading: partial(row.get, heading) for heading in row}
        else:
            readers = {heading: partial(read, result) for heading, read in columns.items()}
        for heading, read in readers.items():
            self._attempt(f"the column {heading!r}", name, partial(self._fill, name, heading, read))

    def _fill(self, name: str, heading: str, read: Callable[[], Any]) -> None:
        self._headings[check_heading(heading)] = None
        if (cell := _cell(read())) is not None:
            self._cells[name][heading] = cell

    def _attempt(self, what: str, name: str, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except Exception as error:
            self._problems.setdefault(what, {})[name] = described(error)
            return None


def _row(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"the function must return a dict, not {type(value).__name__}")
    return dict(value)


def _cell(value: Any) -> Cell | None:
    if getattr(value, "shape", None) == ():  # a NumPy, CuPy or PyTorch scalar
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return _short(value)
    if isinstance(value, Integral) and abs(int(value)) < 2**63:
        return int(value)
    if not isinstance(value, Real):
        raise TypeError(f"a cell holds a number or text, not {type(value).__name__}")
    return float(value) if math.isfinite(value) else None


def _short(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 1] + "…"
