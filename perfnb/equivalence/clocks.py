"""Finding clock readings in a cell's syntax. They differ in every run, so they are not results."""

import ast
from collections.abc import Collection, Sequence

from perfnb.equivalence.dataflow import called_name, nodes

CLOCKS = frozenset(
    f"{clock}{unit}"
    for clock in ("time", "perf_counter", "monotonic", "process_time", "thread_time")
    for unit in ("", "_ns")
) | {"default_timer", "timer", "now", "utcnow"}
_CLOCK_OWNERS = frozenset(("time", "timeit", "datetime", "Timestamp", "loop"))


def timings(statements: Sequence[ast.stmt]) -> set[str]:
    """The names that hold only readings of a clock, or durations and rates worked out from them."""
    found: set[str] = set()
    for node in nodes(*statements):
        match node:
            case (
                ast.Assign([ast.Name(name)], value)
                | ast.AugAssign(ast.Name(name), _, value)
                | ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [value]))
            ):
                found.add(name) if is_timing(value, found) else found.discard(name)
    return found


def is_timing(node: ast.AST, known: Collection[str]) -> bool:
    """Whether an expression is a timing. ``known`` are the names that hold timings."""
    match node:
        case ast.Name(name):
            return name in known
        case ast.BinOp(ast.Call() as call, ast.Sub(), ast.Name()) if _reads_clock(call):
            return True  # the start may have been read in the set-up
        case ast.BinOp(left, ast.Mult() | ast.Div() | ast.FloorDiv(), right):
            return is_timing(left, known) or is_timing(right, known)
        case ast.BinOp(left, _, right):
            return _only_timings([left, right], known)
        case ast.JoinedStr(parts):
            return _only_timings(parts, known)
        case ast.FormattedValue(value) | ast.Attribute(value, "seconds" | "microseconds"):
            return is_timing(value, known)
        case ast.Call(ast.Attribute(value), []) if is_timing(value, known):
            return True
        case ast.Call(function, arguments):
            is_plain = isinstance(function, ast.Name) and function.id in ("round", "int", "float", "str")
            is_summary = called_name(node) in ("sum", "min", "max", "mean", "median")
            return _reads_clock(node) or ((is_plain or is_summary) and _only_timings(arguments, known))
    return False


def _only_timings(parts: Sequence[ast.AST], known: Collection[str]) -> bool:
    varying = [part for part in parts if not isinstance(part, ast.Constant)]
    return bool(varying) and all(is_timing(part, known) for part in varying)


def _reads_clock(call: ast.Call) -> bool:
    if call.args or called_name(call) not in CLOCKS:
        return False
    owner = getattr(call.func, "value", None)  # `stamp.time()` reads no clock
    is_owned = owner is None or (getattr(owner, "id", None) or getattr(owner, "attr", None)) in _CLOCK_OWNERS
    return is_owned or called_name(call) != "time"
