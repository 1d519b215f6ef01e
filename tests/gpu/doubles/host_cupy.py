"""Real CuPy arrays over host memory. Only the calls that would reach a device are replaced."""

from types import SimpleNamespace

import numpy as np


def on_device(array):
    """A CuPy array over a copy of this contiguous NumPy array."""
    import cupy

    array = np.array(array)
    memory = cupy.cuda.UnownedMemory(array.ctypes.data, array.nbytes, array, device_id=0)
    return cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0))


def on_host(array):
    """A NumPy view of the memory that CuPy's address, shape and strides describe."""
    interface = {"data": (array.data.ptr, False), "shape": array.shape, "strides": array.strides}
    interface["typestr"] = f"V{array.itemsize}"  # ml_dtypes' types have no string of their own
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(array.dtype)


class _Memory:
    def __init__(self, address, size):
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "u1", "version": 3}


def _move(target, source, size):
    """Without ctypes, which a check would take for unknown code."""
    np.asarray(_Memory(target, size))[:] = np.asarray(_Memory(source, size))


def install(patch, upload=_move, download=_move):
    import cupy

    def get(self, stream=None, order="C", out=None, blocking=True):
        packed, result = on_host(self).copy(), np.empty(self.shape, self.dtype)
        download(result.ctypes.data, packed.ctypes.data, self.nbytes)
        return result

    def put(self, arr, stream=None):
        upload(self.data.ptr, arr.ctypes.data, arr.nbytes)

    def array(obj, dtype=None, *_, **__):
        if isinstance(obj, cupy.ndarray):
            return obj
        if isinstance(obj, list) and obj and isinstance(obj[0], cupy.ndarray):
            return on_device([on_host(item) for item in obj])
        host = np.array(obj, dtype)
        result = on_device(np.empty_like(host))
        put(result, host)
        return result

    patch(cupy.ndarray, "get", get)
    patch(cupy.ndarray, "set", put)
    patch(cupy._core, "array", array)
    patch(cupy.cuda.stream._BaseStream, "synchronize", lambda self: None)
    return cupy


class Device:
    mem_info = (1000, 4000)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def synchronize(self):
        pass


def install_copying(patch):
    """Also replace what saving an array needs: its device, copying and comparing."""
    import cupy

    patch(cupy.ndarray, "device", Device())
    patch(cupy.ndarray, "copy", lambda self: on_device(on_host(self).copy()))
    patch(cupy, "copyto", lambda to, source: np.copyto(on_host(to), on_host(source)))
    patch(cupy, "array_equal", lambda a, b: np.array_equal(on_host(a), on_host(b)))
    patch(cupy, "get_default_memory_pool", lambda: SimpleNamespace(free_bytes=lambda: 800))
    return cupy


def install_random(patch):
    """A global generator that only notes each draw, in the list that is returned."""
    import cupy

    drawn = []
    generator = SimpleNamespace(rand=lambda *_, **__: drawn.append(1))
    generator.random_sample = generator.rand
    patch(cupy.cuda, "Device", lambda: SimpleNamespace(id=0))
    patch(cupy.random._generator, "_random_states", {0: generator})
    return drawn
