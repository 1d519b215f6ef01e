"""What some code writes to in place, as far as its syntax shows."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from perfnb.equivalence.dataflow import SHOWING, called_name, loads, nodes
from perfnb.sandbox import origin
from perfnb.sandbox.workload import Workload

_INDEXERS = frozenset(("at", "data", "flat", "iat", "iloc", "loc", "values"))
_VIEWS = frozenset(("items", "ravel", "reshape", "transpose", "values", "view"))
_MAX_DEPTH = 4
EVERYTHING = "*"


class Target(NamedTuple):
    name: str
    """A variable, or ``EVERYTHING``."""
    key: str | None = None
    """The column, key or attribute of it, where the code spells one."""
    is_certain: bool = True
    """False for the argument of a call that may or may not write to it."""


def targets_of(workload: Workload, variable: Callable[[str], Any]) -> set[Target]:
    """What a workload writes to in place. ``variable`` looks up a name, to follow the user's functions."""
    if workload.scopes:
        return set(_Finder(variable).within(workload.statements, ()))
    definition = _definition(workload.codes[0]) if workload.codes else None
    if definition is None:
        return {Target(EVERYTHING, is_certain=False)}
    return set(_Finder(variable).within(definition.body, _locals(workload.codes[0])))


def overwrites(workload: Workload, target: Target) -> bool:
    """Whether the cell is sure to assign all of it, and mentions it nowhere else."""
    statements = workload.statements
    for statement in statements:
        match statement:
            case ast.Assign([ast.Subscript(ast.Name(target.name), ast.Constant(str(key)))]) if (
                key == target.key
            ):
                return _is_spelt_once(key, statements)
            case ast.For(ast.Name(record), ast.Name(target.name)) if _sets_field(
                statement, record, target.key
            ):
                return _is_spelt_once(target.key, statements)
            case ast.Assign([ast.Subscript(ast.Name(target.name), index)]) if ast.unparse(index) in (
                ":",
                "...",
            ):
                return loads(*statements).count(target.name) == 1
    return False


def _is_spelt_once(key: str | None, statements: Sequence[ast.stmt]) -> bool:
    return [getattr(node, "attr", None) or getattr(node, "value", None) for node in nodes(*statements)].count(
        key
    ) == 1


def _sets_field(loop: ast.For, record: str, key: str | None) -> bool:
    """Whether every iteration assigns this field, and reads only the record's other fields, by name."""
    parts = list(nodes(*loop.body))
    fields = [each for each in parts if _field_of(each, record)]
    uses = [each for each in parts if isinstance(each, ast.Name) and each.id == record]
    if len(fields) < len(uses) or any(isinstance(each, ast.Break | ast.Continue) for each in parts):
        return False
    if any(isinstance(each, ast.Call) and each.func in fields for each in parts):
        return False
    assigned = (each.targets[0] for each in loop.body if isinstance(each, ast.Assign))
    return key is not None and any(_field_of(each, record) == key for each in assigned)


def _field_of(node: ast.AST, record: str) -> str | None:
    match node:
        case ast.Subscript(ast.Name(name), ast.Constant(str(key))) | ast.Attribute(ast.Name(name), key) if (
            name == record
        ):
            return key
    return None


class _Finder:
    def __init__(self, variable: Callable[[str], Any], callers: tuple[CodeType, ...] = ()) -> None:
        self._variable, self._callers = variable, callers

    def within(self, body: Sequence[ast.stmt], local_names: Collection[str]) -> Iterator[Target]:
        """The targets among the variables and parameters. ``local_names`` are neither."""
        aliases = dict(_aliases(body))
        for node in nodes(*body):
            for target in self._of_node(node):
                if target.name in aliases:
                    whole, is_item = aliases[target.name]
                    is_certain = is_item and target.is_certain
                    yield target._replace(name=whole) if is_certain else Target(whole, is_certain=False)
                if target.name not in local_names:
                    yield target

    def _of_node(self, node: ast.AST) -> Iterator[Target]:
        match node:
            case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                yield from _target(node)
            case ast.Expr(ast.Call() as call) | ast.Expr(ast.Await(ast.Call() as call)):
                if called_name(call) not in SHOWING and not self._callee(call):
                    yield from (Target(name, is_certain=False) for name in loads(call))
            case ast.Call(_, _, keywords):
                yield from (t for each in keywords if each.arg == "out" for t in _target(each.value))
                yield from self._of_call(node)

    def _callee(self, call: ast.Call) -> tuple[CodeType, ast.FunctionDef | ast.AsyncFunctionDef] | None:
        function = self._variable(call.func.id) if isinstance(call.func, ast.Name) else None
        function = inspect.getattr_static(function, "__wrapped__", function)
        if not inspect.isfunction(function) or not origin.is_users_namespace(function.__globals__):
            return None
        definition = _definition(function.__code__)
        return (function.__code__, definition) if definition and len(self._callers) < _MAX_DEPTH else None

    def _of_call(self, call: ast.Call) -> Iterator[Target]:
        code, definition = self._callee(call) or (None, None)
        if not code or not definition or code in self._callers:
            return
        parameters = _parameters(code)
        given = dict(zip(parameters, call.args, strict=False)) | {str(k.arg): k.value for k in call.keywords}
        for target in _Finder(self._variable, (*self._callers, code)).within(definition.body, _locals(code)):
            if target.name not in parameters:
                yield target
            elif target.name in given:
                outer = _target(given[target.name])
                yield from (target._replace(name=each.name, key=each.key or target.key) for each in outer)


def _target(node: ast.AST) -> Iterator[Target]:
    """The variable and key that an expression writes to: ``df`` and ``y`` for ``df.loc[rows, "y"]``."""
    key = None
    while isinstance(node, ast.Subscript | ast.Attribute):
        if isinstance(node, ast.Attribute):
            key = key if node.attr in _INDEXERS else node.attr
        else:
            last = (
                node.slice.elts[-1] if isinstance(node.slice, ast.Tuple) and node.slice.elts else node.slice
            )
            key = last.value if isinstance(last, ast.Constant) and isinstance(last.value, str) else key
        node = node.value
    if isinstance(node, ast.Name):
        yield Target(node.id, key)


def _aliases(body: Sequence[ast.stmt]) -> Iterator[tuple[str, tuple[str, bool]]]:
    """Map each name that may be a view or item of another variable to it, and to whether a loop binds it."""
    for node in nodes(*body):
        match node:
            case ast.Assign([names], value) | ast.For(names, value):
                is_item = isinstance(node, ast.For)
                for one, whole in _unpacked(names, value):
                    bound = [each.id for each in nodes(one) if isinstance(each, ast.Name)]
                    yield from ((name, (base.name, is_item)) for base in _target(whole) for name in bound)


def _unpacked(names: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    """What is bound, each part with the expression that it comes out of."""
    match names, value:
        case ast.Subscript() | ast.Attribute(), _:
            pass
        case _, ast.Call(ast.Attribute(inner, method)) if method in _VIEWS:
            yield from _unpacked(names, inner)
        case _, ast.Call(ast.Name("enumerate" | "reversed" | "sorted"), [inner, *_]):
            yield from _unpacked(names, inner)
        case ast.Tuple(parts), ast.Call(ast.Name("zip"), wholes):
            yield from (found for pair in zip(parts, wholes, strict=False) for found in _unpacked(*pair))
        case _:
            yield names, value


def _parameters(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _locals(code: CodeType) -> set[str]:
    return {*code.co_varnames, *code.co_cellvars}.difference(_parameters(code))


@lru_cache(maxsize=256)
def _definition(code: CodeType) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, TypeError, SyntaxError, IndexError):
        return None
    is_own = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == code.co_name
    return node if is_own else None  # type: ignore[return-value]
