"""CuPy: arrays, which are copied on their device, kernels, its pool, and the calls that copy or wait."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from perfnb.adapters import Adapter
from perfnb.model.gpu import Direction
from perfnb.model.reasons import MemoryKind
from perfnb.model.units import format_bytes
from perfnb.state.buffers import Access, Copy, CudaCall
from perfnb.state.freezer import Freezer, grid
from perfnb.state.layout import entries, readable
from perfnb.state.narrow_floats import NARROW_FLOATS, numbers_access
from perfnb.state.patching import Method, intercept
from perfnb.state.sizes import Size
from perfnb.state.slots import Slot
from perfnb.state.visitor import Visitor, blocked, shared

_DRAWS = "it uses CuPy's global random state, which cannot be saved"
_KERNEL_SOURCE = (
    *("name", "code", "options", "backend", "file_path", "preamble", "in_params", "out_params"),
    *("operation", "map_expr", "reduce_expr", "post_map_expr", "identity", "_func", "func"),
)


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

    @property
    def device_bytes(self) -> int:
        return 0 if self.words is None else int(self.words.nbytes)

    def read(self) -> tuple[tuple[int, ...], Any]:
        """Copy the array on its device. CuPy's ``OutOfMemoryError`` is a ``MemoryError``."""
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


def _array(value: Any, visit: Visitor) -> None:
    """Save an array. CuPy has no read-only arrays, so each one is either copied or blocks the reruns."""
    slot = DeviceArray(value)
    if slot.words is not None:
        cupy = sys.modules["cupy"]
        with value.device as device:
            free = device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()
        if slot.words.nbytes + slot.words.size > free:  # the copy, and a comparison's booleans
            size, room = format_bytes(slot.words.nbytes), format_bytes(free)
            what = f"a CuPy array of {size}, too large to copy into its device's free {room}"
            visit.block(what, memory=MemoryKind.DEVICE)
            return
    visit.save(slot)


def _freeze_array(value: Any, freezer: Freezer) -> Any:
    freezer.reading(value.nbytes)
    return grid(value.get(), freezer)


def _access(array: Any) -> Access | None:
    if not array.size:
        return None
    return numbers_access(array.dtype, lambda: array.get().reshape(-1), partial(_put, array), array.nbytes)


def _put(target: Any, new: Any) -> None:
    cupy = sys.modules["cupy"]
    with target.device as device:
        if target.flags.c_contiguous:
            target.set(new.reshape(target.shape))
        else:
            cupy.copyto(target, cupy.asarray(new.reshape(target.shape)))
        device.synchronize()


def _copy_of(array: Any, direction: Direction) -> Copy | None:
    if not array.nbytes:
        return None
    pointer = array.data
    whole = array.flags.c_contiguous or array.flags.f_contiguous
    offset = pointer.ptr - pointer.mem.ptr if whole else None
    return Copy(direction, array.nbytes, pointer.device_id, f"{pointer.mem.ptr:#x}", offset)


def _copied(direction: Direction) -> Callable[..., Copy | None]:
    return lambda result, array, *_, **__: _copy_of(array, direction)


def _uploaded(result: Any, obj: Any, *_: Any, **__: Any) -> Copy | None:
    while isinstance(obj, list | tuple) and obj:  # CuPy takes no mixture, so one element tells
        obj = obj[0]
    was_on_device = isinstance(obj, sys.modules["cupy"].ndarray) or any(
        hasattr(obj, name) for name in ("__cupy_get_ndarray__", "__cuda_array_interface__")
    )
    return None if was_on_device else _copy_of(result, "h2d")


class _Pool:
    """Tracks pool memory on the thread that installs it, since CuPy keeps its memory hooks per thread."""

    def __init__(self, cupy: Any, undo: ExitStack) -> None:
        self.peak = self._held = 0
        hook = cupy.cuda.MemoryHook
        methods = {"malloc_postprocess": self._allocated, "free_postprocess": self._freed}
        # Not through `with`, which could be left only on this same thread, and not by nested runs.
        registry, name = cupy.cuda.memory_hook.get_memory_hooks(), f"perfnb-{id(self)}"
        registry[name] = type("PerfnbHook", (hook,), methods)()
        undo.callback(registry.pop, name, None)

    def _allocated(self, *, mem_size: int, mem_ptr: int, **_: object) -> None:
        if mem_ptr:  # 0 where the allocation failed
            self._held += mem_size
            self.peak = max(self.peak, self._held)

    def _freed(self, *, mem_size: int, **_: object) -> None:
        self._held -= mem_size


class CuPy(Adapter):
    dependencies = ("cuda", "fastrlock", "ml_dtypes")
    companions = ("cupy_backends", "cupyx")
    rules = {
        "cupy.ndarray": _array,
        **entries("cupy", "RawKernel RawModule ElementwiseKernel _AbstractReductionKernel ufunc", shared),
        **entries("cupy", "Function Module Fusion TextureObject Plan1d PlanNd", shared),
        **entries("cupy", "Device _BaseStream Event MemoryPool MemoryAsyncPool PinnedMemoryPool", shared),
        "cupyx._JitRawKernel": shared,
        # cuRAND gives no way to read a generator's position.
        **entries("cupy", "RandomState Generator BitGenerator", blocked("a CuPy random generator")),
        **entries(
            "cupy",
            "MemoryPointer BaseMemory CUDAarray SurfaceObject",
            blocked("raw device memory", MemoryKind.DEVICE),
        ),
        # A graph writes to the addresses that it captured, which no name need lead to.
        "cupy.Graph": blocked("a CUDA graph", MemoryKind.DEVICE),
    }
    irreversible = {
        "CuPy's memory pools": "set_allocator set_limit set_pinned_memory_allocator",
        "the current CUDA device or stream": "setDevice use",
        "CuPy's global random state": "reset_states set_random_state",
        "CuPy's set-up": "set_cufft_gpus set_plan_cache_size",
    }
    survives_fork = False
    compilers = (
        "cupy.cuda.compiler:_compile_module_with_cache",
        "cupy.cuda.compiler:compile_using_nvcc",
        "cupy.cuda.compiler:compile_using_nvrtc",
    )
    sizes = {
        "cupy.ndarray": lambda array: Size(parts=[array.data.mem]),
        "cupy.BaseMemory": lambda memory: Size(device_bytes=memory.size),
    }
    converters = {"cupy.ndarray": _freeze_array}
    is_result = entries(
        "cupy", "RawKernel RawModule ElementwiseKernel Function Device _BaseStream Event", False
    )
    buffers = {"cupy.ndarray": _access}
    allocators = ("empty", "empty_like")

    @property
    def _is_ready(self) -> bool:
        """Whether CuPy is fully imported. A library that it imports can start the collector before then."""
        return hasattr(self.library, "asnumpy")

    def owns(self, cls: type) -> bool:
        return str(cls.__module__).partition(".")[0] in ("cupy", "cupyx", "cupy_backends")

    def guard(self, undo: ExitStack, stop: Callable[[str], None]) -> None:
        """Stop a run that draws from the global generator, whose state on the device cannot be read."""

        def stopping(original: Method) -> Method:
            def get_random_state() -> Any:
                stop(_DRAWS)
                return original()

            return get_random_state

        if function := getattr(sys.modules.get("cupy.random._generator"), "get_random_state", None):
            intercept(undo, function, stopping)

    def cuda_calls(self) -> list[CudaCall]:
        if not self._is_ready:
            return []
        cupy, cuda = self.library, self.library.cuda
        return [
            # float(), item(), tolist(), repr(), asnumpy() and pickling all go through get().
            CudaCall("cupy.ndarray.get", cupy.ndarray, "get", _copied("d2h")),
            CudaCall("cupy.ndarray.set", cupy.ndarray, "set", _copied("h2d")),
            # array(), asarray() and asanyarray() look this up on each call, however they were imported.
            CudaCall("cupy.array", cupy._core, "array", _uploaded),
            *(
                CudaCall(f"cupy.cuda.{owner.__name__}.synchronize", owner, "synchronize")
                for owner in (cuda.Stream, cuda.ExternalStream, cuda.Event)
            ),
            *(
                CudaCall(f"cupy.cuda.runtime.{name}", cuda.runtime, name)
                for name in ("deviceSynchronize", "streamSynchronize", "eventSynchronize")
            ),
        ]

    def watch_pool(self, undo: ExitStack) -> Callable[[], int] | None:
        if not self._is_ready:
            return None
        pool = _Pool(self.library, undo)
        return lambda: pool.peak

    def fill(self, array: Any, number: int) -> None:
        stream = self.library.cuda.get_current_stream()
        # In a capture, the fill would become part of a CUDA graph, and be timed with it.
        if not stream.is_capturing():
            is_number = array.dtype.kind in "biufc" or array.dtype.name in NARROW_FLOATS
            (array if is_number else _words(array)).fill(number)
            stream.synchronize()  # or it might land on top of what a kernel on another stream has written

    def traits(self, value: Any) -> Iterator[object]:
        return readable(value, _KERNEL_SOURCE)
