"""A piece of code to be checked: part of a cell, or a function."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from perfnb.model.errors import UsageError
from perfnb.model.measurement import Source
from perfnb.sandbox.names import Names
from perfnb.sandbox.recorder import Recorder
from perfnb.sandbox.walk import Walk


class Step(NamedTuple):
    call: Callable[[], Any]
    awaits: bool


@dataclass(frozen=True)
class Workload:
    name: str
    source: Source | None
    first: tuple[Step, ...]
    """The steps of the real run. The last step's result is its value, if it ``has_value``."""
    rerun: Step
    has_value: bool
    codes: tuple[CodeType, ...]
    """The code whose line numbers the report shows."""
    scopes: tuple[dict[str, Any], ...] = ()
    """A cell's namespaces. A function has none: it carries its own."""
    names: Names = field(default_factory=Names)
    statements: tuple[ast.stmt, ...] = ()
    """A cell's syntax."""
    recorder: Recorder = field(default_factory=Recorder)
    """Keeps what the ``first`` steps show."""

    def add_to(self, walk: Walk) -> None:
        if not self.scopes:
            walk.add_callable(self.rerun.call)
        for scope in self.scopes:
            for code in self.codes:
                walk.add_code(code, scope, self.names.overwritten)


def function_workload(name: str, function: Callable[[], Any]) -> Workload:
    if not callable(function):
        raise UsageError(f"{name!r} must be a function to call, not {type(function).__name__}; use a lambda")
    _check_takes_no_arguments(name, function)
    return call_workload(name, function)


def call_workload(name: str, function: Callable[..., Any]) -> Workload:
    """Make a workload of a function whose arguments have already been checked, or will be supplied later."""
    inner = underlying(function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(
            f"{name!r} is a generator function, so calling it does no work; use lambda: list(f())"
        )
    step = Step(function, inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inner))
    codes = (inner.__code__,) if isinstance(inner, FunctionType) else ()
    return Workload(name, source_of(codes[0]) if codes else None, (step,), step, True, codes)


def source_of(code: CodeType) -> Source | None:
    try:
        lines, first = inspect.getsourcelines(code)
    except (OSError, TypeError, SyntaxError):
        return None
    return Source.of("".join(lines).rstrip("\n"), max(1, first))


def underlying(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    if not inspect.isroutine(function) and not isinstance(function, type):
        function = getattr(function, "__wrapped__", type(function).__call__)
    return inspect.unwrap(getattr(function, "__func__", function))


def _check_takes_no_arguments(name: str, function: Callable[..., Any]) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return  # a builtin that does not say
    try:
        signature.bind()
    except TypeError as error:
        raise UsageError(f"{name!r} is called with no arguments ({error}); use a lambda or partial") from None
