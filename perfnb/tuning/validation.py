"""The user's own test of a result."""

from __future__ import annotations

import dis
import gc
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from perfnb.model.errors import UsageError
from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason
from perfnb.model.tuning import TrialStatus
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.caches import with_callees
from perfnb.sandbox.workload import underlying


class CheckResult(NamedTuple):
    status: TrialStatus
    reason: Reason | None = None
    """Why it is not "ok"."""


class Validator:
    """Calls the user's test as ``function()``, ``function(result)`` or ``function(result, expected)``."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise UsageError(f"validate must be a plain function, not {type(function).__name__}")
        self.function = function
        self.arguments = _count_arguments(function)

    def reads(self, value: object) -> bool:
        """Whether the test, or a function that it calls, names this object."""
        for function in with_callees(underlying(self.function), set()):
            named = (function.__globals__.get(name) for name in mentions(function.__code__).loads)
            if any(each is value for each in (*named, *gc.get_referents(*function.__closure__ or ()))):
                return True
        return False

    def judge(self, result: Any, expected: Any) -> CheckResult:
        try:
            answer = self.function(*(result, expected)[: self.arguments])
            if answer is None:
                silent = CheckResult("unchecked", Reason(Kind.VALIDATOR_RETURNED_NONE))
                return CheckResult("ok") if _asserts(self.function) else silent
            if (accepted := _truth(answer)) is None:
                return CheckResult("unchecked", Reason(Kind.VALIDATOR_RETURNED_OTHER, detail=_kind(answer)))
            return CheckResult("ok") if accepted else CheckResult("wrong", Reason(Kind.VALIDATOR_REFUSED))
        except AssertionError as error:
            return CheckResult("wrong", Reason(Kind.VALIDATOR_ASSERTED, detail=described(error)))
        except Exception as error:
            return CheckResult("error", Reason(Kind.VALIDATOR_RAISED, detail=described(error)))


def _asserts(function: Callable[..., Any]) -> bool:
    """Whether ``None`` is its way to say yes, and not a forgotten ``return``."""
    plain = underlying(function)
    if (code := getattr(plain, "__code__", None)) is None:
        return False
    if any("assert" in name for name in (code.co_name, *code.co_names, *code.co_freevars)):
        return True
    if code.co_name == "<lambda>":  # it returns what it calls, as in --validate check(out)
        called = (plain.__globals__.get(name) for name in code.co_names[:1])
        return any(
            isinstance(each, FunctionType) and each.__name__ != "<lambda>" and _asserts(each)
            for each in called
        )
    return any(step.opname == "RAISE_VARARGS" for step in dis.get_instructions(code))


def _truth(answer: Any) -> bool | None:
    """Read an answer of bools, or return ``None``. ``0.3`` and ``(False, "why")`` must not pass as true."""
    if isinstance(answer, bool):
        return answer
    if isinstance(answer, list | tuple):
        parts = list(map(_truth, answer))
        return all(parts) if parts and None not in parts else None
    answer = answer.to_numpy() if hasattr(answer, "to_numpy") else answer
    is_bools = "bool" in str(getattr(answer, "dtype", "")) and 0 not in answer.shape
    return bool(answer.all()) if is_bools else None


def _kind(answer: Any) -> str:
    shape = tuple(getattr(answer, "shape", ()))
    return f"an object of type {type(answer).__name__}" + f" and shape {shape}" * bool(shape)


def _count_arguments(function: Callable[..., Any]) -> int:
    try:
        places = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return 1
    positional = [place for place in places if place.kind <= place.POSITIONAL_OR_KEYWORD]
    needed = sum(place.default is place.empty for place in positional)
    if needed > 2:
        raise UsageError("validate takes (result), (result, expected) or no arguments")
    return needed or int(any(place.kind is place.VAR_POSITIONAL for place in places))
