"""Mapping the code that IPython compiles back to the cell and line that the user typed."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import CodeType
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from perfnb.collect.stacks.labels import shortened_source
from perfnb.model.cells import cell_label
from perfnb.model.lines import LineCost, LineProfile
from perfnb.model.stacks import Frame, Profile
from perfnb.state.patching import Method, shadow

Located = TypeVar("Located", LineCost, Frame)

_TIMED_FILES = ("<timed exec>", "<timed eval>")
_CELL_MAGIC = "get_ipython().run_cell_magic("


class _Rewritten(NamedTuple):
    typed: str
    lines_above: int


class CellFiles:
    """Maps compiled code to typed cells.

    IPython rewrites magics, drops leading blank lines, and compiles a cell magic's body on its own.
    """

    def __init__(self, shell: Any, undo: ExitStack, on_code: Callable[[CodeType], None]) -> None:
        """``on_code`` is given each statement that has been compiled, before it runs."""
        self.number = 0
        """The execution count of the running cell."""
        self._shell, self._on_code = shell, on_code
        self._rewritten: dict[str, _Rewritten] = {}
        self._typed, self._is_numbered = "", True
        shadow(undo, shell.compile, "cache", self._noting)
        shadow(undo, type(shell.compile), "__call__", self._naming_timed)

    def begin(self, typed: str) -> None:
        self._typed, self._is_numbered = typed, False
        self.number = self._shell.execution_count  # IPython 9 is one ahead here, until it compiles the cell

    def as_typed(self, profile: LineProfile) -> LineProfile:
        """The same profile, with the line numbers and the source that the editor shows."""
        return replace(profile, rows=tuple(map(self._typed_row, profile.rows)))

    def stacks_as_typed(self, stacks: Profile) -> Profile:
        return replace(stacks, frames=tuple(map(self._typed_row, stacks.frames)))

    def _typed_row(self, row: Located) -> Located:
        if (cell := self._rewritten.get(row.file)) is None or row.line is None:
            return row
        lines = cell.typed.split("\n")
        first = next(number for number, text in enumerate(lines, 1) if text.strip())
        line = first if row.source.startswith(_CELL_MAGIC) else row.line + cell.lines_above
        return replace(row, line=line, source=shortened_source("".join(lines[line - 1 : line]).strip()))

    def _noting(self, cache: Method) -> Method:
        def noted(transformed_code: str, number: int = 0, raw_code: str | None = None) -> Any:
            if not self._is_numbered:
                self.number, self._is_numbered = number, True
            if raw_code and raw_code.strip() and raw_code.strip() in self._typed:
                number = self.number  # IPython 9 gives a body the next cell's
                self._note(transformed_code.rstrip(), raw_code.strip())
            return cache(transformed_code, number, raw_code)

        return noted

    def _note(self, code: str, part: str) -> None:
        is_in_step = part.startswith("%%") or part.count("\n") == code.count("\n")
        if is_in_step and code != self._typed.rstrip():
            above = self._typed.count("\n", 0, self._typed.rfind(part))
            self._rewritten[cell_label(self.number, is_live=True)] = _Rewritten(self._typed, above)

    def _naming_timed(self, call: Method) -> Method:
        """Give the body of a ``%%time`` cell its own file name.

        IPython gives all of them one, and keeps no source.
        """

        def named(compiler: Any, source: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
            # `%time` on a line has no `cell`. Its code stays nameless, and so counts for that line.
            if filename in _TIMED_FILES and (body := sys._getframe(1).f_locals.get("cell")):
                code = self._shell.input_transformer_manager.transform_cell(body)
                filename = self._shell.compile.cache(code, self.number, body)
            compiled = call(compiler, source, filename, *args, **kwargs)
            if isinstance(compiled, CodeType):
                self._on_code(compiled)
            return compiled

        return named
