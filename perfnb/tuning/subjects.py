"""The code being tuned, whether a function or a cell: how a configuration reaches it, and its set-up."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from perfnb.equivalence.dataflow import Dataflow, loads
from perfnb.model.errors import UsageError
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.names import Names
from perfnb.sandbox.recorder import Recorder
from perfnb.sandbox.workload import Step, Workload, call_workload

_MAX_PARTS = 64


class Prepared(NamedTuple):
    timed: Workload
    made: dict[str, Any]
    """What the set-up made, by the names under which the user knows it."""


class Temporaries(NamedTuple):
    """Names that a cell assigns on the way to its result, and that rightly differ between configurations."""

    sizes: frozenset[str] = frozenset()
    """Worked out from the parameters by plain arithmetic, such as a grid's size."""
    looped: frozenset[str] = frozenset()
    """Assigned and used within one turn of a loop, such as a tile."""
    constants: frozenset[str] = frozenset()
    """Settings for the lines that follow, such as a step's length. That they agree shows nothing."""
    dependent: frozenset[str] = frozenset()
    """The parameters, and all that is worked out from them."""

    @classmethod
    def of(cls, statements: Sequence[ast.stmt], parameters: Collection[str]) -> Temporaries:
        """Find them from the syntax. A name that nothing else depends on is a result, not a temporary."""
        flow = Dataflow(statements)
        sizes = flow.sizes(parameters)
        steps = flow.feeding(sizes | flow.looped)
        constants = flow.constants(parameters).intersection(loads(*statements))
        return cls(
            frozenset(sizes & steps),
            frozenset(flow.looped & steps),
            frozenset(constants),
            frozenset(flow.dependents(parameters)),
        )


class FunctionSubject:
    """A tuned function. What its ``setup`` returns, unless that is ``None``, is its first argument."""

    temporaries = Temporaries()

    def __init__(
        self, function: Callable[..., Any], setup: Callable[..., Any] | None, *, takes_params: bool = True
    ) -> None:
        self._function, self._setup, self._takes_params = function, setup, takes_params
        self.timed = call_workload("the function", function)
        self.setup = call_workload("setup", setup) if setup else None
        self.awaits = any(part.rerun.awaits for part in (self.timed, self.setup) if part)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(FunctionSubject, takes_params=self._takes_params), (self._function, self._setup)

    def bind(self, params: Mapping[str, Any]) -> None:
        """A function is given its parameters when it is called."""

    def setup_steps(self, params: Mapping[str, Any]) -> tuple[Step, ...]:
        if self._setup is None or self.setup is None:
            return ()
        return (Step(partial(self._setup, **wanted(self._setup, params)), self.setup.rerun.awaits),)

    def prepared(self, params: Mapping[str, Any], made: Any) -> Prepared:
        arguments = () if made is None else (made,)
        keywords = params if self._takes_params else {}
        if self._setup:  # it may have used up some parameters
            keywords = wanted(self._function, params, skip=len(arguments))
        step = Step(partial(self._function, *arguments, **keywords), self.timed.rerun.awaits)
        return Prepared(replace(self.timed, first=(step,), rerun=step), _parts(made))


@dataclass(frozen=True)
class CellSubject:
    """A tuned cell, whose parameters are variables of the notebook."""

    timed: Workload
    setup: Workload | None
    temporaries: Temporaries

    @property
    def awaits(self) -> bool:
        return any(part.rerun.awaits for part in (self.timed, self.setup) if part)

    def bind(self, params: Mapping[str, Any]) -> None:
        self.timed.scopes[0].update(params)

    def setup_steps(self, params: Mapping[str, Any]) -> tuple[Step, ...]:
        return (self.setup.rerun,) if self.setup else ()

    def prepared(self, params: Mapping[str, Any], made: Any) -> Prepared:
        scope, names = self.timed.scopes[0], sorted(self.setup.names.bound if self.setup else ())
        return Prepared(self.timed, {name: scope[name] for name in names if name in scope})

    def __reduce__(self) -> tuple[Any, ...]:
        """For a worker: the code, and the variables that it reads.

        cloudpickle gives all the functions of one namespace one new namespace. An empty function
        leads to it, so that the cell and the notebook's functions still share their variables.
        """
        scope, parts = self.timed.scopes[0], [part for part in (self.timed, self.setup) if part]
        read = {
            name: scope[name]
            for part in parts
            for code in part.codes
            for name in mentions(code).loads
            if name in scope and name not in part.names.overwritten
        }
        anchor = FunctionType(_nothing.__code__, scope)
        packed = [
            (part.name, part.codes, part.has_value, part.names, part.statements, part.recorder)
            for part in parts
        ]
        return _unpacked, (anchor, read, packed, self.temporaries)


Subject = FunctionSubject | CellSubject


def wanted(function: Callable[..., Any], params: Mapping[str, Any], skip: int = 0) -> dict[str, Any]:
    """The parameters that a function has a place for, after its first ``skip`` arguments."""
    try:
        places = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return dict(params)  # a builtin that does not say
    if any(place.kind is place.VAR_KEYWORD for place in places):
        return dict(params)
    names = {place.name for place in places[skip:]}
    return {name: value for name, value in params.items() if name in names}


def check_accepts(what: str, function: object, /, **keywords: object) -> None:
    if not callable(function):
        raise UsageError(f"{what} must be a function to call, not {type(function).__name__}")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(**keywords)
    except TypeError as error:
        shown = ", ".join(f"{name}=..." for name in keywords)
        raise UsageError(f"{what} cannot be called with ({shown}): {error}") from None


def _parts(made: Any) -> dict[str, Any]:
    """Split what a set-up returned into named parts, so that an output is compared on its own."""
    parts: dict[str, Any] = {}
    if isinstance(made, SimpleNamespace) or hasattr(type(made), "__dataclass_fields__"):
        parts = {
            name: getattr(made, name) for name in getattr(made, "__dataclass_fields__", None) or vars(made)
        }
    elif isinstance(made, dict) and all(isinstance(key, str) for key in made):
        parts = dict(made)
    elif isinstance(made, tuple):
        names = getattr(made, "_fields", None) or [f"setup()[{index}]" for index in range(len(made))]
        parts = dict(zip(names, made, strict=True))
    return (parts if len(parts) <= _MAX_PARTS else {}) | ({} if made is None else {"setup()": made})


def _nothing() -> None:
    pass


def _unpacked(
    anchor: FunctionType,
    read: dict[str, Any],
    packed: list[tuple[str, tuple[CodeType, ...], bool, Names, tuple[ast.stmt, ...], Recorder]],
    temporaries: Temporaries,
) -> CellSubject:
    scope = anchor.__globals__
    scope.update(read)
    parts = []
    for name, codes, has_value, names, statements, recorder in packed:
        *first, whole = (
            Step(FunctionType(code, scope), bool(code.co_flags & inspect.CO_COROUTINE)) for code in codes
        )
        parts.append(
            Workload(name, None, tuple(first), whole, has_value, codes, (scope,), names, statements, recorder)
        )
    return CellSubject(parts[0], parts[1] if len(parts) > 1 else None, temporaries)
