"""Text as it was captured from a terminal or a pipe, and what the readers of it share."""

import re

SYSCALL_NAME = re.compile(r"[a-z_][a-z0-9_]{0,63}")
"""The pattern of a syscall's name. It also keeps paths and other free text out of the records."""

_MAX_QUOTED = 60
_TERMINAL_CODE = re.compile(
    r"""\x1b (?: \[ [0-?]*+ [ -/]*+ [@-~]             # colours and cursor movement
               | \] [^\x07\x1b\n]*+ (?:\x07|\x1b\\)   # window titles and links
               | [ -/]*+ [0-~] )                      # the rest, such as tput's reset
    """,
    re.VERBOSE,
)
# A terminal that is sent CRLF adds a carriage return of its own.
_LINE_END = re.compile(r"\r\r?\n|\r")


def plain(text: str) -> str:
    """Strip terminal codes and byte-order marks, and normalise line endings."""
    return _LINE_END.sub("\n", _TERMINAL_CODE.sub("", text.replace("\ufeff", "")))


def quoted(text: str) -> str:
    """The start of a text, safe to show on one line."""
    brief = " ".join(text.lstrip()[: 10 * _MAX_QUOTED].split())
    return repr(brief if len(brief) <= _MAX_QUOTED else brief[: _MAX_QUOTED - 1] + "…")


def line_at(text: str, offset: int) -> str:
    number = text.count("\n", 0, offset) + 1
    return f"line {number:,}"
