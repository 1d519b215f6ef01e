"""Telling whether DuckDB's SQL only reads, also through the views and macros that it names."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from itertools import groupby
from typing import Any

from perfnb.adapters._sql import tokens, words

WRITES = "it changes a DuckDB database or connection"
DRAWS = "it draws from DuckDB's random stream, which cannot be saved"

_QUERIES = frozenset(
    ("(", "call", "desc", "describe", "from", "pivot", "select", "show", "summarize", "table")
) | {
    "unpivot",
    "values",
    "with",
}
_CHANGES = frozenset(("delete", "insert", "merge", "update"))
_LISTING_PRAGMAS = re.compile(r"show\w*|\w+_(info|list|size)|collations|functions|platform|version")
_CALLED = re.compile(r"""(\w+)"?\s*\(""")
_RANDOM = re.compile(r"random|uuid(v\d)?|gen_random_uuid")
_ACTING = re.compile(
    r"nextval|setval|setseed|write_log|dbgen|dsdgen|python_map_function|\w*checkpoint|(en|dis)able_\w+"
    r"|truncate_\w+|\w*execute\w*|\w+_(external_resource\w*|grammar_extension)|load_\w+|start_\w+|stop_\w+"
)
_UNSEEDED_SAMPLE = re.compile(
    r"\b(using\s+sample|tablesample)\b(?![^;]*?(repeatable|\(\s*\w+\s*,\s*\d+\s*\)))"
)
_ODD_QUOTING = re.compile(r"\$\w*\$|\\'")
_COPY_OUT = re.compile(r"""\s*copy\s*(\(|[\w."]+\s*(\([^)]*\))?\s*to\b)""")
_VIEWS = "select view_name, sql from duckdb_views() where not internal"
# A Python function has no definition, and its parameters have no names of their own.
_FUNCTIONS = """select function_name, macro_definition from duckdb_functions() where not internal
    or (function_type = 'scalar' and description is null and coalesce(parameters[1], 'col0') = 'col0')"""
_OUTSIDE = frozenset(("attach", "install", "persistent"))


def statements(sql: str) -> list[tuple[str, ...]]:
    return [tuple(part) for is_end, part in groupby(tokens(sql), ";".__eq__) if not is_end]


def is_query(sql: str) -> bool:
    """Whether each statement is of a kind that only gives rows."""
    return not _ODD_QUOTING.search(sql) and all(map(_gives_rows, statements(sql)))


def _gives_rows(statement: tuple[str, ...]) -> bool:
    first, *rest = statement
    if first == "pragma":
        return bool(rest and _LISTING_PRAGMAS.fullmatch(rest[0]) and "=" not in rest)
    if first == "explain":
        return _CHANGES.isdisjoint(rest) and {"alter", "copy", "create", "drop", "set"}.isdisjoint(rest)
    return first in _QUERIES and _CHANGES.isdisjoint(rest)


def only_writes_a_file(sql: str) -> bool:
    """Whether the SQL's only effect is to write a file, which the tracer sees like any other write."""
    parts = statements(sql)
    return len(parts) == 1 and bool(_COPY_OUT.match(sql.lower())) and _CHANGES.isdisjoint(parts[0])


def stays_in_connection(sql: str) -> bool:
    """Whether all that the SQL changes disappears when the connection closes."""
    heads = ([word for word in each[:4] if word not in ("or", "replace")] for each in statements(sql))
    return all(
        head[:2] in (["create", "temp"], ["create", "temporary"])
        or head[0] in ("begin", "commit", "rollback")
        for head in heads
    )


def leaves_database(sql: str) -> bool:
    return not _OUTSIDE.isdisjoint(tokens(sql))


def ask(connection: Any, sql: str) -> list[Any]:
    """Run a query without replacing the result that the connection holds."""
    return list(connection.sql(sql).fetchall())


@cache
def _built_in() -> frozenset[str]:
    names = "select function_name from duckdb_functions() union select keyword_name from duckdb_keywords()"
    with closing(sys.modules["duckdb"].connect(":memory:", config={"threads": 1})) as connection:
        return frozenset(name.lower() for (name,) in ask(connection, names))


class Catalog:
    """The definitions of one connection's views and macros.

    Functions are slow to list, so are loaded lazily.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._answers: dict[str, list[Any]] = {}

    def effect_of(self, sql: str, variable: Callable[[str], object]) -> str | None:
        """What a query does besides reading. ``variable`` looks a name up among the caller's."""
        texts = [sql]
        for text in texts:
            lower = text.lower()
            called = set(_CALLED.findall(lower))
            if any(map(_RANDOM.fullmatch, called)) or _UNSEEDED_SAMPLE.search(lower):
                return DRAWS
            if any(map(_ACTING.fullmatch, called)):
                return WRITES
            for body in (*self._definitions(lower, called), *_scanned(text, variable)):
                if body is None:
                    return "it runs a DuckDB query that calls back into Python"
                texts += [] if body in texts else [body]
        return None

    def _definitions(self, sql: str, called: set[str]) -> Iterator[str | None]:
        named = words(sql)
        yield from (body for name, body in self._rows(_VIEWS) if named.issuperset(words(name.lower())))
        if unknown := called - _built_in():
            yield from (body for name, body in self._rows(_FUNCTIONS) if name.lower() in unknown)

    def _rows(self, sql: str) -> list[Any]:
        if sql not in self._answers:
            try:
                self._answers[sql] = ask(self._connection, sql)
            except sys.modules["duckdb"].Error:  # it is busy with a result, or its transaction has failed
                with closing(self._connection.cursor()) as other:
                    self._answers[sql] = ask(other, sql)
        return self._answers[sql]


def _scanned(sql: str, variable: Callable[[str], object]) -> Iterator[str | None]:
    """The SQL of the relations that it reads as tables, and ``None`` for a stream, which it would use up."""
    for value in map(variable, words(sql)):
        if type(value).__name__ == "DuckDBPyRelation":
            yield value.sql_query()  # type: ignore[attr-defined]
        elif hasattr(type(value), "read_next_batch") or type(value).__name__ == "PyCapsule":
            yield None
