"""Databases that code writes to. None can be poisoned, but checksums tell which tables the code changed."""

import ast
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from types import FunctionType

from perfnb import adapters
from perfnb.equivalence.dataflow import loads, nodes
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.origin import is_users_namespace
from perfnb.sandbox.sandbox import Sandbox
from perfnb.state.layout import entry_for

Checksums = dict[tuple[int, str], Hashable]
"""By the id of a connection, which forked copies share, and a table's name."""

_SETS_ROWS = re.compile(
    r"""(?:^|[;)]|\*/)\s*
    (?: update (?=\s+$|\s+\S+(?:\s+\w+){0,3}\s+set\b) | delete\s+from | truncate(?:\s+table)?
      | (?:insert(?:\s+or\s+\w+)?|merge|replace)\s+into | create(?:\s+or\s+replace)?(?:\s+temp\w*)?\s+table
    )\s+(?:if\s+not\s+exists\s+)?(?:\w+\.)*["`\[]?(\w*)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_CHANGES_TABLE = re.compile(r"\b(?:drop|alter)\s+table\b", re.IGNORECASE)
_WRITERS = frozenset(("executemany", "executescript", "insert_into", "to_sql", "to_table"))


def tables_set_by(statements: Sequence[ast.stmt], variable: Callable[[str], object]) -> set[str]:
    """The tables whose rows its SQL sets, also from variables and functions. "" is one with no name spelt."""
    texts: list[object] = [each.value for each in nodes(*statements) if isinstance(each, ast.Constant)]
    names, seen = loads(*statements), set[str]()
    for name in names:
        if name not in seen:
            seen.add(name)
            texts.append(value := variable(name))
            if type(value) is FunctionType and is_users_namespace(value.__globals__):
                texts += mentions(value.__code__).strings
                names += mentions(value.__code__).loads
    return {table.lower() for text in texts if type(text) is str for table in _SETS_ROWS.findall(text)}


def checksums(sandbox: Sandbox) -> Checksums:
    """Of every database that the code can reach, if it may write to one. Call it only in a forked copy."""
    readers, found = adapters.merged(lambda adapter: adapter.checksums), Checksums()
    for connection in _connections(sandbox) if may_write_tables(sandbox) else ():
        if read := entry_for(type(connection), readers):
            with suppress(Exception):  # whatever a closed connection or a failed transaction raises
                found |= {(id(connection), table): each for table, each in read(connection).items()}
    return found


def may_write_tables(sandbox: Sandbox) -> bool:
    """Whether the code may write to a database of a kind that has checksums."""
    if not any(each.checksums for each in _adapters_used(sandbox)):
        return False
    walk = sandbox.walk
    texts = (*walk.strings, *(value for root in walk.named.values() if type(value := root.get()) is str))
    return not _WRITERS.isdisjoint(walk.attributes) or any(
        _SETS_ROWS.search(text) or _CHANGES_TABLE.search(text) for text in texts
    )


def _adapters_used(sandbox: Sandbox) -> list[adapters.Adapter]:
    """A connection's class may be in another package than its adapter's, as DuckDB's is in ``_duckdb``."""
    used = sandbox.survey.libraries_used
    return [each for each in adapters.loaded() if each.package in used or sandbox.reaches(each.package)]


def _connections(sandbox: Sandbox) -> Iterator[object]:
    shared = [each.default_connection() for each in _adapters_used(sandbox)]
    named = [root.get() for root in sandbox.walk.named.values()]
    yield from {id(each): each for each in (*shared, *named, *sandbox.walk.reached())}.values()
