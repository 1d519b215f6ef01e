"""Notebooks in the percent format, as Jupytext, VS Code, PyCharm and Spyder write them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Strings are matched too, so that what looks like a comment within one is passed over.
_TOKEN = re.compile(
    r"""^[ \t]*(?P<comment>\#.*) | ^[ \t]*[%!].* | \#.*
      | \"\"\"(?:\\[\s\S]|[^\\])*?\"\"\" | '''(?:\\[\s\S]|[^\\])*?'''
      | "(?:\\[\s\S]|[^"\\\n])*" | '(?:\\[\s\S]|[^'\\\n])*'
    """,
    re.VERBOSE | re.MULTILINE,
)
_MARKER = re.compile(r"#\s*%%+(\s.*)?")
_NOT_CODE = re.compile(r"\[(markdown|md|raw)\]")
_LANGUAGE = re.compile(r'\blanguage="(\w+)"')
_ARGUMENTS = re.compile(r'\bmagic_args="((?:\\.|[^"\\])*)"')
_TAGS = re.compile(r"""\btags"?\s*[=:]\s*\[([^\]]*)\]""")
_MAGIC = re.compile(r"#\ ?(%%?[A-Za-z]|[A-Za-z_]\w*\s*=\s*[%!][A-Za-z])|#\ ![A-Za-z.~$/{]")
_COMMENTED = re.compile(r"^([ \t]*)# ?", re.MULTILINE)


class PercentCell(NamedTuple):
    source: str
    """Empty for any cell but code."""
    tags: frozenset[str]


def percent_cells(text: str) -> list[PercentCell]:
    r"""Split a file into cells.

    The result is empty if it has no ``# %%`` marker. Its line endings must be ``\n``.
    """
    markers = [each for each in _comments(text) if _MARKER.fullmatch(each["comment"])]
    if not markers:
        return []
    ends = [*(marker.start() for marker in markers[1:]), len(text)]
    cells = [
        _cell(marker["comment"], text[marker.end() : end]) for marker, end in zip(markers, ends, strict=True)
    ]
    top = _cell("", text[: markers[0].start()])
    is_header = all(line.lstrip()[:1] in ("", "#") for line in top.source.split("\n"))
    return cells if is_header else [top, *cells]


def _comments(text: str) -> Iterator[re.Match[str]]:
    """Find the comments that have a line to themselves."""
    return (token for token in _TOKEN.finditer(text) if token["comment"])


def _cell(marker: str, body: str) -> PercentCell:
    listed, language, arguments = (each.search(marker) for each in (_TAGS, _LANGUAGE, _ARGUMENTS))
    tags = frozenset(re.findall(r"""["']([^"']+)["']""", listed[1]) if listed else ())
    if _NOT_CODE.search(marker):
        return PercentCell("", tags)
    if language and language[1] != "python":  # such as a %%bash cell, all of which is a comment in the file
        words = arguments[1].replace('\\"', '"') if arguments else ""
        return PercentCell(f"%%{language[1]} {words}\n" + _COMMENTED.sub(r"\1", body.strip("\n")), tags)
    return PercentCell(_with_magics(body).strip("\n"), tags)


def _with_magics(body: str) -> str:
    """Uncomment the magics and shell commands, which the format stores as comments to stay valid Python."""
    continued_at = None

    def restored(token: re.Match[str]) -> str:
        nonlocal continued_at
        comment = token["comment"]
        if not comment or not (_MAGIC.match(comment) or token.start() == continued_at):
            return token[0]
        if comment.endswith("# noescape"):
            return token[0]
        continued_at = token.end() + 1 if comment.endswith("\\") else None
        return _COMMENTED.sub(r"\1", token[0])

    return _TOKEN.sub(restored, body)
