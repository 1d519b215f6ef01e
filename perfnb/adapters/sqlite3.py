"""sqlite3: queries that only read are rerun, and everything else is stopped before it happens."""

import gc
import sys
from collections.abc import Callable, Container, Iterator, Set
from contextlib import ExitStack, closing
from functools import cache, partial
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters._sql import quoted, tokens
from perfnb.model.reasons import Kind, Reason
from perfnb.state.layout import entries
from perfnb.state.patching import Method, override, shadow
from perfnb.state.slots import Fields, Guarded, Setting, Slot
from perfnb.state.visitor import Visitor, blocked, shared

_WRITES = "it writes to an SQLite database"
_ALTERS = "it changes an SQLite connection"
_ENDS_TRANSACTION = "it ends an SQLite transaction"

_LISTING_PRAGMAS = frozenset(
    ("foreign_key_check", "foreign_key_list", "index_info", "index_list", "index_xinfo", "integrity_check")
) | {"quick_check", "table_info", "table_list", "table_xinfo"}
_ACTING_PRAGMAS = frozenset(("incremental_vacuum", "optimize", "shrink_memory", "wal_checkpoint"))
_CONNECTION_PRAGMAS = frozenset(
    ("automatic_index", "busy_timeout", "cache_size", "case_sensitive_like", "foreign_keys", "mmap_size")
) | {"query_only", "synchronous", "temp_store", "threads"}
_PROCESS_PRAGMAS = frozenset(("hard_heap_limit", "soft_heap_limit", "temp_store_directory"))
_CONNECTION_METHODS = (
    *("close", "create_aggregate", "create_collation", "create_function"),
    *("create_window_function", "enable_load_extension", "load_extension", "set_authorizer"),
    *("set_progress_handler", "set_trace_callback", "setconfig", "setlimit"),
)
_CHANGING_CALLS = ("execute", "executemany", "executescript", "commit", "rollback", *_CONNECTION_METHODS)


def _ask(connection: Any, sql: str) -> list[Any]:
    """Run a query, bypassing any subclass and the user's ``row_factory``."""
    sqlite3 = sys.modules["sqlite3"]
    with closing(sqlite3.Cursor(connection)) as cursor:
        return list(cursor.execute(sql))


def _extensions(connection: Any) -> set[str]:
    """Its collations, and the functions that are not built in."""
    rows = (
        *((row[0], row[4]) for row in _ask(connection, "pragma function_list") if not row[1]),
        *((row[1], 0) for row in _ask(connection, "pragma collation_list")),
    )
    return {f"{name.decode() if isinstance(name, bytes) else name}/{count}" for name, count in rows}


@cache
def _standard_extensions() -> set[str]:
    with closing(sys.modules["sqlite3"].Connection(":memory:")) as connection:
        return _extensions(connection)


def _is_open(connection: Any) -> bool:
    try:
        return bool(connection.total_changes >= 0)
    except connection.ProgrammingError:
        return False


def _version(connection: Any) -> object:
    """A token that changes once the connection has written, whether rows or new tables and indexes."""
    if not _is_open(connection):
        return None
    try:
        schema = _ask(connection, "pragma schema_version")
    except connection.Error:  # it belongs to another thread, or is busy
        schema = []
    return connection.total_changes, connection.in_transaction, connection.isolation_level, schema


def _checksums(connection: Any) -> dict[str, int]:
    found = {}
    for _, database, _ in _ask(connection, "pragma database_list"):
        listing = f"select name from {quoted(database)}.sqlite_master where type = 'table'"
        for (table,) in _ask(connection, listing + " and name not like 'sqlite_%'"):
            with closing(sys.modules["sqlite3"].Cursor(connection)) as cursor:
                rows = cursor.execute(f"select * from {quoted(database)}.{quoted(table)}")
                found[f"{database}.{table}"] = sum(map(hash, map(repr, rows)))
    return found


def _connection(value: Any, visit: Visitor) -> None:
    if not _is_open(value):
        return
    # A connection refers to its module once for each trace, progress or authorizer callback.
    has_callbacks = any(item is sys.modules["_sqlite3"] for item in gc.get_referents(value))
    if has_callbacks or _extensions(value) - _standard_extensions():
        visit.block("a database connection that calls back into Python")
        return
    native = vars(sys.modules["sqlite3"].Connection)
    visit.save(factories := Fields(value, (native["row_factory"], native["text_factory"])))
    visit.follow(factories.read(), private=True)
    visit.save(Guarded(value, _version, "a database"))


def _has_rows_left(cursor: Any) -> bool:
    """Whether a cursor has unfetched rows. It releases its statement when it returns the last row."""
    return any(type(item).__name__ == "Statement" for item in gc.get_referents(cursor))


class _Cursor(Slot):
    """The description of a cursor that has no rows left. An empty query brings it back."""

    __slots__ = ()
    is_data = False

    def read(self) -> tuple[Any, bool]:
        return self.target.description, _has_rows_left(self.target)

    def holds(self, state: tuple[Any, bool]) -> bool:
        return self.read() == state

    def obstacle(self, state: tuple[Any, bool]) -> str | None:
        if not _is_open(self.target.connection):
            return "a database"
        return "a cursor, by leaving rows unfetched," if _has_rows_left(self.target) else None

    def write(self, state: tuple[Any, bool]) -> None:
        if not self.holds(state):
            names = (column[0].replace('"', '""') for column in state[0] or ())
            columns = ", ".join(f'null as "{name}"' for name in names)
            sys.modules["sqlite3"].Cursor.execute(self.target, columns and f"select {columns} where 0")


def _cursor(value: Any, visit: Visitor) -> None:
    visit.follow([value.connection, value.row_factory])
    if not _is_open(value.connection):
        return
    if _has_rows_left(value):
        visit.block("a database cursor with rows left to fetch")
    else:
        native = vars(sys.modules["sqlite3"].Cursor)
        visit.save(Fields(value, [native["row_factory"]]))
        visit.save(Setting(value, lambda each: each.arraysize, native["arraysize"].__set__))
        visit.save(_Cursor(value))


def _only_reads(sql: str, *, on_own_connection: bool) -> bool:
    """Whether a statement only reads. SQLite takes one at a time, and its first word says what it is."""
    first, *rest = [token for token in tokens(sql) if token != ";"] or ["select"]
    if first in ("select", "values") or (first == "explain" and "pragma" not in rest):
        return True
    if first == "with":
        return {"insert", "update", "delete", "into"}.isdisjoint(rest)
    if first == "pragma":
        head = next((rest[:i] for i, token in enumerate(rest) if token in "(="), rest)
        if head is rest or not head:
            return _ACTING_PRAGMAS.isdisjoint(rest)
        return head[-1] in _LISTING_PRAGMAS or (on_own_connection and head[-1] in _CONNECTION_PRAGMAS)
    return on_own_connection and first in ("begin", "commit", "end", "rollback")


def _reaches_outside(sql: str) -> bool:
    found = set(tokens(sql))
    return "attach" in found or {"vacuum", "into"} <= found or not _PROCESS_PRAGMAS.isdisjoint(found)


class _Guard:
    """Stops a run before it writes. The classes are wrapped, so it sees each call on any connection."""

    def __init__(self, sqlite3: Any, stop: Callable[[str], None]) -> None:
        self._sqlite3, self._stop, self._is_on = sqlite3, stop, False
        self._own: set[int] = set()
        """The connections and cursors that the run made. Holding on to them would keep their locks."""
        self._private: dict[int, Any] = {}
        """The connections to a database that nothing else can see. They are held, so that no id is reused."""

    def install(self, undo: ExitStack) -> None:
        sqlite3, self._is_on = self._sqlite3, True
        connection, cursor = sqlite3.Connection, sqlite3.Cursor
        for module in (sqlite3, sqlite3.dbapi2):
            shadow(undo, module, "connect", self._connecting)
        checks: list[tuple[type, tuple[str, ...], Callable[..., object]]] = [
            (connection, ("execute",), self._statement),
            (connection, ("executemany", "executescript"), self._script),
            (connection, ("commit", "rollback", "__exit__"), self._ending),
            (connection, _CONNECTION_METHODS, self._altering),
            (connection, ("blobopen", "deserialize"), self._writing),
            (connection, ("backup",), lambda _, target=None, *args, **kwargs: self._writing(target)),
            (cursor, ("execute",), lambda each, *args: self._statement(each.connection, *args)),
            (cursor, ("executemany", "executescript"), lambda each, *a: self._script(each.connection, *a)),
            (cursor, ("close",), self._closing_cursor),
        ]
        for cls, names, check in checks:
            for name in names:
                override(undo, cls, name, partial(_after, check))
        override(undo, connection, "cursor", self._noting)
        for name in ("isolation_level", "autocommit"):  # setting either may commit
            override(
                undo, connection, name, lambda old: property(old.__get__, _after(self._altering, old.__set__))
            )
        undo.callback(setattr, self, "_is_on", False)

    def _connecting(self, original: Method) -> Method:
        def connect(database: Any, *args: Any, **kwargs: Any) -> Any:
            made = self._noting(original)(database, *args, **kwargs)
            if self._is_on and database in (":memory:", "", "file::memory:"):
                self._private[id(made)] = made
            return made

        return connect

    def _noting(self, original: Method) -> Method:
        def make(*args: Any, **kwargs: Any) -> Any:
            made = original(*args, **kwargs)
            if self._is_on:  # a module that the run imported may have kept this wrapper
                self._own.add(id(made))
            return made

        return make

    def _statement(self, connection: Any, sql: object = "", *_: object) -> None:
        if id(connection) in self._private:
            self._script(connection, sql)
        elif not _only_reads(str(sql), on_own_connection=id(connection) in self._own):
            self._stop(_WRITES)

    def _script(self, connection: Any, sql: object = "", *_: object) -> None:
        if id(connection) not in self._private or _reaches_outside(str(sql)):
            self._stop(_WRITES)

    def _writing(self, connection: Any, *_: object, **__: object) -> None:
        if id(connection) not in self._private:
            self._stop(_WRITES)

    def _ending(self, connection: Any, *_: object) -> None:
        if id(connection) not in self._own and connection.in_transaction:
            self._stop(_ENDS_TRANSACTION)

    def _altering(self, connection: Any, *_: object, **__: object) -> None:
        if id(connection) not in self._own and _is_open(connection):
            self._stop(_ALTERS)

    def _closing_cursor(self, cursor: Any) -> None:
        if id(cursor) not in self._own and id(cursor.connection) not in self._own:
            self._stop("it closes an SQLite cursor")


def _after(check: Callable[..., object], original: Method) -> Method:
    def call(*args: Any, **kwargs: Any) -> Any:
        check(*args, **kwargs)
        return original(*args, **kwargs)

    return call


class SQLite(Adapter):
    rules = {
        "sqlite3.Connection": _connection,
        "sqlite3.Cursor": _cursor,
        "sqlite3.Blob": blocked("an open database blob"),
        "sqlite3.Row": shared,
    }
    converters = {"sqlite3.Row": lambda value, freezer: freezer.freeze(tuple(value))}
    is_result = entries("sqlite3", "Connection", False)
    checksums = {"sqlite3.Connection": _checksums, "sqlite3.Cursor": lambda each: _checksums(each.connection)}
    companions = ("_sqlite3",)
    dependencies = ()
    survives_fork = True
    is_often_stopped = True

    def settings(self) -> Iterator[object]:
        yield from (getattr(self.library, name, None) for name in ("adapters", "converters"))

    def hazards(self, used: Set[str], imported_before: Container[str]) -> Iterator[str]:
        for name in (f"{cls}.{call}" for cls in ("Connection", "Cursor") for call in _CHANGING_CALLS):
            if f"sqlite3.{name}" in used:  # it was looked up before the guard could wrap it
                yield f"it keeps a reference to SQLite's {name}, which may write"

    def make_guard(self, stop: Callable[[str], None]) -> Callable[[ExitStack], None]:
        is_ready = hasattr(self.library, "Connection")
        return _Guard(self.library, stop).install if is_ready else super().make_guard(stop)

    def excuses(self, effect: Reason) -> bool:
        """Excuse the files that even a reader of a WAL database creates, and that the last one deletes."""
        return effect.kind is not Kind.RENAMED and effect.subject.endswith(("-shm", "-wal"))
