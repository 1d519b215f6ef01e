"""Replacing a method for a while."""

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
