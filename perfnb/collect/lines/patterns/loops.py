"""The patterns that repeat something slow. Each function yields those of one kind."""

import ast
import math
from collections.abc import Iterator
from itertools import chain

from perfnb.collect.lines.patterns.outlines import role_of
from perfnb.collect.lines.patterns.sampled import Found, Sample, SampledFile, resolve
from perfnb.collect.lines.patterns.syntax import LOOPS, Located, indices, iterables, names_in
from perfnb.state.outline import Outline

_MIN_SIZES = 4
"""A value seen at this many sizes is growing in a loop, and not just being joined a few times."""
_WRAPPERS = ("enumerate", "zip", "reversed", "iter", "tqdm")


def row_iteration(file: SampledFile) -> Iterator[Found]:
    loops = {each for sample in file.samples for each in file.syntax.outwards(sample.node)}
    for loop in (each for each in loops if isinstance(each, LOOPS)):
        samples = [each for each in file.within(loop) if each.role in ("rows", "item")]
        packages = [each.callee.package for each in samples if each.callee]
        for call in (each for iterable in iterables(loop) for each in _unwrapped(iterable)):
            match call:
                case ast.Call(ast.Attribute(table, name)) if (
                    packages and role_of(packages[0], name) == "rows"
                ):
                    yield file.pattern(
                        "row iteration", call, table, samples, file.largest(table), packages[0]
                    )


def row_apply(file: SampledFile) -> Iterator[Found]:
    for call in {sample.node for sample in file.samples if sample.role == "apply" or sample.depth}:
        match call:
            case ast.Call(ast.Attribute(table, "apply")) if _is_by_row(call):
                samples = [
                    each for each in file.samples if each.node is call and each.role in ("apply", "item")
                ]
                if packages := [each.callee.package for each in samples if each.callee]:
                    yield file.pattern("row apply", call, table, samples, file.largest(table), packages[0])


def _is_by_row(call: ast.Call) -> bool:
    axes = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "axis")]
    return any(isinstance(axis, ast.Constant) and axis.value in (1, "columns") for axis in axes)


def row_indexing(file: SampledFile) -> Iterator[Found]:
    for block, samples in file.blocks().items():
        if not _repeats(block, samples) or not any(each.role in ("index", "item") for each in samples):
            continue
        subscripts = (each for each in file.syntax.body(block) if isinstance(each, ast.Subscript))
        tables = {node: found for node in subscripts if (found := _indexed_table(file, node, block))}
        costs = {
            node: [each for each in file.within(node) if each.role in ("index", "item") and not each.depth]
            for node in tables
        }
        if tables:
            node = max(tables, key=lambda each: sum(sample.seconds for sample in costs[each]))
            table, held = tables[node]
            yield file.pattern("row indexing", node, table, chain(*costs.values()), held)


def _indexed_table(file: SampledFile, node: ast.Subscript, block: Located) -> tuple[ast.expr, Outline] | None:
    """The table or column of which this takes one row, if the row changes with each pass."""
    row, table = indices(node)[0], node.value
    if not _varies(row, block) or not file.is_scalar(row):
        return None
    has_indexer = False
    match table:
        case ast.Attribute(value, name) if (owner := file.largest(value)) and owner.kind in (
            "table",
            "column",
        ):
            if role_of(owner.package, name) == "index":
                table, has_indexer = value, True
    held = file.largest(table)
    return (
        (table, held) if held and (held.kind == "column" or (has_indexer and held.kind == "table")) else None
    )


def element_loop(file: SampledFile) -> Iterator[Found]:
    for loop, samples in file.blocks().items():
        if not isinstance(loop, LOOPS):
            continue
        body = file.syntax.body(loop)
        iterated = [each for iterable in iterables(loop) for each in _unwrapped(iterable)]
        found = [(each, held) for each in iterated if (held := _numbers(file, each)) and len(held.shape) == 1]
        found += (
            (node.value, held)
            for node in body
            if isinstance(node, ast.Subscript)
            and isinstance(node.ctx, ast.Load)
            and _varies(node.slice, loop)
            if (held := _numbers(file, node.value)) and held.kind == "array" and file.is_scalar(node)
        )
        computes = any(_is_arithmetic(file, node) for node in body)
        if (
            found
            and computes
            and not any(_is_array_work(file, node) for node in body if node not in iterated)
        ):
            array, held = max(found, key=lambda each: each[1].length)
            size = held._replace(shape=(_size(held),))
            yield file.pattern("element loop", loop, array, filter(file.is_interpreting, samples), size)


def _numbers(file: SampledFile, node: ast.expr) -> Outline | None:
    held = file.largest(node)
    return held if held and held.kind in ("array", "column") and held.items == "numbers" else None


def _is_arithmetic(file: SampledFile, node: Located) -> bool:
    """Whether this is arithmetic that could be vectorised. Only storing or looking up elements is fine."""
    match node:
        case ast.Compare(_, [ast.In() | ast.NotIn() | ast.Is() | ast.IsNot()]):
            return False
        case ast.AugAssign(_, _, ast.Constant()):  # counting
            return False
        case ast.Call(ast.Name("abs" | "min" | "max")) | ast.BinOp() | ast.AugAssign() | ast.Compare():
            return True
    return isinstance(node, ast.Call) and file.callee(node)[1] == "elementwise"


def _is_array_work(file: SampledFile, node: Located) -> bool:
    """Whether this uses an array as a whole, or a slice of one, which may be what takes the time."""
    held = file.largest(node) if isinstance(node, ast.expr) else None
    if not held or held.kind not in ("array", "column") or not held.shape:
        return False
    match parent := file.syntax.parent(node):
        case ast.Subscript(value) if value is node:
            return not file.is_scalar(parent)
        case ast.Call(ast.Name("len")) | ast.Attribute(_, "shape" | "size"):
            return False
    return not (isinstance(parent, ast.expr) and file.largest(parent))  # as in `column.values`


def growth(file: SampledFile) -> Iterator[Found]:
    for block, samples in file.blocks().items():
        assignments = [each for each in file.syntax.body(block) if isinstance(each, ast.Assign)]
        targets = [ast.unparse(target) for each in assignments for target in each.targets]
        for node in assignments if _repeats(block, samples) else ():
            target = node.targets[0]
            grown = _grown(file, node) if targets.count(ast.unparse(target)) == 1 else None
            if grown and len({_size(each) for each in file.held(grown[0])}) >= _MIN_SIZES:
                subject, package, costs = grown[0], grown[1], _growing(file, node, samples)
                yield file.pattern("growth", node, subject, costs, file.largest(subject), package)


def _grown(file: SampledFile, node: ast.Assign) -> tuple[ast.expr, str] | None:
    """What an assignment replaces with a longer copy, and the package that does it."""
    target, value = node.targets[0], node.value
    match target:
        case ast.Subscript(ast.Attribute(table, name)) if held := file.largest(table):
            if held.kind == "table" and role_of(held.package, name) == "index":
                return table, held.package
    while (
        isinstance(value, ast.Call)
        and isinstance(value.func, ast.Attribute)
        and file.callee(value)[1] != "join"
    ):
        value = value.func.value  # as in `concat(...).reset_index()`
    inputs: list[ast.expr] = []
    package = ""
    if isinstance(value, ast.Call) and file.callee(value)[1] == "join":
        package, inputs = file.callee(value)[0], [*value.args, getattr(value.func, "value", value.func)]
    elif (held := file.largest(target)) and held.kind == "sequence":
        match value:
            case ast.BinOp(left, ast.Add(), right):
                inputs = [left, right]
            case ast.List(items) | ast.Tuple(items):
                inputs = [each.value for each in items if isinstance(each, ast.Starred)]
    pieces = [piece for each in inputs for piece in getattr(each, "elts", [each])]
    return (target, package) if ast.unparse(target) in map(ast.unparse, pieces) else None


def _growing(file: SampledFile, node: ast.Assign, samples: list[Sample]) -> list[Sample]:
    if not isinstance(node.value, ast.Call) and (held := file.largest(node.targets[0])):
        return [each for each in samples if held.kind == "sequence" and file.is_at(each, node.value)]
    return [
        each
        for each in file.within(node)
        if each.node is node.targets[0]
        or (isinstance(each.node, ast.Call) and file.callee(each.node)[1] == "join")
    ]


def list_search(file: SampledFile) -> Iterator[Found]:
    for block, samples in file.blocks().items():
        searches = [each for node in file.syntax.body(block) if (each := _search(file, node))]
        if searches and _repeats(block, samples):
            node, sequence, held = max(searches, key=lambda each: each[2].length)
            is_plain = isinstance(node, ast.Compare) and held.kind == "sequence"
            costs = (each for each in samples if (file.is_at(each, node) if is_plain else each.node is node))
            yield file.pattern("list search", node, sequence, costs, held)


def _search(file: SampledFile, node: Located) -> tuple[Located, ast.expr, Outline] | None:
    match node:
        case ast.Compare(item, [ast.In() | ast.NotIn()], [sequence]) | ast.Call(
            ast.Attribute(sequence, "index" | "count" | "remove"), [item]
        ) if (held := file.largest(sequence)) and held.kind in ("sequence", "array"):
            pairs = [(resolve(item, each), resolve(sequence, each)) for each in file.looks(node)]
            early = [_is_at_front(sought, items) for sought, items in pairs if sought and items]
            counts = isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "count"
            return None if early and all(early) and not counts else (node, sequence, held)
    return None


def _is_at_front(sought: Outline, items: Outline) -> bool:
    return sought.kind == "scalar" and any(each is not None and each in items.first for each in sought.first)


def _repeats(block: Located, samples: list[Sample]) -> bool:
    return isinstance(block, LOOPS) or any(each.is_repeated for each in samples)


def _varies(index: ast.expr, block: Located) -> bool:
    """Whether an index can differ from one pass, or one call, to the next."""
    parameters = {each.arg for each in ast.walk(block) if isinstance(each, ast.arg)}
    return not names_in(index).isdisjoint(names_in(block, ast.Store) | parameters)


def _unwrapped(iterable: ast.expr) -> Iterator[ast.expr]:
    match iterable:
        case ast.Call(ast.Name(name), arguments) if name in _WRAPPERS:
            yield from (each for argument in arguments for each in _unwrapped(argument))
        case _:
            yield iterable


def _size(held: Outline) -> int:
    return math.prod(held.shape)
