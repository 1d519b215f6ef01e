"""Splitting a cell into its set-up and its variants, keeping the editor's line numbers."""

import ast
import io
import re
import textwrap
import tokenize
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from perfnb.config.options import check_name
from perfnb.model.errors import UsageError
from perfnb.model.measurement import Source

_MARKER = re.compile(r"#+\s*variant\s*:(.*)", re.IGNORECASE)
_TIMED = re.compile(r"#+\s*(timed):?\s*", re.IGNORECASE)
_MARKER_SHAPE = re.compile(r"#+\s*(v[a-z]+)(?:[\s_-]*\w*\s*:.*|(?:[\s=;_-]+|(?=\d))\S+)\s*", re.IGNORECASE)
_ALIKE = 0.85  # similar enough for one typo, but not for "variance" or "variable"
_SKIPPED_TOKENS = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.DEDENT, tokenize.ENDMARKER)


class Part(NamedTuple):
    name: str | None
    statements: list[ast.stmt]
    source: Source


class Cell(NamedTuple):
    filename: str
    setup: Part | None
    variants: list[Part]
    """A cell without markers has a single, unnamed variant."""
    silent: bool
    """Whether it ends in a semicolon, which hides the last value."""


def to_python(shell: Any, line: str, body: str | None, magic: str = "perfcheck") -> tuple[str, str]:
    """The cell as typed, and as Python. ``body`` is ``None`` for a statement, which is all of ``line``."""
    transform = shell.input_transformer_manager.transform_cell
    if body is None:
        return line, transform(line)
    typed = f"%%{magic} {line}".rstrip()
    body = re.sub(r"\r\n?", "\n", body)
    code = body.lstrip("\n")
    if code[:1] in (" ", "\t"):
        code = textwrap.dedent(code)
    # IPython drops leading blank lines, so put back whatever it took.
    blanks = next((index for index, text in enumerate(body.split("\n")) if text.strip()), 0)
    return f"{typed}\n{body}", f"#{typed}\n" + "\n" * blanks + transform(code)


def split_cell(
    shell: Any, typed: str, python: str, *, is_statement: bool, timed_marker: bool = False
) -> Cell:
    """Split a cell into its set-up and variants. With ``timed_marker``, `# timed` also ends the set-up.

    Raises SyntaxError as the plain cell would, and UsageError for invalid markers.
    """
    # IPython has counted this cell already in some versions, and not in others.
    number = getattr(shell.displayhook, "prompt_count", shell.execution_count)
    filename = shell.compile.cache(python, number)
    statements = shell.transform_ast(shell.compile.ast_parse(python, filename=filename)).body
    tokens = list(tokenize.generate_tokens(io.StringIO(python).readline))
    markers = [] if is_statement else list(_markers(tokens, statements, timed_marker))
    lines = typed.rstrip("\n").split("\n")
    starts = [(None, 1 if is_statement else 2), *markers]
    parts = []
    for (name, first), (_, after) in zip(starts, [*markers, (None, len(python) + 2)], strict=True):
        source = Source.of("\n".join(lines[first - 1 : after - 1]).rstrip(), first)
        parts.append(Part(name, [node for node in statements if first <= node.lineno < after], source))
    significant = [token for token in tokens if token.type not in _SKIPPED_TOKENS]
    silent = bool(significant) and significant[-1].string == ";"
    near = [] if is_statement else [token for token in tokens if _is_near_marker(token)]
    if near and len(near) + len(markers) > 1:  # it would turn a variant into set-up, or join two
        raise UsageError(
            f"{near[0].string!r} on line {near[0].start[0]} is not a valid variant marker; write `# "
            "variant: NAME`, or reword the comment"
        )
    if not markers:
        return Cell(filename, None, parts, silent)
    for part in parts[1:]:
        if not part.statements:
            raise UsageError(f"variant {part.name!r} on line {part.source.first_line} is empty")
    return Cell(filename, parts[0] if parts[0].statements else None, parts[1:], silent)


def _markers(
    tokens: list[tokenize.TokenInfo], statements: list[ast.stmt], timed_marker: bool
) -> Iterator[tuple[str, int]]:
    seen: dict[str, int] = {}
    for token in tokens:
        if token.type != tokenize.COMMENT:
            continue
        match = _MARKER.fullmatch(token.string) or (_TIMED.fullmatch(token.string) if timed_marker else None)
        if match is None:
            continue
        name, line = re.split(r"\s#", match[1])[0].strip(), token.start[0]
        if any(_first_line(node) <= line <= (node.end_lineno or 0) for node in statements):
            raise UsageError(
                f"the variant marker on line {line} is inside a statement; give it a line of its own"
            )
        if not name:
            raise UsageError(f"the variant on line {line} has no name; write `# variant: NAME`")
        if name in seen:
            raise UsageError(f"duplicate variant {name!r}, on lines {seen[name]} and {line}")
        seen[name] = line
        yield check_name("variant", name), line


def _is_near_marker(token: tokenize.TokenInfo) -> bool:
    if token.start[1] or _MARKER.fullmatch(token.string):
        return False
    match = _MARKER_SHAPE.fullmatch(token.string)
    return match is not None and SequenceMatcher(None, match[1].lower(), "variant").ratio() > _ALIKE


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
