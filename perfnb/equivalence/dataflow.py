"""How values flow between a cell's names, read from its syntax."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

_SIZE_CALLS = frozenset(("ceil", "divmod", "floor", "int", "len", "max", "min", "range", "round", "slice"))
_SIZE_ATTRIBUTES = frozenset(("shape", "size", "itemsize", "nbytes", "ndim"))
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Tuple, ast.IfExp, ast.Compare, ast.BoolOp)
_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_WORD = re.compile(r"\w+")
SHOWING = frozenset(("print", "pprint", "display"))


class Step(NamedTuple):
    """One statement, without its nested blocks. What it reads includes the conditions under which it runs."""

    node: ast.AST
    reads: frozenset[str]
    writes: frozenset[str]
    loop: ast.AST | None
    """The outermost loop that it is part of."""


class Dataflow:
    def __init__(self, statements: Sequence[ast.stmt], read_by_calls: Collection[str] = ()) -> None:
        """``read_by_calls`` are the global names read by the functions that the statements may call."""
        self._statements, self._read_by_calls = statements, read_by_calls
        self.steps = list(self._steps(statements, frozenset(), None))

    def reads(self, *trees: ast.AST) -> set[str]:
        """The names that this code may read, also through a function or in a query's text."""
        found = set(loads(*trees))
        for call in nodes(*trees):
            if isinstance(call, ast.Call) and called_name(call) not in SHOWING | _SIZE_CALLS:
                texts = (each.value for each in call.args if isinstance(each, ast.Constant))
                words = (_WORD.findall(text) for text in texts if isinstance(text, str))
                found.update(self._read_by_calls, *words)
        return found

    def sources(self, names: Iterable[str]) -> list[Step]:
        """The steps on which these names depend, in order. A loop counts as a whole."""
        needed, found = set(names), set[ast.AST]()
        for step in reversed(self.steps):
            if (step.loop or step.node) not in found and not needed.isdisjoint(step.writes):
                found.add(step.loop or step.node)
                needed.update(*(each.reads for each in self.steps if (each.loop or each.node) in found))
        return [step for step in self.steps if (step.loop or step.node) in found]

    def dependents(self, names: Iterable[str]) -> set[str]:
        """These names, and those that are computed from them."""
        found = set(names)
        while more := {name for step in self.steps if step.reads & found for name in step.writes} - found:
            found |= more
        return found

    def sizes(self, parameters: Collection[str] = ()) -> set[str]:
        """The names computed from the ``parameters`` by plain arithmetic, such as a grid's size."""
        found = set(parameters)
        for name, values in self._values.items():
            if all(v and is_arithmetic(v) and not found.isdisjoint(loads(v)) for v in values):
                found.add(name)
        return found

    def constants(self, parameters: Collection[str] = (), arrays: Collection[str] = ()) -> set[str]:
        """The names that are set once, outside any loop or branch, from literals, numbers and sizes.

        Syntax cannot tell ``n * 2`` from ``rows * 2``, so ``arrays`` names the inputs that are not numbers.
        """
        stores, found = Counter([*parameters, *_names(self._statements, ast.Store)]), set[str]()
        for node in self._statements:
            is_plain = isinstance(node, ast.Assign) and is_arithmetic(node.value)
            if is_plain and stores.keys() & loads(node) <= found and set(_operands(node)).isdisjoint(arrays):
                found |= {name for name in _names([node], ast.Store) if stores[name] == 1}
        return found

    @cached_property
    def looped(self) -> set[str]:
        """The names that are assigned and used within one iteration of a loop, such as a tile.

        One that is read before it is set, as ``u`` in ``new = step(u); u = new``, carries a result forward,
        and is left out.
        """
        loops = [node for node in nodes(*self._statements) if isinstance(node, _LOOPS)]
        inside = {node for loop in loops for node in nodes(*loop.body)}
        names = (node for node in nodes(*self._statements) if isinstance(node, ast.Name))
        outside = {node.id for node in names if node not in inside}
        written, carried = set[str](), set[str]()
        for step in self.steps:
            carried |= step.reads - written
            written |= step.writes
        return {name for name, values in self._values.items() if all(values)} - outside - carried

    @cached_property
    def lookups(self) -> set[str]:
        """The names that are only ever searched with ``in``, such as a set of what was seen."""
        asked, filled = set[ast.AST](), set[ast.AST]()
        for node in nodes(*self._statements):
            match node:
                case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[container]):
                    asked.add(container)
                case ast.Expr(ast.Call(ast.Attribute(container))):
                    filled.add(container)
        names = [n for n in nodes(*self._statements) if isinstance(n, ast.Name) and type(n.ctx) is ast.Load]
        return {n.id for n in names if n in asked} - {n.id for n in names if n not in asked | filled}

    @cached_property
    def handles(self) -> set[str]:
        """The names that a ``with`` binds, such as an open file or a session."""
        items = (node for node in nodes(*self._statements) if isinstance(node, ast.withitem))
        return set(_names((item.optional_vars for item in items if item.optional_vars), ast.Store))

    def feeding(self, candidates: set[str]) -> set[str]:
        """The candidates that feed, directly or through each other, into some other name."""
        found: set[str] = set()
        while True:
            feeding = (step.reads for step in self.steps if step.writes - candidates or step.writes & found)
            if (more := candidates & set().union(*feeding)) == found:
                return found
            found = more

    @cached_property
    def _values(self) -> dict[str, list[ast.expr | None]]:
        """All that is assigned to each name. ``None`` stands for an update."""
        values: dict[str, list[ast.expr | None]] = {}
        for node in nodes(*self._statements):
            if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
                for name in _names(
                    node.targets if isinstance(node, ast.Assign) else [node.target], ast.Store
                ):
                    values.setdefault(name, []).append(node.value if isinstance(node, ast.Assign) else None)
        return values

    def _steps(
        self, block: Iterable[ast.AST], conditions: frozenset[str], loop: ast.AST | None
    ) -> Iterator[Step]:
        for node in block:
            if isinstance(node, DEFINITIONS):
                yield Step(node, conditions.union(loads(node)), frozenset([node.name]), loop)
                continue
            children = list(ast.iter_child_nodes(node))
            own = [child for child in children if not isinstance(child, _BLOCKS)]
            reads, writes = conditions | self.reads(*own), _names(own, ast.Store)
            for part in nodes(*own):
                if isinstance(part, ast.Subscript | ast.Attribute) and isinstance(part.ctx, ast.Store):
                    writes += loads(part)[:1]
            # A call for its effect may change whatever it names.
            if isinstance(node, ast.Expr) and SHOWING.isdisjoint(names := loads(*own)):
                writes += names if isinstance(node.value, ast.Call | ast.Await) else []
            outermost = loop or (node if isinstance(node, _LOOPS) else None)
            yield Step(node, reads, frozenset(writes), outermost)
            yield from self._steps(
                (child for child in children if isinstance(child, _BLOCKS)), reads, outermost
            )


def nodes(*trees: ast.AST) -> Iterator[ast.AST]:
    """All the nodes, depth first, which is the order of the source."""
    for tree in trees:
        yield tree
        yield from nodes(*ast.iter_child_nodes(tree))


def loads(*trees: ast.AST) -> list[str]:
    return _names(trees, ast.Load)


def _names(trees: Iterable[ast.AST], context: type[ast.expr_context]) -> list[str]:
    return [node.id for node in nodes(*trees) if isinstance(node, ast.Name) and isinstance(node.ctx, context)]


def _operands(node: ast.AST) -> Iterator[str]:
    """The names whose values some arithmetic uses, and not only their sizes."""
    match node:
        case ast.Name(name, ast.Load()):
            yield name
        case ast.Call(ast.Name("len")) | ast.Attribute():
            pass
        case _:
            for part in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
                yield from _operands(part)


def called_name(call: ast.Call) -> str | None:
    """The last part of what is called: ``head`` in ``df.head()``."""
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)


def is_arithmetic(node: ast.AST) -> bool:
    """Whether an expression is scalar arithmetic: as far as syntax can tell, it reads no array."""
    if isinstance(node, ast.Call):
        name = called_name(node)
        over_data = name in ("max", "min") and len(node.args) < 2
        return name in _SIZE_CALLS and not over_data and all(map(is_arithmetic, node.args))
    if isinstance(node, ast.Subscript):
        return isinstance(node.value, ast.Attribute) and is_arithmetic(node.value)
    if isinstance(node, ast.Attribute):
        return node.attr in _SIZE_ATTRIBUTES
    if isinstance(node, _ARITHMETIC):
        return all(is_arithmetic(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    return isinstance(node, ast.Name | ast.Constant)
