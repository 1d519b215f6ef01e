"""A file's syntax tree, with the queries that pattern detection needs."""

from __future__ import annotations

import ast
import dis
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.AsyncFor, ast.While, *COMPREHENSIONS)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

Located = ast.expr | ast.stmt


class Syntax:
    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self._parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def outwards(self, node: ast.AST | None) -> Iterator[ast.AST]:
        """The node, and all that contain it."""
        while node is not None:
            yield node
            node = self._parents.get(node)

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(each for each in self.outwards(node) if isinstance(each, ast.stmt))

    def block(self, node: ast.AST) -> Located | None:
        """The innermost loop or function that runs the node. A loop's own iterable runs outside it."""
        inside = set()
        for each in self.outwards(node):
            if isinstance(each, (*LOOPS, *FUNCTIONS)) and next(iterables(each), None) not in inside:
                return each
            inside.add(each)
        return None

    def function(self, node: ast.AST) -> str:
        """The qualified name of the function that it is written in."""
        owners = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        names = [
            each.name + ("" if isinstance(each, ast.ClassDef) else ".<locals>")
            for each in self.outwards(node)
            if isinstance(each, owners)
        ]
        return ".".join(reversed(names)).removesuffix(".<locals>") or "<module>"

    def is_counter(self, node: ast.Name) -> bool:
        """Whether a comprehension takes it from a ``range``. Python 3.12 can hide such a name's value."""
        for clause in getattr(self.block(node), "generators", ()):
            match clause:
                case ast.comprehension(ast.Name(node.id), ast.Call(ast.Name("range"))):
                    return True
        return False

    def is_in_loop(self, node: ast.AST) -> bool:
        return isinstance(self.block(node), LOOPS)

    def body(self, block: Located) -> list[Located]:
        """What a loop or function runs itself, without its inner loops and functions."""
        nodes = (each for each in ast.walk(block) if isinstance(each, Located))
        return [each for each in nodes if self.block(each) is block]

    def node_at(self, code: CodeType, offset: int) -> Located | None:
        """The smallest piece of source that holds an instruction."""
        for line, last, column, end in islice(code.co_positions(), max(offset, 0) // 2, None):
            if line and last and column is not None and end:
                return _smallest(self.tree, (line, column), (last, end))
        return None


def _smallest(node: ast.AST, start: tuple[int, int], end: tuple[int, int]) -> Located | None:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, Located):
            if found := _smallest(child, start, end):
                return found
        elif (child.lineno, child.col_offset) <= start and end <= (child.end_lineno, child.end_col_offset):
            return _smallest(child, start, end) or child
    return None


@lru_cache(maxsize=16)
def parsed(text: str) -> Syntax | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # compiling it has given them already
            return Syntax(text)
    except (SyntaxError, ValueError, RecursionError):  # the file has changed since it was imported
        return None


def instruction_at(code: CodeType, offset: int) -> tuple[str, int]:
    """An instruction's name, and where it leads if it jumps back. A frame may rest on its inline cache."""
    raw = code.co_code
    while offset > 0 and dis.opname[raw[offset]] == "CACHE":
        offset -= 2
    name = dis.opname[raw[max(offset, 0)]]
    if "JUMP_BACKWARD" in name:
        return name, next(each.argval for each in dis.get_instructions(code) if each.offset == offset)
    return name, offset


def iterables(loop: ast.AST) -> Iterator[ast.expr]:
    if isinstance(loop, ast.For | ast.AsyncFor):
        yield loop.iter
    elif isinstance(loop, COMPREHENSIONS):
        yield from (each.iter for each in loop.generators)


def names_in(node: ast.AST, context: type[ast.expr_context] = ast.Load) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and type(each.ctx) is context}


def indices(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
