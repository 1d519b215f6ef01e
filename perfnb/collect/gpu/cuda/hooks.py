"""Wrappers on the CuPy calls that copy or wait. They know the source line and the buffer."""

import functools
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from perfnb.model.gpu import Direction
from perfnb.state.patching import Method, shadow

MAX_CALLS = 1_000_000


class Copy(NamedTuple):
    direction: Direction
    bytes: int
    device: int
    buffer: str
    offset: int | None
    """``None`` for a strided view, whose elements are no single range."""


class HookedCall(NamedTuple):
    name: str
    threads: tuple[int, int]
    """The calling thread under both of the ids that CUPTI may use for it."""
    start: int
    end: int
    line: int | None
    copy: Copy | None
    """``None`` for a wait."""


class CupyHooks:
    def __init__(self, line_of: Callable[[], int | None], clock: Callable[[], int]) -> None:
        self.calls: list[HookedCall] = []
        """In the order in which they returned. One that raised is left out."""
        self.overflowed = False
        self._line_of, self._clock = line_of, clock
        self._live = False

    def install(self, cupy: Any, undo: ExitStack) -> None:
        """Hook this module until ``undo`` closes."""

        def copied(direction: Direction) -> Callable[..., Copy | None]:
            return lambda result, array, *_, **__: _describe(array, direction)

        def uploaded(result: Any, obj: Any, *_: Any, **__: Any) -> Copy | None:
            return None if _is_on_device(obj, cupy) else _describe(result, "h2d")

        self._live = True
        undo.callback(setattr, self, "_live", False)  # the cell may have kept a wrapper: `get = a.get`
        # float(), item(), tolist(), repr(), asnumpy() and pickling all go through get().
        shadow(undo, cupy.ndarray, "get", self._wrapper("cupy.ndarray.get", copied("d2h")))
        shadow(undo, cupy.ndarray, "set", self._wrapper("cupy.ndarray.set", copied("h2d")))
        # array(), asarray() and asanyarray() look this up on each call, however they were imported.
        shadow(undo, cupy._core, "array", self._wrapper("cupy.array", uploaded))
        for owner in (cupy.cuda.Stream, cupy.cuda.ExternalStream, cupy.cuda.Event):
            shadow(undo, owner, "synchronize", self._wrapper(f"cupy.cuda.{owner.__name__}.synchronize"))
        for name in ("deviceSynchronize", "streamSynchronize", "eventSynchronize"):
            shadow(undo, cupy.cuda.runtime, name, self._wrapper(f"cupy.cuda.runtime.{name}"))

    def _wrapper(
        self, name: str, describe: Callable[..., Copy | None] | None = None
    ) -> Callable[[Method], Method]:
        def wrap(method: Method) -> Method:
            @functools.wraps(method)
            def hooked(*args: Any, **kwargs: Any) -> Any:
                if not self._live:
                    return method(*args, **kwargs)
                start = self._clock()
                result = method(*args, **kwargs)
                end = self._clock()
                with suppress(Exception):  # the cell must not fail over our bookkeeping
                    copy = describe(result, *args, **kwargs) if describe else None
                    if copy or not describe:
                        self._add(HookedCall(name, thread_ids(), start, end, self._line_of(), copy))
                return result

            return hooked

        return wrap

    def _add(self, call: HookedCall) -> None:
        if len(self.calls) < MAX_CALLS:
            self.calls.append(call)
        else:
            self.overflowed = True


def thread_ids() -> tuple[int, int]:
    """CUPTI keeps 32 bits of ``pthread_self``, or the kernel's id once a profiler has asked for that."""
    thread = threading.current_thread()  # its native id is cached; get_native_id() is a system call
    return threading.get_ident() & 0xFFFF_FFFF, thread.native_id or 0


def _describe(array: Any, direction: Direction) -> Copy | None:
    if not array.nbytes:
        return None
    pointer = array.data
    whole = array.flags.c_contiguous or array.flags.f_contiguous
    offset = pointer.ptr - pointer.mem.ptr if whole else None
    return Copy(direction, array.nbytes, pointer.device_id, f"{pointer.mem.ptr:#x}", offset)


def _is_on_device(source: Any, cupy: Any) -> bool:
    while isinstance(source, list | tuple) and source:  # CuPy takes no mixture, so one element tells
        source = source[0]
    return isinstance(source, cupy.ndarray) or any(
        hasattr(source, name) for name in ("__cupy_get_ndarray__", "__cuda_array_interface__")
    )
