"""Keeping ``empty`` arrays from holding the answer.

An allocator hands back the block that it was last given, which is the previous configuration's
output. A kernel that writes nothing to such an array would pass every check.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from typing import Any, NamedTuple

from perfnb.state.patching import Method, shadow

_MAKERS = ("empty", "empty_like")
_M_PERTURB = -6
_NUMBER = 107  # it fits every type, and is an unlikely answer


class _Stream(NamedTuple):
    is_capturing: bool
    wait: Callable[[], object]


class _BeforeNumba:
    """Numba, if first imported beside a stand-in, would never know the real ``numpy.empty``."""

    def __init__(self, stand_ins: ExitStack) -> None:
        self._stand_ins = stand_ins

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "numba":
            self._stand_ins.close()

    def remove(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]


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
        numpys = undo.enter_context(ExitStack())
        sys.meta_path.insert(0, watch := _BeforeNumba(numpys))
        undo.callback(watch.remove)
        for library in ("numpy", "cupy", "torch"):
            # Numba knows NumPy's functions by identity, and could not compile a stand-in.
            if library in sys.modules and not (library == "numpy" and "numba" in sys.modules):
                for name in _MAKERS:
                    shadow(numpys if library == "numpy" else undo, sys.modules[library], name, filling)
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
        stream = _stream_of(array)
        if stream and stream.is_capturing:
            return  # the fill would become part of a CUDA graph, and be timed with it
        if hasattr(array, "fill_"):
            array.data.fill_(_NUMBER)
        elif array.dtype.kind in "biufc":
            array.fill(_NUMBER)
        if stream:
            stream.wait()  # or it might land on top of what a kernel on another stream has written


def _stream_of(array: Any) -> _Stream | None:
    """The one on which a fill of this array would be queued."""
    if getattr(array, "is_cuda", False):
        cuda = sys.modules["torch"].cuda
        return _Stream(cuda.is_current_stream_capturing(), cuda.current_stream(array.device).synchronize)
    if type(array).__module__ == "cupy":
        stream = sys.modules["cupy"].cuda.get_current_stream()
        return _Stream(stream.is_capturing(), stream.synchronize)
    return None
