"""What a cell's statements do with names, read from their syntax."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Names(NamedTuple):
    bound: frozenset[str] = frozenset()
    """Every name that the statements may bind or delete."""
    assigned: frozenset[str] = frozenset()
    """The names that may hold a result: not loop variables, imports, definitions or `_` names."""
    overwritten: frozenset[str] = frozenset()
    """The names that are certain to be bound before anything reads them."""
    resized: frozenset[str] = frozenset()
    """The names on which ``.resize(...)`` is called."""


def analyse(statements: Sequence[ast.stmt]) -> Names:
    nodes = [node for statement in statements for node in _own_nodes(statement)]
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    looping = _stores(node.target for node in nodes if isinstance(node, ast.For | ast.AsyncFor))
    bound = stored | {name for node in nodes for name in _defined(node)}
    read_first: set[str] = set()
    _scan(statements, set(), read_first)
    return Names(
        bound=frozenset(bound),
        assigned=frozenset(name for name in stored - looping if not name.startswith("_")),
        overwritten=frozenset(bound - read_first),
        resized=frozenset(
            node.value.id
            for node in nodes
            if isinstance(node, ast.Attribute) and node.attr == "resize" and isinstance(node.value, ast.Name)
        ),
    )


def certainly_bound(statements: Sequence[ast.stmt]) -> set[str]:
    """The names that the statements bind on every path."""
    certain: set[str] = set()
    _scan(statements, certain, set())
    return certain


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run at the cell's own scope."""
    yield node
    if isinstance(node, _COMPREHENSIONS):
        yield from (inner.target for inner in ast.walk(node) if isinstance(inner, ast.NamedExpr))
    elif not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _own_nodes(child)


def _defined(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    name = getattr(node, "name", None)  # def, class, `except ... as` and match patterns
    return [name] if isinstance(name, str) and not isinstance(node, ast.alias) else []


def _stores(targets: Iterable[ast.AST | None]) -> set[str]:
    nodes = (node for target in targets if target for node in _own_nodes(target))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _reads(tree: ast.AST) -> set[str]:
    nodes = list(ast.walk(tree))
    updated = _stores(node.target for node in nodes if isinstance(node, ast.AugAssign))
    return updated | {n.id for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)}


def _scan(statements: Sequence[ast.stmt], certain: set[str], read_first: set[str]) -> None:
    """Follow the statements in order. ``certain`` holds the names that are bound by now on every path."""
    for statement in statements:
        if isinstance(statement, ast.For | ast.AsyncFor):
            read_first |= (_reads(statement.iter) | _reads(statement.target)) - certain
            _scan(statement.body, certain | _stores([statement.target]), read_first)
            _scan(statement.orelse, set(certain), read_first)
        elif isinstance(statement, ast.While | ast.If):
            read_first |= _reads(statement.test) - certain
            _scan(statement.body, set(certain), read_first)
            _scan(statement.orelse, set(certain), read_first)
        elif isinstance(statement, ast.With | ast.AsyncWith):
            for item in statement.items:
                read_first |= _reads(item) - certain
                certain |= _stores([item.optional_vars])
            _scan(statement.body, certain, read_first)
        else:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) and not statement.decorator_list:
                certain.add(statement.name)  # it may call itself
            read_first |= _reads(statement) - certain
            _bind(statement, certain)


def _bind(statement: ast.stmt, certain: set[str]) -> None:
    if isinstance(statement, ast.Assign):
        certain |= _stores(statement.targets)
    elif isinstance(statement, ast.AnnAssign) and statement.value:
        certain |= _stores([statement.target])
    else:
        certain.update(_defined(statement))
