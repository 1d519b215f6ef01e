"""Splitting a magic's line into flags, names, parameters and a statement.

argparse cannot do this part: a value may hold unquoted spaces, and the statement must stay as it was typed.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

from perfnb.config.table import Option
from perfnb.model.errors import UsageError, suggest

PARAMETER = re.compile(r"([^\W\d]\w*)\s*=(?!=)\s*")

_FLAG = re.compile(r"--[A-Za-z]|-o(\s|=|$)")
_FLAG_NAME = re.compile(r"(-[^\s=]*)(=?)")
# In text, backslashes are plain characters for the sake of Windows paths, and an {expression} stays whole.
_TEXT_PIECE = re.compile(r""""[^"]*"|'[^']*'|\{(?:[^{}]|\{[^{}]*\})*\}|.""", re.DOTALL)
_PYTHON_PIECE = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|.""", re.DOTALL)
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
# `time < 2 ms`, written with spaces and without quotes. Before more code, `s` is a variable and no unit.
_SPACED_BUDGET = re.compile(
    r"[\w.]+\s*[<>=!]+\s*[^\s#]+(?:\s+(?:[nuµμm]?s|min|[kKMGT]?i?B)(?=\s+[-#]|\s+\w+\s*=|\s*$))?(?=\s|$)"
)


class MagicLine:
    """A magic's line, split into its parts.

    ``expand`` fills in ``$name`` and ``{expression}`` outside Python.
    """

    def __init__(
        self, magic: str, options: Iterable[Option], line: str, expand: Callable[[str], str]
    ) -> None:
        self.keywords: dict[str, Any] = {}
        """The flags, as the Python keywords that they stand for."""
        self.names: list[str] = []
        self.parameters: dict[str, str] = {}
        """The source of each NAME=VALUES."""
        self.statement = ""
        self._magic, self._options = magic, {option.name: option for option in options}
        self._line = self._rest = line.strip()
        self._expand = expand

    def read(self, *, has_statement: bool = False, has_parameters: bool = False) -> None:
        while self._skip_space() and not self._rest.startswith("#"):
            if has_statement and not _FLAG.match(self._rest):
                self.statement = self._rest.removeprefix("-- ")
                return
            if flag := self._take(_FLAG_NAME):
                self._flag(flag[1], attached=bool(flag[2]))
            elif has_parameters and PARAMETER.match(self._rest):
                name, _, source = self._python_word().partition("=")
                if name in self.parameters:
                    raise UsageError(f"the parameter {name} is given twice")
                self.parameters[name] = source
            else:
                self.names.append(self._text_word())

    def _flag(self, name: str, *, attached: bool) -> None:
        if (option := self._options.get(name)) is None:
            hint = suggest(name, self._options) or f"; %%{self._magic}? lists the flags"
            raise UsageError(f"unknown flag {name!r}{hint}")
        keyword = option.keywords[0]
        if not option.placeholder:
            if attached:
                raise UsageError(f"{name} takes no value")
            self.keywords[keyword] = not option.default
        elif option.flag.repeatable:
            self.keywords.setdefault(keyword, []).append(self._value(option, attached))
        elif keyword in self.keywords:
            raise UsageError(f"{name} is given twice")
        else:
            self.keywords[keyword] = self._value(option, attached)

    def _value(self, option: Option, attached: bool) -> str:
        syntax = option.flag.syntax
        is_python = syntax in ("object", "expression")
        if (is_python or not attached) and not self._has_value():
            raise UsageError(f"{option.name} needs a value")
        if is_python:
            return self._python(runs_on=syntax == "expression")
        if syntax == "budget" and not attached and (budget := self._take(_SPACED_BUDGET)):
            return self._expand(budget[0])
        return self._text_word()

    def _python(self, *, runs_on: bool) -> str:
        """Read Python source. An expression extends to the next flag or parameter, so it needs no quotes."""
        words = [self._python_word()]
        if _QUOTED.fullmatch(words[0]):
            return words[0][1:-1]
        runs_on = runs_on or words[0].startswith("lambda")
        while self._has_value() and (
            words[-1].endswith(",") or (runs_on and not PARAMETER.match(self._rest))
        ):
            words.append(self._python_word())
        return " ".join(words)

    def _python_word(self) -> str:
        """Read one word of Python. ``a = [1, 2]`` counts as one."""
        parameter = self._take(PARAMETER)
        word = "".join(self._pieces(python=True)) if self._has_value() else ""
        return f"{parameter[1]}={word}" if parameter else word

    def _text_word(self) -> str:
        pieces = self._pieces(python=False)
        return self._expand("".join(piece[1:-1] if piece[0] in "'\"" else piece for piece in pieces))

    def _pieces(self, *, python: bool) -> list[str]:
        """Take characters and whole strings, up to a space that is outside Python's brackets."""
        pieces, depth, shown = [], 0, self._line if python else self._rest
        for match in (_PYTHON_PIECE if python else _TEXT_PIECE).finditer(self._rest):
            piece = match[0]
            if piece in ("'", '"'):
                raise UsageError(f"a quote is never closed in {shown!r}")
            if piece.isspace() and depth <= 0:
                break
            if python:
                depth += (piece in "([{") - (piece in ")]}")
            pieces.append(piece)
        if depth:
            raise UsageError(f"the brackets do not match in {shown!r}")
        self._rest = self._rest[sum(map(len, pieces)) :]
        return pieces

    def _has_value(self) -> bool:
        return self._skip_space() and not self._rest.startswith("#") and not _FLAG.match(self._rest)

    def _skip_space(self) -> bool:
        """Skip whitespace, and return whether anything is left."""
        self._rest = self._rest.lstrip()
        return bool(self._rest)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._rest):
            self._rest = self._rest[match.end() :]
        return match
