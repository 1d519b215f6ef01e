"""Copies of a function at other addresses.

Where bytecode and its tables happen to lie in memory can change its speed: two compilations of one
loop differed by up to 6% for as long as they lived, which a paired test rightly calls significant.
Drawing each sample from several copies turns that luck into noise.
"""

from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any


def relocated(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function with its own bytecode and tables. What it calls stays where it is."""
    if type(function) is partial:
        return partial(relocated(function.func), *function.args, **function.keywords)
    if isinstance(function, MethodType):
        return MethodType(relocated(function.__func__), function.__self__)
    if not isinstance(function, FunctionType):
        return function
    code = _copy(function.__code__)
    twin = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _copy(code: CodeType) -> CodeType:
    constants = tuple(_copy(item) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.replace(co_consts=constants, co_names=(*code.co_names,))
