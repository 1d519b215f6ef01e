"""Keeping what a real run shows: the values of chosen expressions, and the text that it prints."""

from __future__ import annotations

import ast
import copy
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import get_ident
from types import CodeType
from typing import Any, TypeVar

from perfnb.state.patching import Method, shadow

T = TypeVar("T")
Tree = TypeVar("Tree", bound=ast.AST)

_PLACEHOLDER = "<perfnb's recorder>"
_MAX_WRITES = 100_000


class Recording:
    def __init__(self) -> None:
        self.values: dict[int, Any] = {}
        """The recorded values, by the position of their expression."""
        self._writes: list[str] = []

    @property
    def text(self) -> str | None:
        """What went to standard output, or ``None`` if that was too much to keep."""
        return "".join(self._writes) if len(self._writes) < _MAX_WRITES else None

    def tee(self, write: Method) -> Method:
        thread, writes = get_ident(), self._writes

        def keep(text: Any) -> Any:
            if len(writes) < _MAX_WRITES and get_ident() == thread and isinstance(text, str):
                writes.append(text)
            return write(text)

        return keep


class Recorder:
    """Records a run's values and output.

    Compiled code holds it as a constant, so the notebook gains no name.
    """

    def __init__(self, expressions: Sequence[ast.expr] = ()) -> None:
        self._expressions = expressions
        self._values: dict[int, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorder, ()

    def __repr__(self) -> str:
        return _PLACEHOLDER  # a search's cache key holds it

    def instrumented(self, tree: Tree) -> Tree:
        """A copy of the tree that hands over the expressions' values. Pass its code to ``attached``."""
        if not self._expressions:
            return tree
        copies: dict[int, Any] = {}
        tree = copy.deepcopy(tree, copies)
        places = {copies[id(node)]: i for i, node in enumerate(self._expressions) if id(node) in copies}
        _Wrapper(places).visit(tree)
        return ast.fix_missing_locations(tree)

    def attached(self, code: CodeType) -> CodeType:
        constants = (self if type(item) is str and item == _PLACEHOLDER else item for item in code.co_consts)
        return code.replace(co_consts=tuple(constants)) if self._expressions else code

    def keep_shown(self, place: int, value: T) -> T:
        if self._values is not None:
            self._values[place] = value
        return value

    @contextmanager
    def recording(self) -> Iterator[Recording]:
        """A context that records printed text. Enter it after any ``Silence``, which would drop the text."""
        recording = Recording()
        with ExitStack() as undo:
            shadow(undo, sys.stdout, "write", recording.tee)
            self._values = recording.values
            undo.callback(setattr, self, "_values", None)
            yield recording


class _Wrapper(ast.NodeTransformer):
    def __init__(self, places: dict[ast.AST, int]) -> None:
        self._places = places

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node, ast.expr) or node not in self._places:
            return node
        keep = ast.Attribute(ast.Constant(_PLACEHOLDER), Recorder.keep_shown.__name__, ast.Load())
        return ast.copy_location(ast.Call(keep, [ast.Constant(self._places[node]), node], []), node)
