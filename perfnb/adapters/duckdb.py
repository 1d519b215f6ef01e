"""DuckDB: queries that only read are rerun, and everything else is stopped before it happens."""

import re
import sys
import weakref
from collections.abc import Callable, Container, Iterator, Set
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters import _duckdb_sql as sql
from perfnb.adapters._duckdb_calls import Call, wrap_connections, wrap_methods
from perfnb.adapters._duckdb_results import FETCH_ALL, FETCH_SOME, Result, has_older_rows, record_calls
from perfnb.adapters._jemalloc import purge
from perfnb.adapters._sql import quoted, words
from perfnb.state.allocator import Allocator
from perfnb.state.freezer import unknown
from perfnb.state.layout import entries
from perfnb.state.patching import Method, shadow
from perfnb.state.visitor import Rule, Visitor, blocked, shared

_PENDING = "it uses a DuckDB result that earlier code left partly fetched"
_NAMES_TABLES = re.compile(r"\b(describe|from|summarize|(un)?pivot)\s", re.IGNORECASE)

# In version 2 relations are written in Python, and all their SQL goes through the last two.
_RUN_SQL = ("execute", "sql", "query", "from_query", "_submit", "_prepare_script")
_NAME_A_SOURCE = ("table", "view", "table_function")
_CHANGE_CONNECTION = (
    *(
        "__exit__",
        "begin",
        "close",
        "commit",
        "disable_profiling",
        "enable_profiling",
        "register",
        "rollback",
    ),
    "unregister",
)
_CHANGE_DATABASE = (
    *("_create_view", "append", "appender", "checkpoint", "create_function", "executemany", "load_extension"),
    *("query_appender", "register_filesystem", "remove_function", "unregister_filesystem"),
)
_CHANGE_PROCESS = ("install_extension", "set_default_connection")
_RELATION_WRITES = (
    "create",
    "create_view",
    "insert",
    "insert_into",
    "query",
    "to_table",
    "to_view",
    "update",
)
_RELATION_STEPS = ("close", "execute", *FETCH_SOME)
_GUARDED = (*_RUN_SQL, *_CHANGE_CONNECTION, *_CHANGE_DATABASE, *_CHANGE_PROCESS, *FETCH_SOME, *FETCH_ALL)


def _relation(value: Any, visit: Visitor) -> None:
    if type(value._step).__name__ == "Mapped":
        visit.block("a DuckDB relation that calls back into Python")
    visit.follow([value._con, *value._inputs])


class _Guard:
    def __init__(self, duckdb: Any, stop: Callable[[str], None]) -> None:
        self._duckdb, self._stop = duckdb, stop
        self._own: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
        """The connections and relations that the run made, and whether nothing else sees their database."""
        self._executed: weakref.WeakSet[Any] = weakref.WeakSet()
        self._catalogs: dict[int, sql.Catalog] = {}

    def install(self, undo: ExitStack) -> None:
        duckdb, relation = self._duckdb, self._duckdb.DuckDBPyRelation
        undo.callback(self._catalogs.clear)
        shadow(undo, duckdb, "connect", self._connecting)
        if hasattr(duckdb.DuckDBPyConnection, "_submit"):
            wrap_connections(
                undo,
                ("cursor", "duplicate", *set(_GUARDED) - {"sql", "query", "from_query"}),
                self._on_connection,
            )
            return
        makers = (name for name in vars(duckdb.DuckDBPyConnection) if name.startswith(("from_", "read_")))
        names = {"cursor", "duplicate", "values", "query_df", *makers, *_NAME_A_SOURCE, *_GUARDED}
        wrap_connections(undo, names, self._on_connection)
        methods = (name for name, item in vars(relation).items() if not isinstance(item, property))
        wrap_methods(undo, relation, [name for name in methods if name[0] != "_"], self._on_relation)
        wrap_methods(
            undo, relation, ("__arrow_c_stream__", "__len__", "__repr__", "__str__"), self._on_relation
        )

    def _connecting(self, original: Method) -> Method:
        def connect(database: Any = ":memory:", *args: Any, **kwargs: Any) -> Any:
            made = original(database, *args, **kwargs)
            if database != ":default:":
                self._own[made] = database in (":memory:", "")
            return made

        return connect

    def _on_connection(self, call: Call) -> Any:
        if not call.is_perfnbs and (effect := self._connection_effect(call)):
            self._stop(effect)
        if call.name == "execute" and not call.is_perfnbs:
            self._executed.add(call.owner)
        return self._noting(call)

    def _connection_effect(self, call: Call) -> str | None:
        name, connection = call.name, call.owner
        is_own = connection in self._own
        if name in _CHANGE_PROCESS:
            return sql.WRITES
        if self._own.get(connection):
            return (
                sql.WRITES if name in (*_RUN_SQL, "executemany") and sql.leaves_database(call.sql) else None
            )
        if name in (*_CHANGE_DATABASE, "query_df") or (name in _CHANGE_CONNECTION and not is_own):
            return sql.WRITES
        if name in _RUN_SQL:
            is_local = is_own and sql.stays_in_connection(call.sql)
            if not (is_local or sql.is_query(call.sql) or sql.only_writes_a_file(call.sql)):
                return sql.WRITES
        if not is_own and connection not in self._executed:
            # Given a table, `duckdb.df` and `duckdb.arrow` make a relation.
            takes_rows = name in (*FETCH_SOME, *FETCH_ALL) and not any(
                hasattr(each, "shape") for each in call.arguments
            )
            if takes_rows or (name == "execute" and has_older_rows(connection)):
                return _PENDING
        if name in (*_RUN_SQL, *_NAME_A_SOURCE):
            effect = self._effect_of(connection, call.sql + "(" * (name == "table_function"), call)
            return None if is_own and effect == sql.DRAWS else effect  # each connection has its own stream
        return None

    def _effect_of(self, connection: Any, text: str, call: Call) -> str | None:
        with suppress(self._duckdb.ConnectionException):  # it is closed, which the call itself will say
            return self._catalogs.setdefault(id(connection), sql.Catalog(connection)).effect_of(
                text, call.variable
            )
        return None

    def _on_relation(self, call: Call) -> Any:
        """Guard a call on a relation.

        Before DuckDB 2 it runs its own SQL, and does not reveal its connection.
        """
        relation = call.owner
        if not call.is_perfnbs and not self._own.get(relation):
            texts = [str(each) for each in call.arguments if isinstance(each, str | self._duckdb.Expression)]
            if call.name in _RELATION_WRITES:
                self._stop(sql.WRITES)
            elif relation not in self._own and call.name in _RELATION_STEPS:
                self._stop(_PENDING)
            text = " ".join(texts if relation in self._own else [*texts, _sql_of(relation)])
            named = (
                each for each in list(call.globals.values()) if type(each) is self._duckdb.DuckDBPyConnection
            )
            for connection in (self._duckdb.default_connection(), *named) if text else ():
                if effect := self._effect_of(connection, text, call):
                    self._stop(effect)
        return self._noting(call)

    def _noting(self, call: Call) -> Any:
        made = call.make()
        if made is not call.owner and type(made).__name__ in ("DuckDBPyConnection", "DuckDBPyRelation"):
            self._own[made] = self._own.get(call.owner, False)
        return made


def _sql_of(relation: Any) -> str:
    return str(relation.sql_query())  # from here, so that the guard lets it pass


def _checksums(connection: Any) -> dict[str, Any]:
    found = {}
    for parts in sql.ask(connection, "select database_name, schema_name, table_name from duckdb_tables()"):
        query = f"select sum(hash(each_row)) from {'.'.join(map(quoted, parts))} each_row"
        found[".".join(parts)] = sql.ask(connection, query)[0]
    return found


class DuckDB(Adapter):
    rules = {
        "_duckdb.DuckDBPyConnection": lambda value, visit: visit.save(Result(value)),
        "_duckdb.Appender": blocked("a DuckDB appender"),
        "_duckdb.DuckDBPyRelation": shared,
        "duckdb.DuckDBPyRelation": _relation,
    }
    file_writers = ("to_csv", "to_parquet", "write_csv", "write_parquet")
    converters = dict.fromkeys(
        ("_duckdb.DuckDBPyRelation", "duckdb.DuckDBPyRelation"),
        unknown("query that has not been run", "call .df() or .fetchall()"),
    )
    is_result = entries("_duckdb", "DuckDBPyConnection", False)
    checksums = {"_duckdb.DuckDBPyConnection": _checksums, "duckdb.DuckDBPyConnection": _checksums}
    companions = ("_duckdb",)
    dependencies = ("pytz",)
    survives_fork = False

    @property
    def _is_ready(self) -> bool:
        return hasattr(self.library, "DuckDBPyRelation")

    def owns(self, cls: type) -> bool:
        return str(cls.__module__).partition(".")[0] in ("duckdb", "_duckdb")

    def variables_in(self, text: str) -> Set[str]:
        return words(text) if _NAMES_TABLES.search(text) else set()

    def default_rule(self, cls: type) -> Rule | None:
        return shared if cls.__name__ in ("DuckDBPyType", "Expression", "Statement") else None

    def random_streams(self, attributes: Set[str]) -> Iterator[object]:
        if self._is_ready and "execute" in attributes:
            yield self.library.default_connection()

    def default_connection(self) -> object:
        return self.library.default_connection() if self._is_ready else None

    def hazards(self, used: Set[str], imported_before: Container[str]) -> Iterator[str]:
        for name in _GUARDED:  # it was looked up before the guard could wrap it
            if not used.isdisjoint((f"_duckdb.{name}", f"_duckdb.DuckDBPyConnection.{name}")):
                yield (
                    f"it keeps a reference to DuckDB's {name}, which may write; call it directly on its "
                    "object"
                )

    def allocator(self) -> Allocator:
        native = sys.modules.get("_duckdb") or sys.modules.get("duckdb.duckdb")
        return Allocator(partial(purge, native, "duckdb_je_mallctl"))

    def before_run(self, undo: ExitStack) -> None:
        if self._is_ready:
            record_calls(undo)

    def make_guard(self, stop: Callable[[str], None]) -> Callable[[ExitStack], None]:
        return _Guard(self.library, stop).install if self._is_ready else super().make_guard(stop)
