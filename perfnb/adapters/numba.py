"""Numba: compiled functions, which stay compiled, its own random streams, and its CUDA objects."""

import sys
from collections.abc import Iterator, Set
from typing import Any

from perfnb.adapters import Adapter
from perfnb.model.reasons import MemoryKind
from perfnb.state.layout import entries, readable
from perfnb.state.slots import Setting, Slot
from perfnb.state.visitor import blocked, shared


def _get_streams(helpers: Any) -> list[Any]:
    """Compiled code has streams of its own, for NumPy's functions and for the random module's."""
    pointers = helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr()
    return [helpers.rnd_get_state(pointer) for pointer in pointers]


def _set_streams(helpers: Any, saved: list[Any]) -> None:
    helpers.rnd_set_state(helpers.rnd_get_np_state_ptr(), saved[0])
    helpers.rnd_set_state(helpers.rnd_get_py_state_ptr(), saved[1])


class Numba(Adapter):
    dependencies = ("_cffi_backend", "cffi", "llvmlite")
    rules = {
        "numba.DeviceNDArrayBase": blocked("a Numba device array", MemoryKind.DEVICE),
        **entries("numba", "_DispatcherBase DUFunc GUFunc", shared),
        **entries("numba", "CUDADispatcher _LaunchConfiguration ForAll Stream Event", shared),
        **entries("numba", "CUDAUFuncDispatcher CUDAGeneralizedUFunc", shared),
    }
    compiles_calls_to = ("numpy",)

    def random_streams(self, attributes: Set[str]) -> Iterator[Slot]:
        yield Setting(sys.modules.get("numba._helperlib"), _get_streams, _set_streams)

    def traits(self, value: Any) -> Iterator[object]:
        return readable(value, ("name", "options", "identity", "py_func"))
