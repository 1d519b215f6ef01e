"""Finding and wrapping the methods through which Python code writes to the user's screen."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress


def console_outlets() -> Iterator[tuple[object, str]]:
    """The objects and methods that write to the screen.

    Loggers keep the streams, so ``sys.stdout`` is not all.
    """
    streams = {id(stream): stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)}
    for stream in streams.values():
        yield from ((stream, method) for method in ("write", "writelines", "flush"))
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    if shell:
        yield from ((shell.display_pub, method) for method in ("publish", "clear_output"))


def console_state() -> dict[str, tuple[object, ...]]:
    """A token for each standard stream, which changes if code closes or replaces the stream."""
    streams = {"input": "stdin", "output": "stdout", "error": "stderr"}
    return {
        f"standard {word}": (_file_at(fd), _Stream(getattr(sys, name)), _Stream(getattr(sys, f"__{name}__")))
        for fd, (word, name) in enumerate(streams.items())
    }


class _Stream:
    """A stream wrapped to compare by identity, since a stream may be any object."""

    def __init__(self, stream: object) -> None:
        self._stream, self._closed = stream, True
        with suppress(Exception):  # a detached one raises
            self._closed = getattr(stream, "closed", False) is True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Stream) and other._stream is self._stream and other._closed == self._closed


def is_standard(fd: int) -> bool:
    """Whether a descriptor is still a standard stream. A file that reuses its number is not inheritable."""
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False


def _file_at(fd: int) -> tuple[int, int] | None:
    with suppress(OSError):
        if is_standard(fd):
            status = os.fstat(fd)
            return status.st_dev, status.st_ino
    return None
