"""Databases that code writes to. None can be poisoned, but a checksum tells whether the code changed one."""

import ast
import re
from collections.abc import Hashable, Iterator, Sequence

from perfnb import adapters
from perfnb.equivalence.dataflow import nodes
from perfnb.state.layout import entry_for

_SETS_ROWS = re.compile(r"\s*(update|delete|insert|merge|replace)\s", re.IGNORECASE)


def written_by(statements: Sequence[ast.stmt]) -> Iterator[str]:
    """The variables that are handed SQL which sets rows, as in ``con.execute("update ...")``."""
    for node in nodes(*statements):
        match node:
            case ast.Call(
                ast.Attribute(ast.Name(name)),
                [ast.Constant(str(text)) | ast.JoinedStr([ast.Constant(str(text)), *_]), *_],
            ) if _SETS_ROWS.match(text):
                yield name


def checksum(connection: object) -> Hashable:
    """``None`` for anything else, and for a database that cannot be read."""
    of = entry_for(type(connection), adapters.merged(lambda adapter: adapter.checksums))
    try:
        return of(connection) if of else None
    except Exception:  # whatever the library raises for a closed connection or a failed transaction
        return None
