"""What a cell shows: its last expression, what it prints, and the objects that those only preview."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from perfnb.equivalence.clocks import is_timing, timings
from perfnb.equivalence.dataflow import SHOWING, called_name, loads, nodes

_DESCRIPTIONS = frozenset(("shape", "dtype", "dtypes", "ndim", "columns", "schema", "nbytes"))
_GLANCES = frozenset(("head", "tail", "info", "describe", "glimpse"))
_GROUPINGS = frozenset(("groupby", "group_by", "resample"))
_CONVERSIONS = frozenset(("dict", "list", "repr", "round", "str", "tolist", "tuple")) | {
    f"to_{form}" for form in ("dict", "list", "numpy", "pandas", "string")
}
_INDEXERS = frozenset(("iloc", "loc", "values", "T"))


class Preview(NamedTuple):
    whole: ast.expr
    kind: Literal["glance", "part", "item"]
    """A "glance" can only be a preview of the whole. A slice, a count or an item may also be the answer."""

    @property
    def name(self) -> str | None:
        """The variable that holds the whole, or of which it is a column or a copy."""
        node = self.whole
        while not isinstance(node, ast.Name):
            match node:
                case (
                    ast.Attribute(inner)
                    | ast.Subscript(inner, ast.Constant() | ast.List())
                    | ast.Call(ast.Attribute(inner, "items" | "keys" | "values"), [])
                    | ast.Call(ast.Name("list" | "tuple"), [inner])
                ):
                    node = inner
                case _:
                    return None
        return node.id


class Shown(NamedTuple):
    node: ast.expr
    previews: tuple[Preview, ...]
    caption: str
    """The literal text of the statement that prints it."""


class Showing(NamedTuple):
    last: Shown | None
    """The last expression, unless it prints or is a timing."""
    printed: list[Shown]
    """The values that the cell prints or displays outside its loops, without literals and timings."""

    @property
    def all(self) -> list[Shown]:
        return [*self.printed, *filter(None, [self.last])]

    def recorded(self) -> list[ast.expr]:
        """The expressions whose values a run must keep, since no name holds them afterwards."""
        wholes = (preview.whole for each in self.all for preview in each.previews)
        return list(dict.fromkeys([*(each.node for each in self.printed), *wholes]))


def showing(statements: Sequence[ast.stmt]) -> Showing:
    clocks, printed = timings(statements), []
    for call in _prints(statements):
        literals = (node.value for node in nodes(call) if isinstance(node, ast.Constant))
        caption = " ".join(text for text in literals if isinstance(text, str))
        parts = (part for argument in call.args for part in _parts(argument) if not is_timing(part, clocks))
        printed += [Shown(part, tuple(previews(part)), caption) for part in parts]
    last = statements[-1] if statements else None
    if not isinstance(last, ast.Expr) or list(_prints([last])) or is_timing(last.value, clocks):
        return Showing(None, printed)
    found = (*previews(last.value), *_previews_in_variable(last.value, statements))
    return Showing(Shown(last.value, found, ""), printed)


def _previews_in_variable(node: ast.expr, statements: Sequence[ast.stmt]) -> Iterator[Preview]:
    """The previews that reach the last expression through a variable, as in ``top = out.head(); top``."""
    for statement in reversed(statements):
        match statement, node:
            case ast.Assign([ast.Name(name)], value), ast.Name(shown) if name == shown:
                named = (each for each in previews(value) if each.name not in (None, name))
                yield from (each._replace(kind="part" if each.kind == "glance" else "item") for each in named)
                return


def _prints(statements: Iterable[ast.AST]) -> Iterator[ast.Call]:
    for node in statements:
        match node:
            case ast.Expr(ast.Call() as call) if called_name(call) in SHOWING:
                if not any(keyword.arg in ("file", "stream") for keyword in call.keywords):
                    yield call
            case ast.With() | ast.AsyncWith() | ast.Try():
                yield from _prints(node.body)


def _parts(node: ast.expr) -> Iterator[ast.expr]:
    """The values in a piece of text that is put together for printing."""
    match node:
        case (
            ast.JoinedStr(parts)
            | ast.BinOp(ast.Constant(str()), ast.Mod(), ast.Tuple(parts))
            | ast.Call(ast.Attribute(ast.Constant(str()), "format"), parts, [])
        ):
            yield from (inner for part in parts for inner in _parts(part))
        case ast.BinOp(left, ast.Add(), right) if _is_text(left) or _is_text(right):
            yield from (*_parts(left), *_parts(right))
        case (
            ast.FormattedValue(part)
            | ast.BinOp(ast.Constant(str()), ast.Mod(), part)
            | ast.Call(ast.Name("str" | "repr"), [part], [])
        ):
            yield from _parts(part)
        case ast.Starred(part):
            yield part
        case ast.Constant(str()):
            pass
        case ast.Constant():
            yield node
        case _ if loads(node):
            yield node


def _is_text(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _is_text(node.left) or _is_text(node.right)
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and type(node.value) is str)


def previews(node: ast.expr) -> Iterator[Preview]:
    match node:
        case ast.Tuple(parts) | ast.List(parts):
            yield from (preview for part in parts for preview in previews(part))
        case _ if found := _preview(node):
            yield found


def _preview(node: ast.expr) -> Preview | None:
    match node:
        case (
            ast.Call(ast.Name("len"), [whole])
            | ast.Subscript(ast.Attribute(whole, "shape"))
            | ast.Attribute(whole, "size" | "height" | "num_rows")
            | ast.Call(ast.Attribute(whole, "sample"))
        ):
            return _preview(whole) or _if_named(Preview(whole, "part"))
        case ast.Attribute(whole, name) if name in _DESCRIPTIONS:
            return _preview(whole) or Preview(whole, "glance")
        case ast.Call(ast.Name("type"), [whole]):
            return _preview(whole) or Preview(whole, "glance")
        case ast.Call(ast.Attribute(whole, name), arguments, keywords) if name in _GLANCES:
            if any(isinstance(part, ast.Call) and called_name(part) in _GROUPINGS for part in _ends(whole)):
                return None
            return _preview(whole) or Preview(whole, "part" if arguments or keywords else "glance")
        case ast.Subscript(whole, index):
            if isinstance(whole, ast.Attribute) and whole.attr in _INDEXERS:
                whole = whole.value
            return _preview(whole) or _indexed(whole, index)
        case ast.Call(ast.Name(name), [inner]) | ast.Call(ast.Attribute(inner, name)) if name in _CONVERSIONS:
            return _preview(inner)
        case ast.Attribute(inner):
            return _preview(inner)
        case ast.Call(ast.Attribute(inner)) if found := _preview(inner):  # such as `out.head().sum()`
            return _if_named(found._replace(kind="item"))
    return None


def _indexed(whole: ast.expr, index: ast.expr) -> Preview | None:
    """The preview that indexing gives. A slice that only trims the ends, as ``[1:-1]`` does, is not one."""
    match index:
        case ast.Tuple(parts):
            return next(filter(None, (_indexed(whole, part) for part in parts)), None)
        case (
            ast.Slice(None | ast.Constant(), ast.Constant() | ast.Name())
            | ast.Slice(ast.UnaryOp(), None)
            | ast.Slice(None, None, ast.Constant())
        ):
            return Preview(whole, "part")
        case ast.Constant(int()) | ast.UnaryOp(ast.USub(), ast.Constant(int())):
            return _if_named(Preview(whole, "item"))
    return None


def _if_named(preview: Preview) -> Preview | None:
    """Keep a preview only if its whole has a name. Otherwise the count or first item is the answer itself."""
    return preview if preview.name else None


def _ends(node: ast.expr) -> Iterator[ast.expr]:
    """The expression, and what it selects columns from."""
    yield node
    if isinstance(node, ast.Attribute | ast.Subscript):
        yield from _ends(node.value)
