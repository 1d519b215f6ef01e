"""The CUDA driver API through ctypes, for looking at a process without changing it.

Nothing here calls ``cuInit``: that would fix ``CUDA_VISIBLE_DEVICES`` and break CUDA in forked children.
"""

import ctypes
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from typing import NamedTuple

from perfnb.model.errors import PerfnbError
from perfnb.model.gpu import GpuDevice

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NOT_READY = 600


class CudaError(PerfnbError):
    """A call into the driver or CUPTI failed."""


class Context(NamedTuple):
    device: int
    handle: int


class Driver:
    """The loaded CUDA driver. Arguments that are not C ints must be passed as ctypes values."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self.version = self.integer("cuDriverGetVersion")
        """The newest CUDA that it supports: 12040 is 12.4."""
        self.elapsed_time = "cuEventElapsedTime" + "_v2" * (self.version >= 12080)
        """The name of the function that reads the time between events, which varies by release."""

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(status, byref(name))
            raise CudaError(f"{function} failed with {name.value.decode() if name.value else status}")

    def integer(self, function: str, *arguments: object) -> int:
        """Call a function whose first parameter receives an int."""
        result = c_int()
        self.call(function, byref(result), *arguments)
        return result.value

    def handle(self, function: str, *arguments: object) -> c_void_p:
        """Call a function whose first parameter receives a handle or an address."""
        result = c_void_p()
        self.call(function, byref(result), *arguments)
        return result

    def device_count(self) -> int:
        """The number of devices, or 0 until something in this process has initialised the driver."""
        count = c_int()
        return 0 if self._library.cuDeviceGetCount(byref(count)) else count.value

    def has_passed(self, event: c_void_p) -> bool:
        """Whether the device has reached the event, or never will."""
        return bool(self._library.cuEventQuery(event) != _NOT_READY)

    def attribute(self, attribute: int, device: int) -> int:
        return self.integer("cuDeviceGetAttribute", attribute, device)

    def describe(self, device: int) -> GpuDevice:
        name, memory = ctypes.create_string_buffer(256), c_size_t()
        self.call("cuDeviceGetName", name, len(name), device)
        self.call("cuDeviceTotalMem_v2", byref(memory), device)
        release = f"CUDA {self.version // 1000}.{self.version % 1000 // 10}"
        return GpuDevice(
            device, name.value.decode(errors="replace"), "CUDA", "physical", release, memory.value
        )

    def contexts(self) -> list[Context]:
        """Each device's primary context, where it exists, and this thread's own if that is another."""
        found = []
        devices = range(self.device_count())
        for device in devices:
            active = c_int()
            self.call("cuDevicePrimaryCtxGetState", device, byref(c_uint()), byref(active))
            if active.value:  # retaining an inactive one would create it
                found.append(Context(device, self.handle("cuDevicePrimaryCtxRetain", device).value or 0))
                self.call("cuDevicePrimaryCtxRelease_v2", device)
        current = self.handle("cuCtxGetCurrent").value if devices else None
        if current and all(context.handle != current for context in found):
            owner = c_int()
            if not self._library.cuCtxGetDevice(byref(owner)):  # it fails for one that has been destroyed
                found.append(Context(owner.value, current))
        return found

    @contextmanager
    def inside(self, context: Context) -> Iterator[None]:
        self.call("cuCtxPushCurrent_v2", c_void_p(context.handle))
        try:
            yield
        finally:
            self.handle("cuCtxPopCurrent_v2")

    def wait(self, contexts: Iterable[Context]) -> None:
        """Block until all their streams are idle. It runs inside the clock, so it is kept lean."""
        for context in contexts:
            self.call("cuCtxPushCurrent_v2", c_void_p(context.handle))
            try:
                self.call("cuCtxSynchronize")
            finally:
                self._library.cuCtxPopCurrent_v2(byref(c_void_p()))


@cache
def load_driver() -> Driver | str:
    """The driver, or why there is none. Loading it initialises nothing."""
    try:
        return Driver(ctypes.CDLL(_LIBRARY))
    except OSError:
        return (
            f"there is no NVIDIA driver ({_LIBRARY} was not found); CUDA needs an NVIDIA GPU and its driver"
        )
    except (AttributeError, CudaError) as error:
        return f"{_LIBRARY} is not a working NVIDIA driver ({error}); keep CUDA's stubs off the library path"
