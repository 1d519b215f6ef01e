"""Reading the table that ``strace -c`` and ``renacer -c`` print.

Cells are told apart by their order, not their position, so that indented and re-spaced tables read
alike. The total row then proves the reading.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfnb.interop.captured_text import SYSCALL_NAME, quoted
from perfnb.model.errors import FormatError
from perfnb.model.syscalls import SyscallRow, SyscallTrace

_TITLES = ("%time", "seconds", "usecs/call", "calls", "errors", "syscall", "shortest", "longest")
_RULE = re.compile(r"\s*+-{3,}+(?:\s++-{3,}+)*+\s*+")
_MODE = re.compile(r"System call usage summary for (.{1,20}) mode:")
_USUAL_HEADER = re.compile(r"% time\s+seconds")
_USUAL_TOTAL = re.compile(r"\s*100[.,]00\s[\d.,\s]++total\s*")
_COUNT = re.compile(r"[0-9]{1,18}")
_DECIMAL = re.compile(r"[0-9]{1,18}(?:[.,][0-9]{1,18})?")
_CELLS = {"syscall": SYSCALL_NAME, "calls": _COUNT, "errors": _COUNT, "seconds": _DECIMAL}
# The cells that may be blank: errors where there were none, and the average in an old strace's total.
_BLANKS = ((), ("errors",), ("usecs/call",), ("errors", "usecs/call"))


class _Line(NamedTuple):
    number: int
    text: str


def read_summary(text: str) -> SyscallTrace | None:
    """Read a summary table, or return ``None`` if the text has none."""
    lines = (_Line(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    tables: dict[str | None, list[SyscallRow]] = {}
    previous, mode = _Line(0, ""), None
    for line in lines:
        if _RULE.fullmatch(line.text):
            if columns := _columns(previous, len(line.text.split())):
                if mode in tables:
                    raise FormatError(
                        f"the file holds a second summary at line {previous.number:,}; keep one run in a file"
                    )
                tables[mode] = _table(lines, columns, previous.number)
                mode = None
        elif heading := _MODE.search(line.text):
            mode = heading[1]
        elif _USUAL_TOTAL.fullmatch(line.text):
            raise FormatError(
                f"the summary is truncated: the table that ends at line {line.number:,} has lost its header"
            )
        previous = line
    if mode or _USUAL_HEADER.search(previous.text):
        raise FormatError(f"the summary is truncated: it ends at line {previous.number:,}, before any row")
    if not tables:
        return None
    by_name: dict[str, list[SyscallRow]] = {}
    for table in tables.values():
        for row in table:
            by_name.setdefault(row.syscall, []).append(row)
    rows = tuple(_sum(name, by_name[name]) for name in sorted(by_name))
    return SyscallTrace(rows, "strace summary", 0.0, imported=True)


def _columns(header: _Line, count: int) -> list[str] | None:
    """Read the column titles above a rule of ``count`` parts. ``None`` if it is the program's own table."""
    words = header.text.replace("% time", " %time").split()
    titles = words[-count:]
    if len(titles) == count:
        # A program whose output lacks a final newline leaves its last word stuck to the first title.
        titles[0] = next((title for title in _TITLES if titles[0].endswith(title)), titles[0])
        if "syscall" in titles and len(set(titles) & set(_TITLES)) > 1:
            return titles
    if count > 1 and "syscall" in words and len(set(words) & set(_TITLES)) > 2:
        raise FormatError(
            f"the summary is damaged: the header at line {header.number:,} does not fit the {count} columns "
            f"under it: {quoted(header.text)}"
        )
    return None


def _table(lines: Iterator[_Line], columns: Sequence[str], start: int) -> list[SyscallRow]:
    """Read a table's rows, consuming ``lines`` up to the total row."""
    if "calls" not in columns:
        raise FormatError(f"the summary at line {start:,} has no calls column; add calls to strace's -U")
    rows: list[SyscallRow] = []
    stray = None
    for line in lines:
        readings = list(_readings(line.text, columns))
        if not readings:
            # A child that outlives the program can print into the table.
            stray = stray or (None if _RULE.fullmatch(line.text) else line)
        elif readings[0].syscall != "total":
            rows.append(readings[0])
        else:
            if difference := _difference(rows, readings):
                hint = f"; line {stray.number:,} is not a table row: {quoted(stray.text)}" if stray else ""
                raise FormatError(
                    f"the summary's rows do not add up to its total at line {line.number:,}: "
                    f"{difference}{hint}"
                )
            return rows
    raise FormatError(f"the summary is truncated: the table at line {start:,} has no total row")


def _readings(line: str, columns: Sequence[str]) -> Iterator[SyscallRow]:
    """The possible ways to parse the line as a row, the likeliest first."""
    words = line.split(maxsplit=len(columns))
    for blanks in _BLANKS:
        filled = [column for column in columns if column not in blanks]
        if len(filled) != len(words):
            continue
        cells = dict(zip(filled, words, strict=True))
        if all(pattern.fullmatch(cells[column]) for column, pattern in _CELLS.items() if column in cells):
            yield SyscallRow(
                line=None,
                syscall=cells["syscall"],
                calls=int(cells["calls"]),
                errors=int(cells.get("errors", 0)) if "errors" in columns else None,
                seconds=float(cells["seconds"].replace(",", ".")) if "seconds" in cells else None,
                bytes=None,
            )


def _difference(rows: Sequence[SyscallRow], totals: Sequence[SyscallRow]) -> str | None:
    found = _sum("total", rows)
    stated = min(totals, key=lambda total: (abs(total.calls - found.calls), total.errors != found.errors))
    if found.calls != stated.calls:
        return f"{found.calls:,} calls against {stated.calls:,}"
    if (found.errors or 0) != (stated.errors or 0):
        return f"{found.errors:,} errors against {stated.errors:,}"
    # Each row, and the total, is rounded to a microsecond.
    if abs((found.seconds or 0) - (stated.seconds or 0)) > (len(rows) + 1) * 1e-6:
        return f"{found.seconds:.6f} seconds against {stated.seconds:.6f}"
    return None


def _sum(name: str, rows: Sequence[SyscallRow]) -> SyscallRow:
    errors = [row.errors for row in rows if row.errors is not None]
    seconds = [row.seconds for row in rows if row.seconds is not None]
    return SyscallRow(
        line=None,
        syscall=name,
        calls=sum(row.calls for row in rows),
        errors=sum(errors) if len(errors) == len(rows) else None,
        seconds=round(sum(seconds), 9) if len(seconds) == len(rows) else None,
        bytes=None,
    )
