"""Compiling part of a cell so that it runs as IPython would run it: at module scope."""

import ast
import inspect
from collections.abc import Iterable
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from perfnb.equivalence.shown import showing
from perfnb.ipython.cells import Part
from perfnb.model.errors import UsageError, suggest
from perfnb.model.options import Options
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.names import analyse
from perfnb.sandbox.recorder import Recorder
from perfnb.sandbox.workload import Step, Workload


def compile_part(
    shell: Any,
    filename: str,
    part: Part,
    name: str,
    local_ns: dict[str, Any],
    *,
    visible: bool = False,
    compared: bool = False,
) -> Workload:
    """Compile one part of a cell into a workload.

    A ``visible`` part follows the shell's setting for which expressions to show. One that is ``compared``
    with others records what its real run prints and previews.
    """
    statements = part.statements
    interactivity = shell.ast_node_interactivity if visible else "last_expr"
    last = statements[-1] if statements else None
    value = last.value if isinstance(last, ast.Expr) else None
    body = statements[:-1] if value else statements
    trees: list[tuple[ast.mod, str]] = [
        (ast.Interactive(body), "single") if interactivity == "all" and body else (_module(body), "exec")
    ]
    if value:
        trees.append((ast.Expression(value), "eval"))
    elif interactivity == "last_expr_or_assign" and (target := _assigned_name(last)):
        show = ast.Expr(ast.Name(target.id, ast.Load()))
        trees.append(
            (ast.fix_missing_locations(ast.Interactive([ast.copy_location(show, target)])), "single")
        )
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if shell.autoawait else 0
    recorder = Recorder(showing(statements).recorded() if compared else ())
    with shell.compile.extra_flags(flags):
        first = [
            recorder.attached(shell.compile(recorder.instrumented(tree), filename, mode))
            for tree, mode in trees
        ]
        whole = shell.compile(_module(statements), filename, "exec")
    is_embedded = local_ns is shell.user_ns and local_ns is not shell.user_global_ns
    scopes = (local_ns, shell.user_global_ns) if is_embedded else (local_ns,)
    return Workload(
        name=name,
        source=part.source,
        first=tuple(_step(code, scopes) for code in first),
        rerun=_step(whole, scopes),
        has_value=value is not None,
        codes=(*first, whole),
        scopes=scopes,
        names=analyse(statements),
        statements=tuple(statements),
        recorder=recorder,
    )


def check_compared_names(
    options: Options, parts: Iterable[Workload | None], local_ns: dict[str, Any]
) -> None:
    codes = [code for part in parts if part for code in part.codes]
    known = {*local_ns, *(name for code in codes for name in mentions(code).stores)}
    for name in options.compare:
        if name not in known:
            raise UsageError(f"--compare {name}: the cell sets no such variable{suggest(name, known)}")


def _module(statements: list[ast.stmt]) -> ast.Module:
    return ast.Module(statements, [])


def _assigned_name(statement: ast.stmt | None) -> ast.Name | None:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    is_assignment = isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign)
    return targets[0] if is_assignment and len(targets) == 1 and isinstance(targets[0], ast.Name) else None


def _step(code: CodeType, scopes: tuple[dict[str, Any], ...]) -> Step:
    awaits = bool(code.co_flags & inspect.CO_COROUTINE)
    if len(scopes) == 1:
        # Called as a function, module code still runs at module scope, and for a third of exec's cost.
        return Step(FunctionType(code, scopes[0]), awaits)
    return Step(partial(eval, code, scopes[1], scopes[0]), awaits)
