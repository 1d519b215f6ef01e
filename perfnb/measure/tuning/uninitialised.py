"""Keeping ``empty`` arrays from holding the answer.

An allocator hands back the block that it was last given, which is the previous configuration's
output. A kernel that writes nothing to such an array would pass every check.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from typing import Any

from perfnb.collect.console import Method, shadow

_MAKERS = ("empty", "empty_like")
_M_PERTURB = -6
_NUMBER = 107  # it fits every type, and is an unlikely answer


@contextmanager
def dirty_memory() -> Iterator[None]:
    """Inside, ``empty`` and ``empty_like`` of NumPy, CuPy and PyTorch fill what they return."""
    active = [True]

    def filling(original: Method) -> Method:
        @wraps(original)
        def make(*args: Any, **kwargs: Any) -> Any:
            array = original(*args, **kwargs)
            if active:
                _fill(array)
            return array

        return make

    with ExitStack() as undo:
        for library in ("numpy", "cupy", "torch"):
            # Numba knows NumPy's functions by identity, and could not compile a stand-in.
            if library in sys.modules and not (library == "numpy" and "numba" in sys.modules):
                for name in _MAKERS:
                    shadow(undo, sys.modules[library], name, filling)
        _perturb(undo)
        try:
            yield
        finally:
            active.clear()  # something may have kept a stand-in


def _perturb(undo: ExitStack) -> None:
    """glibc can fill every block that it hands out, which also covers compiled code's own arrays."""
    if sys.platform == "linux" and "MALLOC_PERTURB_" not in os.environ:
        with suppress(AttributeError, OSError):
            _libc().mallopt(_M_PERTURB, _NUMBER)
            undo.callback(_libc().mallopt, _M_PERTURB, 0)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _fill(array: Any) -> None:
    with suppress(Exception):  # a type that holds no numbers
        if hasattr(array, "fill_"):
            array.data.fill_(_NUMBER)
        elif array.dtype.kind in "biufc":
            array.fill(_NUMBER)
