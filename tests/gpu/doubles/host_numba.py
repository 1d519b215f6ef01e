"""Real Numba device arrays over host memory. Only the calls that would reach the driver are replaced."""

import ctypes
from types import SimpleNamespace

import numpy as np
from doubles.host_cupy import _move


def _allocate(size):
    from numba.cuda.cudadrv import driver

    block = np.zeros(size, "u1")
    pointer = driver.MemoryPointer(_CONTEXT, ctypes.c_void_p(block.ctypes.data), size, owner=block)
    pointer.own = lambda: pointer
    return pointer


_CONTEXT = SimpleNamespace(memalloc=_allocate, synchronize=lambda: None)


def on_device(array):
    from numba import cuda

    return cuda.to_device(np.asarray(array))


def install(patch):
    from contextlib import nullcontext

    from numba.cuda.cudadrv import devices, driver

    patch(devices._runtime, "ensure_context", nullcontext)
    patch(devices._runtime, "get_or_create_context", lambda number: _CONTEXT)
    vars(driver.driver).update(cuMemcpyHtoD=_move, cuMemcpyDtoH=_move, cuMemcpyDtoD=_move)
