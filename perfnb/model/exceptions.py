"""Describing an exception from the user's code for a record, by its type and line."""

import os
from pathlib import Path
from traceback import walk_tb

from perfnb.model.live_text import live_only, shortened

_OWN_FOLDER = str(Path(__file__).parents[1]) + os.sep


def described(error: BaseException) -> str:
    """Describe an exception, as in "KeyError (line 3)".

    The message, which may quote data, is added on the live card alone.
    """
    try:
        message = str(error)
    except Exception:  # a user's __str__ may raise
        message = ""
    return exception_text(type(error).__name__, message, _users_line(error))


def exception_text(type_name: str, message: str, line: int | None) -> str:
    message = shortened(message)
    return type_name + live_only(f": {message}" if message else "") + (f" (line {line})" if line else "")


def _users_line(error: BaseException) -> int | None:
    """The line of the outermost frame that is not a library's, which is that of the cell or function."""
    libraries = (_OWN_FOLDER, os.path.dirname(os.__file__) + os.sep, "<frozen ")
    for frame, line in walk_tb(error.__traceback__):
        path = frame.f_code.co_filename
        if not path.startswith(libraries) and {"site-packages", "dist-packages"}.isdisjoint(
            path.split(os.sep)
        ):
            return line
    return None
