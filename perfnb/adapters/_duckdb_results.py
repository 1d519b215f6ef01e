"""The result that a DuckDB connection holds after ``execute``, which later code may go on fetching."""

import sys
import weakref
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from perfnb.adapters._duckdb_calls import Call, wrap_connections
from perfnb.adapters._duckdb_sql import Catalog, ask, is_query
from perfnb.state.slots import Slot

FETCH_SOME = ("fetchone", "fetchmany", "fetch_df_chunk")
FETCH_ALL = (
    *("fetchall", "fetchnumpy", "fetchdf", "fetch_df", "df", "pl", "torch", "tf", "complete", "abort"),
    *("arrow", "fetch_arrow_table", "fetch_record_batch", "to_arrow_table", "to_arrow_reader"),
)

_SAVED: weakref.WeakSet["Result"] = weakref.WeakSet()


class _State(NamedTuple):
    columns: list[tuple[str, str]]
    calls: tuple[Call, ...]
    """The calls that reproduce the remaining rows. Empty if there are none."""


class Result(Slot):
    """The saved state of a connection's result. DuckDB cannot copy one, so its calls are replayed."""

    is_data = False

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self.calls: tuple[Call, ...] = ()
        self.is_used = False
        """Whether a watched run has executed on it. If so, a timed one may have too."""
        _SAVED.add(self)

    def read(self) -> _State:
        return _State(_columns(self.target), self.calls)

    def holds(self, state: _State) -> bool:
        return not self.is_used

    def obstacle(self, state: _State) -> str | None:
        with suppress(sys.modules["duckdb"].ConnectionException):
            if self.calls and Catalog(self.target).effect_of(self.calls[0].sql, self.calls[0].variable):
                return "a DuckDB connection, by leaving a result unfetched,"
        return None

    def write(self, state: _State) -> None:
        connection, duckdb = self.target, sys.modules["duckdb"]
        self.calls = state.calls
        for call in state.calls:
            call.make()
        if state.calls or not self.is_used:
            return
        with suppress(duckdb.ConnectionException, duckdb.TransactionException):
            if state.columns and state.columns != _columns(connection):
                _hold(connection, state.columns, []).fetchall()
            elif _is_busy(connection):
                connection.abort()


def _columns(connection: Any) -> list[tuple[str, str]]:
    try:
        return [(column[0], str(column[1])) for column in connection.description or ()]
    except sys.modules["duckdb"].Error:
        return []


def _is_busy(connection: Any) -> bool:
    """Whether a connection is blocked.

    From DuckDB 2, it takes no other work until its result is fully read.
    """
    if not hasattr(connection, "abort"):
        return False
    try:
        return not ask(connection, "select 1")
    except sys.modules["duckdb"].ResourceInUseException:
        return True


def _hold(connection: Any, columns: list[tuple[str, str]], rows: list[Any]) -> Any:
    """Make these rows the connection's pending result."""
    names = (name.replace('"', '""') for name, _ in columns)
    items = (f'unnest(?::{kind}[]) as "{name}"' for name, (_, kind) in zip(names, columns, strict=True))
    values = [[row[index] for row in rows] for index in range(len(columns))]
    return connection.execute(f"select {', '.join(items)}", values)


def has_older_rows(connection: Any) -> bool:
    """Whether code before the check left rows to fetch. Only fetching tells, so they are then put back."""
    columns = _columns(connection)
    is_ours = any(slot.target is connection and slot.is_used for slot in list(_SAVED))
    if is_ours or [name for name, _ in columns] in ([], ["Count"], ["Success"]):
        return False
    rows = []
    with suppress(sys.modules["duckdb"].Error):  # it has no result
        rows = connection.fetchall()
    if rows:
        _hold(connection, columns, rows)
    return bool(rows)


def record_calls(undo: ExitStack) -> None:
    if _SAVED:
        wrap_connections(undo, ("execute", *FETCH_SOME, *FETCH_ALL), _record)


def _record(call: Call) -> Any:
    answer = call.make()
    for slot in (slot for slot in list(_SAVED) if slot.target is call.owner and not call.is_perfnbs):
        if call.name == "execute":
            slot.is_used, slot.calls = True, (call,) if is_query(call.sql) else ()
        elif slot.calls and call.name in FETCH_SOME and answer is not None and len(answer):
            slot.calls += (call,)
        else:
            slot.calls = ()
    return answer
