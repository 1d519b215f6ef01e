"""The patterns in how data is held. Each function yields those of one kind."""

import ast
from collections.abc import Iterator

from perfnb.collect.lines.patterns.outlines import role_of
from perfnb.collect.lines.patterns.sampled import Found, SampledFile
from perfnb.state.outline import Outline


def copies(file: SampledFile) -> Iterator[Found]:
    for statement in file.statements():
        for call in _expressions(statement):
            if isinstance(call, ast.Call) and file.callee(call)[1] == "copy" and not _may_share(call):
                is_function = any(each.kind == "function" for each in file.held(call.func))
                subject = (
                    call.args[0] if is_function and call.args else getattr(call.func, "value", call.func)
                )
                held, package = file.largest(subject), file.callee(call)[0]
                if held and (held.nbytes or package == "copy"):
                    samples = (each for each in file.samples if each.node is call)
                    yield file.pattern("copy", statement, subject, samples, held)


def _may_share(call: ast.Call) -> bool:
    """Whether its arguments may make it a view, or a conversion that is needed."""
    return len(call.args) > 1 or any(
        ast.unparse(each) not in ("deep=True", "copy=True") for each in call.keywords
    )


def scanned_objects(file: SampledFile) -> Iterator[Found]:
    """Find columns of Python objects that a library scanned."""
    for statement, samples in file.statements().items():
        scans = [each for each in samples if each.callee and each.callee.scans and each.role != "convert"]
        columns = {
            sample: max(found, key=lambda each: each[1].length)
            for sample in scans
            if not sample.depth and (found := list(_object_columns(file, sample.node)))
        }
        if columns:
            column, held = columns[max(columns, key=lambda sample: sample.seconds)]
            if held.items == "object numbers" or held.items == "object strings":
                yield file.pattern(held.items, statement, column, columns, held._replace(nbytes=None))


def _object_columns(file: SampledFile, node: ast.AST) -> Iterator[tuple[ast.expr, Outline]]:
    """The object columns that an expression names, by a path or a string, as in ``df.groupby("city")``."""
    match node:
        case ast.expr() if (held := file.largest(node)) and held.kind == "column":
            if held.items.startswith("object"):
                yield node, held
            return
        case ast.Call(ast.Attribute(value, name)) if (held := file.largest(value)) and held.package:
            if role_of(held.package, name) == "convert":
                return
            arguments = (each for part in (*node.args, *node.keywords) for each in ast.walk(part))
            for word in (each.value for each in arguments if isinstance(each, ast.Constant)):
                column = held.parts.get(word) if held.kind == "table" and isinstance(word, str) else None
                if column and column.items.startswith("object"):
                    yield ast.Subscript(value, ast.Constant(word), ast.Load()), column
        case ast.Subscript(value, _):  # a mask has been computed by now
            yield from _object_columns(file, value)
            return
    for child in ast.iter_child_nodes(node):
        yield from _object_columns(file, child)


def stored_objects(file: SampledFile) -> Iterator[Found]:
    """Find columns of Python objects that a statement created, and that still exist."""
    for statement in file.statements():
        target = statement.targets[0] if isinstance(statement, ast.Assign) else None
        held = file.left(target) if target else None
        if target and held and (held.items == "object numbers" or held.items == "object strings"):
            yield file.pattern(held.items, statement, target, (), held)


def _expressions(statement: ast.stmt) -> Iterator[ast.AST]:
    """A statement's own expressions, without those of the statements inside it."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr):
            yield from ast.walk(child)
