"""Which of a cell's names are only steps on the way, read from its syntax."""

import ast
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from perfnb.tuning.subjects import Temporaries

_SIZE_CALLS = frozenset(("ceil", "divmod", "floor", "int", "len", "max", "min", "range", "round", "slice"))
_SIZE_ATTRIBUTES = frozenset(("shape", "size", "itemsize", "nbytes", "ndim"))
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Tuple, ast.IfExp, ast.Compare, ast.BoolOp)
_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_SHOWING = frozenset(("print", "display"))


class _Flow(NamedTuple):
    """One statement. What it reads includes the conditions under which it runs."""

    reads: frozenset[str]
    writes: frozenset[str]


def temporaries(statements: Sequence[ast.stmt], parameters: Collection[str]) -> Temporaries:
    """A name from which nothing else is worked out is never one: it is what the cell is for."""
    values: dict[str, list[ast.expr | None]] = {}
    for node in _nodes(statements):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
            for name in _names(getattr(node, "targets", None) or [node.target], ast.Store):  # type: ignore[union-attr]
                values.setdefault(name, []).append(node.value if isinstance(node, ast.Assign) else None)
    flows, sizes = list(_flows(statements, frozenset())), set(parameters)
    for name, assigned in values.items():
        if all(v and _is_arithmetic(v) and not sizes.isdisjoint(_names([v], ast.Load)) for v in assigned):
            sizes.add(name)
    looped = _looped(statements, values, flows)
    steps = _feeding(sizes | looped, flows)
    constants = _constants(statements, parameters) & set(_names(statements, ast.Load))
    return Temporaries(frozenset(sizes & steps), frozenset(looped & steps), frozenset(constants))


def _looped(
    statements: Sequence[ast.stmt], values: Mapping[str, list[ast.expr | None]], flows: Sequence[_Flow]
) -> set[str]:
    """One that is read before it is set, as ``u`` in ``new = step(u); u = new``, carries a result on."""
    loops = [node for node in _nodes(statements) if isinstance(node, ast.For | ast.AsyncFor | ast.While)]
    inside = {id(node) for loop in loops for node in _nodes(loop.body)}
    outside = {
        node.id for node in _nodes(statements) if isinstance(node, ast.Name) and id(node) not in inside
    }
    written, carried = set[str](), set[str]()
    for flow in flows:
        carried |= flow.reads - written
        written |= flow.writes
    return {name for name, assigned in values.items() if all(assigned)} - outside - carried


def _feeding(candidates: set[str], flows: Sequence[_Flow]) -> set[str]:
    """Those that go, through one another, into some other name."""
    found: set[str] = set()
    while True:
        feeding = (flow.reads for flow in flows if flow.writes - candidates or flow.writes & found)
        if (more := candidates & set().union(*feeding)) == found:
            return found
        found = more


def _constants(statements: Sequence[ast.stmt], parameters: Collection[str]) -> set[str]:
    """Set once, outside any loop or branch, from no parameter and nothing that the cell works out."""
    stores, found = Counter([*parameters, *_names(statements, ast.Store)]), set[str]()
    for node in statements:
        if isinstance(node, ast.Assign) and _is_arithmetic(node.value):
            sources = {name for name in _names([node.value], ast.Load) if name in stores}
            if sources <= found:
                found |= {name for name in _names(node.targets, ast.Store) if stores[name] == 1}
    return found


def _flows(nodes: Iterable[ast.AST], conditions: frozenset[str]) -> Iterator[_Flow]:
    for node in nodes:
        children = list(ast.iter_child_nodes(node))
        own = [child for child in children if not isinstance(child, _BLOCKS)]
        reads = conditions.union(_names(own, ast.Load))
        writes = _names(own, ast.Store)
        for part in _nodes(own):
            if isinstance(part, ast.Subscript | ast.Attribute) and isinstance(part.ctx, ast.Store):
                writes += _names([part], ast.Load)[:1]
        # A call for its effect may change whatever it names.
        if isinstance(node, ast.Expr) and _SHOWING.isdisjoint(names := _names(own, ast.Load)):
            writes += names
        yield _Flow(reads, frozenset(writes))
        yield from _flows((child for child in children if isinstance(child, _BLOCKS)), reads)


def _nodes(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Depth first, which is the order of the source."""
    for tree in trees:
        yield tree
        yield from _nodes(ast.iter_child_nodes(tree))


def _names(trees: Iterable[ast.AST], context: type[ast.expr_context]) -> list[str]:
    return [node.id for node in _nodes(trees) if isinstance(node, ast.Name) and isinstance(node.ctx, context)]


def _is_arithmetic(node: ast.AST) -> bool:
    """Whether it looks at no array's elements, as far as syntax can tell."""
    if isinstance(node, ast.Call):
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        over_data = name in ("max", "min") and len(node.args) < 2
        return name in _SIZE_CALLS and not over_data and all(map(_is_arithmetic, node.args))
    if isinstance(node, ast.Subscript):
        return isinstance(node.value, ast.Attribute) and _is_arithmetic(node.value)
    if isinstance(node, ast.Attribute):
        return node.attr in _SIZE_ATTRIBUTES
    if isinstance(node, _ARITHMETIC):
        return all(_is_arithmetic(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    return isinstance(node, ast.Name | ast.Constant)
