"""Finding the variables that a result only summarises, so that its agreement says little about them."""

from __future__ import annotations

import ast
import copy
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from perfnb.equivalence.dataflow import called_name, is_arithmetic, loads, nodes
from perfnb.equivalence.shown import previews

_CHECKS = frozenset(("all", "allclose", "any", "array_equal", "bool", "equals", "isinstance"))
_EXTREMES = frozenset(("argmax", "argmin", "max", "median", "min", "nanmax", "nanmin", "nunique"))
_TOTALS = frozenset(
    ("count", "count_nonzero", "fsum", "mean", "nanmean", "nansum", "norm", "std", "sum", "var")
)
_DROP_ORDER = frozenset(
    ("Counter", "dict", "frozenset", "isin", "set", "sort", "sort_index", "sort_values", "sorted", "unique")
)
_CONVERSIONS = frozenset(("abs", "float", "int", "item", "round"))
_TRANSPOSES = frozenset(("T", "mT", "permute", "swapaxes", "transpose"))

AxisWork = Literal["reduces", "transposes"]


class Summary(NamedTuple):
    kind: Literal["check", "extreme", "total", "step"]
    """A check is a size or a truth value. A total changes with every value, and an extreme with few.

    A step is any other code. It counts only where both variants share it.
    """
    names: list[str]
    formula: str
    """The expression without those names, in which ``x.sum()`` and ``np.sum(x)`` read as ``sum(x)``."""

    def is_like(self, other: Summary) -> bool:
        """Whether two variables that give equal summaries are likely to be meant as equal too."""
        return self.kind == other.kind == "check" or self.formula == other.formula


def summary_of(node: ast.expr, variables: Collection[str]) -> Summary | None:
    """How an expression summarises some of the ``variables``, or ``None`` if it does not."""
    names = [name for name in dict.fromkeys(loads(node)) if name in variables]
    kinds = _kinds(node, names) if names else set()
    for kind in ("total", "extreme", "check"):
        if kind in kinds and "other" not in kinds:
            return Summary(kind, names, ast.dump(_Formula(names).visit(copy.deepcopy(node))))
    return None


def step_of(code: Sequence[ast.AST], names: list[str]) -> Summary | None:
    """``code`` works something out from the ``names``. Positions and what it sorts may rightly differ."""
    free = {name for node in nodes(*code) if isinstance(node, ast.Subscript) for name in loads(node.slice)}
    sorts = (node for node in nodes(*code) if isinstance(node, ast.Call) and called_name(node) in _DROP_ORDER)
    free.update(loads(*sorts))
    formula = "".join(ast.dump(_Formula(names).visit(copy.deepcopy(node))) for node in code)
    return Summary("step", [name for name in names if name not in free], formula) if names else None


def axis_work(code: Sequence[ast.AST]) -> AxisWork | None:
    """What the code does along an axis, which may be the wrong one and still give the right total."""
    parts = list(nodes(*code))
    if any(isinstance(node, ast.Attribute) and node.attr in _TRANSPOSES for node in parts):
        return "transposes"
    calls = {called_name(node) for node in parts if isinstance(node, ast.Call)}
    accumulates = any(
        isinstance(node, ast.AugAssign) and type(node.target) is ast.Subscript for node in parts
    )
    return "reduces" if accumulates or calls & (_TOTALS | _EXTREMES) else None


def _kinds(node: ast.AST, names: Collection[str]) -> set[str]:
    """The ways in which the parts of an expression use the names."""
    if not isinstance(node, ast.expr) or set(loads(node)).isdisjoint(names):
        return set()
    match node:
        case ast.Name():
            return {"other"}
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
            return {"check"}
        case ast.Call() if called_name(node) in _CHECKS:
            return {"check"}
        case ast.Call(_, _, []) if called_name(node) in _EXTREMES | _TOTALS and _operand(node, names):
            return {"total" if called_name(node) in _TOTALS else "extreme"}
        case ast.Call() if called_name(node) in _CONVERSIONS and (operand := _operand(node, names)):
            return _kinds(operand, names)
        case ast.Call(ast.Name("dict"), [], keywords):
            return set().union(*(_kinds(each.value, names) for each in keywords))
        case ast.Dict() | ast.Tuple() | ast.List() | ast.JoinedStr() | ast.FormattedValue() | ast.BinOp():
            return set().union(*(_kinds(part, names) for part in ast.iter_child_nodes(node)))
    kinds = {each.kind for each in previews(node)}
    if kinds and (is_arithmetic(node) or kinds == {"glance"}):
        return {"check"}
    return {"extreme" if kinds else "other"}


def _operand(call: ast.Call, names: Collection[str]) -> ast.expr | None:
    """What a reduction reduces: ``x`` in ``x.sum()``, ``sum(x)`` and ``np.sum(x)``."""
    match call:
        case ast.Call(ast.Attribute(operand), []):
            return operand
        case ast.Call(function, [operand, *_]) if set(loads(function)).isdisjoint(names):
            return operand
    return None


class _Formula(ast.NodeTransformer):
    def __init__(self, names: list[str]) -> None:
        self._names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(self._names.index(node.id)) if node.id in self._names else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, operand = called_name(node), _operand(node, self._names)
        if operand is None or name not in _EXTREMES | _TOTALS | _CONVERSIONS:
            return self.generic_visit(node)
        inner: ast.expr = self.visit(operand)
        return inner if name in ("float", "item") else ast.Call(ast.Name(str(name)), [inner], [])
