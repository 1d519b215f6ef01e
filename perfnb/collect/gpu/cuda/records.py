"""CUPTI's activity records, read from their bytes. The offsets are the same in CUDA 12 and 13."""

import ctypes
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from perfnb.model.gpu import Direction, HostMemory, Kind, Launch

MEMCPY, MEMSET, DRIVER, RUNTIME, CONCURRENT_KERNEL = 1, 2, 4, 5, 10
MEMCPY2, SYNCHRONIZATION, MEMORY2 = 22, 38, 49
# Not KERNEL (3), which runs kernels one at a time.
KINDS = (MEMCPY, MEMSET, DRIVER, RUNTIME, CONCURRENT_KERNEL, MEMCPY2, SYNCHRONIZATION, MEMORY2)

_KIND = struct.Struct("=I").unpack_from
_MEMCPY = struct.Struct("=4x3Bx3Q4I").unpack_from
_PEER_MEMCPY = struct.Struct("=8x3Q3I16xI").unpack_from
_MEMSET = struct.Struct("=8x3Q4I").unpack_from
_KERNEL = struct.Struct("=16x2Q8x3I40xI8xQ").unpack_from
_LAUNCH = struct.Struct("=6xH44x8i").unpack_from
_API_CALL = struct.Struct("=4xI2Q4x2I").unpack_from
_SYNCHRONIZATION = struct.Struct("=24x3I").unpack_from
_MEMORY = struct.Struct("=4x2I12x2Q").unpack_from

_DIRECTIONS: dict[int, Direction] = {
    **dict.fromkeys((1, 3), "h2d"),  # the second of each is for a CUDA array
    **dict.fromkeys((2, 4), "d2h"),
    **dict.fromkeys((5, 6, 7, 8, 10), "d2d"),
    9: "h2h",
}
_HOST_MEMORY: dict[int, HostMemory] = {1: "pageable", 2: "pinned"}
_ON_DEVICE = frozenset({3, 4, 5})  # device, array and managed memory
_ALLOCATION, _RELEASE = 1, 2
_NO_STREAM = 0xFFFF_FFFF


class Work(NamedTuple):
    """Something that a device did. Its correlation id is that of the host call which asked for it."""

    kind: Kind
    name: str
    start: int
    end: int
    device: int
    stream: int
    correlation: int
    bytes: int | None = None
    direction: Direction | None = None
    memory: HostMemory | None = None
    launch: Launch | None = None


class ApiCall(NamedTuple):
    name: str
    start: int
    end: int
    thread: int
    correlation: int


class Records:
    def __init__(self, api_name: Callable[[int, int], str]) -> None:
        """``api_name`` takes a record's kind and callback id."""
        self.work: list[Work] = []
        self.calls: list[ApiCall] = []
        self.waited_on: dict[int, tuple[int, int | None]] = {}
        """By correlation id, the context and stream of a synchronisation."""
        self.device_of: dict[int, int] = {}
        """The device of each context."""
        self.allocations: list[tuple[int, int]] = []
        """The time of each change in allocated device memory, and its signed size."""
        self.kernel_names: dict[int, str] = {}
        """Kernel names by string address, copied because CUPTI frees the strings when it is finalised."""
        self._api_name = cache(api_name)

    def add(self, data: bytes, at: int) -> None:
        (kind,) = _KIND(data, at)
        if kind in (DRIVER, RUNTIME):
            function, start, end, thread, correlation = _API_CALL(data, at)
            self.calls.append(ApiCall(self._api_name(kind, function), start, end, thread, correlation))
        elif kind == CONCURRENT_KERNEL:
            *place, name = _KERNEL(data, at)
            if name not in self.kernel_names:
                self.kernel_names[name] = _demangled(ctypes.string_at(name)) if name else "kernel"
            self._add_work("kernel", self.kernel_names[name], place, launch=_launch(*_LAUNCH(data, at)))
        elif kind == MEMCPY:
            how, source, target, size, *place = _MEMCPY(data, at)
            direction = _DIRECTIONS.get(how)
            host = _HOST_MEMORY.get({"h2d": source, "d2h": target}.get(direction or "", 0))
            self._add_work(
                "copy", f"memcpy {direction}" if direction else "memcpy", place, size, direction, host
            )
        elif kind == MEMCPY2:
            size, *place = _PEER_MEMCPY(data, at)
            self._add_work("copy", "memcpy peer", place, size, "d2d")
        elif kind == MEMSET:
            size, *place = _MEMSET(data, at)
            self._add_work("memset", "memset", place, size)
        elif kind == SYNCHRONIZATION:
            correlation, context, stream = _SYNCHRONIZATION(data, at)
            self.waited_on[correlation] = context, None if stream == _NO_STREAM else stream
        elif kind == MEMORY2:
            operation, memory, size, time = _MEMORY(data, at)
            if memory in _ON_DEVICE and operation in (_ALLOCATION, _RELEASE):
                self.allocations.append((time, size if operation == _ALLOCATION else -size))

    def _add_work(
        self,
        kind: Kind,
        name: str,
        place: list[int],
        size: int | None = None,
        direction: Direction | None = None,
        memory: HostMemory | None = None,
        launch: Launch | None = None,
    ) -> None:
        start, end, device, context, stream, correlation = place
        self.device_of[context] = device
        self.work.append(
            Work(kind, name, start, end, device, stream, correlation, size, direction, memory, launch)
        )


@lru_cache(maxsize=1024)
def _launch(registers: int, *sizes: int) -> Launch | None:
    x, y, z, i, j, k, static, dynamic = sizes
    return Launch((x, y, z), (i, j, k), registers, static + dynamic) if min(sizes[:6]) > 0 else None


def _demangled(name: bytes) -> str:
    if name.startswith(b"_Z"):  # it would also "demangle" a kernel called f, to float
        with suppress(OSError):
            demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
            demangle.restype = ctypes.c_void_p
            if address := demangle(name, None, None, None):
                name = ctypes.string_at(address)
                ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return name.decode(errors="replace")
