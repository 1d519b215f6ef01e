"""Reading an SQLite file whose tables and columns vary, without creating files beside it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from perfnb.model.errors import FormatError
from perfnb.model.units import format_bytes

_HEADER_BYTES = 100


class Database:
    """A read-only SQLite database.

    Table and column names in queries come from perfnb, never from the file.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Not views: one of those could compute forever.
        self.tables = {
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type='table'")
        }

    def columns(self, table: str) -> set[str]:
        return {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}

    def count(self, table: str) -> int:
        if table not in self.tables:
            return 0
        return int(self._connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    def rows(self, table: str, *columns: str) -> Iterator[tuple[Any, ...]]:
        """Read columns from a table. A missing table has no rows, and a missing column reads as ``None``."""
        if table not in self.tables:
            return iter(())
        present = self.columns(table)
        chosen = ", ".join(f'"{column}"' if column in present else "NULL" for column in columns)
        return self._connection.execute(f"SELECT {chosen} FROM {table}")


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    target = path.resolve()
    _check_whole(target)
    try:
        # Read-only alone still makes -wal and -shm files for a database in write-ahead mode.
        with closing(sqlite3.connect(f"{target.as_uri()}?mode=ro&immutable=1", uri=True)) as connection:
            connection.text_factory = lambda data: data.decode("utf-8", "replace")
            yield Database(connection)
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote the damaged bytes
        cause = " ".join(str(error).split())[:200]
        raise FormatError(f"the SQLite database is damaged ({cause})") from None


def _check_whole(path: Path) -> None:
    """Refuse a truncated database. SQLite itself would not complain until it needed a missing page."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    size, page_bytes = path.stat().st_size, int.from_bytes(header[16:18])
    # The count of pages holds only if the change counter matches the copy that was written with it.
    pages = int.from_bytes(header[28:32]) if header[24:28] == header[92:96] else 0
    declared = max(_HEADER_BYTES, pages * (65536 if page_bytes == 1 else page_bytes))
    if size < declared:
        raise FormatError(
            f"the SQLite database is truncated: it is cut short by {format_bytes(declared - size)}"
        )
    log = path.with_name(f"{path.name}-wal")
    if log.is_file() and log.stat().st_size:
        raise FormatError(
            f"part of the database is still in {log.name}; close the program that is writing it"
        )
