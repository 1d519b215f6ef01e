"""Making a failing cell's traceback start at the user's line."""

import sys
from typing import Any


def show_plainly(shell: Any, error: BaseException) -> None:
    """When IPython reports this error, leave out the frames that it passes on its way out of the magic.

    The exception itself is raised as it is, so that runners, ``%debug`` and handlers see the real one.
    """
    traceback, own = error.__traceback__, vars(shell).get("showtraceback")
    original = shell.showtraceback

    def put_back(*_: object) -> None:
        if vars(shell).get("showtraceback") is showtraceback:
            setattr(shell, "showtraceback", own) if own else delattr(shell, "showtraceback")
            shell.events.unregister("post_execute", put_back)

    def showtraceback(*args: Any, **kwargs: Any) -> Any:
        put_back()
        if sys.exception() is error and not args:
            error.__traceback__ = traceback
            kwargs |= {"exc_tuple": (type(error), error, traceback), "tb_offset": 0}
        return original(*args, **kwargs)

    shell.showtraceback = showtraceback
    shell.events.register("post_execute", put_back)  # in case something catches the error first


def is_shown_plainly(shell: Any) -> bool:
    """Whether ``show_plainly`` is waiting for IPython to report an error."""
    return getattr(shell.showtraceback, "__module__", None) == __name__
