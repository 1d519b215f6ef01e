"""Which of a cell's names are only steps on the way, read from its syntax."""

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence

from perfnb.measure.tuning.subjects import Temporaries

_SIZE_CALLS = frozenset(("ceil", "divmod", "floor", "int", "len", "max", "min", "range", "round", "slice"))
_SIZE_ATTRIBUTES = frozenset(("shape", "size", "itemsize", "nbytes", "ndim"))
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Tuple, ast.IfExp, ast.Compare, ast.BoolOp)


def temporaries(statements: Sequence[ast.stmt], parameters: Collection[str]) -> Temporaries:
    """A name that nothing reads again is never one: it is what the cell is for."""
    values: dict[str, list[ast.expr | None]] = {}
    for node in _nodes(statements):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
            for name in _names(getattr(node, "targets", None) or [node.target], ast.Store):  # type: ignore[union-attr]
                values.setdefault(name, []).append(node.value if isinstance(node, ast.Assign) else None)
    read, sizes = set(_names(statements, ast.Load)), set(parameters)
    for name, assigned in values.items():
        is_size = (v and _is_arithmetic(v) and not sizes.isdisjoint(_names([v], ast.Load)) for v in assigned)
        if name in read and all(is_size):
            sizes.add(name)
    loops = [node for node in _nodes(statements) if isinstance(node, ast.For | ast.AsyncFor | ast.While)]
    inside = {id(node) for loop in loops for node in _nodes(loop.body)}
    outside = {
        node.id for node in _nodes(statements) if isinstance(node, ast.Name) and id(node) not in inside
    }
    looped = {
        name
        for name, assigned in values.items()
        # `total = total + x` carries a result from turn to turn.
        if all(value and name not in _names([value], ast.Load) for value in assigned)
    }
    return Temporaries(frozenset(sizes), frozenset(looped & read - outside))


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
