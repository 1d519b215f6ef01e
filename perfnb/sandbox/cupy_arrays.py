"""How to save CuPy's arrays, and what to make of the other objects of CuPy, Numba and torch.cuda."""

import math
import sys
from typing import Any

from perfnb.model.units import format_bytes
from perfnb.state.slots import Slot
from perfnb.state.visitor import Rule, Visitor, blocked, shared


def _words(array: Any) -> Any:
    """The same memory as unsigned integers, which are equal only if their bits are.

    Whatever lies between a strided view's elements is left out, and a broadcast axis is taken once.
    """
    cupy = sys.modules["cupy"]
    axes = [(size, step) for size, step in zip(array.shape, array.strides, strict=True) if step and size > 1]
    first = array.data + sum((size - 1) * step for size, step in axes if step < 0)
    width = math.gcd(8, array.itemsize, first.ptr, *(step for _, step in axes))
    axes = sorted(((size, abs(step)) for size, step in axes), key=lambda axis: -axis[1])
    shape, strides = zip(*axes, (array.itemsize // width, width), strict=True)
    return cupy.ndarray(shape, f"u{width}", memptr=first, strides=strides)


class DeviceArray(Slot):
    """An array's shape and elements. The copy stays on its device, so it costs the host nothing.

    Each step waits for the whole device, since the cell may work on a stream that ours does not order.
    """

    __slots__ = ("words",)

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self.words = _words(target) if target.nbytes else None

    def read(self) -> tuple[tuple[int, ...], Any]:
        """CuPy's ``OutOfMemoryError`` is a ``MemoryError``."""
        if self.words is None:
            return self.target.shape, None
        with self.target.device as device:
            device.synchronize()
            saved = self.words.copy()
            device.synchronize()
        return self.target.shape, saved

    def holds(self, state: Any) -> bool:
        shape, saved = state
        if self.target.shape != shape or saved is None:
            return bool(self.target.shape == shape)
        with self.target.device as device:
            device.synchronize()
            try:
                return bool(sys.modules["cupy"].array_equal(self.words, saved))
            except MemoryError:
                return False  # writing it back needs no memory, and is right either way

    def write(self, state: Any) -> None:
        shape, saved = state
        if self.target.shape != shape:
            self.target.shape = shape
        if saved is not None:
            with self.target.device as device:
                device.synchronize()
                sys.modules["cupy"].copyto(self.words, saved)
                device.synchronize()


def cupy_array(value: Any, visit: Visitor) -> None:
    """CuPy has no read-only arrays, so each one is either copied or blocks the reruns."""
    slot = DeviceArray(value)
    if slot.words is not None:
        cupy = sys.modules["cupy"]
        with value.device as device:
            free = device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()
        if slot.words.nbytes + slot.words.size > free:  # the copy, and a comparison's booleans
            size, room = format_bytes(slot.words.nbytes), format_bytes(free)
            visit.block(f"a CuPy array of {size}, too large to copy into its device's free {room}")
            return
    visit.save(slot)


def _each(package: str, names: str, rule: Rule) -> dict[str, Rule]:
    return {f"{package}.{name}": rule for name in names.split()}


RULES: dict[str, Rule] = {
    "cupy.ndarray": cupy_array,
    **_each("cupy", "RawKernel RawModule ElementwiseKernel _AbstractReductionKernel ufunc", shared),
    **_each("cupy", "Function Module Fusion TextureObject Plan1d PlanNd", shared),
    **_each("cupy", "Device _BaseStream Event MemoryPool MemoryAsyncPool PinnedMemoryPool", shared),
    "cupyx._JitRawKernel": shared,
    # cuRAND gives no way to read a generator's position.
    **_each("cupy", "RandomState Generator BitGenerator", blocked("a CuPy random generator")),
    **_each("cupy", "MemoryPointer BaseMemory CUDAarray SurfaceObject", blocked("raw device memory")),
    # A graph writes to the addresses that it captured, which no name need lead to.
    **dict.fromkeys(("cupy.Graph", "torch._CUDAGraph"), blocked("a CUDA graph")),
    "numba.DeviceNDArrayBase": blocked("a Numba device array"),
    **_each("numba", "CUDADispatcher _LaunchConfiguration ForAll Stream Event", shared),
    **_each("numba", "CUDAUFuncDispatcher CUDAGeneralizedUFunc", shared),
    **_each("torch", "Stream Event _CudaStreamBase _CudaEventBase _CudaDeviceProperties", shared),
}
