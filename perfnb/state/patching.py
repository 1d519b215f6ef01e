"""Replacing a method for a while."""

import ctypes
import gc
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

Method = Callable[..., Any]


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
        ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))(cls)
