"""Replacing a method for a while."""

import ctypes
import gc
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from types import CodeType, FunctionType
from typing import Any

Method = Callable[..., Any]
_type_modified = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))


def shadow(undo: ExitStack, owner: object, name: str, wrap: Callable[[Method], Method]) -> None:
    """Replace a method of one object with ``wrap(method)``, until ``undo`` closes."""
    try:
        own = vars(owner).get(name)
        setattr(owner, name, wrap(getattr(owner, name)))
    except (AttributeError, TypeError):
        return  # no such method, or an object that takes no attributes

    @undo.callback
    def put_back() -> None:
        with suppress(AttributeError):
            setattr(owner, name, own) if own is not None else delattr(owner, name)


def override(undo: ExitStack, cls: type, name: str, wrap: Callable[[Any], Any]) -> None:
    """Replace what a class defines under this name, until ``undo`` closes. It works on native classes too."""
    if (original := vars(cls).get(name)) is not None:
        undo.callback(_define, cls, name, original)
        _define(cls, name, wrap(original))


def _define(cls: type, name: str, value: object) -> None:
    try:
        setattr(cls, name, value)
    except TypeError:  # an immutable class, whose dict is behind a read-only view
        (namespace,) = gc.get_referents(vars(cls))
        namespace[name] = value
        _type_modified(cls)  # with no call before it, after which an interrupt could leave a stale cache


def intercept(undo: ExitStack, function: FunctionType, wrap: Callable[[Method], Method]) -> None:
    """Send every call of a plain function to ``wrap(function)``, whatever name it is called by."""
    code = function.__code__
    original = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    original.__kwdefaults__ = function.__kwdefaults__
    relay, target = _relay(len(code.co_freevars)), wrap(original)
    undo.callback(setattr, function, "__code__", code)
    function.__code__ = relay.replace(
        co_consts=tuple(target if each is ... else each for each in relay.co_consts),
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_filename=code.co_filename,
        co_firstlineno=code.co_firstlineno,
    )


@cache
def _relay(cells: int) -> CodeType:
    """Code that calls its constant ``...``. A function takes only code with as many cells as it has."""
    names = "".join(f"cell{index}, " for index in range(cells))
    source = f"lambda {names}: lambda *args, **kwargs: (..., {names})[0].__call__(*args, **kwargs)"
    code: CodeType = eval(source.replace("(..., )[0]", "(...)"))(*range(cells)).__code__
    return code
