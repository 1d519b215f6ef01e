"""Numba's CUDA arrays. They are saved on the host, since comparing on the device would take a kernel."""

import sys
from functools import partial
from typing import Any

from perfnb.model.reasons import MemoryKind
from perfnb.state.buffers import Access
from perfnb.state.freezer import Freezer, grid
from perfnb.state.narrow_floats import numbers_access
from perfnb.state.nodes import Unknown
from perfnb.state.slots import Slot
from perfnb.state.visitor import Visitor


def _span_bytes(array: Any) -> int:
    """The bytes that an array spans, from its first element to the end of its last."""
    steps = ((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True))
    return int(sum(steps) + array.dtype.itemsize) if array.size else 0


def _copy(function: str, target: Any, source: Any, nbytes: int) -> None:
    """Copy between two waits for the device, since the cell may work on a stream that ours does not order."""
    cuda = sys.modules["numba.cuda"]
    if nbytes:
        cuda.synchronize()
        getattr(sys.modules["numba.cuda.cudadrv.driver"], function)(target, source, nbytes)
        cuda.synchronize()


def _download(array: Any) -> tuple[Any, Any]:
    """A copy of the bytes that it spans, and a view of its elements in those."""
    numpy = sys.modules["numpy"]
    span = numpy.empty(_span_bytes(array), "u1")
    _copy("device_to_host", span, array, span.nbytes)
    return span, numpy.ndarray(array.shape, array.dtype, span, strides=array.strides if array.size else None)


def _get(array: Any) -> Any:
    return _download(array)[1].copy()


def _put(array: Any, new: Any) -> None:
    """Write an array's elements, leaving whatever lies between a strided view's elements unchanged."""
    span, elements = _download(array)
    elements[...] = new.reshape(array.shape)
    _copy("host_to_device", array, span, span.nbytes)


class _DeviceArray(Slot):
    __slots__ = ()

    @property
    def nbytes(self) -> int:
        return int(self.target.nbytes)

    def read(self) -> bytes:
        return bytes(_download(self.target)[1].tobytes())

    def holds(self, state: bytes) -> bool:
        return self.read() == state

    def write(self, state: bytes) -> None:
        _put(self.target, sys.modules["numpy"].frombuffer(state, self.target.dtype))


def _is_reversed(array: Any) -> bool:
    """Whether a view has a negative stride, which Numba itself cannot copy."""
    return bool(min(array.strides, default=0) < 0)


def save(array: Any, visit: Visitor) -> None:
    if _is_reversed(array):
        visit.block("a reversed view of a Numba device array", memory=MemoryKind.DEVICE)
    else:
        visit.save(_DeviceArray(array))


def freeze(array: Any, freezer: Freezer) -> Any:
    if _is_reversed(array):
        return Unknown("reversed view of a Numba device array")
    freezer.reading(array.nbytes)
    return grid(_get(array), freezer)


def access(array: Any) -> Access | None:
    if not array.size:
        return None
    return numbers_access(array.dtype, lambda: _get(array).reshape(-1), partial(_put, array), array.nbytes)


def fill(array: Any, number: int) -> None:
    array.copy_to_device(sys.modules["numpy"].full_like(array.copy_to_host(), number))
    sys.modules["numba.cuda"].synchronize()
