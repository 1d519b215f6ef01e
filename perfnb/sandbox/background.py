"""Finding what can run while a check does: threads, event loops, signal handlers and finalizers."""

import gc
import signal
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from inspect import CO_OPTIMIZED
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

from perfnb.collect.frame_locals import local_variables
from perfnb.collect.threads import is_plumbing_module, user_frames
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.origin import is_users_class, is_users_namespace

_SIGNALS = tuple(map(int, signal.valid_signals()))
_POOL_SET_UP = ("initializer", "initargs")  # a pool keeps these, and has used them already


def thread_frames() -> list[FrameType]:
    """The frames of the other threads. For the main thread, which holds a whole program, only the user's."""
    main = threading.main_thread().ident
    return [
        frame
        for ident, top in user_frames().items()
        for frame in _stack(top)
        if ident != main or is_users_namespace(frame.f_globals)
    ]


def local_values(frame: FrameType) -> list[Any]:
    variables = local_variables(frame) if frame.f_code.co_flags & CO_OPTIMIZED else frame.f_locals
    if variables is frame.f_globals:
        return []
    skipped = _POOL_SET_UP if is_plumbing_module(str(frame.f_globals.get("__name__"))) else ()
    return [value for name, value in list(variables.items()) if name not in skipped]


def loop_work() -> list[Any]:
    """This thread's event loop, with its work. Other loops are in their threads' frames."""
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or (loop := asyncio._get_running_loop()) is None:
        return []
    return [loop, *asyncio.all_tasks(loop)]


def current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    return asyncio.current_task() if asyncio and asyncio._get_running_loop() else None


def signal_handlers() -> list[Any]:
    handlers = filter(callable, map(sys.modules["_signal"].getsignal, _SIGNALS))  # `signal` adds slow enums
    return [handler for handler in map(_behind_shields, handlers) if _is_users_callback(handler)]


def interpreter_callbacks(variables: Iterable[Any]) -> list[Any]:
    """The user's callbacks for collections, finalizers, tracing, and weak references in ``variables``."""
    found = [*gc.callbacks, sys.gettrace(), sys.getprofile()]
    found += (value.__callback__ for value in variables if issubclass(type(value), weakref.ref))
    finalizers = list(vars(weakref.finalize)["_registry"].values())
    arguments = [(each.func, each.args, each.kwargs) for each in finalizers if _is_users_callback(each.func)]
    return [*filter(_is_users_callback, found), *arguments]


def run_pending_finalizers(variables: Iterable[Any]) -> None:
    """Collect garbage now if the notebook has finalisers, so that they do not run during a rerun."""
    for value in variables:
        cls = type(value)
        if cls is ModuleType:
            is_sign = value is weakref
        elif issubclass(cls, type):
            is_sign = value is weakref.ref or ("__del__" in vars(value) and is_users_class(value))
        else:
            is_sign = value is weakref.proxy
        if is_sign:
            gc.collect()
            return


def _behind_shields(handler: Any) -> Any:
    while isinstance(shield := getattr(handler, "__self__", None), Shield):
        handler = shield._previous
    return handler


def _is_users_callback(function: Any) -> bool:
    """Whether it is the user's code, or may be a library's that is bound to the user's data."""
    cls = type(function)
    if cls is FunctionType:
        return is_users_namespace(function.__globals__)
    if cls in (BuiltinFunctionType, MethodWrapperType):
        return not isinstance(function.__self__, ModuleType | type | None)
    if cls is MethodType:
        return _is_users_callback(function.__func__) or is_users_class(type(function.__self__))
    if issubclass(cls, partial):
        return any(map(_is_users_callback, (function.func, *function.args)))
    return function is not None and is_users_class(cls)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
