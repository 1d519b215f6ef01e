"""Numba: compiled functions, which stay compiled, its own random streams, and its CUDA objects."""

import sys
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters import _numba_arrays as arrays
from perfnb.model.reasons import MemoryKind
from perfnb.state.layout import entries, readable
from perfnb.state.sizes import Size
from perfnb.state.slots import Setting, Slot
from perfnb.state.visitor import blocked, shared


def _get_streams(helpers: Any) -> list[Any]:
    """Read the random streams that compiled code has for NumPy's functions and for the random module's."""
    pointers = helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr()
    return [helpers.rnd_get_state(pointer) for pointer in pointers]


def _set_streams(helpers: Any, saved: list[Any]) -> None:
    helpers.rnd_set_state(helpers.rnd_get_np_state_ptr(), saved[0])
    helpers.rnd_set_state(helpers.rnd_get_py_state_ptr(), saved[1])


def _get_threads(numba: Any) -> int:
    """The thread count, if the threads have started. Asking earlier would start them."""
    has_started = getattr(sys.modules.get("numba.np.ufunc.parallel"), "_is_initialized", False)
    return int(numba.get_num_threads() if has_started else numba.config.NUMBA_NUM_THREADS)


class Numba(Adapter):
    dependencies = ("_cffi_backend", "cffi", "cuda", "llvmlite")
    companions = ("numba_cuda",)
    rules = {
        "numba.DeviceNDArray": arrays.save,
        "numba.DeviceNDArrayBase": blocked("Numba's mapped, managed or record memory", MemoryKind.DEVICE),
        **entries("numba", "_DispatcherBase DUFunc GUFunc", shared),
        **entries("numba", "CUDADispatcher _LaunchConfiguration ForAll Stream Event", shared),
        **entries("numba", "CUDAUFuncDispatcher CUDAGeneralizedUFunc", shared),
    }
    irreversible = {
        "what Numba can compile": "lower_builtin overload overload_attribute overload_method register_model",
        "how Numba splits loops": "set_parallel_chunksize",
    }
    survives_fork = True  # a run that used its threads is never timed in a copy
    freezes_globals = ("numba._DispatcherBase", "numba.DUFunc", "numba.GUFunc")
    compiles_calls_to = ("numpy",)
    compilers = ("numba.cuda.dispatcher:CUDADispatcher.compile", "numba.cuda.compiler:compile")
    converters = {"numba.DeviceNDArray": arrays.freeze}
    is_result = entries("numba", "CUDADispatcher _LaunchConfiguration ForAll Stream Event", False)
    buffers = {"numba.DeviceNDArray": arrays.access}
    sizes = {"numba.DeviceNDArray": lambda array: Size(device_bytes=array.nbytes)}
    allocators = ("cuda.device_array", "cuda.device_array_like")

    def random_streams(self, attributes: Set[str]) -> Iterator[Slot]:
        yield Setting(sys.modules.get("numba._helperlib"), _get_streams, _set_streams)

    def settings(self) -> Iterator[Slot]:
        yield Setting(self.library, _get_threads, lambda numba, old: numba.set_num_threads(old))

    def watch_compiling(self, undo: ExitStack) -> Callable[[], float] | None:
        """Time compilation by the lock that Numba holds while it compiles, or loads from its disk cache."""
        events: Any = sys.modules.get("numba.core.event")
        if not hasattr(events, "install_listener"):  # half imported
            return None
        timer = undo.enter_context(events.install_listener("numba:compiler_lock", events.TimingListener()))
        return lambda: float(timer.duration) if timer.done else 0.0

    def fill(self, array: Any, number: int) -> None:
        arrays.fill(array, number)

    def traits(self, value: Any) -> Iterator[object]:
        return readable(value, ("name", "options", "identity", "py_func"))
